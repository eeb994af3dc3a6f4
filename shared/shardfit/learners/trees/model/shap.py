"""Exact SHAP contributions, where a feature that is not known sends a row both ways in proportion to cover.

Take one leaf. Each feature on its path lets through a share z of the cover, and a share o of the row, which is 0 or
1. The feature's Shapley value is the leaf's value, times o - z, times the integral from 0 to 1 of the product of the
other features' z + (o - z) t. That is a polynomial, so Gauss-Legendre quadrature gives it exactly.
"""

from itertools import pairwise

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble, breadth_first
from shardfit.learners.trees.model.predict_kernels import PackedTrees, as_slot, child_of


class Explainer:
    """Computes SHAP values for one ensemble."""

    def __init__(self, ensemble: Ensemble, trees: PackedTrees) -> None:
        self._ensemble = ensemble
        self._trees = trees
        lefts = ensemble.lefts()
        covers = np.maximum(ensemble.cover, 1e-150)
        levels = breadth_first(lefts, lefts + 1, trees.roots)
        self._depth = len(levels)
        self._shares = np.ones(len(lefts))
        reach = np.ones(len(lefts))
        for above, level in pairwise(levels):
            pairs = covers[level].reshape(-1, 2)
            self._shares[level] = np.maximum(pairs / pairs.sum(axis=1, keepdims=True), 1e-150).ravel()
            reach[level] = np.repeat(reach[above[lefts[above] != LEAF]], 2) * self._shares[level]
        means = np.add.reduceat((reach * (lefts == LEAF))[:, None] * trees.values, trees.roots)
        self._bias = np.array(ensemble.base_margins)
        np.add.at(self._bias, trees.first_margins[:, None] + np.arange(ensemble.leaf_width), means)
        points, weights = np.polynomial.legendre.leggauss(min(self._depth, len(ensemble.features)) // 2 + 1)
        self._points = (points + 1) / 2
        self._weights = weights / 2

    def explain(self, cells: Array) -> Array:
        """Return float64[rows, margins, features + 1] for `cells`, float64[features, rows].

        The last column is the bias.
        """
        out = np.zeros((cells.shape[1], len(self._bias), len(cells) + 1))
        _add_contributions(self._trees, self._shares, self._points, self._weights, self._depth, cells, out)
        out[:, :, -1] = self._bias
        return out / self._ensemble.divisor()


@kernel
def _add_contributions(
    trees: PackedTrees, shares: Array, points: Array, weights: Array, deepest: int, cells: Array, out: Array
) -> None:
    """Add each tree's SHAP values to `out`. `shares` is float64[nodes]: each node's share of its parent's cover.

    The walk is depth first. Going down multiplies the factors, and coming up adds the leaves below each edge.
    """
    roots = trees.roots
    first_margins = trees.first_margins
    nodes = trees.nodes
    values = trees.values
    width = values.shape[1]
    count = points.size
    path = np.empty(deepest, np.int64)
    visited = np.empty(deepest, np.int64)
    products = np.ones((deepest, count))
    below = np.empty((deepest, width, count))
    z_of = np.ones(len(cells))  # by feature
    o_of = np.ones(len(cells))
    earlier = np.empty((deepest, 2))  # z and o of each edge's feature, above that edge

    for tree in range(roots.size):
        for row in range(cells.shape[1]):
            depth = 0
            path[0] = roots[tree]
            visited[0] = 0
            while True:
                at = path[depth]
                is_leaf = nodes[at]["left"] < at
                slot = nodes[at]["slot"]
                if visited[depth] == 0:
                    for step in range(width):
                        value = values[at, step] if is_leaf else 0.0
                        for point in range(count):
                            below[depth, step, point] = value * products[depth, point]
                if not is_leaf and visited[depth] < 2:
                    feature = slot >> 1
                    child = nodes[at]["left"] + visited[depth]
                    old_z, old_o = z_of[feature], o_of[feature]
                    z = max(old_z * shares[child], 1e-300)
                    o = old_o * (child == child_of(trees, at, as_slot(cells[feature, row], slot & 1 == 1)))
                    visited[depth] += 1
                    depth += 1
                    for point in range(count):
                        t = points[point]
                        products[depth, point] = (
                            products[depth - 1, point] * (z + (o - z) * t) / (old_z + (old_o - old_z) * t)
                        )
                    path[depth] = child
                    visited[depth] = 0
                    earlier[depth, 0] = old_z
                    earlier[depth, 1] = old_o
                    z_of[feature], o_of[feature] = z, o
                    continue
                if depth == 0:
                    break
                # An earlier edge of the same feature also counts these leaves, with its own z and o: undo that.
                feature = nodes[path[depth - 1]]["slot"] >> 1
                old_z = earlier[depth, 0]
                old_o = earlier[depth, 1]
                z, o = z_of[feature], o_of[feature]
                for point in range(count):
                    t = points[point]
                    factor = weights[point] * (
                        (o - z) / (z + (o - z) * t) - (old_o - old_z) / (old_z + (old_o - old_z) * t)
                    )
                    for step in range(width):
                        out[row, first_margins[tree] + step, feature] += factor * below[depth, step, point]
                        below[depth - 1, step, point] += below[depth, step, point]
                z_of[feature], o_of[feature] = old_z, old_o
                depth -= 1
