"""From the keys and arrays that a caller gives a store to those of its messages, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array, as_tensor
from shardfit.errors import InvalidInputError, quoted
from shardfit.store.row_sparse import RowSparse, add_in_order

UserKey = str | int


class KeyNames:
    """On the wire 3 is "3", so one client may not use both kinds."""

    def __init__(self) -> None:
        self._numbered: bool | None = None

    def of(self, keys: Iterable[UserKey], settles: bool = False) -> dict[str, UserKey]:
        keys, numbered = list(keys), self._numbered
        for key in keys:
            numbered = not isinstance(key, str) if numbered is None else numbered
            if not isinstance(key, int | np.integer if numbered else str):
                raise InvalidInputError(f"key {quoted(key)}: a store's keys are all strings or all integers")
        self._numbered = numbered if settles else self._numbered
        return {str(key): key for key in keys}

    def original(self, name: str) -> UserKey:
        return int(name) if self._numbered else name


def tensor_of(key: str, value: Any, copy: bool) -> Array:
    try:
        tensor = as_tensor(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInputError(f"key {quoted(key)}: {error}") from None
    return tensor.copy() if copy else tensor


def row_ids(key: str, rows: Any) -> Array:
    ids = np.asarray(tensor_of(key, rows, copy=False)).reshape(-1)
    if ids.size and ids.dtype.kind not in "iu":
        raise InvalidInputError(f"key {quoted(key)}: rows are whole numbers, not {ids.dtype}")
    return ids.astype(np.int64)


def pushed_value(key: str, value: Any, copy: bool) -> Array | RowSparse:
    """A list of arrays is summed, whereas a list of numbers is one array."""
    is_several = isinstance(value, list | tuple) and any(isinstance(one, RowSparse) or _is_array(one) for one in value)
    terms = [
        RowSparse(row_ids(key, term.rows), tensor_of(key, term.values, copy))
        if isinstance(term, RowSparse)
        else tensor_of(key, term, copy)
        for term in (value if is_several else [value])
    ]
    if len(terms) == 1:
        return terms[0]
    forms = {
        (term.values.dtype, term.values.shape[1:], None) if isinstance(term, RowSparse) else (term.dtype, term.shape)
        for term in terms
    }
    if len(forms) > 1 or any(one.rows.shape != one.values.shape[:1] for one in terms if isinstance(one, RowSparse)):
        raise InvalidInputError(f"key {quoted(key)}: the values to sum differ in shape, dtype or sparseness")
    return add_in_order(terms)


def outputs_of(out: Mapping[UserKey, Any] | None) -> dict[str, list[Array]]:
    outputs = {str(key): list(one) if isinstance(one, list | tuple) else [one] for key, one in (out or {}).items()}
    for key, arrays in outputs.items():
        if not all(isinstance(array, np.ndarray) and array.flags.writeable for array in arrays):
            raise InvalidInputError(f"out[{quoted(key)}] must be a writable NumPy array, or a list of them")
    return outputs


def check_outputs(key: str, arrays: list[Array], shape: list[int], dtype: str) -> None:
    if any(list(array.shape) != shape or array.dtype != dtype for array in arrays):
        raise InvalidInputError(f"out[{quoted(key)}] needs the shape {shape} and the dtype {dtype}")


def deliver(key: str, value: Array, outputs: Mapping[str, list[Array]]) -> Array:
    for array in outputs.get(key, ()):
        array[...] = value
    return outputs[key][0] if outputs.get(key) else np.array(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and not isinstance(value, np.generic)
