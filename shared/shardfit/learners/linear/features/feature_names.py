"""Names for slots. Each slot takes the name of the first term that falls in it."""

from collections.abc import Iterable
from itertools import groupby, islice

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel
from shardfit.compute.lookup import ABSENT, lookup_of, position_of
from shardfit.learners.interfaces import Reread
from shardfit.learners.linear.features.hasher import FeatureHasher
from shardfit.learners.linear.features.terms import HashedRows, expand, factors_of_terms, make_scratch


def find_names(hasher: FeatureHasher, batches: Iterable[tuple[HashedRows, Reread]], slots: Array) -> dict[int, str]:
    """Return a name, such as `age*city:Oslo`, for each of the slots that occurs in the batches.

    Hashed rows keep no names, so the rows in which the slots first occur are read again.
    """
    names: dict[int, str] = {}
    for rows, reread in batches:
        if not len(slots):
            break
        first_seen = _find_first(rows, lookup_of(slots), len(slots))
        found = first_seen[:, 0] != ABSENT
        if not found.any():
            continue
        factors = _read_factors(rows, sorted(zip(*first_seen[found].T.tolist(), slots[found].tolist(), strict=True)))
        hashes = np.array([factor for one in factors.values() for factor in one], np.uint32)
        known = hasher.names(reread(np.unique(first_seen[found, 0])), hashes)
        for slot, parts in factors.items():
            names[slot] = "*".join(known.get(part, "?") for part in parts) if parts else "Constant"
        slots = slots[~found]
    return names


def _read_factors(rows: HashedRows, first_seen: list[tuple[int, int, int]]) -> dict[int, list[int]]:
    """Return the hashes that make up each slot's first term, given sorted triples of row, term and slot."""
    factors = {}
    for row, in_row in groupby(first_seen, lambda seen: seen[0]):
        terms = factors_of_terms(rows, row)
        passed = 0
        for _, term, slot in in_row:
            factors[slot] = list(next(islice(terms, term - passed, None)))
            passed = term + 1
    return factors


@kernel
def _find_first(rows: HashedRows, lookup: Array, wanted: int) -> Array:
    """Return int64[wanted, 2]: the row and the term at which each slot in `lookup` first occurs, or ABSENT."""
    first_seen = np.full((wanted, 2), ABSENT, np.int64)
    scratch = make_scratch(rows)
    for row in range(rows.offsets.size - 1):
        for term in range(expand(rows, row, scratch)):
            position = position_of(lookup, scratch.slots[term])
            if position != ABSENT and first_seen[position, 0] == ABSENT:
                first_seen[position, 0], first_seen[position, 1] = row, term
                wanted -= 1
        if not wanted:
            break
    return first_seen
