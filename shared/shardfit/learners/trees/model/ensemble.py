"""Trees as a model file holds them."""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Array, Float64s, Int32s, Int64s, UInt8s, are_offsets, require, within
from shardfit.errors import InvalidInputError
from shardfit.learners.parameters import Calibration, Importance, Link, Parameters
from shardfit.learners.trees.losses import LOSSES, BoostingLoss
from shardfit.learners.trees.model.features import OTHER_LEVEL, TreeFeature, table_features
from shardfit.messages.codec import Message, omitted
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.rows import positions_of
from shardfit.messages.sparse import index_of_name

LEAF = -1

if TYPE_CHECKING:
    LossName = str
else:
    LossName = Literal[*LOSSES]


class Loss(Message):
    # How a model file names one of the classes in `trees/losses.py`.

    name: LossName
    shape: float = 0.0
    """The value of the loss's own setting, such as `huber_slope`, or 0 if it has none."""

    def load(self, task: Task) -> BoostingLoss:
        return LOSSES[self.name](self.shape, levels=tuple(task.quantiles))


class Origin(Message):
    """Where an imported model comes from."""

    library: str
    objective: str
    absent_is_missing: bool = omitted(False)
    """Whether an index that a sparse row leaves out is a missing value, and not 0."""
    obstacle: str | None = omitted(None)
    """Why training cannot continue from it."""


class Ensemble(Parameters):
    """All trees' nodes end to end: tree t is nodes `tree_offsets[t]` up to `tree_offsets[t + 1]`, root first.

    At a split, a missing value goes left if `missing_left`. A number goes left if it is at most `threshold`. A
    category goes where missing values go, unless it is among the node's `categories`.
    """

    loss: Loss | None
    """Boosted trees add their leaves to the margins in turn. A forest has no loss, and averages its leaves."""
    base_margins: list[float] = Field(min_length=1)
    features: list[TreeFeature]
    """Those that splits use, in order of name."""
    tree_offsets: Int64s
    feature: Int32s
    """A position among `features`, or -1 at a leaf."""
    left: Int32s
    """The left child, counted from the tree's root. The right child follows it."""
    threshold: Float64s
    too_fine: UInt8s
    """Whether rounding to float32 could take a training value across the threshold."""
    missing_left: UInt8s
    category_offsets: Int64s
    categories: Int32s
    value: Float64s
    """One a node, or in a forest one for each margin."""
    gain: Float64s
    cover: Float64s
    """The sum of the hessians of the node's training rows, or in a forest of their weights."""
    origin: Origin | None = omitted(None)

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        nodes = len(self.feature)
        by_node = (self.left, self.threshold, self.too_fine, self.missing_left, self.gain, self.cover)
        alike = all(len(array) == nodes for array in by_node) and len(self.value) == nodes * self.leaf_width
        require(alike, "the arrays of nodes differ in length")
        require(nodes and are_offsets(self.tree_offsets, nodes), "tree_offsets do not cover the nodes")
        sizes = np.diff(self.tree_offsets)
        require(sizes.all(), "a tree has no root")
        require(not self.loss or len(sizes) % len(self.base_margins) == 0, "an iteration lacks a tree")
        require(within(self.feature, LEAF, len(self.features)), "a split names no feature")
        require(len({feature.name for feature in self.features}) == len(self.features), "a feature is listed twice")
        require(within(self.missing_left, 0, 2), "missing_left must be 0 or 1")
        in_range = within(self.value, -1e300, 1e300) and within(self.gain, -1e300, 1e300)
        require(in_range and within(self.cover, 0, 1e300), "a node's numbers are out of range")
        require(not np.isnan(self.threshold).any(), "a threshold is not a number")
        self._check_children()
        self._check_categories()
        return self

    def _check_children(self) -> None:
        splits = np.flatnonzero(self.feature != LEAF)
        splits_by_tree = np.diff(splits.searchsorted(self.tree_offsets))
        lefts = np.repeat(self.tree_offsets[:-1], splits_by_tree) + self.left[splits]
        lasts = np.repeat(self.tree_offsets[1:] - 1, splits_by_tree)
        require(((lefts > splits) & (lefts < lasts)).all(), "a child is not below its parent in the same tree")
        is_reached = np.zeros(len(self.feature), np.bool_)
        is_reached[self.tree_offsets[:-1]] = is_reached[lefts] = is_reached[1:][lefts] = True
        require(is_reached.all() and self.trees + 2 * len(splits) == len(is_reached), "a node has no parent, or two")

    def _check_categories(self) -> None:
        offsets = self.category_offsets
        covered = are_offsets(offsets, len(self.categories)) and len(offsets) == len(self.feature) + 1
        require(covered, "category_offsets do not cover the nodes")
        owners = np.flatnonzero(offsets[1:] > offsets[:-1])
        level_counts = np.array([*(len(feature.levels) for feature in self.features), 0])[self.feature[owners]]
        highest = np.maximum.reduceat(self.categories, offsets[owners])
        require((highest < level_counts).all() and within(self.categories, 0, np.inf), "a split names no category")

    @property
    def trees(self) -> int:
        return len(self.tree_offsets) - 1

    @property
    def iterations(self) -> int:
        return self.trees // len(self.base_margins) if self.loss else self.trees

    @property
    def leaf_width(self) -> int:
        """The number of values in each node: 1, or in a forest one for each margin."""
        return 1 if self.loss else len(self.base_margins)

    def link(self, task: Task) -> Link:
        if self.loss:
            return self.loss.load(task).link
        return "probability" if task.classes else "identity"

    def lefts(self) -> Array:
        """Return int64[nodes]: each node's left child among all nodes, or LEAF."""
        roots = np.repeat(self.tree_offsets[:-1], np.diff(self.tree_offsets))
        return np.where(self.feature == LEAF, LEAF, roots + self.left)

    def first_margins(self) -> Array:
        """Return int64[trees]: the margin to which each tree adds its first value."""
        return np.arange(self.trees) % len(self.base_margins) if self.loss else np.zeros(self.trees, np.int64)

    def values(self) -> Array:
        """Return float64[nodes, leaf_width]: each node's values."""
        return self.value.reshape(-1, self.leaf_width)

    def divisor(self) -> int:
        """Return what the sum of the trees is divided by: a forest averages, and boosting adds."""
        return 1 if self.loss else self.trees

    def is_categorical(self) -> Array:
        """Return bool[nodes]: whether each node splits on categories."""
        chosen: Array = np.array([*(feature.is_categorical for feature in self.features), False])[self.feature]
        return chosen

    def categories_of(self, node: int) -> Array:
        return self.categories[self.category_offsets[node] : self.category_offsets[node + 1]]

    def check_task(self, task: Task) -> None:
        classes = len(task.classes)
        require(len(self.base_margins) == task.margins, "the margins do not fit the classes")
        require(not task.quantiles or (self.loss and self.loss.name == "quantile"), "the loss has no quantiles")
        require(not self.loss or self.loss.load(task).fits_classes(classes), "the loss does not fit the classes")
        known = {(one.column, one.kind, one.part) for one in table_features(task)}
        indices = range(task.indices.base, task.indices.base + task.indices.width) if task.indices else range(0)
        for one in self.features:
            index = index_of_name(one.name) if one.kind == "numeric" else None
            is_known = (one.column, one.kind, one.part) in known or (index is not None and index in indices)
            is_known |= one.term is not None and one.column in task.parts and one.kind == "text"
            require(is_known, "a feature is not one of the task's")
            require(one.is_categorical or not one.levels, "a feature of numbers has levels")

    def inputs(self, task: Task) -> list[NamedColumn]:
        used = {feature.column: NamedColumn(name=feature.column, kind=feature.kind) for feature in self.features}
        return list(used.values()) if task.indices else [one for one in task.features if one.name in used]

    def categories_by_column(self) -> dict[str, list[str]]:
        categorical = (feature for feature in self.features if feature.kind == "categorical")
        return {one.column: [level for level in one.levels if level != OTHER_LEVEL] for one in categorical}

    @property
    def absent_value(self) -> float:
        return np.nan if self.origin and self.origin.absent_is_missing else 0.0

    def take_iterations(self, start: int, stop: int) -> Self:
        first, last = (min(end, self.iterations) * (self.trees // self.iterations) for end in (start, stop))
        if not 0 <= first < last:
            raise InvalidInputError(
                f"iteration_range=({start}, {stop}): the model has iterations 0 to {self.iterations}"
            )
        low, high = self.tree_offsets[[first, last]].tolist()
        by_node = ("feature", "left", "threshold", "too_fine", "missing_left", "gain", "cover")
        lists = self.category_offsets[low : high + 1]
        parts = {name: getattr(self, name)[low:high] for name in by_node} | {
            "tree_offsets": self.tree_offsets[first : last + 1] - low,
            "category_offsets": lists - lists[0],
            "categories": self.categories[lists[0] : lists[-1]],
            "value": self.values()[low:high].ravel(),
        }
        return type(self)(**dict(self) | parts)

    def importances(self) -> dict[str, Importance]:
        positions = positions_of(list(dict.fromkeys(feature.title for feature in self.features)))
        of_node = np.array([*(positions[feature.title] + 1 for feature in self.features), 0])[self.feature]
        gains = np.bincount(of_node, np.abs(self.gain), len(positions) + 1)[1:]
        splits = np.bincount(of_node, minlength=len(positions) + 1)[1:]
        shares = gains / (gains.sum() or 1.0)
        titles = list(positions)
        return {titles[at]: Importance(float(shares[at]), int(splits[at])) for at in np.argsort(-gains, kind="stable")}

    def calibrated(self, calibration: Calibration) -> Self | None:
        if self.loss is None:
            return None
        base_margins = (calibration.slope * np.array(self.base_margins) + calibration.shifts).tolist()
        return self.model_copy(update={"base_margins": base_margins, "value": calibration.slope * self.value})


def breadth_first(lefts: Array, rights: Array, roots: Array) -> list[Array]:
    """Return the nodes at each depth, with siblings side by side. `lefts` is LEAF at a leaf."""
    levels = [roots]
    while True:
        parents = levels[-1][lefts[levels[-1]] != LEAF]
        if not len(parents):
            return levels
        levels.append(np.column_stack([lefts[parents], rights[parents]]).ravel())
