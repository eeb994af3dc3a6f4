"""Sums of gradients and hessians by node, feature and bin. Most of training's time is spent here."""

from shardfit._jit import add_pair, kernel, prefetch, unsigned
from shardfit.messages._arrays import Array

_LOOK_AHEAD = 16  # rows


@kernel
def accumulate(
    bins: Array,  # uint8[rows * features], row by row
    feature_offsets: Array,  # uint64[features]: where each feature begins in a histogram of flat pairs
    pairs: Array,  # int64[2 * rows]
    rows: Array,  # uint32[rows], grouped by node
    spans: Array,  # int64[nodes, 2]: the part of `rows` to add to each histogram
    histograms: Array,  # updated, int64[nodes, 2 * bins]
) -> None:
    width = unsigned(feature_offsets.size)
    one, two = unsigned(1), unsigned(2)
    for node in range(len(spans)):
        histogram = histograms[node]
        start, stop = spans[node, 0], spans[node, 1]
        for position in range(start, stop):
            ahead = unsigned(rows[unsigned(min(position + _LOOK_AHEAD, stop - 1))])
            prefetch(bins, ahead * width)
            prefetch(bins, ahead * width + width - one)
            prefetch(pairs, ahead * two)
            row = unsigned(rows[unsigned(position)])
            gradient, hessian = pairs[row * two], pairs[row * two + one]
            first = row * width
            for feature in range(width):
                slot = feature_offsets[feature] + two * unsigned(bins[first + unsigned(feature)])
                add_pair(histogram, slot, gradient, hessian)
