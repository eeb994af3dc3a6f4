"""One key's tensor, with its optimizer's state: which values fit it, and how a round's sum changes it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from shardfit.compute.arrays import Array, Untyped, within
from shardfit.errors import InvalidInputError, TooLargeError, quoted
from shardfit.messages.stores import DType
from shardfit.store.optimizers import State
from shardfit.store.row_sparse import RowSparse

MAX_DIMENSIONS = 8
MAX_TENSOR_BYTES = 1 << 30

Step = Callable[[Array, Array, State], tuple[Array, State]]  # (weights, sum, state) -> (new weights, new state)


@dataclass
class Parameter:
    """One key's value, its optimizer's state, and the number of steps that the optimizer has taken."""

    value: Array
    first_digest: str  # tells a repeated init from a conflicting one, after the value has moved on
    steps: int = 0
    state: dict[str, Array] = field(default_factory=dict)

    def check_rows(self, key: str, rows: Array) -> None:
        """Refuse row numbers that the value does not have, or so many that they are over the size limit."""
        if not self.value.ndim:
            raise InvalidInputError(f"key {quoted(key)} is one number, and has no rows")
        if not within(rows, 0, len(self.value)):
            raise InvalidInputError(f"key {quoted(key)} has rows 0 to {len(self.value) - 1}")
        if len(rows) * self.value[0].nbytes > MAX_TENSOR_BYTES:
            raise TooLargeError(f"these rows of key {quoted(key)} are over {MAX_TENSOR_BYTES:,} bytes")

    def pushed_shape(self, key: str, rows: Array | None) -> tuple[int, ...]:
        """Return the shape of a push of the whole value, or of these `rows`, which are checked."""
        if rows is None:
            return self.value.shape
        self.check_rows(key, rows)
        return (len(rows), *self.value.shape[1:])

    def check_push(self, key: str, values: Array, rows: Array | None) -> Array:
        """Return pushed values in this key's dtype. Refuse them unless they have its shape, or that of its `rows`."""
        shape = self.pushed_shape(key, rows)
        if rows is not None and not len(rows) and not values.size:
            return np.empty(shape, self.value.dtype)
        if values.shape != shape:
            raise InvalidInputError(f"key {quoted(key)} needs the shape {list(shape)}, not {list(values.shape)}")
        return as_dtype(key, values, self.value.dtype)

    def update(self, total: Array | RowSparse, step: Step) -> None:
        """Apply `step` to a round's sum. A row-sparse sum changes only its rows of the value and of the state."""
        if not isinstance(total, RowSparse):
            value, state = step(self.value, total, self.state)
            self.value = np.asarray(value)
            self.state = {name: np.asarray(array) for name, array in state.items()}
            return
        rows = total.rows
        value, state = step(self.value[rows], total.values, {name: array[rows] for name, array in self.state.items()})
        self.value = _with_rows(self.value, rows, value)
        for name, array in state.items():
            whole = self.state[name] if name in self.state else np.zeros(self.value.shape, self.value.dtype)
            self.state[name] = _with_rows(whole, rows, array)


def as_dtype(key: str, values: Array, dtype: str | np.dtype[Any]) -> Array:
    """Return the values in `dtype`. Numbers from JSON are converted. Refuse any other dtype, NaN and infinities."""
    if isinstance(values, Untyped):
        if dtype == "int64" and values.dtype != dtype:
            raise InvalidInputError(f"key {quoted(key)} is int64, and needs whole numbers")
        with np.errstate(over="ignore"):
            values = np.asarray(values, dtype)
    if values.dtype != dtype:
        raise InvalidInputError(f"key {quoted(key)} is {dtype}, not {values.dtype}")
    if not np.isfinite(values).all():
        raise InvalidInputError(f"the value for key {quoted(key)} holds NaN or an infinity")
    return values


def first_value(key: str, values: Array, dtype: str | None) -> Array:
    """Return a new key's value, once its size and dtype are checked. JSON's numbers are float64 by default."""
    if not values.size or values.ndim > MAX_DIMENSIONS:
        raise InvalidInputError(f"key {quoted(key)} needs a number or more, in at most {MAX_DIMENSIONS} dimensions")
    if values.dtype.name not in get_args(DType):
        raise InvalidInputError(f"key {quoted(key)}: use {', '.join(get_args(DType))}, not {values.dtype}")
    if values.nbytes > MAX_TENSOR_BYTES:
        raise TooLargeError(f"key {quoted(key)} is over the limit of {MAX_TENSOR_BYTES:,} bytes")
    return as_dtype(key, values, dtype or ("float64" if isinstance(values, Untyped) else values.dtype.name))


def digest_of(values: Array) -> str:
    digest = hashlib.sha256(f"{values.dtype.name}{values.shape}".encode())
    digest.update(values.reshape(-1).data)
    return digest.hexdigest()


def _with_rows(table: Array, rows: Array, values: Array) -> Array:
    """Return the table with these rows replaced: in place, unless it is still a read-only view of a message."""
    table = table if table.flags.writeable else table.copy()
    table[rows] = values
    return table
