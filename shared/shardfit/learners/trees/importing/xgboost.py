"""XGBoost's models, from the document that its JSON and UBJSON files hold."""

import math
from itertools import chain, pairwise
from typing import Any

import numpy as np
import orjson

from shardfit.compute.arrays import Array, require
from shardfit.errors import InvalidInputError, quoted
from shardfit.learners.trees.importing.builder import (
    MAX_CODES,
    ForeignModel,
    ForeignTree,
    Objective,
    note_codes,
    spell_levels,
)
from shardfit.learners.trees.losses import LOSSES
from shardfit.learners.trees.model.ensemble import Origin
from shardfit.learners.trees.model.features import OTHER_LEVEL
from shardfit.messages.datasets import MAX_COLUMNS
from shardfit.messages.sparse import name_of_index

Json = dict[str, Any]

_SCORES = Objective("squared", is_same=False)
_OBJECTIVES = {
    "reg:squarederror": Objective("squared"),
    "reg:absoluteerror": Objective("absolute"),
    "reg:quantileerror": Objective("quantile"),
    "reg:gamma": Objective("gamma"),
    "reg:tweedie": Objective("tweedie"),
    "count:poisson": Objective("poisson"),
    "binary:logistic": Objective("logistic"),
    "reg:logistic": Objective("logistic", is_same=False),
    "multi:softprob": Objective("softmax"),
    "multi:softmax": Objective("softmax"),
} | dict.fromkeys(("reg:pseudohubererror", "reg:squaredlogerror", "rank:ndcg", "rank:map", "rank:pairwise"), _SCORES)
_LEARNING_RATE = 0.3  # XGBoost's default. Its files hold no settings.


def read_xgboost(document: Json) -> ForeignModel:
    learner = document["learner"]
    booster = learner["gradient_booster"]
    name = learner["objective"]["name"]
    shape = learner["learner_model_param"]
    if booster["name"] not in ("gbtree", "dart"):
        raise InvalidInputError(f"XGBoost's booster {quoted(booster['name'])} cannot be imported: only trees can")
    if name not in _OBJECTIVES:
        raise InvalidInputError(f"XGBoost's objective {quoted(name)} cannot be imported")
    model = booster.get("gbtree", booster)["model"]
    leaf_sizes = {int(tree["tree_param"].get("size_leaf_vector", 1)) for tree in model["trees"]}
    if int(shape.get("num_target", 1)) > 1 or max(leaf_sizes, default=1) > 1:
        raise InvalidInputError(
            "an XGBoost model with several targets, or with vectors in its leaves, cannot be imported"
        )
    require(model["trees"], "it has no trees")
    width = int(shape["num_feature"])
    require(width <= MAX_COLUMNS, f"it has over {MAX_COLUMNS:,} features")
    names = list(learner.get("feature_names", ())) or [*map(name_of_index, range(width))]
    margins = max(int(shape["num_class"]), 1)
    require(margins <= len(model["trees"]), "a class has no tree")

    kept, notes = _choose_trees(learner.get("attributes", {}), model, margins)
    levels, coded = _read_levels(learner, model, document.get("version", ()))
    weights = booster.get("weight_drop", np.ones(len(model["trees"])))
    foreign = ForeignModel(
        origin=Origin(library="XGBoost", objective=name, absent_is_missing=True),
        objective=_OBJECTIVES[name],
        names=names,
        levels=levels,
        trees=[_read_tree(model["trees"][at], float(np.float32(weights[at])), levels) for at in kept],
        base_margins=_read_base_margins(shape["base_score"], _OBJECTIVES[name], margins),
        loss_parameter=_read_loss_parameter(learner["objective"]),
        params={"learning_rate": _LEARNING_RATE},
        notes=notes + note_codes([names[at] for at in coded]),
    )
    _drop_unneeded_other_levels(foreign)
    if name == "reg:logistic":
        foreign.notes.append("What reg:logistic predicts is the probability of the second class here.")
    return foreign


def _choose_trees(attributes: Json, model: Json, margins: int) -> tuple[list[int], list[str]]:
    """Return the trees that its maker predicts with, in the order of each margin's in turn, and any note on that."""
    count = len(model["trees"])
    notes = []
    if "best_iteration" in attributes:
        best = int(attributes["best_iteration"]) + 1
        at_best = best * margins * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        if at_best < count and "scikit_learn" in attributes:
            count = at_best
            notes.append(f"Kept the {best} iterations up to the best one, as XGBoost's estimators predict.")
        elif at_best < count:
            notes.append(f"Kept all trees, as Booster.predict does, although iteration {best} was the best.")
    by_margin = [np.flatnonzero(np.asarray(model["tree_info"][:count]) == margin).tolist() for margin in range(margins)]
    return [*chain.from_iterable(zip(*by_margin, strict=True))], notes


def _read_base_margins(base_score: str, objective: Objective, margins: int) -> list[float]:
    """Return the margins before any tree. The file has them as predictions, except with several classes."""
    scores = np.broadcast_to(np.array(orjson.loads(base_score), np.float32), margins).tolist()
    link = LOSSES[objective.loss].link
    if link == "logistic":
        return [math.log(score / (1 - score)) for score in scores]
    return [*map(math.log, scores)] if link == "exp" else list(scores)


def _read_loss_parameter(objective: Json) -> float:
    if objective["name"] == "reg:quantileerror":
        return float(objective["quantile_loss_param"]["quantile_alpha"].strip("[]()"))
    return float(objective.get("tweedie_regression_param", {}).get("tweedie_variance_power", 0))


def _read_levels(learner: Json, model: Json, version: Any) -> tuple[dict[int, list[str]], list[int]]:
    """Return the levels of each categorical column, and the columns of which only codes are known.

    A code that no split lists does not go where missing values go, so those columns end with a level for all others.
    """
    highest = {at: 0 for at, kind in enumerate(learner.get("feature_types", ())) if kind == "c"}
    for tree in model["trees"]:
        for node, codes in _list_categories(tree).items():
            column = int(tree["split_indices"][node])
            highest[column] = max(highest.get(column, 0), *codes, 0)
    require(max(highest.values(), default=0) < MAX_CODES, "a category's code is too large")
    stored = model.get("cats", {}).get("enc") or []
    named = {at: _read_names(stored[at], list(version)) for at in highest if stored and len(stored[at]["values"])}
    coded = {at: [*map(str, range(highest[at] + 1)), OTHER_LEVEL] for at in highest if at not in named}
    return named | coded, sorted(coded)


def _read_names(stored: Json, version: list[int]) -> list[str]:
    values = np.asarray(stored["values"])
    if "offsets" not in stored:
        return spell_levels(values.tolist())
    text = values.astype(np.uint8).tobytes()
    if not text.isascii() and version[:2] <= [3, 2]:
        raise InvalidInputError(
            "this release of XGBoost cuts short the names of categories that are not ASCII: train it on their codes"
        )
    return spell_levels([text[start:stop].decode() for start, stop in pairwise(stored["offsets"])])


def _list_categories(tree: Json) -> dict[int, list[int]]:
    """Return the codes that go right at each categorical split."""
    lists = zip(*(tree.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes")), strict=True)
    return {int(node): [*map(int, tree["categories"][start : start + size])] for node, start, size in lists}


def _read_tree(tree: Json, weight: float, levels: dict[int, list[str]]) -> ForeignTree:
    feature = np.asarray(tree["split_indices"], np.int64)
    missing_left = np.asarray(tree["default_left"], np.bool_)
    conditions = np.asarray(tree["split_conditions"], np.float32)
    # An ensemble lists the categories that do not go with the missing values.
    categories = {
        node: right if missing_left[node] else sorted(set(range(len(levels[feature[node]]))).difference(right))
        for node, right in _list_categories(tree).items()
        if tree["left_children"][node] >= 0
    }
    return ForeignTree(
        left=np.asarray(tree["left_children"], np.int64),
        right=np.asarray(tree["right_children"], np.int64),
        feature=feature,
        threshold=_largest_below(conditions),
        missing_left=missing_left,
        categories=categories,
        value=conditions.astype(np.float64) * weight,
        gain=np.asarray(tree["loss_changes"], np.float32).astype(np.float64),
        cover=np.asarray(tree["sum_hessian"], np.float32),
    )


def _largest_below(conditions: Array) -> Array:
    """Return the largest float64 that is below each condition once it is rounded to float32, as XGBoost compares."""
    with np.errstate(over="ignore"):
        middles = (conditions.astype(np.float64) + np.nextafter(conditions, np.float32(-np.inf))) / 2
        thresholds = np.where(middles.astype(np.float32) < conditions, middles, np.nextafter(middles, -np.inf))
    return np.nan_to_num(thresholds)


def _drop_unneeded_other_levels(foreign: ForeignModel) -> None:
    """Remove the level for all other codes where these always go with the missing values, so training can continue."""
    needed = {
        int(tree.feature[node]) for tree in foreign.trees for node in tree.categories if not tree.missing_left[node]
    }
    for column, levels in foreign.levels.items():
        if column not in needed and levels[-1] == OTHER_LEVEL:
            levels.pop()
