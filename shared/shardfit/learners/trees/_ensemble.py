"""Trees as a model file holds them."""

from typing import Self

import numpy as np
from pydantic import model_validator

from shardfit.learners._base import Parameters, Predictor, shares
from shardfit.messages._arrays import Float64s, Int32s, Int64s, UInt8s, are_offsets, require, within
from shardfit.messages._datasets import SPARSE_KINDS, TEXT_KINDS
from shardfit.messages._models import Task

LEAF = -1


class Ensemble(Parameters):
    """All trees' nodes end to end: tree t is nodes `tree_offsets[t]` up to `tree_offsets[t + 1]`, root first.

    A row's margin is `base_margin` plus the `value` of its leaf in each tree. At a split, a missing value goes
    left if `missing_left`. A number goes left if it is at most `threshold`. A category goes where missing values
    go, unless it is among `categories[category_offsets[node]:category_offsets[node + 1]]`.
    """

    base_margin: float
    levels: list[list[str]]
    """For each of the task's features, the names that `categories` count in."""
    tree_offsets: Int64s
    feature: Int32s
    """A position among the task's features, or -1 at a leaf."""
    left: Int32s
    """The left child, counted from the tree's root. The right child follows it."""
    threshold: Float64s
    missing_left: UInt8s
    category_offsets: Int64s
    categories: Int32s
    value: Float64s
    gain: Float64s
    cover: Float64s
    """The sum of the hessians of the node's training rows."""

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        nodes = len(self.feature)
        by_node = (self.left, self.threshold, self.missing_left, self.value, self.gain, self.cover)
        require(all(len(array) == nodes for array in by_node), "the arrays of nodes differ in length")
        require(are_offsets(self.tree_offsets, nodes), "tree_offsets do not cover the nodes")
        sizes = np.diff(self.tree_offsets)
        require(sizes.all(), "a tree has no root")
        require(within(self.feature, LEAF, len(self.levels)), "a split names no feature")
        require(within(self.missing_left, 0, 2), "missing_left must be 0 or 1")
        require(all(within(np.abs(array), 0, 1e300) for array in by_node[3:]), "a node's numbers are not finite")
        require(not np.isnan(self.threshold).any(), "a threshold is not a number")

        splits = self.feature != LEAF
        own = np.arange(nodes) - np.repeat(self.tree_offsets[:-1], sizes)
        below = (self.left > own) & (self.left < np.repeat(sizes, sizes) - 1)  # so every walk ends
        require(below[splits].all(), "a child is not below its parent in the same tree")

        covered = are_offsets(self.category_offsets, len(self.categories))
        require(covered and len(self.category_offsets) == nodes + 1, "category_offsets do not cover the nodes")
        level_counts = np.array([*map(len, self.levels), 0])[self.feature]
        known = self.categories < np.repeat(level_counts, np.diff(self.category_offsets))
        require((known & (self.categories >= 0)).all(), "a split names no category")
        return self

    def check_task(self, task: Task) -> None:
        require(len(self.levels) == len(task.features), "levels and features differ in length")
        require(len(task.classes) in (0, 2), "these trees tell two classes apart")
        for feature, levels in zip(task.features, self.levels, strict=True):
            require(feature.kind not in SPARSE_KINDS, "a feature is not one value a row")
            require(feature.kind in TEXT_KINDS or not levels, "a feature of numbers has levels")

    def used_features(self) -> list[int]:
        return [int(feature) for feature in np.unique(self.feature) if feature != LEAF]

    def importances(self, task: Task) -> dict[str, float]:
        gains = np.bincount(self.feature + 1, np.abs(self.gain), len(self.levels) + 1)[1:]
        used = self.used_features()
        return shares([task.features[feature].name for feature in used], gains[used].tolist())

    def predictor(self, task: Task) -> Predictor:
        from shardfit.learners.trees._predictor import TreePredictor

        return TreePredictor(self, task)
