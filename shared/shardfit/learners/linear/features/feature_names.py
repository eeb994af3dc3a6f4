"""Names for slots. Each slot takes the name of the first term that falls in it."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel, unsigned
from shardfit.compute.lookup import ABSENT, lookup_of, position_of
from shardfit.learners.interfaces import Reread
from shardfit.learners.linear.features.hasher import FeatureHasher
from shardfit.learners.linear.features.terms import HashedRows, expand, factors_of_terms, make_scratch

_SPARSE_CAPACITY = 4000  # nearly every term is of a slot that is not wanted


class FirstTerm(NamedTuple):
    """Where a slot first occurs in some batches."""

    batch: int
    row: int
    term: int
    slot: int


def find_names(hasher: FeatureHasher, batches: Sequence[tuple[HashedRows, Reread]], slots: Array) -> dict[int, str]:
    """Return a name, such as `age*city:Oslo`, for each of the slots that occurs in the batches."""
    return read_names(hasher, batches, find_first_terms((rows for rows, _ in batches), slots))


def find_first_terms(batches: Iterable[HashedRows], slots: Array) -> list[FirstTerm]:
    """Return the first term of each of the int64 slots that occurs in the batches, in the order of the terms."""
    first_terms = []
    for batch, rows in enumerate(batches):
        if not len(slots):
            break
        first_seen = _find_first(rows, lookup_of(slots, _SPARSE_CAPACITY), len(slots))
        found = first_seen[:, 0] != ABSENT
        for (row, term), slot in zip(first_seen[found].tolist(), slots[found].tolist(), strict=True):
            first_terms.append(FirstTerm(batch, row, term, slot))
        slots = slots[~found]
    return sorted(first_terms)


def read_names(
    hasher: FeatureHasher, batches: Sequence[tuple[HashedRows, Reread]], first_terms: list[FirstTerm]
) -> dict[int, str]:
    """Return the names of the slots of these terms, which are in order.

    Hashed rows keep no names, so the terms' rows are read again.
    """
    names: dict[int, str] = {}
    for batch, grouped in groupby(first_terms, lambda first: first.batch):
        in_batch = list(grouped)
        rows, reread = batches[batch]
        factors = _read_factors(rows, in_batch)
        hashes = np.array([factor for one in factors.values() for factor in one], np.uint32)
        known = hasher.names(reread(np.unique([first.row for first in in_batch])), hashes)
        for slot, parts in factors.items():
            names[slot] = "*".join(known.get(part, "?") for part in parts) if parts else "Constant"
    return names


def _read_factors(rows: HashedRows, first_terms: list[FirstTerm]) -> dict[int, list[int]]:
    """Return the hashes that make up each slot's first term, given the terms of one batch in order."""
    factors = {}
    for row, in_row in groupby(first_terms, lambda first: first.row):
        terms = factors_of_terms(rows, row)
        passed = 0
        for _, _, term, slot in in_row:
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
            position = position_of(lookup, scratch.slots[unsigned(term)])
            if position != ABSENT and first_seen[position, 0] == ABSENT:
                first_seen[position, 0], first_seen[position, 1] = row, term
                wanted -= 1
        if not wanted:
            break
    return first_seen


@kernel
def mark_new_rows(rows: HashedRows, seen: Array) -> Array:
    """Return bool[rows]: whether each row has a slot that `seen`, bool[slots], lacks. Add the rows' slots to `seen`."""
    is_new = np.zeros(rows.offsets.size - 1, np.bool_)
    scratch = make_scratch(rows)
    for row in range(is_new.size):
        for term in range(expand(rows, row, scratch)):
            slot = unsigned(scratch.slots[unsigned(term)])
            if not seen[slot]:
                seen[slot] = is_new[row] = True
    return is_new
