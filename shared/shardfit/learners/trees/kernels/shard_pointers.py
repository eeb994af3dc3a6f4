"""What histograms are built from. A kernel gets all shards at once, so that it can finish a node while that is cached.

numba would compile a kernel anew for each number of arrays, so they are passed as a table of addresses.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, address_of
from shardfit.compute.jit import array_at, inlined, lean_kernel, signed, unsigned
from shardfit.learners.trees.binning.bin_rows import BinnedRows
from shardfit.learners.trees.kernels.partition import Partition

_FIELDS = (
    "columns cells starts entries grad_hess sample_counts stat_index "
    "n_rows n_dense gradient_trees most_entries rows spans"
)
_ADDRESSES = np.dtype([(name, np.int64) for name in _FIELDS.split()])

NO_SAMPLE_COUNTS, NO_STAT_INDEX = np.empty((0, 0), np.uint8), np.empty(0, np.uint16)


class GradientPairs(NamedTuple):
    """What a row adds to its bins: the first of its pair to its own lane, and the second to the last lane."""

    grad_hess: Array  # int64[trees, 2 * rows], or one row of them for all trees
    sample_counts: Array = NO_SAMPLE_COUNTS  # uint8[trees, rows]: factors on the pairs
    stat_index: Array = NO_STAT_INDEX  # uint16[rows]; without them, lane 0


class HistogramInput:
    """One shard, for as long as its trees grow. `cells` is uint8[rows * dense features], row by row."""

    def __init__(self, binned: BinnedRows, cells: Array, gradients: GradientPairs, partition: Partition) -> None:
        self.binned, self.cells, self.gradients, self.partition = binned, cells, gradients, partition

    @cached_property
    def _fixed(self) -> tuple[int, ...]:
        binned, (width, count) = self.binned, self.binned.columns.shape
        arrays = binned.columns, self.cells, binned.starts, binned.entries, *self.gradients
        most_entries = int(np.diff(binned.starts).max()) if binned.entries.size else 0
        return *map(address_of, arrays), count, width, len(self.gradients.grad_hess), most_entries


def pointer_table(shards: list[HistogramInput]) -> Array:
    """It holds only while they are kept, and their partitions are not split."""
    return np.array([shard._fixed + shard.partition.addresses for shard in shards], _ADDRESSES)


@inlined
def rows_of(shard: Any, node: int) -> Array:
    span = array_at(shard["spans"] + 8 * signed(node), 2, np.uint32)
    return array_at(shard["rows"] + 4 * signed(span[0]), signed(span[1]) - signed(span[0]), np.uint32)


@inlined
def grad_hess_of(shard: Any, tree: int) -> Array:
    first = min(signed(tree), shard["gradient_trees"] - 1) * shard["n_rows"]
    return array_at(shard["grad_hess"] + 16 * first, 2 * shard["n_rows"], np.int64)


@inlined
def column_of(shard: Any, column: int) -> Array:
    return array_at(shard["columns"] + signed(column) * shard["n_rows"], shard["n_rows"], np.uint8)


@inlined
def entries_of(shard: Any, row: int) -> Array:
    span = array_at(shard["starts"] + 8 * signed(row), 2, np.int64)
    return array_at(shard["entries"] + 4 * span[0], span[1] - span[0], np.int32)


@inlined
def gradients_of(shard: Any, tree: int) -> tuple[Array, Array, Array]:
    count = shard["n_rows"]
    sample_counts = array_at(
        shard["sample_counts"] + signed(tree) * count, count if shard["sample_counts"] else 0, np.uint8
    )
    return (
        grad_hess_of(shard, tree),
        sample_counts,
        array_at(shard["stat_index"], count if shard["stat_index"] else 0, np.uint16),
    )


@inlined
def row_gradient(gradients: tuple[Array, Array, Array], row: int) -> tuple[int, int, int]:
    grad_hess, all_times, stat_index = gradients
    sample_counts, at = signed(all_times[row]) if all_times.size else 1, unsigned(2) * unsigned(row)
    return (
        sample_counts * grad_hess[at],
        sample_counts * grad_hess[at + unsigned(1)],
        signed(stat_index[row]) if stat_index.size else 0,
    )


@lean_kernel
def count_rows(shards: Array, nodes: Array, counts: Array) -> None:
    for index in range(len(shards)):
        for at in range(len(nodes)):
            counts[at] += rows_of(shards[index], nodes[at]).size


@lean_kernel
def add_totals(shards: Array, roots: Array, totals: Array) -> None:
    """To int64[roots, lanes]."""
    for index in range(len(shards)):
        for at in range(len(roots)):
            gradients, firsts, weights = gradients_of(shards[index], roots[at]), 0, 0
            rows = rows_of(shards[index], roots[at])
            is_whole = rows.size == shards[index]["n_rows"] and not (gradients[1].size or gradients[2].size)
            for row in range(rows.size if is_whole else 0):  # which vectorises
                firsts, weights = (
                    firsts + gradients[0][unsigned(2 * row)],
                    weights + gradients[0][unsigned(2 * row + 1)],
                )
            for position in range(0 if is_whole else rows.size):
                first, weight, stat = row_gradient(gradients, rows[position])
                weights += weight
                if stat:
                    totals[at, stat] += first
                else:
                    firsts += first
            totals[at, 0] += firsts
            totals[at, -1] += weights
