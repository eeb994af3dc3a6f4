"""Convert the keys and arrays that a caller gives a store to those of its messages, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array, as_tensor
from shardfit.errors import InvalidInputError, quoted
from shardfit.store.row_sparse import RowSparse, add_in_order

UserKey = str | int


class KeyNames:
    """Names keys for messages, in which 3 is "3". One client therefore may not use both integers and strings."""

    def __init__(self) -> None:
        self._numbered: bool | None = None

    def of(self, keys: Iterable[UserKey], fix_type: bool = False) -> dict[str, UserKey]:
        """Return the keys by their names. With `fix_type`, all later keys must be of the same type as these."""
        keys = list(keys)
        numbered = self._numbered
        if numbered is None and keys:
            numbered = not isinstance(keys[0], str)
        for key in keys:
            if not isinstance(key, int | np.integer if numbered else str):
                raise InvalidInputError(f"key {quoted(key)}: a store's keys are all strings or all integers")
        if fix_type:
            self._numbered = numbered
        return {str(key): key for key in keys}

    def original(self, name: str) -> UserKey:
        return int(name) if self._numbered else name


def tensor_of(key: str, value: Any, copy: bool) -> Array:
    """Convert a value to an array. `key` is for the error's text."""
    try:
        tensor = as_tensor(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInputError(f"key {quoted(key)}: {error}") from None
    return tensor.copy() if copy else tensor


def row_ids(key: str, rows: Any) -> Array:
    """Convert row numbers to int64[rows]."""
    ids = np.asarray(tensor_of(key, rows, copy=False)).reshape(-1)
    if ids.size and ids.dtype.kind not in "iu":
        raise InvalidInputError(f"key {quoted(key)}: rows are whole numbers, not {ids.dtype}")
    return ids.astype(np.int64)


def pushed_value(key: str, value: Any, copy: bool) -> Array | RowSparse:
    """Convert what is pushed for one key. A list of arrays is summed, whereas a list of numbers is one array."""
    is_several = isinstance(value, list | tuple) and any(isinstance(one, RowSparse) or _is_array(one) for one in value)
    terms = [
        RowSparse(row_ids(key, term.rows), tensor_of(key, term.values, copy))
        if isinstance(term, RowSparse)
        else tensor_of(key, term, copy)
        for term in (value if is_several else [value])
    ]
    if len(terms) == 1:
        return terms[0]
    layouts = {
        (term.values.dtype, term.values.shape[1:], None) if isinstance(term, RowSparse) else (term.dtype, term.shape)
        for term in terms
    }
    if len(layouts) > 1 or any(one.rows.shape != one.values.shape[:1] for one in terms if isinstance(one, RowSparse)):
        raise InvalidInputError(f"key {quoted(key)}: the values to sum differ in shape, dtype or sparseness")
    return add_in_order(terms)


def outputs_of(out: Mapping[UserKey, Any] | None) -> dict[str, list[Array]]:
    """Return a caller's `out` as lists of arrays to fill, by the keys' names."""
    outputs = {str(key): list(one) if isinstance(one, list | tuple) else [one] for key, one in (out or {}).items()}
    for key, arrays in outputs.items():
        if not all(isinstance(array, np.ndarray) and array.flags.writeable for array in arrays):
            raise InvalidInputError(f"out[{quoted(key)}] must be a writable NumPy array, or a list of them")
    return outputs


def check_outputs(key: str, arrays: list[Array], shape: list[int], dtype: str) -> None:
    if any(list(array.shape) != shape or array.dtype != dtype for array in arrays):
        raise InvalidInputError(f"out[{quoted(key)}] needs the shape {shape} and the dtype {dtype}")


def deliver(key: str, value: Array, outputs: Mapping[str, list[Array]]) -> Array:
    """Copy a pulled value into the key's outputs, and return the first of them, or a new array if it has none."""
    for array in outputs.get(key, ()):
        array[...] = value
    return outputs[key][0] if outputs.get(key) else np.array(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and not isinstance(value, np.generic)
