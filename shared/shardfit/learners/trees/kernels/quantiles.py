"""Leaves that are quantiles of their rows' residuals, for losses whose hessian says nothing.

A residual's bits are read as a number in base 4096 that sorts as the residuals do. Each round finds one more digit of
every leaf's quantile, from a histogram of that digit. Huber's loss then takes one step from the median, by the mean
of the clipped residuals about it (Friedman, 2001).
"""

import numpy as np

from shardfit.compute.arrays import Array, frozen, ranges
from shardfit.compute.jit import kernel
from shardfit.learners.trees.binning.bin_rows import BinnedRows
from shardfit.learners.trees.kernels.histograms import Histograms
from shardfit.learners.trees.kernels.partition import GrowingRows
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs
from shardfit.learners.trees.steps import Layout, QuantileQuery

DIGITS = 3  # a sign, an exponent, and as many bits as float32 has

_SMOOTHED_SHARE = 0.02  # of how far a row has moved from the base margin

_BITS = 12
_ELSEWHERE = 1 << _BITS  # the bin of rows whose earlier digits differ
_SIGN = np.uint64(1 << 63)
_ZERO = 1 << (_BITS * DIGITS - 1)

DIGIT_LAYOUT = Layout.of(np.array([0, _ELSEWHERE + 1], np.int64), np.zeros(1, np.bool_), np.zeros(1, np.int32))


@kernel
def smooth_gradients(
    margins: Array, targets: Array, base_margin: float, residual_clip: float, grad_hess: Array
) -> None:
    """Shrink the gradients of the rows that have nearly reached their labels, in place.

    The gradient of a loss with straight sides says only on which side of its label a row is, and steps of a share of
    the residual never cross the label. So a row that has all but arrived would look like one that is far off, and no
    split would part them. Leaves come from the residuals, so this changes only where trees split.

    `margins` and `targets` are float64[rows], and `grad_hess` is float64[2 * rows].
    """
    for row in range(margins.size):
        width = _SMOOTHED_SHARE * abs(margins[row] - base_margin)
        distance = max(abs(margins[row] - targets[row]), residual_clip)  # within its slope, Huber's is smooth already
        if distance < width:
            grad_hess[2 * row] *= distance / width


def digit_input(
    query: QuantileQuery, shard: GrowingRows, residuals: Array, weights: Array, clip: float
) -> list[GrowingRows]:
    """Return for each tree the shard with one feature, the queried digit of each residual.

    Their histograms answer the query for that tree's leaves. After the last digit, all rows are in one bin, and a row's
    gradient is its clipped residual about the quantile. `residuals` is float64[trees, rows]. `weights` is
    float64[rows], scaled as gradients are.
    """
    n_rows = residuals.shape[1]
    grad_hess = shard.gradients.grad_hess.copy()
    by_tree = []
    for tree, own in enumerate(residuals):
        is_own = query.trees == tree
        spans = shard.partition.spans(query.nodes[is_own]).astype(np.int64)
        prefixes = np.full(n_rows, _ZERO)  # for the rows that the tree did not draw
        prefixes[shard.partition.rows[ranges(*spans.T)]] = np.repeat(query.prefixes[is_own], spans[:, 1] - spans[:, 0])
        if query.digit < DIGITS:
            bits = (own + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
            keys = np.where(bits >= _SIGN, ~bits, bits | _SIGN)  # sort as the residuals do
            leading = (keys >> np.uint64(64 - _BITS * (query.digit + 1))).view(np.int64)
            digits = np.where(leading >> _BITS == prefixes, leading % _ELSEWHERE, _ELSEWHERE).astype(np.int32)
        else:
            digits = np.zeros(n_rows, np.int32)
            grad_hess[tree, ::2] = np.rint(weights * np.clip(own - number_of(prefixes), -clip, clip))
        binned = BinnedRows(frozen(np.empty((0, n_rows), np.uint8)), frozen(np.arange(n_rows + 1)), frozen(digits))
        by_tree.append(GrowingRows(binned, shard.partition, GradientPairs(grad_hess)))
    return by_tree


def next_digits(stats: Histograms, ranks: Array) -> tuple[Array, Array]:
    """Return the digit at which each leaf's weight reaches `ranks`, and the rank that is left within that digit."""
    reached = np.cumsum(stats.sums[:, 1])  # which fits, since a scale bounds the sum over all trees
    before = np.append(0, reached)
    goals = before[stats.spans[:, 0]] + ranks
    entries = np.searchsorted(reached, goals)
    return stats.bins[entries], goals - before[entries]


def extend(prefixes: Array, digits: Array) -> Array:
    """Return the prefixes with one more digit each."""
    longer: Array = prefixes << _BITS | digits
    return longer


def number_of(prefixes: Array) -> Array:
    """Return, for each complete prefix, the float64 nearest to 0 among those that begin with its digits."""
    keys = prefixes.astype(np.uint64) << np.uint64(64 - _BITS * DIGITS)
    rest = np.uint64((1 << (64 - _BITS * DIGITS)) - 1)
    numbers: Array = np.where(keys >= _SIGN, keys ^ _SIGN, ~(keys | rest)).view(np.float64)
    return numbers
