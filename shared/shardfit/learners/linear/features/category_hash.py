"""Hashes of a table's categories and words."""

from shardfit.compute.arrays import Array
from shardfit.formats.readers.vw_hash import hash_names


def hash_levels(levels: list[str], seed: int) -> Array:
    """Return a uint32 hash for each category or word.

    Digits with a leading zero are marked as text, since Vowpal Wabbit's hash would take 007 for 7.
    """
    return hash_names([f"'{one}" if one[:1] == "0" and one[1:].isdigit() else one for one in levels], seed)
