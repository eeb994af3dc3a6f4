"""What histograms are built from. A kernel gets all shards at once, so that it can finish a node while that is cached.

numba would compile a kernel anew for each number of arrays, so they are passed as a table of addresses. The functions
named `..._of` take one row of the table, and return views of that shard's arrays.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, address_of
from shardfit.compute.jit import array_at, inlined, lean_kernel, signed, unsigned
from shardfit.learners.trees.binning.bin_rows import BinnedRows
from shardfit.learners.trees.kernels.partition import Partition

# One shard's row of the table. The address of an empty array is 0.
_POINTERS = ("columns", "row_major", "starts", "entries", "grad_hess", "sample_counts", "stat_index")
_SIZES = ("n_rows", "n_dense", "gradient_trees", "most_entries")  # the last is of any one row
_PARTITION_POINTERS = ("rows", "spans")
_ADDRESSES = np.dtype([(name, np.int64) for name in (*_POINTERS, *_SIZES, *_PARTITION_POINTERS)])

NO_SAMPLE_COUNTS = np.empty((0, 0), np.uint8)
NO_STAT_INDEX = np.empty(0, np.uint16)


class GradientPairs(NamedTuple):
    """What each row adds to its bins, in fixed point: its gradient to one statistic, and its hessian to the last."""

    grad_hess: Array  # int64[trees, 2 * rows], or one row of them for all trees
    sample_counts: Array = NO_SAMPLE_COUNTS  # uint8[trees, rows]: how often each tree drew each row; if empty, once
    stat_index: Array = NO_STAT_INDEX  # uint16[rows]: the statistic that takes each gradient; if empty, the first


class HistogramInput:
    """One shard's arrays, for as long as its trees grow. `row_major` is uint8[rows * dense features], or empty."""

    def __init__(self, binned: BinnedRows, row_major: Array, gradients: GradientPairs, partition: Partition) -> None:
        self.binned = binned
        self.row_major = row_major
        self.gradients = gradients
        self.partition = partition

    @cached_property
    def _constant_fields(self) -> tuple[int, ...]:
        binned = self.binned
        (width, count) = self.binned.columns.shape
        arrays = binned.columns, self.row_major, binned.starts, binned.entries, *self.gradients
        most_entries = int(np.diff(binned.starts).max()) if binned.entries.size else 0
        return *map(address_of, arrays), count, width, len(self.gradients.grad_hess), most_entries


def pointer_table(shards: list[HistogramInput]) -> Array:
    """Return a table of raw pointers into each shard's arrays.

    Keep `shards` alive while using it, and rebuild it after `Partition.split`, which may reallocate. A stale table
    reads freed memory.
    """
    return np.array([shard._constant_fields + shard.partition.addresses for shard in shards], _ADDRESSES)


@inlined
def rows_of(shard: Any, node: int) -> Array:
    """Return uint32: the rows that are in a node."""
    span = array_at(shard["spans"] + 8 * signed(node), 2, np.uint32)
    return array_at(shard["rows"] + 4 * signed(span[0]), signed(span[1]) - signed(span[0]), np.uint32)


@inlined
def grad_hess_of(shard: Any, tree: int) -> Array:
    """Return int64[2 * rows]: each row's gradient and hessian for a tree."""
    first = min(signed(tree), shard["gradient_trees"] - 1) * shard["n_rows"]
    return array_at(shard["grad_hess"] + 16 * first, 2 * shard["n_rows"], np.int64)


@inlined
def column_of(shard: Any, column: int) -> Array:
    """Return uint8[rows]: each row's bin of one dense feature."""
    return array_at(shard["columns"] + signed(column) * shard["n_rows"], shard["n_rows"], np.uint8)


@inlined
def entries_of(shard: Any, row: int) -> Array:
    """Return int32: a row's bins of the sparse features, as a histogram numbers them."""
    span = array_at(shard["starts"] + 8 * signed(row), 2, np.int64)
    return array_at(shard["entries"] + 4 * span[0], span[1] - span[0], np.int32)


@inlined
def gradients_of(shard: Any, tree: int) -> tuple[Array, Array, Array]:
    """Return the arrays of `GradientPairs` for one tree, to pass to `row_gradient`."""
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
    """Return a row's gradient and hessian, times how often it was drawn, and the statistic that takes the gradient."""
    grad_hess, sample_counts, stat_index = gradients
    count = signed(sample_counts[row]) if sample_counts.size else 1
    stat = signed(stat_index[row]) if stat_index.size else 0
    at = unsigned(2) * unsigned(row)
    return count * grad_hess[at], count * grad_hess[at + unsigned(1)], stat


@lean_kernel
def count_rows(shards: Array, nodes: Array, counts: Array) -> None:
    """Add each node's number of rows to `counts`, which is int64[nodes]."""
    for index in range(len(shards)):
        for at in range(len(nodes)):
            counts[at] += rows_of(shards[index], nodes[at]).size


@lean_kernel
def add_totals(shards: Array, roots: Array, totals: Array) -> None:
    """Add the sums over all rows of each root to `totals`, which is int64[roots, n_stats]."""
    for index in range(len(shards)):
        for at in range(len(roots)):
            gradients = gradients_of(shards[index], roots[at])
            grad_hess, sample_counts, stat_index = gradients
            rows = rows_of(shards[index], roots[at])
            gradient_sum = hessian_sum = 0
            if rows.size == shards[index]["n_rows"] and not (sample_counts.size or stat_index.size):
                for row in range(rows.size):  # this loop vectorises
                    gradient_sum += grad_hess[unsigned(2 * row)]
                    hessian_sum += grad_hess[unsigned(2 * row + 1)]
            else:
                for position in range(rows.size):
                    gradient, hessian, stat = row_gradient(gradients, rows[position])
                    hessian_sum += hessian
                    if stat:
                        totals[at, stat] += gradient
                    else:
                        gradient_sum += gradient
            totals[at, 0] += gradient_sum
            totals[at, -1] += hessian_sum
