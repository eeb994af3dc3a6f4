"""The numbers by which rows are grouped and ordered. Importing it loads numba."""

import hashlib

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.features import refuse_rows
from shardfit.messages.rows import Rows, TextColumn, as_numbers


def read_group_keys(rows: Rows, name: str) -> Array:
    """Return int64[rows], which are equal where the column's values are. Refuse a missing value."""
    column = rows.column(name)
    if not isinstance(column, TextColumn):
        numbers = _read_numbers(rows, name, "a group")
        rule = f"so large a number cannot be told from its neighbours, so train with --kind {name}=categorical"
        refuse_rows(rows, name, numbers, np.abs(numbers) >= 2**53, rule)
        return (numbers + 0.0).view(np.int64)  # adding 0 turns -0.0 into 0.0
    refuse_rows(rows, name, np.full(rows.count, np.nan), column.codes < 0, "the row needs a group")
    present, codes = np.unique(column.codes, return_inverse=True)
    digests = (hashlib.blake2b(column.levels[code].encode(), digest_size=8).digest() for code in present.tolist())
    return np.frombuffer(b"".join(digests), "<i8")[codes]


def read_times(rows: Rows, name: str) -> Array:
    """Return float64[rows] of times. Refuse a missing one."""
    return _read_numbers(rows, name, "a time")


def run_starts(keys: Array) -> Array:
    """Return int64[runs + 1]: where each run of equal keys begins, and then where the last ends."""
    is_start = np.ones(len(keys) + 1, np.bool_)
    is_start[1:-1] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_start)


def _read_numbers(rows: Rows, name: str, role: str) -> Array:
    numbers = as_numbers(rows.column(name)).astype(np.float64)
    refuse_rows(rows, name, numbers, np.isnan(numbers), f"the row needs {role}")
    return numbers
