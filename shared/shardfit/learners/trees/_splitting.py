"""The best split of one node, from its histogram."""

from dataclasses import dataclass

import numpy as np

from shardfit._jit import inlined, kernel
from shardfit.learners.trees._steps import MAX_BINS, MISSING_BIN
from shardfit.messages._arrays import Array


@dataclass(frozen=True)
class SplitRules:
    feature_offsets: Array  # int64[features + 1]
    categorical: Array  # bool[features]
    gradient_unit: float  # what 1 stands for in fixed point
    hessian_unit: float
    reg_lambda: float
    min_child_weight: float


@dataclass(frozen=True)
class Split:
    gain: float
    feature: int
    goes_left: Array  # bool[MAX_BINS]
    left_gradient: int
    left_hessian: int


def best_split(histogram: Array, gradient: int, hessian: int, rules: SplitRules) -> Split | None:
    """`histogram` is int64[bins, 2], and each feature's bins add up to `gradient` and `hessian`."""
    goes_left = np.zeros(MAX_BINS, np.bool_)
    terms = (rules.gradient_unit, rules.hessian_unit, rules.reg_lambda, rules.min_child_weight)
    gain, feature, left_gradient, left_hessian = _search(
        histogram, rules.feature_offsets, rules.categorical, gradient, hessian, terms, goes_left
    )
    return None if feature < 0 else Split(gain, feature, goes_left, int(left_gradient), int(left_hessian))


Terms = tuple[float, float, float, float]


@inlined
def _score(gradient: int, hessian: int, terms: Terms) -> float:
    """How much the best leaf value would lower the loss, times two."""
    gradient_unit, hessian_unit, reg_lambda, _ = terms
    real_gradient = gradient * gradient_unit
    return real_gradient * real_gradient / (hessian * hessian_unit + reg_lambda)


@kernel
def _order_bins(bins: Array, categorical: bool, missing_first: bool, order: Array, keys: Array) -> int:
    """Fill `order` with the bins that hold rows, so that every candidate sends a prefix of it left."""
    count = 0
    for step in range(len(bins)):
        code = step if missing_first else (step + 1 if step + 1 < len(bins) else MISSING_BIN)
        order[count] = code
        count += bins[code, 1] > 0
    if categorical:
        # The best subset of categories is a prefix in order of gradient over hessian (Fisher, 1958).
        for position in range(count):
            code = order[position]
            key = bins[code, 0] / bins[code, 1]
            slot = position
            while slot > 0 and keys[slot - 1] > key:
                keys[slot], order[slot] = keys[slot - 1], order[slot - 1]
                slot -= 1
            keys[slot], order[slot] = key, code
    return count


@kernel
def _search(
    histogram: Array,
    feature_offsets: Array,
    categorical: Array,
    gradient: int,
    hessian: int,
    terms: Terms,
    goes_left: Array,  # out
) -> tuple[float, int, int, int]:
    hessian_unit, min_child_weight = terms[1], terms[3]
    order, keys = np.empty(MAX_BINS, np.int64), np.empty(MAX_BINS)
    unsplit = _score(gradient, hessian, terms)
    best = unsplit * (1 + 1e-12)  # a smaller gain is rounding error
    best_feature, best_length, best_missing_first, best_gradient, best_hessian = -1, 0, False, 0, 0

    for feature in range(categorical.size):
        bins = histogram[feature_offsets[feature] : feature_offsets[feature + 1]]
        has_direction = bins[MISSING_BIN, 1] > 0 and not categorical[feature]
        for attempt in range(1 + has_direction):
            left_gradient, left_hessian = 0, 0
            for position in range(_order_bins(bins, categorical[feature], attempt == 1, order, keys) - 1):
                left_gradient += bins[order[position], 0]
                left_hessian += bins[order[position], 1]
                right_hessian = hessian - left_hessian
                score = _score(left_gradient, left_hessian, terms)
                score += _score(gradient - left_gradient, right_hessian, terms)
                if score > best and min(left_hessian, right_hessian) * hessian_unit >= min_child_weight:
                    best, best_feature, best_length, best_missing_first = (score, feature, position + 1, attempt == 1)
                    best_gradient, best_hessian = left_gradient, left_hessian

    if best_feature >= 0:
        bins = histogram[feature_offsets[best_feature] : feature_offsets[best_feature + 1]]
        _order_bins(bins, categorical[best_feature], best_missing_first, order, keys)
        for position in range(best_length):
            goes_left[order[position]] = True
        if bins[MISSING_BIN, 1] == 0:  # nothing to learn from, so follow the majority
            goes_left[MISSING_BIN] = best_hessian >= hessian - best_hessian
        # Bins with no rows here: a category follows the missing values, and numbers part midway.
        middle = (
            len(bins) if order[best_length] == MISSING_BIN else (order[best_length - 1] + order[best_length] + 1) // 2
        )
        for code in range(1, len(bins)):
            if not categorical[best_feature]:
                goes_left[code] = code < middle
            elif bins[code, 1] == 0:
                goes_left[code] = goes_left[MISSING_BIN]
    return best - unsplit, best_feature, best_gradient, best_hessian
