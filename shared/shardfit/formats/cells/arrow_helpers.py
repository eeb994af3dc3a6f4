"""Short forms of the Arrow operations that the parsers use on arrays of text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array


def matches(cells: pa.Array, pattern: str) -> Array:
    """Return bool[cells]: whether the whole cell matches the pattern. A null does not."""
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def flags(booleans: pa.Array) -> Array:
    """Return Arrow booleans as a NumPy array, with False for null."""
    return np.asarray(booleans.fill_null(False))


def floats(numbers: pa.Array | pa.ChunkedArray) -> Array:
    """Return Arrow numbers as float64, with NaN for null. float32 stays as it is, at half the size."""
    if numbers.type != pa.float32():
        numbers = numbers.cast(pa.float64(), safe=False)
    values: Array = numbers.to_numpy(zero_copy_only=False)
    return values


def replace(cells: pa.Array, pattern: str, replacement: str = "") -> pa.Array:
    return pc.replace_substring_regex(cells, pattern, replacement)


def keep(cells: pa.Array, kept: Array) -> pa.Array:
    """Return the same cells, with null wherever `kept` is false."""
    return pc.if_else(pa.array(kept), cells, pa.scalar(None, cells.type))
