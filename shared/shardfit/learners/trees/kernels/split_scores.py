"""What a node scores and which value it takes, from its fixed-point sums."""

import math
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, kernel

NEWTON, GINI, ENTROPY = range(3)  # with no penalties, NEWTON is also variance, and Gini for two classes


class SplitParams(NamedTuple):
    """How splits are scored, and which are ruled out."""

    criterion: int
    gradient_unit: float  # what 1 stands for in fixed point
    hessian_unit: float
    min_child_weight: float = 0.0
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    min_gain: float = 0.0
    noise: float = 0.0  # what a split gains on average by chance
    min_child_rows: int = 0
    count_mask: int = 0  # the bits of a hessian that count rows
    has_random_cuts: bool = False  # whether a node tries one cut of each feature, drawn at random
    has_allowance: bool = False  # whether a feature of many categories may keep some of its gain by chance


@kernel
def leaf_values(sums: Array, bounds: Array, params: SplitParams) -> Array:
    """Return float64[nodes]: `leaf_value` for each of `sums`, int64[nodes, 2], and `bounds`, float64[nodes, 2]."""
    values = np.empty(len(sums), np.float64)
    for node in range(values.size):
        values[node] = leaf_value(sums[node, 0], sums[node, 1], bounds[node, 0], bounds[node, 1], params)
    return values


@inlined
def leaf_value(gradient: int, hessian: int, low: float, high: float, params: SplitParams) -> float:
    """Return Newton's step for these fixed-point sums, kept from `low` to `high`. It is 0 for a node with no rows."""
    return newton_leaf(gradient, hessian, low, high, params)[1] + 0.0 if hessian else 0.0


@inlined
def newton_leaf(gradient: int, hessian: int, low: float, high: float, params: SplitParams) -> tuple[float, float]:
    """Return the score of a leaf with these fixed-point sums, and its value.

    The score is twice what that value takes off the loss.
    """
    real_gradient = gradient * params.gradient_unit
    weight = hessian * params.hessian_unit + params.reg_lambda
    descent = min(max(real_gradient, -params.reg_alpha), params.reg_alpha) - real_gradient
    value = min(max(descent / weight, low), high)
    return -value * (2.0 * real_gradient + weight * value) - 2.0 * params.reg_alpha * abs(value), value


@inlined
def _class_term(part: int, whole: int, criterion: int) -> float:
    share = part / whole
    return part * share if criterion == GINI else (part * math.log(share) if part else 0.0)


@inlined
def purity(sums: Array, totals: Array, of_the_rest: bool, params: SplitParams) -> float:
    """Return the weight less the impurity, up to a constant, of the rows that `sums` covers or of the node's others.

    `sums` and the node's `totals` are int64[n_stats].
    """
    last = sums.size - 1
    weight = totals[last] - sums[last] if of_the_rest else sums[last]
    first_class = weight  # has no statistic of its own, and is what the others leave
    total = 0.0
    for stat in range(last):
        class_weight = totals[stat] - sums[stat] if of_the_rest else sums[stat]
        first_class -= class_weight
        total += _class_term(class_weight, weight, params.criterion)
    return (total + _class_term(first_class, weight, params.criterion)) * params.hessian_unit
