"""Histograms of nodes that are small, or have features of their own, at a cost that follows their rows."""

from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import add_pair, allocating_kernel, inlined, inner_kernel, lowest_bit, unsigned
from shardfit.compute.team import for_each, team_size
from shardfit.learners.trees.kernels.histograms import Histograms
from shardfit.learners.trees.kernels.shard_pointers import (
    column_of,
    count_rows,
    entries_of,
    gradients_of,
    row_gradient,
    rows_of,
)
from shardfit.learners.trees.steps import Layout

_BLOCK_ROWS = 512
_FEW_ROWS = 128  # a smaller node's rows mark their bins one by one; for more, it is quicker to look at every bin


class _Scratch(NamedTuple):
    """Working space for one node. `sums` and `touched` are all 0 between nodes."""

    sums: Array  # int64[bins * n_stats]
    touched: Array  # uint64: a bit for each bin that holds rows
    drawn_by: Array  # int64[features]: the latest node that drew each, counting from 1
    gradients: Array  # int64[rows of a block, 3]: as `row_gradient` returns them


@allocating_kernel
def build_sparse_histograms(
    team: Array,
    shards: Array,
    layout: Layout,
    nodes: Array,
    trees: Array,
    drawn: Array,
    is_by_node: bool,
    out: Histograms,
) -> None:
    """Fill `out` with the histogram of each of `nodes`, which are in `trees`. `shards` is a `pointer_table`.

    `drawn` is int32[nodes, features of each] if `is_by_node`. Otherwise it has a row for each tree, and all sparse
    features are built too.
    """
    threads, n_bins = team_size(team), layout.feature_of_bin.size
    every_scratch = _Scratch(  # with one more dimension, for the threads, and padded so that they share no cache line
        np.zeros((threads, n_bins * out.sums.shape[1] + 8), np.int64),
        np.zeros((threads, n_bins // 64 + 9), np.uint64),
        np.zeros((threads, layout.column.size + 8), np.int64),
        np.empty((threads, _BLOCK_ROWS, 3), np.int64),
    )
    for_each(team, nodes.size, _build_nodes, (shards, layout, nodes, trees, drawn, is_by_node, every_scratch, out))


@inner_kernel
def _build_nodes(
    start: int,
    stop: int,
    thread: int,
    shards: Array,
    layout: Layout,
    nodes: Array,
    trees: Array,
    drawn: Array,
    is_by_node: bool,
    every: _Scratch,
    out: Histograms,
) -> None:
    scratch = _Scratch(every.sums[thread], every.touched[thread], every.drawn_by[thread], every.gradients[thread])
    n_stats = unsigned(out.sums.shape[1])
    filled = unsigned(out.spans[start, 0])
    for at in range(start, stop):
        features = drawn[at if is_by_node else trees[at]]
        drawn_by = at + 1 if is_by_node else 0
        if is_by_node:
            for pick in range(features.size):
                scratch.drawn_by[features[pick]] = drawn_by
        n_rows = count_rows(shards, nodes[at])

        for index in range(len(shards)):
            shard = shards[index]
            rows = rows_of(shard, nodes[at])
            gradients = gradients_of(shard, trees[at])
            for first in range(0, rows.size, _BLOCK_ROWS):
                block = rows[first : first + _BLOCK_ROWS]
                _gather_gradients(gradients, block, scratch.gradients)
                if shard["n_dense"]:
                    _add_dense(shard, layout, features, block, n_stats, n_rows < _FEW_ROWS, scratch)
                if shard["entries"]:
                    _add_entries(shard, layout, drawn_by, block, n_stats, scratch)
        if n_rows >= _FEW_ROWS and shards[0]["n_dense"]:
            _mark_dense_bins(layout, features, n_stats, scratch)

        out.spans[at, 0] = filled
        if n_rows:
            for pick in range(features.size if is_by_node else 1):  # each drawn feature's bins, or all bins at once
                low = layout.offsets[features[pick]] if is_by_node else 0
                high = layout.offsets[features[pick] + 1] if is_by_node else layout.offsets[-1]
                filled = _move_out(low, high, n_stats, scratch, out, filled)
        out.spans[at, 1] = filled


@inlined
def _gather_gradients(gradients: tuple[Array, Array, Array], rows: Array, out: Array) -> None:
    """Copy the rows' gradients side by side, since each feature reads them again."""
    for position in range(rows.size):
        out[position, 0], out[position, 1], out[position, 2] = row_gradient(gradients, rows[position])


@inlined
def _mark_dense_bins(layout: Layout, features: Array, n_stats: int, scratch: _Scratch) -> None:
    """Set the bit in `scratch.touched` of each bin of a dense feature that has any weight."""
    one = unsigned(1)
    for pick in range(features.size):
        feature = features[pick]
        if layout.column[feature] >= 0:
            for code in range(unsigned(layout.offsets[feature]), unsigned(layout.offsets[feature + 1])):
                has_weight = unsigned(scratch.sums[(code + one) * n_stats - one] != 0)
                scratch.touched[code >> unsigned(6)] |= has_weight << (code & unsigned(63))


@inlined
def _move_out(low: int, high: int, n_stats: int, scratch: _Scratch, out: Histograms, filled: int) -> int:
    """Append to `out` the touched bins in the words that cover `low` to `high`, and clear them. Return its new size."""
    one = unsigned(1)
    for place in range(unsigned(low >> 6), unsigned((high + 63) >> 6)):
        word = scratch.touched[place]
        scratch.touched[place] = 0
        while word:
            code = (place << unsigned(6)) + unsigned(lowest_bit(word))
            word &= word - one
            out.bins[filled] = code
            stat = unsigned(0)
            while stat < n_stats:
                out.sums[filled, stat] = scratch.sums[code * n_stats + stat]
                scratch.sums[code * n_stats + stat] = 0
                stat += one
            filled += one
    return filled


@inlined
def _add_row(scratch: _Scratch, position: int, code: int, n_stats: int, marks_bins: bool) -> None:
    """Add the block's row at `position` to the bin `code`."""
    one = unsigned(1)
    gradients = scratch.gradients
    scratch.sums[code * n_stats + unsigned(gradients[position, 2])] += gradients[position, 0]
    scratch.sums[(code + one) * n_stats - one] += gradients[position, 1]
    if marks_bins:
        scratch.touched[code >> unsigned(6)] |= one << (code & unsigned(63))


@inlined
def _add_dense(
    shard: Any, layout: Layout, features: Array, rows: Array, n_stats: int, marks_bins: bool, scratch: _Scratch
) -> None:
    """Add a block of rows to the bins of those `features` that are dense."""
    stride = unsigned(shard["row_stride"])
    pick = 0
    while pick < features.size:
        feature, other = features[pick], features[min(pick + 1, features.size - 1)]
        pick += 1
        if layout.column[feature] < 0:
            continue
        codes, first = column_of(shard, layout.column[feature]), unsigned(layout.offsets[feature])
        if n_stats == 2 and not marks_bins and other != feature and layout.column[other] >= 0:
            others = column_of(shard, layout.column[other]), scratch.sums[2 * layout.offsets[other] :]
            _add_to_two((codes, scratch.sums[n_stats * first :]), others, stride, rows, scratch.gradients)
            pick += 1
            continue
        for position in range(rows.size):
            _add_row(scratch, position, first + unsigned(codes[rows[position] * stride]), n_stats, marks_bins)


@inner_kernel
def _add_to_two(a: tuple[Array, Array], b: tuple[Array, Array], stride: int, rows: Array, gradients: Array) -> None:
    """Add plain pairs to two features, each given as its bins and its sums.

    Neighbouring rows often share a bin, and then wait for each other. Two features wait side by side.
    """
    for position in range(rows.size):
        at, gradient, hessian = rows[position] * stride, gradients[position, 0], gradients[position, 1]
        add_pair(a[1], unsigned(2) * unsigned(a[0][at]), gradient, hessian)
        add_pair(b[1], unsigned(2) * unsigned(b[0][at]), gradient, hessian)


@inlined
def _add_entries(shard: Any, layout: Layout, drawn_by: int, rows: Array, n_stats: int, scratch: _Scratch) -> None:
    """Add a block of rows to the sparse features' bins: those of the node `drawn_by`, or all if that is 0."""
    for position in range(rows.size):
        entries = entries_of(shard, rows[position])
        for entry in range(entries.size):
            code = unsigned(entries[entry])
            if not drawn_by or scratch.drawn_by[layout.feature_of_bin[code]] == drawn_by:
                _add_row(scratch, position, code, n_stats, True)
