"""Histograms of nodes that are small, or have features of their own, at a cost that follows their rows."""

from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import add_pair, inlined, lean_kernel, lowest_bit, unsigned
from shardfit.learners.trees.kernels.shard_pointers import column_of, entries_of, gradients_of, row_gradient, rows_of
from shardfit.learners.trees.steps import Layout
from shardfit.stats.histograms import Histograms

_BLOCK_ROWS = 512
_FEW_ROWS = 128  # which mark their bins one by one; for more, it is quicker to look at every bin


class _Scratch(NamedTuple):
    sums: Array  # int64[bins * lanes]
    touched: Array  # uint64: a bit for each bin
    drawn_by: Array  # int64[features]: the latest node that drew each, counting from 1
    terms: Array  # int64[rows of a block, 3]


def build_sparse_histograms(
    shards: Array, layout: Layout, nodes: Array, trees: Array, drawn: Array, out: Histograms
) -> None:
    """`drawn` is int32[nodes, features of each], or one row of all features."""
    bins, features = len(layout.feature_of_bin), len(layout.column)
    sums, touched = np.zeros(bins * out.sums.shape[1], np.int64), np.zeros(bins // 64 + 1, np.uint64)
    scratch = _Scratch(sums, touched, np.zeros(features, np.int64), np.empty((_BLOCK_ROWS, 3), np.int64))
    _list_bins(shards, layout, nodes, trees, drawn, scratch, out)


@lean_kernel
def _list_bins(
    shards: Array, layout: Layout, nodes: Array, trees: Array, drawn: Array, scratch: _Scratch, out: Histograms
) -> None:
    one, n_stats, filled = unsigned(1), unsigned(out.sums.shape[1]), unsigned(out.spans[0, 0])
    draws, sums, touched = drawn.shape[1] < layout.column.size, scratch.sums, scratch.touched
    for at in range(len(nodes)):
        features, count = drawn[at if draws else 0], 0
        for index in range(len(shards)):
            count += rows_of(shards[index], nodes[at]).size
        for pick in range(features.size if draws else 0):
            scratch.drawn_by[features[pick]] = at + 1
        for index in range(len(shards)):
            shard = shards[index]
            rows, terms = rows_of(shard, nodes[at]), gradients_of(shard, trees[at])
            for start in range(0, rows.size, _BLOCK_ROWS):
                block, own = rows[start : start + _BLOCK_ROWS], scratch.terms
                for position in range(block.size):
                    own[position, 0], own[position, 1], own[position, 2] = row_gradient(terms, block[position])
                if shard["n_dense"]:
                    _add_dense(shard, layout, features, block, n_stats, count < _FEW_ROWS, scratch)
                if shard["entries"]:
                    _add_entries(shard, layout, at + 1 if draws else 0, block, n_stats, scratch)
        for pick in range(features.size if count >= _FEW_ROWS and shards[0]["n_dense"] else 0):
            if layout.column[features[pick]] >= 0:
                for code in range(
                    unsigned(layout.offsets[features[pick]]), unsigned(layout.offsets[features[pick] + 1])
                ):
                    touched[code >> unsigned(6)] |= unsigned(sums[(code + one) * n_stats - one] != 0) << (
                        code & unsigned(63)
                    )

        out.spans[at, 0] = filled
        for pick in range((features.size if draws else 1) if count else 0):
            low = layout.offsets[features[pick]] if draws else 0
            high = layout.offsets[features[pick] + 1] if draws else layout.offsets[-1]
            for place in range(unsigned(low >> 6), unsigned((high + 63) >> 6)):
                word, touched[place] = touched[place], 0
                while word:
                    code = (place << unsigned(6)) + unsigned(lowest_bit(word))
                    word &= word - one
                    out.bins[filled], stat = code, unsigned(0)
                    while stat < n_stats:
                        out.sums[filled, stat], sums[code * n_stats + stat] = sums[code * n_stats + stat], 0
                        stat += one
                    filled += one
        out.spans[at, 1] = filled


@inlined
def _add_term(scratch: _Scratch, position: int, code: int, n_stats: int, marks: bool) -> None:
    one, terms = unsigned(1), scratch.terms
    scratch.sums[code * n_stats + unsigned(terms[position, 2])] += terms[position, 0]
    scratch.sums[(code + one) * n_stats - one] += terms[position, 1]
    if marks:
        scratch.touched[code >> unsigned(6)] |= one << (code & unsigned(63))


@inlined
def _add_dense(
    shard: Any, layout: Layout, features: Array, rows: Array, n_stats: int, marks: bool, scratch: _Scratch
) -> None:
    for pick in range(features.size):
        column, first = layout.column[features[pick]], unsigned(layout.offsets[features[pick]])
        if column >= 0:
            codes = column_of(shard, column)
            if n_stats == 2 and not marks:
                _add_pairs(codes, rows, scratch.terms, scratch.sums[n_stats * first :])
                continue
            for position in range(rows.size):
                _add_term(scratch, position, first + unsigned(codes[rows[position]]), n_stats, marks)


@lean_kernel
def _add_pairs(codes: Array, rows: Array, terms: Array, sums: Array) -> None:
    for position in range(rows.size):
        add_pair(sums, unsigned(2) * unsigned(codes[rows[position]]), terms[position, 0], terms[position, 1])


@inlined
def _add_entries(shard: Any, layout: Layout, drawer: int, rows: Array, n_stats: int, scratch: _Scratch) -> None:
    for position in range(rows.size):
        entries = entries_of(shard, rows[position])
        for entry in range(entries.size):
            code = unsigned(entries[entry])
            if not drawer or scratch.drawn_by[layout.feature_of_bin[code]] == drawer:
                _add_term(scratch, position, code, n_stats, True)
