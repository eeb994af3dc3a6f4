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
    def __init__(self, ensemble: Ensemble, trees: PackedTrees) -> None:
        self._ensemble, self._trees = ensemble, trees
        lefts, covers = ensemble.lefts(), np.maximum(ensemble.cover, 1e-150)
        levels = breadth_first(lefts, lefts + 1, trees.roots)
        self._depth, self._shares, reach = len(levels), np.ones(len(lefts)), np.ones(len(lefts))
        for above, level in pairwise(levels):
            pairs = covers[level].reshape(-1, 2)
            self._shares[level] = np.maximum(pairs / pairs.sum(axis=1, keepdims=True), 1e-150).ravel()
            reach[level] = np.repeat(reach[above[lefts[above] != LEAF]], 2) * self._shares[level]
        means = np.add.reduceat((reach * (lefts == LEAF))[:, None] * trees.values, trees.roots)
        self._bias = np.array(ensemble.base_margins)
        np.add.at(self._bias, trees.first_margins[:, None] + np.arange(ensemble.leaf_width), means)
        points, weights = np.polynomial.legendre.leggauss(min(self._depth, len(ensemble.features)) // 2 + 1)
        self._points, self._weights = (points + 1) / 2, weights / 2

    def explain(self, cells: Array) -> Array:
        """float64[rows, margins, features + 1]"""
        out = np.zeros((cells.shape[1], len(self._bias), len(cells) + 1))
        _add_contributions(self._trees, self._shares, self._points, self._weights, self._depth, cells, out)
        out[:, :, -1] = self._bias
        return out / self._ensemble.divisor()


@kernel
def _add_contributions(
    trees: PackedTrees, shares: Array, points: Array, weights: Array, deepest: int, cells: Array, out: Array
) -> None:
    """Depth first. Going down multiplies the factors, and coming up adds the leaves below each edge."""
    roots, first_margins, nodes, values = trees.roots, trees.first_margins, trees.nodes, trees.values
    width, count = values.shape[1], points.size
    path, visited = np.empty(deepest, np.int64), np.empty(deepest, np.int64)
    products, below = np.ones((deepest, count)), np.empty((deepest, width, count))
    zeros, ones, earlier = np.ones(len(cells)), np.ones(len(cells)), np.empty((deepest, 2))  # z and o by feature

    for tree in range(roots.size):
        for row in range(cells.shape[1]):
            depth, path[0], visited[0] = 0, roots[tree], 0
            while True:
                at = path[depth]
                is_leaf, slot = nodes[at]["left"] < at, nodes[at]["slot"]
                if visited[depth] == 0:
                    for step in range(width):
                        value = values[at, step] if is_leaf else 0.0
                        for point in range(count):
                            below[depth, step, point] = value * products[depth, point]
                if not is_leaf and visited[depth] < 2:
                    feature, child = slot >> 1, nodes[at]["left"] + visited[depth]
                    old_z, old_o = zeros[feature], ones[feature]
                    z = max(old_z * shares[child], 1e-300)
                    o = old_o * (child == child_of(trees, at, as_slot(cells[feature, row], slot & 1 == 1)))
                    visited[depth] += 1
                    depth += 1
                    for point in range(count):
                        t = points[point]
                        products[depth, point] = (
                            products[depth - 1, point] * (z + (o - z) * t) / (old_z + (old_o - old_z) * t)
                        )
                    path[depth], visited[depth], earlier[depth, 0], earlier[depth, 1] = child, 0, old_z, old_o
                    zeros[feature], ones[feature] = z, o
                    continue
                if depth == 0:
                    break
                # An earlier edge of the same feature also counts these leaves, with its own z and o: undo that.
                feature, old_z, old_o = nodes[path[depth - 1]]["slot"] >> 1, earlier[depth, 0], earlier[depth, 1]
                z, o = zeros[feature], ones[feature]
                for point in range(count):
                    t = points[point]
                    factor = weights[point] * (
                        (o - z) / (z + (o - z) * t) - (old_o - old_z) / (old_z + (old_o - old_z) * t)
                    )
                    for step in range(width):
                        out[row, first_margins[tree] + step, feature] += factor * below[depth, step, point]
                        below[depth - 1, step, point] += below[depth, step, point]
                zeros[feature], ones[feature] = old_z, old_o
                depth -= 1
