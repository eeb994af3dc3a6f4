"""Histograms of nodes that are small, or have features of their own, at a cost that follows their rows."""

from typing import NamedTuple

import numpy as np

from shardfit._jit import inlined, kernel, lowest_bit, signed, unsigned
from shardfit.learners.trees._binned import Binned
from shardfit.learners.trees._steps import Layout
from shardfit.messages._arrays import Array
from shardfit.messages._histograms import Histograms


class Terms(NamedTuple):
    """What a row adds to its bins: the first of its pair to its own lane, and the second to the last lane."""

    pairs: Array  # int64[trees, 2 * rows], or one row of them for all trees
    times: Array  # uint8[trees, rows]: factors on the pairs; or empty
    lanes: Array  # uint16[rows]; or empty, for lane 0


class Members(NamedTuple):
    trees: Array  # int32[nodes]
    rows: Array  # uint32, grouped by node
    spans: Array  # uint32[nodes, 2]


@inlined
def _term(terms: Terms, tree: int, row: int) -> tuple[int, int, int]:
    times = terms.times[unsigned(tree), row] if terms.times.size else 1
    own, at = unsigned(min(tree, len(terms.pairs) - 1)), unsigned(2) * unsigned(row)
    lane = terms.lanes[row] if terms.lanes.size else 0
    return times * terms.pairs[own, at], times * terms.pairs[own, at + unsigned(1)], lane


@kernel
def add_totals(terms: Terms, members: Members, totals: Array) -> None:
    """To int64[nodes, lanes]."""
    for node in range(len(totals)):
        tree, firsts, weights = members.trees[node], 0, 0
        for position in range(members.spans[node, 0], members.spans[node, 1]):
            first, weight, lane = _term(terms, tree, members.rows[position])
            weights += weight
            if lane:
                totals[node, lane] += first
            else:
                firsts += first
        totals[node, 0] += firsts
        totals[node, -1] += weights


@kernel
def list_bins(
    binned: Binned,
    layout: Layout,
    terms: Terms,
    members: Members,
    drawn: Array,  # int32[nodes, features of each]; or one row of all features
    scratch: Array,  # int64[bins * lanes], which is 0 before and after
    out: Histograms,
) -> None:
    one, lanes, sums = unsigned(1), unsigned(out.sums.shape[1]), out.sums.ravel()
    last, filled, columns, entries = lanes - one, unsigned(0), binned.columns, binned.entries
    touched = np.zeros(layout.feature_of_bin.size // 64 + 1, np.uint64)  # a bit for each bin
    draws = drawn.shape[1] < layout.column.size
    drawn_by = np.zeros(layout.column.size if draws and entries.size else 0, np.int64)
    longest = 0
    for node in range(len(members.spans)):
        longest = max(longest, signed(members.spans[node, 1]) - signed(members.spans[node, 0]))
    own = np.empty((longest, 3), np.int64)

    for node in range(len(members.spans)):
        start, count = unsigned(members.spans[node, 0]), unsigned(members.spans[node, 1] - members.spans[node, 0])
        choice = node if draws else 0
        for at in range(count):
            own[at, 0], own[at, 1], own[at, 2] = _term(terms, members.trees[node], members.rows[start + at])

        for pick in range(drawn.shape[1] if count and (draws or len(columns)) else 0):
            feature = drawn[choice, pick]
            column, first = layout.column[feature], unsigned(layout.offsets[feature])
            if column < 0:
                if drawn_by.size:
                    drawn_by[feature] = node + 1
                continue
            is_small = count < unsigned(128)
            for at in range(count):
                code = first + unsigned(columns[unsigned(column), members.rows[start + at]])
                scratch[code * lanes + unsigned(own[at, 2])] += own[at, 0]
                scratch[code * lanes + last] += own[at, 1]
                if is_small:
                    touched[code >> unsigned(6)] |= one << (code & unsigned(63))
            for code in range(first, first if is_small else unsigned(layout.offsets[feature + 1])):
                touched[code >> unsigned(6)] |= unsigned(scratch[code * lanes + last] != 0) << (code & unsigned(63))

        for at in range(count if entries.size else unsigned(0)):
            row = unsigned(members.rows[start + at])
            for entry in range(binned.starts[row], binned.starts[row + one]):
                code = unsigned(entries[entry])
                if not draws or drawn_by[layout.feature_of_bin[code]] == node + 1:
                    scratch[code * lanes + unsigned(own[at, 2])] += own[at, 0]
                    scratch[code * lanes + last] += own[at, 1]
                    touched[code >> unsigned(6)] |= one << (code & unsigned(63))

        for pick in range((drawn.shape[1] if draws else 1) if count else 0):
            low = layout.offsets[drawn[choice, pick]] if draws else 0
            high = layout.offsets[drawn[choice, pick] + 1] if draws else layout.offsets[-1]
            for place in range(unsigned(low >> 6), unsigned((high + 63) >> 6)):
                word, touched[place] = touched[place], 0
                while word:
                    code = (place << unsigned(6)) + unsigned(lowest_bit(word))
                    word &= word - one
                    out.bins[filled], lane = code, unsigned(0)
                    while lane < lanes:
                        sums[filled * lanes + lane], scratch[code * lanes + lane] = scratch[code * lanes + lane], 0
                        lane += one
                    filled += one
        out.offsets[node + 1] = filled
