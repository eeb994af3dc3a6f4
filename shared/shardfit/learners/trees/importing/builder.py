"""Lays another library's trees out as a model."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, offsets_of, require
from shardfit.errors import InvalidInputError, listing
from shardfit.formats.cells.casting import MISSING_MARKERS
from shardfit.formats.cells.names import tidy_names
from shardfit.formats.cells.python_values import spell_cell
from shardfit.learners.model import Model
from shardfit.learners.trees.losses import LOSSES
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble, Loss, Origin, breadth_first
from shardfit.learners.trees.model.features import OTHER_LEVEL, TreeFeature
from shardfit.learners.trees.settings import MAX_TREES, BoostingSettings
from shardfit.messages.codec import validate
from shardfit.messages.datasets import Cell, ReadRules
from shardfit.messages.models import NamedColumn, Task

MAX_CODES = 1 << 20  # of one feature's categories


class Objective(NamedTuple):
    """The loss that has the same link as another library's objective."""

    loss: str
    is_same: bool = True  # or else training cannot continue


class ForeignTree(NamedTuple):
    """One tree's nodes in any order, with the root first. Fields mean what they do in an `Ensemble`."""

    left: Array  # LEAF at a leaf
    right: Array
    feature: Array  # a position among all the columns
    threshold: Array
    missing_left: Array
    categories: dict[int, list[int]]  # by node
    value: Array
    gain: Array
    cover: Array


@dataclass
class ForeignModel:
    origin: Origin
    objective: Objective
    names: list[str]
    levels: dict[int, list[str]]  # by the position of each categorical column
    trees: list[ForeignTree]  # each margin's in turn
    base_margins: list[float]
    loss_parameter: float = 0.0
    params: dict[str, Any] = field(default_factory=dict)
    missing_zeros: set[int] = field(default_factory=set)  # the columns in which 0 is a missing value
    notes: list[str] = field(default_factory=list)


def spell_levels(values: list[Cell]) -> list[str]:
    """Return a frame's categories as a reader spells them."""
    levels = [spell_cell(value).strip() for value in values]
    if len(set(levels)) < len(levels):
        raise InvalidInputError(f"some of the categories {listing(values)} differ only in their type or their spaces")
    return levels


def note_codes(names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"The file has no names for the categories of {listing(names)}, so rows must hold their codes: 0, 1, 2, …"]


def build_model(foreign: ForeignModel, label: str, classes: list[str] | None) -> Model:
    """Return the model, with this name for its label, and these for the classes that its maker numbers from 0."""
    names = tidy_names(foreign.names)
    if label in names:
        raise InvalidInputError(f"a feature is called {label!r}: give the label's own name, with --label")
    loss = LOSSES[foreign.objective.loss]
    count = max(len(foreign.base_margins), 2) if loss.link in ("logistic", "softmax") else 0
    if classes is not None and (len(set(classes)), len(classes)) != (count, count):
        raise InvalidInputError(f"the model has {count or 'no'} classes, and {listing(classes)} are given")
    columns = [
        NamedColumn(name=name, kind="categorical" if at in foreign.levels else "numeric")
        for at, name in enumerate(names)
    ]
    rules = ReadRules()
    for at, levels in foreign.levels.items():
        rules.update(names[at], kept_markers=sorted(set(levels).intersection(MISSING_MARKERS)))
    task = Task(
        kind="classification" if count else "regression",
        label=NamedColumn(name=label, kind="categorical" if classes else "numeric"),
        classes=classes or [*map(str, range(count))],
        features=columns,
        rules=rules,
    )
    params = foreign.params | {"loss": loss.setting_name or loss.name}
    params["n_estimators"] = min(len(foreign.trees) // len(foreign.base_margins), MAX_TREES)
    if loss.parameter_setting:
        params[loss.parameter_setting.setting] = foreign.loss_parameter
    ensemble = _build_ensemble(foreign, names)
    ensemble.check_task(task)
    return Model("gbt", validate(BoostingSettings, params).model_dump(exclude={"task"}), task, ensemble)


def _build_ensemble(foreign: ForeignModel, names: list[str]) -> Ensemble:
    trees = [*map(_in_level_order, foreign.trees)]
    nodes = {
        name: np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("left", "feature", "threshold", "missing_left", "value", "gain", "cover")
    }
    is_leaf = nodes["left"] == LEAF
    require(((nodes["feature"] >= 0) | is_leaf).all(), "a split names no feature")
    used = sorted(np.unique(nodes["feature"][~is_leaf]).tolist(), key=names.__getitem__)
    positions = np.zeros(len(names), np.int32)
    positions[used] = range(len(used))
    features = [
        TreeFeature(
            column=names[at],
            kind="categorical" if at in foreign.levels else "numeric",
            levels=foreign.levels.get(at, []),
            zero_is_missing=at in foreign.missing_zeros,
        )
        for at in used
    ]
    lists = [sorted(tree.categories.get(node, ())) for tree in trees for node in range(len(tree.left))]
    origin = foreign.origin
    if not foreign.objective.is_same:
        origin.obstacle = f"shardfit lacks {origin.library}'s objective {origin.objective}"
    elif any(OTHER_LEVEL in one.levels or one.zero_is_missing for one in features):
        origin.obstacle = f"{origin.library} treats its zeros or unknown categories otherwise than training would"
    return Ensemble(
        loss=Loss(name=foreign.objective.loss, shape=foreign.loss_parameter),
        base_margins=foreign.base_margins,
        features=features,
        tree_offsets=offsets_of([len(tree.left) for tree in trees]),
        feature=np.where(is_leaf, LEAF, positions[np.where(is_leaf, 0, nodes["feature"])]).astype(np.int32),
        left=np.where(is_leaf, 0, nodes["left"]).astype(np.int32),
        threshold=np.where(is_leaf, 0.0, nodes["threshold"]),
        too_fine=np.zeros(len(is_leaf), np.uint8),
        missing_left=(nodes["missing_left"] & ~is_leaf).astype(np.uint8),
        category_offsets=offsets_of([*map(len, lists)]),
        categories=np.array([code for codes in lists for code in codes], np.int32),
        value=np.where(is_leaf, nodes["value"], 0.0),
        gain=np.where(is_leaf, 0.0, nodes["gain"]),
        cover=nodes["cover"].astype(np.float64),
        origin=origin,
    )


def _in_level_order(tree: ForeignTree) -> ForeignTree:
    """Return the nodes that the root leads to, with siblings side by side."""
    children = np.concatenate([tree.left, tree.right])[np.tile(tree.left != LEAF, 2)]
    require(len(np.unique(children)) == len(children) and (children > 0).all(), "its nodes do not form a tree")
    order = np.concatenate(breadth_first(tree.left, tree.right, np.array([0])))
    places = np.full(len(tree.left) + 1, LEAF)  # the last is that of LEAF
    places[order] = range(len(order))
    return ForeignTree(
        left=places[tree.left[order]],
        right=places[tree.right[order]],
        feature=tree.feature[order],
        threshold=tree.threshold[order],
        missing_left=tree.missing_left[order],
        categories={int(places[node]): codes for node, codes in tree.categories.items()},
        value=tree.value[order],
        gain=tree.gain[order],
        cover=tree.cover[order],
    )
