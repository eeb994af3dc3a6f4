"""LambdaMART's gradients (Burges, 2010).

Each pair of a query's rows with different labels has a logistic loss on the difference of their scores, weighted by
how much NDCG would change if they swapped places.
"""

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import kernel
from shardfit.compute.numerics import exp, log
from shardfit.learners.metrics.ranking import discount_at, gain_of, ideal_dcg, order_descending

_LEAST_DEPTH = 30  # a pair counts if one of its rows is among this many at the top, or among the first `eval_at`
_SCORE_GAP = 0.01  # added to the gap between two scores, by which their pair's weight is divided
_LOG2_E = 1.4426950408889634


def compute_lambdas(scores: Array, labels: Array, weights: Array, starts: Array, eval_at: int, out: Array) -> Array:
    """Fill `out`, float64[rows, 2], with gradients and hessians. Return zeros, since no row has a loss of its own."""
    depth = max(eval_at, _LEAST_DEPTH)
    discounts = _list_discounts(int(np.diff(starts).max(initial=0)))
    _add_queries(frozen(scores), frozen(labels), frozen(weights), frozen(starts), depth, discounts, out)
    return np.zeros(len(labels))


@kernel
def _list_discounts(count: int) -> Array:
    discounts = np.empty(count)
    for position in range(count):
        discounts[position] = discount_at(position)
    return discounts


@kernel
def _add_queries(
    scores: Array, labels: Array, weights: Array, starts: Array, depth: int, discounts: Array, out: Array
) -> None:
    for query in range(starts.size - 1):
        rows = slice(starts[query], starts[query + 1])
        total = _add_pairs(scores[rows], labels[rows], depth, discounts, out[rows])
        weight = 0.0
        for row in range(starts[query], starts[query + 1]):
            weight += weights[row]
        # A query counts by the logarithm of its pairs' total, so that those with many pairs do not drown the others.
        factor = weight / (starts[query + 1] - starts[query]) * (_LOG2_E * log(1.0 + total) / total if total else 1.0)
        for row in range(starts[query], starts[query + 1]):
            out[row, 0] *= factor
            out[row, 1] *= factor


@kernel
def _add_pairs(scores: Array, labels: Array, depth: int, discounts: Array, out: Array) -> float:
    """Write one query's gradients and hessians to `out`, and return the sum of the sizes of its pairs' gradients."""
    order = order_descending(scores)
    gains = np.empty(order.size)
    for row in range(order.size):
        out[row, 0] = out[row, 1] = 0.0
        gains[row] = gain_of(labels[row])
    ideal = ideal_dcg(labels, depth)
    are_all_tied = scores[order[0]] == scores[order[-1]]
    total = 0.0
    for upper in range(min(depth, order.size)):
        for lower in range(upper + 1, order.size):
            better, worse = order[upper], order[lower]
            if gains[better] == gains[worse]:
                continue
            if gains[better] < gains[worse]:
                better, worse = worse, better
            gap = scores[better] - scores[worse]
            change = (gains[better] - gains[worse]) * (discounts[upper] - discounts[lower]) / ideal
            change /= 1.0 if are_all_tied else _SCORE_GAP + abs(gap)
            chance = 1.0 / (1.0 + exp(gap))  # that the pair is in the wrong order
            out[better, 0] -= change * chance
            out[worse, 0] += change * chance
            out[better, 1] += change * chance * (1.0 - chance)
            out[worse, 1] += change * chance * (1.0 - chance)
            total += 2.0 * change * chance
    return total
