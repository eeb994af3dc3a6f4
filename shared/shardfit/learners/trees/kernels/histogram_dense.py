"""Histograms of boosted trees' large nodes. Most of training's time is spent here.

Sums are made in a flat array, in which `slots[f] + 2 * b` is the gradient of dense feature f's bin b, and the hessian
follows it. A tile is a run of features whose bins stay in the cache together.
"""

from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import (
    add_pair,
    allocating_kernel,
    array_at,
    copy_bytes,
    inlined,
    inner_kernel,
    prefetch,
    signed,
    unsigned,
)
from shardfit.compute.team import for_each, team_size
from shardfit.learners.trees.binning.bin_rows import ROW_PADDING
from shardfit.learners.trees.kernels.histograms import Histograms
from shardfit.learners.trees.kernels.shard_pointers import entries_of, grad_hess_of, rows_of
from shardfit.learners.trees.steps import NARROW_BINS, Layout

_BLOCK_ROWS = 1024
_PREFETCHED_ROWS = 4  # at a time
_FEW_FEATURES = 1 / 3  # of a row: fewer take less memory traffic to read by column
_TILE = 64  # features whose bins stay in the second-level cache
_GROUP_BYTES = 2 << 20  # of the histograms that a thread builds side by side

# A cache line lies between features, so that the same common bin of each does not compete for one set of the cache.
_TILE_STRIDE = 2 * NARROW_BINS + 8

# A thread's int64 scratch space holds a block's gradients and hessians, then its bins, then spare sums.
_CELLS_START = 2 * _BLOCK_ROWS
_SPARE_START = _CELLS_START + _BLOCK_ROWS * ROW_PADDING // 8
_SCRATCH_WORDS = _SPARE_START + 4 * _TILE_STRIDE


class DenseColumns(NamedTuple):
    """The dense features that each tree builds. Tree t has those from `offsets[t]` up to `offsets[t + 1]`."""

    offsets: Array  # int64[trees + 1]
    features: Array  # int64, ascending in each tree
    columns: Array  # int64: each one's place among all dense features
    slots: Array  # int64: where each begins in a flat array of gradient and hessian by bin

    @classmethod
    def of(cls, layout: Layout, features: Array) -> "DenseColumns":
        """Keep the dense ones of `features`, which is int32[trees, features of each]."""
        is_dense = layout.column[features] >= 0
        dense = features[is_dense].astype(np.int64)
        offsets = np.append(0, is_dense.sum(axis=1).cumsum())
        return cls(offsets, dense, layout.column[dense].astype(np.int64), 2 * layout.offsets[dense])


@allocating_kernel
def build_dense_histograms(
    team: Array, shards: Array, layout: Layout, dense: DenseColumns, nodes: Array, trees: Array, out: Histograms
) -> None:
    """Fill `out` with the histogram of each of `nodes`, which are in `trees`. `shards` is a `pointer_table`.

    Small histograms are built in groups of nodes, which share a shard's rows while they are cached. Large ones are
    built one tile at a time.
    """
    threads, n_slots = team_size(team), 2 * layout.feature_of_bin.size
    group = _GROUP_BYTES // (8 * n_slots)
    scratch = np.empty((threads, _SCRATCH_WORDS), np.int64)
    if group < 2 and nodes.size >= 2 * threads - 1 and shards[0]["n_dense"] == layout.column.size > _TILE:
        tiles, slots = np.zeros((threads, _TILE * _TILE_STRIDE), np.int64), np.empty(_TILE, np.int64)
        for place in range(_TILE):
            slots[place] = place * _TILE_STRIDE
        for_each(
            team, nodes.size, _sum_by_tile, (shards, layout.offsets, dense, nodes, trees, slots, scratch, tiles, out)
        )
        return
    group = min(max(group, 1), nodes.size)
    sums = np.empty((group, threads, n_slots), np.int64)
    for first in range(0, nodes.size, group):
        stop = min(first + group, nodes.size)
        is_used = np.zeros((stop - first, threads), np.uint8)
        arguments = shards, dense, nodes[first:stop], trees[first:stop], scratch, sums, is_used
        for_each(team, len(shards) * (stop - first), _sum_by_shard, arguments)
        for_each(team, stop - first, _join_threads, (sums, is_used, first, threads == 1, out))


@inner_kernel
def _sum_by_shard(
    start: int,
    stop: int,
    thread: int,
    shards: Array,
    dense: DenseColumns,
    nodes: Array,
    trees: Array,
    scratch: Array,
    sums: Array,
    is_used: Array,
) -> None:
    """Add a run of the pairs of shard and node to this thread's part of `sums`, int64[nodes, threads, 2 * bins].

    A part is cleared on first use, and marked in `is_used`, which is uint8[nodes, threads].
    """
    for pair in range(start, stop):
        shard, at = shards[pair // nodes.size], pair % nodes.size
        own = sums[at, thread]
        if not is_used[at, thread]:
            is_used[at, thread] = 1
            for slot in range(own.size):
                own[slot] = 0
        _add_entries(shard, nodes[at], trees[at], own)
        first, end = dense.offsets[trees[at]], dense.offsets[trees[at] + 1]
        _add_features(
            shard, nodes[at], trees[at], dense.columns[first:end], dense.slots[first:end], scratch[thread], own
        )


@inner_kernel
def _join_threads(
    start: int, stop: int, _: int, sums: Array, is_used: Array, first: int, is_gapless: bool, out: Histograms
) -> None:
    """Add up the threads' sums for a run of the nodes, and write them to `out` from its histogram `first` on.

    With `is_gapless` they follow the histogram before.
    """
    filled = out.spans[first - 1, 1] if is_gapless and first else out.spans[first + start, 0]
    for at in range(start, stop):
        total = sums[at, 0, :0]
        for thread in range(is_used.shape[1]):
            part = sums[at, thread]
            if is_used[at, thread] and not total.size:
                total = part
            elif is_used[at, thread]:
                for slot in range(part.size):
                    total[slot] += part[slot]
        out.spans[first + at, 0] = filled
        filled = _move_out(total, 0, out, filled)
        out.spans[first + at, 1] = filled


@inner_kernel
def _sum_by_tile(
    start: int,
    stop: int,
    thread: int,
    shards: Array,
    offsets: Array,
    dense: DenseColumns,
    nodes: Array,
    trees: Array,
    slots: Array,
    scratch: Array,
    tiles: Array,
    out: Histograms,
) -> None:
    """Build a run of the nodes, and each tile over all shards before the next. `tiles` has zeros for each thread."""
    sums = tiles[thread]
    filled = out.spans[start, 0]
    for at in range(start, stop):
        out.spans[at, 0] = filled
        end = dense.offsets[trees[at] + 1]
        for first in range(dense.offsets[trees[at]], end, _TILE):
            columns = dense.columns[first : min(first + _TILE, end)]
            for index in range(len(shards)):
                _add_features(
                    shards[index], nodes[at], trees[at], columns, slots[: columns.size], scratch[thread], sums
                )
            for place in range(columns.size):
                feature, slot = dense.features[first + place], slots[place]
                n_bins = offsets[feature + 1] - offsets[feature]
                filled = _move_out(sums[slot : slot + 2 * n_bins], offsets[feature], out, filled)
        out.spans[at, 1] = filled


@inner_kernel
def _add_features(shard: Any, node: int, tree: int, columns: Array, slots: Array, scratch: Array, sums: Array) -> None:
    """Add a node's rows in one shard to the bins of some dense features."""
    rows = rows_of(shard, node)
    grad_hess = grad_hess_of(shard, tree)
    has_columns = shard["row_stride"] == 1
    if has_columns and rows.size == shard["n_rows"]:
        for first in range(0, slots.size, 4):
            four = _four_features(shard["columns"], rows.size, columns[first:], slots[first:], scratch, sums)
            _add_to_four(four, rows, 1, grad_hess, 0, rows.size)
    elif has_columns and columns.size <= _FEW_FEATURES * shard["n_dense"]:
        _add_by_column(shard, rows, grad_hess, columns, slots, scratch, sums)
    else:
        first = 0
        while first < columns.size:
            stop = first + 1
            while stop < columns.size and columns[stop] < columns[first] + ROW_PADDING:
                stop += 1
            _add_by_row(shard, rows, grad_hess, columns[first:stop], slots[first:stop], scratch, sums)
            first = stop


@inner_kernel
def _add_by_column(
    shard: Any, rows: Array, grad_hess: Array, columns: Array, slots: Array, scratch: Array, sums: Array
) -> None:
    """Add scattered rows from the column-major bins, after copying a block of their gradients side by side."""
    for start in range(0, rows.size, _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        for at in range(unsigned(block.size)):
            _copy_pair(grad_hess, unsigned(block[at]), scratch, at)
        for first in range(0, slots.size, 4):
            four = _four_features(shard["columns"], shard["n_rows"], columns[first:], slots[first:], scratch, sums)
            _add_to_four(four, block, 0, scratch, 0, block.size)


@inner_kernel
def _add_by_row(
    shard: Any, rows: Array, grad_hess: Array, columns: Array, slots: Array, scratch: Array, sums: Array
) -> None:
    """Add scattered rows from the row-major bins to features whose columns lie within `ROW_PADDING` of the first.

    A block of rows is copied side by side, and then added four features at a time. Meanwhile the next block is
    prefetched, a few rows at a time so that the additions never wait for it.
    """
    width, span = unsigned(shard["n_dense"]), unsigned(columns[columns.size - 1] - columns[0])
    cells = array_at(shard["row_major"] + columns[0], shard["n_rows"] * shard["n_dense"] + ROW_PADDING, np.uint8)
    copy_address = signed(scratch[_CELLS_START:].ctypes.data)
    copy = array_at(copy_address, _BLOCK_ROWS * ROW_PADDING, np.uint8)
    stretch = _PREFETCHED_ROWS * ((slots.size + 3) // 4)
    for start in range(0, rows.size, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, rows.size - start)
        for at in range(unsigned(size)):
            row = unsigned(rows[unsigned(start) + at])
            _copy_pair(grad_hess, row, scratch, at)
            copy_bytes(copy, at * unsigned(ROW_PADDING), cells, row * width, ROW_PADDING)
        ahead = start + size
        for first in range(0, slots.size, 4):
            four = _four_features(copy_address - columns[0], 1, columns[first:], slots[first:], scratch, sums)
            for at in range(0, size, stretch):
                if ahead + _PREFETCHED_ROWS <= rows.size:
                    for later in range(_PREFETCHED_ROWS):
                        row = unsigned(rows[unsigned(ahead + later)])
                        prefetch(cells, row * width)
                        prefetch(cells, row * width + span)
                        prefetch(grad_hess, unsigned(2) * row)
                    ahead += _PREFETCHED_ROWS
                _add_to_four(four, rows, ROW_PADDING, scratch, at, min(at + stretch, size))


@inlined
def _copy_pair(pairs: Array, row: int, out: Array, at: int) -> None:
    one, two = unsigned(1), unsigned(2)
    out[two * at], out[two * at + one] = pairs[two * row], pairs[two * row + one]


@inner_kernel
def _four_features(
    cells: int, column_stride: int, columns: Array, slots: Array, scratch: Array, sums: Array
) -> tuple[tuple[int, int], ...]:
    """Return the addresses of the first four features' bins, and of their sums."""
    return (
        _locate_feature(0, cells, column_stride, columns, slots, scratch, sums),
        _locate_feature(1, cells, column_stride, columns, slots, scratch, sums),
        _locate_feature(2, cells, column_stride, columns, slots, scratch, sums),
        _locate_feature(3, cells, column_stride, columns, slots, scratch, sums),
    )


@inlined
def _locate_feature(
    at: int, cells: int, column_stride: int, columns: Array, slots: Array, scratch: Array, sums: Array
) -> tuple[int, int]:
    """Past the last feature, give the first's bins and spare sums: four at a time is quicker than fewer."""
    if at < slots.size:
        return cells + columns[at] * column_stride, signed(sums.ctypes.data) + 8 * slots[at]
    return cells + columns[0] * column_stride, signed(scratch.ctypes.data) + 8 * (_SPARE_START + at * _TILE_STRIDE)


@inlined
def _add_to_four(four: Any, rows: Array, row_stride: int, pairs: Array, start: int, stop: int) -> None:
    """Add `pairs` from `start` up to `stop` to four features, whose sums fit the first-level cache together.

    Pair k's bins are at `k * row_stride`, or if that stride is 0, at `rows[k]`.
    """
    one, two = unsigned(1), unsigned(2)
    size = (stop - 1) * row_stride + 1 if row_stride else signed(rows[stop - 1]) + 1
    bins0, sums0 = array_at(four[0][0], size, np.uint8), array_at(four[0][1], 2 * NARROW_BINS, np.int64)
    bins1, sums1 = array_at(four[1][0], size, np.uint8), array_at(four[1][1], 2 * NARROW_BINS, np.int64)
    bins2, sums2 = array_at(four[2][0], size, np.uint8), array_at(four[2][1], 2 * NARROW_BINS, np.int64)
    bins3, sums3 = array_at(four[3][0], size, np.uint8), array_at(four[3][1], 2 * NARROW_BINS, np.int64)
    for row in range(unsigned(start), unsigned(stop)):
        at = row * unsigned(row_stride) if row_stride else unsigned(rows[row])
        gradient, hessian = pairs[two * row], pairs[two * row + one]
        add_pair(sums0, two * unsigned(bins0[at]), gradient, hessian)
        add_pair(sums1, two * unsigned(bins1[at]), gradient, hessian)
        add_pair(sums2, two * unsigned(bins2[at]), gradient, hessian)
        add_pair(sums3, two * unsigned(bins3[at]), gradient, hessian)


@inlined
def _add_entries(shard: Any, node: int, tree: int, sums: Array) -> None:
    """Add a node's rows in one shard to the bins of the sparse features."""
    one, two = unsigned(1), unsigned(2)
    rows = rows_of(shard, node)
    grad_hess = grad_hess_of(shard, tree)
    if not shard["entries"]:
        return
    for position in range(rows.size):
        row = unsigned(rows[position])
        gradient = grad_hess[row * two]
        hessian = grad_hess[row * two + one]
        entries = entries_of(shard, row)
        for entry in range(entries.size):
            add_pair(sums, two * unsigned(entries[entry]), gradient, hessian)


@inlined
def _move_out(sums: Array, first_bin: int, out: Histograms, filled: int) -> int:
    """Append to `out` the bins of `sums` that hold rows, and clear `sums`. Return how many entries `out` then has.

    To avoid a branch it also writes empty bins, which the next entry overwrites. So `out` needs room for one entry
    more.
    """
    one, two = unsigned(1), unsigned(2)
    to = unsigned(filled)
    for code in range(sums.size // 2):
        gradient, hessian = sums[two * unsigned(code)], sums[two * unsigned(code) + one]
        sums[two * unsigned(code)] = sums[two * unsigned(code) + one] = 0
        out.bins[to] = first_bin + code
        out.sums[to, 0] = gradient
        out.sums[to, 1] = hessian
        to += unsigned(hessian != 0)
    return signed(to)
