"""Sums of gradients and hessians by node, feature and bin. Most of training's time is spent here.

These kernels are for large nodes. They add to flat histograms of every bin, in which `slots[f] + 2 * b` is dense
feature f's pair for bin b.
"""

from shardfit._jit import add_pair, kernel, prefetch, signed, unsigned
from shardfit.learners.trees._binned import Binned
from shardfit.messages._arrays import Array
from shardfit.messages._histograms import Histograms

_LOOK_AHEAD = 16  # rows


@kernel
def accumulate_all(
    columns: Array,  # uint8[features, rows]
    slots: Array,  # uint64[features]
    pairs: Array,  # int64[2 * rows]
    histogram: Array,  # updated, int64[2 * bins]
) -> None:
    """Every row, four features at a time, since that many features' bins stay in the first-level cache."""
    one, two, rows = unsigned(1), unsigned(2), unsigned(columns.shape[1])
    in_fours = slots.size - slots.size % 4
    for f in range(0, in_fours, 4):
        bins0, bins1, bins2, bins3 = columns[f], columns[f + 1], columns[f + 2], columns[f + 3]
        sums0, sums1 = histogram[slots[f] :], histogram[slots[f + 1] :]
        sums2, sums3 = histogram[slots[f + 2] :], histogram[slots[f + 3] :]
        for row in range(rows):
            gradient, hessian = pairs[two * unsigned(row)], pairs[two * unsigned(row) + one]
            add_pair(sums0, two * unsigned(bins0[row]), gradient, hessian)
            add_pair(sums1, two * unsigned(bins1[row]), gradient, hessian)
            add_pair(sums2, two * unsigned(bins2[row]), gradient, hessian)
            add_pair(sums3, two * unsigned(bins3[row]), gradient, hessian)
    for f in range(in_fours, slots.size):
        bins0, sums0 = columns[f], histogram[slots[f] :]
        for row in range(rows):
            add_pair(sums0, two * unsigned(bins0[row]), pairs[two * unsigned(row)], pairs[two * unsigned(row) + one])


@kernel
def accumulate_nodes(
    cells: Array,  # uint8[rows * features], row by row
    slots: Array,  # uint64[features]
    pairs_by_tree: Array,  # int64[trees, 2 * rows]
    trees: Array,  # int32[nodes]
    rows: Array,  # uint32[rows], grouped by node
    spans: Array,  # uint32[nodes, 2]: the part of `rows` to add to each histogram
    histograms: Array,  # updated, int64[nodes, 2 * bins]
) -> None:
    """Scattered rows, two at a time, so that they share the work of finding each feature."""
    one, two, width = unsigned(1), unsigned(2), unsigned(slots.size)
    for node in range(len(spans)):
        histogram, pairs = histograms[node], pairs_by_tree[trees[node]]
        last = signed(spans[node, 1]) - 1
        for position in range(signed(spans[node, 0]), last + 1, 2):
            for offset in range(2):
                ahead = unsigned(rows[unsigned(min(position + _LOOK_AHEAD + offset, last))])
                prefetch(cells, ahead * width)
                prefetch(cells, ahead * width + width - one)
                prefetch(pairs, ahead * two)
            a, b = unsigned(rows[unsigned(position)]), unsigned(rows[unsigned(min(position + 1, last))])
            gradient_a, hessian_a = pairs[a * two], pairs[a * two + one]
            gradient_b, hessian_b = pairs[b * two], pairs[b * two + one]
            if position == last:  # an odd row out
                gradient_b, hessian_b = 0, 0
            for feature in range(width):
                slot_a = slots[feature] + two * unsigned(cells[a * width + unsigned(feature)])
                slot_b = slots[feature] + two * unsigned(cells[b * width + unsigned(feature)])
                add_pair(histogram, slot_a, gradient_a, hessian_a)
                add_pair(histogram, slot_b, gradient_b, hessian_b)


@kernel
def accumulate_entries(
    binned: Binned, pairs_by_tree: Array, trees: Array, rows: Array, spans: Array, histograms: Array
) -> None:
    """The features that are not dense."""
    one, two, starts, entries = unsigned(1), unsigned(2), binned.starts, binned.entries
    for node in range(len(spans)):
        histogram, pairs = histograms[node], pairs_by_tree[trees[node]]
        for position in range(spans[node, 0], spans[node, 1]):
            row = unsigned(rows[position])
            gradient, hessian = pairs[row * two], pairs[row * two + one]
            for entry in range(unsigned(starts[row]), unsigned(starts[row + one])):
                add_pair(histogram, two * unsigned(entries[entry]), gradient, hessian)


@kernel
def drop_empty_bins(histograms: Array, out: Histograms) -> None:
    """From int64[nodes, 2 * bins]. `out.sums` may be the same memory."""
    one, two, filled, sums = unsigned(1), unsigned(2), unsigned(0), out.sums.ravel()
    for node in range(len(histograms)):
        for code in range(unsigned(histograms.shape[1] // 2)):
            gradient, hessian = histograms[node, two * code], histograms[node, two * code + one]
            out.bins[filled], sums[two * filled], sums[two * filled + one] = code, gradient, hessian
            filled += unsigned(hessian != 0)
        out.offsets[node + 1] = filled
