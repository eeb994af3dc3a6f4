"""Walks rows down trees, for scoring and for SHAP values."""

from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, kernel, lean_kernel, signed, unsigned
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble

_BLOCK_ROWS = 64  # which take each step together, so that no row waits for its last

# A leaf has no threshold, and its right child is itself.
_NODE = np.dtype([("threshold", np.float64), ("left", np.int32), ("slot", np.uint32)], align=True)


class PackedTrees(NamedTuple):
    """An ensemble laid out for the kernels.

    A leaf leads to itself, so every row can take as many steps as its tree is deep.
    """

    roots: Array  # int64[trees]
    first_margins: Array  # int64[trees]
    depths: Array  # int64[trees]
    has_categories: Array  # bool[trees]
    nodes: Array  # `slot` is twice the feature, plus 1 if missing values go left
    categorical: Array  # bool[nodes]
    category_offsets: Array
    categories: Array
    values: Array  # float64[nodes, leaf width]

    @classmethod
    def of(cls, ensemble: Ensemble) -> "PackedTrees":
        lefts = ensemble.lefts()
        roots = ensemble.tree_offsets[:-1]
        categorical = ensemble.is_categorical()
        nodes = np.zeros(len(lefts), _NODE)
        is_leaf = lefts == LEAF
        nodes["threshold"] = np.where(is_leaf, np.nan, ensemble.threshold)
        nodes["left"] = np.where(is_leaf, np.arange(len(lefts)) - 1, lefts)
        nodes["slot"] = np.where(is_leaf, 0, 2 * ensemble.feature + ensemble.missing_left)
        by_tree = np.maximum.reduceat(_depths(lefts), roots), np.logical_or.reduceat(categorical, roots)
        lists = ensemble.category_offsets, ensemble.categories
        return cls(roots, ensemble.first_margins(), *by_tree, nodes, categorical, *lists, ensemble.values())


@kernel
def _depths(lefts: Array) -> Array:
    depths = np.zeros(lefts.size, np.int64)
    for at in range(lefts.size):
        if lefts[at] != LEAF:
            depths[lefts[at]] = depths[lefts[at] + 1] = depths[at] + 1
    return depths


@inlined
def as_slot(cell: float, missing_left: bool) -> float:
    """Return the cell so that `<= threshold` sends it the right way.

    NaN fails that test, so it becomes -inf to go left.
    """
    return -np.inf if missing_left and np.isnan(cell) else cell


@lean_kernel
def child_of(trees: PackedTrees, at: int, cell: float) -> int:
    """Return the child of node `at` that a row goes to.

    `cell` is a number from `as_slot`, or the position of a category.
    """
    node = trees.nodes[unsigned(at)]
    if not trees.categorical[unsigned(at)]:
        return signed(node["left"]) + 1 - signed(cell <= node["threshold"])
    start, stop = trees.category_offsets[unsigned(at)], trees.category_offsets[unsigned(at + 1)]
    count = stop - start
    code = signed(cell)
    while count > 1:
        half = count >> 1
        start += half & ((trees.categories[unsigned(start + half)] - code - 1) >> 63)  # without a branch
        count -= half
    in_split = count > 0 and trees.categories[unsigned(start)] == code
    return signed(node["left"]) + signed(in_split == (node["slot"] & 1))


def add_leaves(trees: PackedTrees, cells: Array, margins: Array) -> None:
    """Add every tree's leaf to `margins`, float64[margins, rows]. `cells` is float64[features, rows]."""
    block = np.empty(2 * max(len(cells), 1) * _BLOCK_ROWS)
    _add_leaves(trees, cells, margins, block, np.empty(_BLOCK_ROWS, np.uint32))


@lean_kernel
def _add_leaves(trees: PackedTrees, cells: Array, margins: Array, block: Array, positions: Array) -> None:
    """Walk a block of rows at a time. `block` holds each feature twice: with missing values going right, and left."""
    nodes = trees.nodes
    values = trees.values
    stride = unsigned(_BLOCK_ROWS)
    for start in range(0, margins.shape[1], _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, margins.shape[1] - start)
        for slot in range(2 * len(cells)):
            source = cells[slot >> 1, start:]
            copy = block[slot * _BLOCK_ROWS :]
            for row in range(count):
                copy[row] = as_slot(source[row], slot & 1 == 1)
        for tree in range(trees.roots.size):
            positions[:] = trees.roots[tree]
            for _ in range(trees.depths[tree]):
                if trees.has_categories[tree]:
                    for row in range(count):
                        cell = block[unsigned(nodes[positions[row]]["slot"]) * stride + unsigned(row)]
                        positions[row] = child_of(trees, signed(positions[row]), cell)
                else:
                    for row in range(count):
                        node = nodes[positions[row]]
                        cell = block[unsigned(node["slot"]) * stride + unsigned(row)]
                        positions[row] = node["left"] + 1 - signed(cell <= node["threshold"])
            for step in range(values.shape[1]):
                margin = margins[trees.first_margins[tree] + step, start:]
                for row in range(count):
                    margin[row] += values[positions[row], step]
