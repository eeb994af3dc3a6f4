"""Histograms of boosted trees' large nodes. Most of training's time is spent here.

Sums are made in a flat array, in which `slots[f] + 2 * b` is the gradient of dense feature f's bin b, and the hessian
follows it. A tile is a run of features whose bins stay in the cache together.
"""

from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import add_pair, array_at, inlined, inner_kernel, prefetch, signed, unsigned
from shardfit.compute.team import for_each, team_size
from shardfit.learners.trees.kernels.histograms import Histograms
from shardfit.learners.trees.kernels.shard_pointers import column_of, entries_of, grad_hess_of, rows_of
from shardfit.learners.trees.steps import NARROW_BINS, Layout

_LOOK_AHEAD = 16  # rows
_TILE = 64  # features whose bins stay in the second-level cache
_GROUP_BYTES = 2 << 20  # of the histograms that a thread builds side by side

# A cache line lies between features, so that the same common bin of each does not compete for one set of the cache.
_TILE_STRIDE = 2 * NARROW_BINS + 8


class DenseColumns(NamedTuple):
    """The dense features that each tree builds. Tree t has those from `offsets[t]` up to `offsets[t + 1]`."""

    offsets: Array  # int64[trees + 1]
    features: Array  # int64, ascending in each tree
    columns: Array  # uint64: each one's place among all dense features
    slots: Array  # int64: where each begins in a flat array of gradient and hessian by bin

    @classmethod
    def of(cls, layout: Layout, features: Array) -> "DenseColumns":
        """Keep the dense ones of `features`, which is int32[trees, features of each]."""
        is_dense = layout.column[features] >= 0
        dense = features[is_dense].astype(np.int64)
        offsets = np.append(0, is_dense.sum(axis=1).cumsum())
        return cls(offsets, dense, layout.column[dense].astype(np.uint64), 2 * layout.offsets[dense])


@inner_kernel
def build_dense_histograms(
    team: Array, shards: Array, layout: Layout, dense: DenseColumns, nodes: Array, trees: Array, out: Histograms
) -> None:
    """Fill `out` with the histogram of each of `nodes`, which are in `trees`. `shards` is a `pointer_table`.

    Small histograms are built in groups of nodes, which share a shard's rows while they are cached. Large ones are
    built one tile at a time.
    """
    threads, n_slots = team_size(team), 2 * layout.feature_of_bin.size
    group = _GROUP_BYTES // (8 * n_slots)
    if group < 2 and nodes.size >= 2 * threads - 1 and shards[0]["n_dense"] == layout.column.size > _TILE:
        tiles, slots = np.zeros((threads, _TILE * _TILE_STRIDE), np.int64), np.empty(_TILE, np.int64)
        for place in range(_TILE):
            slots[place] = place * _TILE_STRIDE
        for_each(team, nodes.size, _sum_by_tile, (shards, layout.offsets, dense, nodes, trees, slots, tiles, out))
        return
    group = min(max(group, 1), nodes.size)
    sums = np.empty((group, threads, n_slots), np.int64)
    for first in range(0, nodes.size, group):
        stop = min(first + group, nodes.size)
        is_used = np.zeros((stop - first, threads), np.uint8)
        arguments = shards, dense, nodes[first:stop], trees[first:stop], sums, is_used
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
        end = dense.offsets[trees[at] + 1]
        for first in range(dense.offsets[trees[at]], end, _TILE):
            tile = slice(first, min(first + _TILE, end))
            _add_tile(shard, nodes[at], trees[at], dense.columns[tile], dense.slots[tile], own)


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
                _add_tile(shards[index], nodes[at], trees[at], columns, slots[: columns.size], sums)
            for place in range(columns.size):
                feature, slot = dense.features[first + place], slots[place]
                n_bins = offsets[feature + 1] - offsets[feature]
                filled = _move_out(sums[slot : slot + 2 * n_bins], offsets[feature], out, filled)
        out.spans[at, 1] = filled


@inner_kernel
def _add_tile(shard: Any, node: int, tree: int, columns: Array, slots: Array, sums: Array) -> None:
    """Add a node's rows in one shard to the bins of some dense features."""
    rows = rows_of(shard, node)
    grad_hess = grad_hess_of(shard, tree)
    if rows.size == shard["n_rows"] and shard["row_stride"] == 1:
        _add_all_rows(shard, columns, slots, grad_hess, sums)
    else:
        _add_some_rows(shard, columns, slots, grad_hess, rows, sums)


@inlined
def _add_all_rows(shard: Any, columns: Array, slots: Array, grad_hess: Array, sums: Array) -> None:
    """Add every row from the column-major bins.

    Four features go at a time, since their bins fit the first-level cache.
    """
    one, two = unsigned(1), unsigned(2)
    in_fours = slots.size - slots.size % 4
    for f in range(0, in_fours, 4):
        bins0, bins1 = column_of(shard, columns[f]), column_of(shard, columns[f + 1])
        bins2, bins3 = column_of(shard, columns[f + 2]), column_of(shard, columns[f + 3])
        sums0, sums1, sums2, sums3 = sums[slots[f] :], sums[slots[f + 1] :], sums[slots[f + 2] :], sums[slots[f + 3] :]
        for row in range(bins0.size):
            gradient, hessian = grad_hess[two * unsigned(row)], grad_hess[two * unsigned(row) + one]
            add_pair(sums0, two * unsigned(bins0[row]), gradient, hessian)
            add_pair(sums1, two * unsigned(bins1[row]), gradient, hessian)
            add_pair(sums2, two * unsigned(bins2[row]), gradient, hessian)
            add_pair(sums3, two * unsigned(bins3[row]), gradient, hessian)
    for f in range(in_fours, slots.size):
        bins0 = column_of(shard, columns[f])
        sums0 = sums[slots[f] :]
        for row in range(bins0.size):
            add_pair(
                sums0, two * unsigned(bins0[row]), grad_hess[two * unsigned(row)], grad_hess[two * unsigned(row) + one]
            )


@inlined
def _add_some_rows(shard: Any, columns: Array, slots: Array, grad_hess: Array, rows: Array, sums: Array) -> None:
    """Add scattered rows from the row-major bins.

    Two go at a time, so that they share the work of finding each feature.
    """
    one, two = unsigned(1), unsigned(2)
    width = unsigned(shard["n_dense"])
    last = rows.size - 1
    cells = array_at(shard["row_major"], shard["n_rows"] * shard["n_dense"], np.uint8)
    first_column, last_column = columns[0], columns[columns.size - 1]
    for position in range(0, rows.size, 2):
        for offset in range(2):
            ahead = unsigned(rows[unsigned(min(position + _LOOK_AHEAD + offset, last))])
            prefetch(cells, ahead * width + first_column)
            prefetch(cells, ahead * width + last_column)
            prefetch(grad_hess, ahead * two)
        a, b = unsigned(rows[unsigned(position)]), unsigned(rows[unsigned(min(position + 1, last))])
        gradient_a, hessian_a = grad_hess[a * two], grad_hess[a * two + one]
        gradient_b, hessian_b = grad_hess[b * two], grad_hess[b * two + one]
        if position == last:  # an odd row out
            gradient_b, hessian_b = 0, 0
        for feature in range(slots.size):
            slot, column = unsigned(slots[feature]), columns[feature]
            slot_a = slot + two * unsigned(cells[a * width + column])
            slot_b = slot + two * unsigned(cells[b * width + column])
            add_pair(sums, slot_a, gradient_a, hessian_a)
            add_pair(sums, slot_b, gradient_b, hessian_b)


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
