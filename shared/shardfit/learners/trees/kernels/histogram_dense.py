"""Histograms of boosted trees' large nodes. Most of training's time is spent here.

Sums are made in a flat array of every bin, in which `slots[f] + 2 * b` is the gradient of dense feature f's bin b, and
the hessian follows it. A tile is a run of features whose bins stay in the cache together.
"""

from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import add_pair, array_at, inlined, lean_kernel, prefetch, signed, unsigned
from shardfit.learners.trees.kernels.histograms import Histograms
from shardfit.learners.trees.kernels.shard_pointers import column_of, entries_of, grad_hess_of, rows_of
from shardfit.learners.trees.steps import NARROW_BINS, Layout

_LOOK_AHEAD = 16  # rows
_TILE = 64  # features whose bins stay in the second-level cache
_GROUP_BYTES = 2 << 20  # of the histograms that are built side by side


def build_dense_histograms(shards: Array, layout: Layout, nodes: Array, trees: Array, out: Histograms) -> None:
    """Fill `out` with the histogram of each of `nodes`, which are in `trees`. `shards` is a `pointer_table`.

    Small histograms are built in groups of nodes, which share a shard's rows while they are cached. Large ones are
    built one tile at a time.
    """
    n_slots = 2 * len(layout.feature_of_bin)
    group = min(_GROUP_BYTES // (8 * n_slots), len(nodes))
    if group < 2 and layout.slots.size == layout.column.size > _TILE:
        _sum_by_tile(shards, layout.slots, nodes, trees, n_slots, np.zeros(2 * NARROW_BINS * _TILE, np.int64), out)
    else:
        _sum_by_group(shards, layout.slots, nodes, trees, np.zeros((max(group, 1), n_slots), np.int64), out)


@lean_kernel
def _sum_by_group(shards: Array, slots: Array, nodes: Array, trees: Array, sums: Array, out: Histograms) -> None:
    """Build `len(sums)` nodes at a time. `sums` is int64[nodes of a group, 2 * bins] of zeros."""
    filled = out.spans[0, 0]
    for start in range(0, len(nodes), len(sums)):
        group = nodes[start : start + len(sums)]
        for index in range(len(shards)):
            shard = shards[index]
            for at in range(group.size):
                _add_entries(shard, group[at], trees[start + at], sums[at])
                for first in range(0, slots.size, _TILE):
                    _add_tile(shard, group[at], trees[start + at], slots, first, signed(0), sums[at])
        for at in range(group.size):
            out.spans[start + at, 0] = filled
            filled = _move_out(sums[at], 0, out, filled)
            out.spans[start + at, 1] = filled


@lean_kernel
def _sum_by_tile(
    shards: Array, slots: Array, nodes: Array, trees: Array, n_slots: int, sums: Array, out: Histograms
) -> None:
    """Build one node at a time, and each tile over all shards before the next. `sums` is zeros for one tile."""
    filled = out.spans[0, 0]
    for at in range(len(nodes)):
        out.spans[at, 0] = filled
        for first in range(0, slots.size, _TILE):
            start = signed(slots[first])
            stop = signed(slots[first + _TILE]) if first + _TILE < slots.size else n_slots
            for index in range(len(shards)):
                _add_tile(shards[index], nodes[at], trees[at], slots, first, start, sums)
            filled = _move_out(sums[: stop - start], start // 2, out, filled)
        out.spans[at, 1] = filled


@lean_kernel
def _add_tile(shard: Any, node: int, tree: int, slots: Array, first: int, shift: int, sums: Array) -> None:
    """Add a node's rows in one shard to the tile that begins at feature `first`. `sums` begins at slot `shift`."""
    rows = rows_of(shard, node)
    grad_hess = grad_hess_of(shard, tree)
    tile = slots[first : first + _TILE]
    if rows.size == shard["n_rows"]:
        _add_all_rows(shard, first, tile, unsigned(shift), grad_hess, sums)
    else:
        _add_some_rows(shard, first, tile, unsigned(shift), grad_hess, rows, sums)


@inlined
def _add_all_rows(shard: Any, first: int, slots: Array, shift: int, grad_hess: Array, sums: Array) -> None:
    """Add every row from the column-major bins.

    Four features go at a time, since their bins fit the first-level cache.
    """
    one, two = unsigned(1), unsigned(2)
    in_fours = slots.size - slots.size % 4
    for f in range(0, in_fours, 4):
        bins0, bins1 = column_of(shard, first + f), column_of(shard, first + f + 1)
        bins2, bins3 = column_of(shard, first + f + 2), column_of(shard, first + f + 3)
        sums0, sums1 = sums[slots[f] - shift :], sums[slots[f + 1] - shift :]
        sums2, sums3 = sums[slots[f + 2] - shift :], sums[slots[f + 3] - shift :]
        for row in range(bins0.size):
            gradient, hessian = grad_hess[two * unsigned(row)], grad_hess[two * unsigned(row) + one]
            add_pair(sums0, two * unsigned(bins0[row]), gradient, hessian)
            add_pair(sums1, two * unsigned(bins1[row]), gradient, hessian)
            add_pair(sums2, two * unsigned(bins2[row]), gradient, hessian)
            add_pair(sums3, two * unsigned(bins3[row]), gradient, hessian)
    for f in range(in_fours, slots.size):
        bins0 = column_of(shard, first + f)
        sums0 = sums[slots[f] - shift :]
        for row in range(bins0.size):
            add_pair(
                sums0, two * unsigned(bins0[row]), grad_hess[two * unsigned(row)], grad_hess[two * unsigned(row) + one]
            )


@inlined
def _add_some_rows(
    shard: Any, first: int, slots: Array, shift: int, grad_hess: Array, rows: Array, sums: Array
) -> None:
    """Add scattered rows from the row-major bins.

    Two go at a time, so that they share the work of finding each feature.
    """
    one, two = unsigned(1), unsigned(2)
    width = unsigned(shard["n_dense"])
    last = rows.size - 1
    cells = array_at(shard["row_major"] + first, shard["n_rows"] * shard["n_dense"] - first, np.uint8)
    for position in range(0, rows.size, 2):
        for offset in range(2):
            ahead = unsigned(rows[unsigned(min(position + _LOOK_AHEAD + offset, last))])
            prefetch(cells, ahead * width)
            prefetch(cells, ahead * width + unsigned(slots.size) - one)
            prefetch(grad_hess, ahead * two)
        a, b = unsigned(rows[unsigned(position)]), unsigned(rows[unsigned(min(position + 1, last))])
        gradient_a, hessian_a = grad_hess[a * two], grad_hess[a * two + one]
        gradient_b, hessian_b = grad_hess[b * two], grad_hess[b * two + one]
        if position == last:  # an odd row out
            gradient_b, hessian_b = 0, 0
        for feature in range(slots.size):
            slot = slots[feature] - shift
            slot_a = slot + two * unsigned(cells[a * width + unsigned(feature)])
            slot_b = slot + two * unsigned(cells[b * width + unsigned(feature)])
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
