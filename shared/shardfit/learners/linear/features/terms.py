"""A row's terms: its features, the constant, and its interactions, which are made each time that they are needed."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations_with_replacement, groupby, product
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, frozen, offsets_of, ranges
from shardfit.compute.jit import inlined, kernel, signed, unsigned

CONSTANT = 11650396  # the hash of Vowpal Wabbit's constant feature
NO_THIRD = -1  # in place of the third namespace of a pair

_FNV_PRIME = 16777619
_LOW = 0xFFFFFFFF


class HashedRows(NamedTuple):
    """Hashed features by row. Row i has the features `offsets[i]` up to `offsets[i + 1]`. No value is 0."""

    offsets: Array  # int64
    hashes: Array  # uint32
    values: Array  # float64, or empty if `narrow_values` holds them
    narrow_values: Array  # float32
    namespaces: Array  # uint8
    crosses: Array  # int64[crosses, 3], with equal namespaces side by side
    mask: int  # of a hash's bits that make its slot
    constant: bool  # whether each row has the constant feature
    most_terms: int  # an upper bound on one row's terms

    def take(self, rows: Array) -> "HashedRows":
        """Return a copy of the rows at these positions."""
        starts, stops = self.offsets[rows], self.offsets[rows + 1]
        entries = ranges(starts, stops)
        by_entry = [frozen(array[entries] if array.size else array.copy()) for array in self[1:5]]
        return HashedRows._make((frozen(offsets_of(stops - starts)), *by_entry, *self[5:]))


class Scratch(NamedTuple):
    """Working arrays for the terms of one row. Each kernel makes its own."""

    slots: Array  # int64[terms]
    values: Array  # float64[terms]
    starts: Array  # int64: where each namespace's run begins in `grouped`
    grouped: Array  # int64: positions of the row's features, sorted by namespace


@kernel
def make_scratch(rows: HashedRows) -> Scratch:
    size = rows.most_terms
    return Scratch(np.empty(size, np.int64), np.empty(size), np.empty(258, np.int64), np.empty(size, np.int64))


@inlined
def expand(rows: HashedRows, row: int, scratch: Scratch) -> int:
    """Write the row's terms to `scratch.slots` and `scratch.values`, and return their number."""
    first, count = rows.offsets[row], rows.offsets[row + 1] - rows.offsets[row]
    for term in range(count):
        scratch.slots[unsigned(term)] = signed(rows.hashes[unsigned(first + term)]) & rows.mask
    if rows.values.size:
        for term in range(count):
            scratch.values[unsigned(term)] = rows.values[unsigned(first + term)]
    else:
        for term in range(count):
            scratch.values[unsigned(term)] = rows.narrow_values[unsigned(first + term)]
    if rows.constant:
        scratch.slots[count], scratch.values[count] = CONSTANT & rows.mask, 1.0
        count += 1
    return _add_crosses(rows, row, scratch, count) if len(rows.crosses) else signed(count)


@kernel
def _add_crosses(rows: HashedRows, row: int, scratch: Scratch, count: int) -> int:
    """Append the row's interactions to the `count` terms in `scratch`, and return the new count."""
    slots, values, starts, grouped = scratch
    hashes = rows.hashes[rows.offsets[row] : rows.offsets[row + 1]]
    namespaces = rows.namespaces[rows.offsets[row] : rows.offsets[row + 1]]
    # A counting sort by namespace. Filling `grouped` moves each start down to its own place in `starts`.
    starts[:] = 0
    for entry in range(hashes.size):
        starts[signed(namespaces[entry]) + 2] += 1
    for namespace in range(2, starts.size):
        starts[namespace] += starts[namespace - 1]
    for entry in range(hashes.size):
        cursor = signed(namespaces[entry]) + 1
        grouped[starts[cursor]] = entry
        starts[cursor] += 1

    for cross in range(len(rows.crosses)):
        first, second, third = rows.crosses[cross, 0], rows.crosses[cross, 1], rows.crosses[cross, 2]
        for i in range(starts[first], starts[first + 1]):
            half = signed(hashes[grouped[i]]) * _FNV_PRIME & _LOW
            for j in range(i if second == first else starts[second], starts[second + 1]):
                other = unsigned(grouped[unsigned(j)])
                pair = half ^ signed(hashes[other])
                value = values[grouped[i]] * values[other]
                if third == NO_THIRD:
                    slots[unsigned(count)], values[unsigned(count)] = pair & rows.mask, value
                    count += 1
                    continue
                for k in range(j if third == second else starts[third], starts[third + 1]):
                    last = unsigned(grouped[unsigned(k)])
                    slots[unsigned(count)] = (pair * _FNV_PRIME ^ signed(hashes[last])) & rows.mask
                    values[unsigned(count)] = value * values[last]
                    count += 1
    return count


@kernel
def count_crossed(offsets: Array, namespaces: Array, crosses: Array) -> Array:
    """Return int64[rows]: the number of terms that interactions add to each row."""
    counts = np.zeros(offsets.size - 1, np.int64)
    sizes = np.zeros(256, np.int64)
    for row in range(counts.size):
        sizes[:] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            sizes[namespaces[entry]] += 1
        for cross in range(len(crosses)):
            terms, run = 1.0, 0  # a float, which cannot overflow
            for place in range(2 if crosses[cross, 2] == NO_THIRD else 3):
                run = run + 1 if place and crosses[cross, place] == crosses[cross, place - 1] else 0
                terms = terms * (sizes[crosses[cross, place]] + run) / (run + 1)
            counts[row] += signed(min(terms, 1e12))
    return counts


def factors_of_terms(rows: HashedRows, row: int) -> Iterator[Sequence[int]]:
    """Yield the hashes of the features that each of a row's terms multiplies, in the order of `expand`."""
    entries = slice(rows.offsets[row], rows.offsets[row + 1])
    hashes = rows.hashes[entries]
    namespaces = rows.namespaces[entries]
    yield from zip(hashes.tolist())
    if rows.constant:
        yield ()
    for cross in rows.crosses.tolist():
        runs = groupby(namespace for namespace in cross if namespace != NO_THIRD)
        choices = [combinations_with_replacement(hashes[namespaces == one].tolist(), len([*run])) for one, run in runs]
        yield from map(tuple, map(chain.from_iterable, product(*choices)))
