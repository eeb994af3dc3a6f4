"""What histograms are built from. A kernel gets all shards at once, so that it can finish a node while that is cached.

numba would compile a kernel anew for each number of arrays, so they are passed as a table of addresses. The functions
named `..._of` take one row of the table, and return views of that shard's arrays.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array, address_of
from shardfit.compute.jit import array_at, inlined, inlined_view, inner_kernel, signed, unsigned

# One shard's row of the table. The address of an empty array is 0.
_OF_BINS = "columns", "column_stride", "row_stride", "n_dense", "n_rows", "row_major", "starts", "entries"
_OF_PARTITION = "rows", "spans"
_OF_GRADIENTS = "grad_hess", "sample_counts", "stat_index", "gradient_trees"
_POINTERS = np.dtype([(name, np.int64) for name in (*_OF_BINS, *_OF_PARTITION, *_OF_GRADIENTS)])


@dataclass(frozen=True)
class GradientPairs:
    """What each row adds to its bins, in fixed point: its gradient to one statistic, and its hessian to the last."""

    grad_hess: Array
    """int64[trees, 2 * rows], or one row of them for all trees."""
    sample_counts: Array = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    """uint8[trees, rows]: how often each tree drew each row. If it is empty, once."""
    stat_index: Array = field(default_factory=lambda: np.empty(0, np.uint16))
    """uint16[rows]: the statistic that takes each gradient. If it is empty, the first."""

    @cached_property
    def pointers(self) -> tuple[int, ...]:
        """Its fields of a row of `pointer_table`."""
        return *map(address_of, (self.grad_hess, self.sample_counts, self.stat_index)), len(self.grad_hess)


def pointer_table(pointers: Sequence[tuple[int, ...]]) -> Array:
    """Return a table of raw pointers, given each shard's for its bins, its partition and its gradients.

    Keep those arrays alive while using it, and rebuild it after a split, which may reallocate. A stale table reads
    freed memory.
    """
    return np.array(pointers, _POINTERS)


@inlined_view
def node_spans_of(shard: Any, nodes: int) -> Array:
    """Return uint32[2 * nodes]: where the rows of each of the first nodes start and stop in the partition."""
    return array_at(shard["spans"], 2 * nodes, np.uint32)


@inlined_view
def rows_of(shard: Any, node: int) -> Array:
    """Return uint32: the rows that are in a node."""
    span = array_at(shard["spans"] + 8 * signed(node), 2, np.uint32)
    return array_at(shard["rows"] + 4 * signed(span[0]), signed(span[1]) - signed(span[0]), np.uint32)


@inlined_view
def grad_hess_of(shard: Any, tree: int) -> Array:
    """Return int64[2 * rows]: each row's gradient and hessian for a tree."""
    first = min(signed(tree), shard["gradient_trees"] - 1) * shard["n_rows"]
    return array_at(shard["grad_hess"] + 16 * first, 2 * shard["n_rows"], np.int64)


@inlined_view
def column_of(shard: Any, column: int) -> Array:
    """Return uint8: one dense feature's bins, in which a row's is at `row * row_stride`."""
    size = (shard["n_rows"] - 1) * shard["row_stride"] + 1
    return array_at(shard["columns"] + signed(column) * shard["column_stride"], size, np.uint8)


@inlined_view
def entries_of(shard: Any, row: int) -> Array:
    """Return int32: a row's bins of the sparse features, as a histogram numbers them."""
    span = array_at(shard["starts"] + 8 * signed(row), 2, np.int64)
    return array_at(shard["entries"] + 4 * span[0], span[1] - span[0], np.int32)


@inlined
def sparse_bin(shard: Any, row: int, first: int, stop: int, default_bin: int) -> int:
    """Return a row's bin of the sparse feature whose bins are `first` up to `stop`, by binary search."""
    entries = entries_of(shard, row)
    low, high = 0, entries.size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if entries[unsigned(middle)] < first else (low, middle)
    code: int = entries[low] - first if low < entries.size and entries[low] < stop else default_bin
    return code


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


@inner_kernel
def count_rows(shards: Array, node: int) -> int:
    """Return the number of a node's rows in all the shards."""
    count = 0
    for index in range(len(shards)):
        count += rows_of(shards[index], node).size
    return count


@inner_kernel
def sum_roots(start: int, stop: int, _: int, shards: Array, roots: Array, totals: Array) -> None:
    """Add the sums over each root's rows in a run of the shards to `totals`, int64[shards, roots, n_stats].

    `roots` may go on with other nodes.
    """
    for index in range(start, stop):
        for at in range(totals.shape[1]):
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
                        totals[index, at, stat] += gradient
                    else:
                        gradient_sum += gradient
            totals[index, at, 0] += gradient_sum
            totals[index, at, -1] += hessian_sum
