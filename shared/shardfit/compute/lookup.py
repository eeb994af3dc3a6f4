"""A hash table for kernels, from a key to its position in a list of keys.

A key, here called a slot, is any number below 2^32. The table's size follows the list's length and not the keys' range.
Collisions are resolved by linear probing.
"""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, kernel, signed, unsigned

ABSENT = -1


def empty_lookup(capacity: int) -> Array:
    """Return a table that `capacity` slots fill at most half.

    It is int64[2^n, 2]. Each row holds a slot and its position, or ABSENT twice.
    """
    return np.full((1 << (2 * capacity).bit_length(), 2), ABSENT, np.int64)


def lookup_of(slots: Array, least_capacity: int = 0) -> Array:
    """Return the table for these distinct int64 slots. An emptier one is quicker to say that a slot is absent."""
    lookup = empty_lookup(max(len(slots), least_capacity))
    _fill(lookup, slots.copy())  # a copy is always writable, so the kernel compiles once
    return lookup


@inlined
def place_of(lookup: Array, slot: int) -> int:
    """Return the row of the table that holds the slot, or the empty row where it would go."""
    last = len(lookup) - 1
    place = signed(unsigned(slot) * unsigned(0x9E3779B1) >> unsigned(16)) & last
    while lookup[unsigned(place), 0] != slot and lookup[unsigned(place), 0] != ABSENT:
        place = (place + 1) & last
    return place


@inlined
def position_of(lookup: Array, slot: int) -> int:
    """Return the slot's position in the list, or ABSENT."""
    return signed(lookup[unsigned(place_of(lookup, slot)), 1])


@kernel
def _fill(lookup: Array, slots: Array) -> None:
    for position in range(slots.size):
        place = place_of(lookup, slots[position])
        lookup[place, 0], lookup[place, 1] = slots[position], position
