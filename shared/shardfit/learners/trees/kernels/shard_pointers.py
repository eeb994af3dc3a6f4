"""What histograms are built from. A kernel gets all shards at once, so that it can finish a node while that is cached.

numba would compile a kernel anew for each number of arrays, so they are passed as a table of addresses.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, address_of
from shardfit.compute.jit import array_at, inlined, lean_kernel, signed, unsigned
from shardfit.learners.trees.binning.bin_rows import Binned
from shardfit.learners.trees.kernels.partition import Partition

_FIELDS = "columns cells starts entries pairs times lanes count width pair_trees most_entries rows spans"
_ADDRESSES = np.dtype([(name, np.int64) for name in _FIELDS.split()])

NO_TIMES, NO_LANES = np.empty((0, 0), np.uint8), np.empty(0, np.uint16)


class GradientPairs(NamedTuple):
    """What a row adds to its bins: the first of its pair to its own lane, and the second to the last lane."""

    pairs: Array  # int64[trees, 2 * rows], or one row of them for all trees
    times: Array = NO_TIMES  # uint8[trees, rows]: factors on the pairs
    lanes: Array = NO_LANES  # uint16[rows]; without them, lane 0


class HistogramInput:
    """One shard, for as long as its trees grow. `cells` is uint8[rows * dense features], row by row."""

    def __init__(self, binned: Binned, cells: Array, terms: GradientPairs, partition: Partition) -> None:
        self.binned, self.cells, self.terms, self.partition = binned, cells, terms, partition

    @cached_property
    def _fixed(self) -> tuple[int, ...]:
        binned, (width, count) = self.binned, self.binned.columns.shape
        arrays = binned.columns, self.cells, binned.starts, binned.entries, *self.terms
        most_entries = int(np.diff(binned.starts).max()) if binned.entries.size else 0
        return *map(address_of, arrays), count, width, len(self.terms.pairs), most_entries


def pointer_table(sources: list[HistogramInput]) -> Array:
    """It holds only while they are kept, and their partitions are not split."""
    return np.array([source._fixed + source.partition.addresses for source in sources], _ADDRESSES)


@inlined
def rows_of(source: Any, node: int) -> Array:
    span = array_at(source["spans"] + 8 * signed(node), 2, np.uint32)
    return array_at(source["rows"] + 4 * signed(span[0]), signed(span[1]) - signed(span[0]), np.uint32)


@inlined
def pairs_of(source: Any, tree: int) -> Array:
    first = min(signed(tree), source["pair_trees"] - 1) * source["count"]
    return array_at(source["pairs"] + 16 * first, 2 * source["count"], np.int64)


@inlined
def column_of(source: Any, column: int) -> Array:
    return array_at(source["columns"] + signed(column) * source["count"], source["count"], np.uint8)


@inlined
def entries_of(source: Any, row: int) -> Array:
    span = array_at(source["starts"] + 8 * signed(row), 2, np.int64)
    return array_at(source["entries"] + 4 * span[0], span[1] - span[0], np.int32)


@inlined
def terms_of(source: Any, tree: int) -> tuple[Array, Array, Array]:
    count = source["count"]
    times = array_at(source["times"] + signed(tree) * count, count if source["times"] else 0, np.uint8)
    return pairs_of(source, tree), times, array_at(source["lanes"], count if source["lanes"] else 0, np.uint16)


@inlined
def term_of(terms: tuple[Array, Array, Array], row: int) -> tuple[int, int, int]:
    pairs, all_times, lanes = terms
    times, at = signed(all_times[row]) if all_times.size else 1, unsigned(2) * unsigned(row)
    return times * pairs[at], times * pairs[at + unsigned(1)], signed(lanes[row]) if lanes.size else 0


@lean_kernel
def count_rows(sources: Array, nodes: Array, counts: Array) -> None:
    for shard in range(len(sources)):
        for at in range(len(nodes)):
            counts[at] += rows_of(sources[shard], nodes[at]).size


@lean_kernel
def add_totals(sources: Array, roots: Array, totals: Array) -> None:
    """To int64[roots, lanes]."""
    for shard in range(len(sources)):
        for at in range(len(roots)):
            terms, firsts, weights = terms_of(sources[shard], roots[at]), 0, 0
            rows = rows_of(sources[shard], roots[at])
            is_whole = rows.size == sources[shard]["count"] and not (terms[1].size or terms[2].size)
            for row in range(rows.size if is_whole else 0):  # which vectorises
                firsts, weights = firsts + terms[0][unsigned(2 * row)], weights + terms[0][unsigned(2 * row + 1)]
            for position in range(0 if is_whole else rows.size):
                first, weight, lane = term_of(terms, rows[position])
                weights += weight
                if lane:
                    totals[at, lane] += first
                else:
                    firsts += first
            totals[at, 0] += firsts
            totals[at, -1] += weights
