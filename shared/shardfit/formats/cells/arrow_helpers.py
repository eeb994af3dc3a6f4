"""Small bridges between Arrow's arrays of text and NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array


def matches(cells: pa.Array, pattern: str) -> Array:
    """bool[cells]: whether the whole cell matches. A null does not."""
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def flags(booleans: pa.Array) -> Array:
    return np.asarray(booleans.fill_null(False))


def floats(numbers: pa.Array | pa.ChunkedArray) -> Array:
    """Nulls become NaN. float32 stays as it is, at half the size."""
    if numbers.type != pa.float32():
        numbers = numbers.cast(pa.float64(), safe=False)
    values: Array = numbers.to_numpy(zero_copy_only=False)
    return values


def replace(cells: pa.Array, pattern: str, replacement: str = "") -> pa.Array:
    return pc.replace_substring_regex(cells, pattern, replacement)


def keep(cells: pa.Array, kept: Array) -> pa.Array:
    """The same cells, with null wherever `kept` is false."""
    return pc.if_else(pa.array(kept), cells, pa.scalar(None, cells.type))
