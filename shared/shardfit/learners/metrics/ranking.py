"""NDCG and MAP of queries.

Rows with equal scores count as the mean over all their orders (McSherry and Najork, 2008), so that the order of a file
earns nothing. A query with no relevant row counts as 1, as in LightGBM and XGBoost.
"""

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import inlined, kernel
from shardfit.compute.numerics import exp, log
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import ExactSum

_LN2 = 0.6931471805599453


def sum_queries(scores: Array, labels: Array, weights: Array, starts: Array, eval_at: int) -> dict[str, ExactSum]:
    """Return the queries' weight, and their weighted NDCG and MAP. Query q is the rows from `starts[q]`."""
    terms = np.empty((3, len(starts) - 1))
    _score_queries(frozen(scores), frozen(labels), frozen(weights), frozen(starts), eval_at, terms)
    return dict(zip(("queries", "ndcg", "map"), map(exact_sum, terms), strict=True))


@inlined
def gain_of(label: float) -> float:
    return exp(label * _LN2) - 1.0 if label > 0 else 0.0


@inlined
def discount_at(position: int) -> float:
    return _LN2 / log(position + 2.0)


@kernel
def order_descending(values: Array) -> Array:
    """Return the positions of the values from the highest down, with equal ones in their own order."""
    return np.argsort(0.0 - values, kind="mergesort")


@kernel
def ideal_dcg(labels: Array, eval_at: int) -> float:
    """Return the DCG of a query's first `eval_at` rows in their best order."""
    order = order_descending(labels)
    total = 0.0
    for position in range(min(eval_at, order.size)):
        total += gain_of(labels[order[position]]) * discount_at(position)
    return total


@kernel
def _score_queries(scores: Array, labels: Array, weights: Array, starts: Array, eval_at: int, terms: Array) -> None:
    """Fill the output `terms`, float64[3, queries], with each query's weight, and that times its NDCG and its MAP."""
    for query in range(starts.size - 1):
        rows = slice(starts[query], starts[query + 1])
        dcg, precisions = _sum_positions(scores[rows], labels[rows], eval_at)
        n_relevant, weight = 0, 0.0
        for row in range(starts[query], starts[query + 1]):
            n_relevant += labels[row] > 0
            weight += weights[row]
        weight /= starts[query + 1] - starts[query]
        ideal = ideal_dcg(labels[rows], eval_at)
        terms[0, query] = weight
        terms[1, query] = weight * (min(dcg / ideal, 1.0) if ideal > 0 else 1.0)
        terms[2, query] = weight * (precisions / min(n_relevant, eval_at) if n_relevant else 1.0)


@kernel
def _sum_positions(scores: Array, labels: Array, eval_at: int) -> tuple[float, float]:
    """Return one query's DCG, and the sum of the precisions at its relevant rows."""
    order = order_descending(scores)
    dcg = precisions = 0.0
    first = hits_before = 0
    while first < min(eval_at, order.size):
        stop, hits, gains = first, 0, 0.0  # of the run of equal scores
        while stop < order.size and (stop == first or scores[order[stop]] == scores[order[first]]):
            hits += labels[order[stop]] > 0
            gains += gain_of(labels[order[stop]])
            stop += 1
        size = stop - first
        for position in range(first, min(stop, eval_at)):
            dcg += gains / size * discount_at(position)
            tied_hits = (position - first) * (hits - 1) / max(size - 1, 1)  # before a relevant row at this position
            precisions += hits / size * (hits_before + tied_hits + 1) / (position + 1)
        first, hits_before = stop, hits_before + hits
    return dcg, precisions
