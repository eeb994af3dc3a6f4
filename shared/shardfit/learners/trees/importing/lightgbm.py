"""LightGBM's models, from its text files."""

import re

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
from shardfit.learners.trees.model.ensemble import LEAF, Origin
from shardfit.learners.trees.model.features import NEAR_ZERO
from shardfit.messages.sparse import name_of_index

Fields = dict[str, str]

_OBJECTIVES = {
    "regression": Objective("squared"),
    "regression_l1": Objective("absolute"),
    "huber": Objective("huber"),
    "quantile": Objective("quantile"),
    "poisson": Objective("poisson"),
    "gamma": Objective("gamma"),
    "tweedie": Objective("tweedie"),
    "binary": Objective("logistic"),
    "cross_entropy": Objective("logistic", is_same=False),
    "multiclass": Objective("softmax"),
} | dict.fromkeys(("fair", "mape", "lambdarank", "rank_xendcg"), Objective("squared", is_same=False))
_LOSS_SETTINGS = {"huber": "alpha", "quantile": "alpha", "tweedie": "tweedie_variance_power"}
_DEFAULTS = {"alpha": "0.9", "tweedie_variance_power": "1.5", "learning_rate": "0.1"}

# The bits of a split's `decision_type`.
_IS_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8


def read_lightgbm(text: str) -> ForeignModel:
    body, has_end, ending = "\n".join(text.splitlines()).partition("\nend of trees")
    require(has_end, "it was cut short")
    header, *trees = (_read_fields(block) for block in re.split(r"\nTree=\d+\n", body))
    name, *options = header.get("objective", "custom").split()
    if name not in _OBJECTIVES or "sqrt" in options:
        raise InvalidInputError(f"LightGBM's objective {quoted(header.get('objective', name))} cannot be imported")
    if any(tree.get("is_linear", "0") != "0" for tree in trees):
        raise InvalidInputError("LightGBM's linear trees cannot be imported")
    require(trees, "it has no trees")
    settings = _DEFAULTS | dict(re.findall(r"^\[(\w+): (.*)\]$", ending, re.MULTILINE))
    margins = int(header["num_tree_per_iteration"])
    require(margins <= len(trees), "a class has no tree")
    names = header["feature_names"].split(" ")
    if names == [f"Column_{at}" for at in range(len(names))]:  # a matrix's, or LIBSVM's
        names = [*map(name_of_index, range(len(names)))]
    origin = Origin(library="LightGBM", objective=name)
    scale = float(dict(option.split(":") for option in options).get("sigmoid", 1))
    if "average_output" in header:
        scale *= margins / len(trees)
        origin.obstacle = "it is a random forest"

    levels, coded = _read_levels(header, trees, settings, ending)
    foreign = ForeignModel(
        origin=origin,
        objective=_OBJECTIVES[name],
        names=names,
        levels=levels,
        trees=[_read_tree(tree, scale) for tree in trees],
        base_margins=[0.0] * margins,  # the first trees hold them
        loss_parameter=float(settings[_LOSS_SETTINGS[name]]) if name in _LOSS_SETTINGS else 0.0,
        params={"learning_rate": min(float(settings["learning_rate"]), 1.0)},
        missing_zeros=_find_columns(trees, _ZERO_IS_MISSING) - levels.keys(),
        notes=note_codes([names[at] for at in coded]),
    )
    if name == "cross_entropy":
        foreign.notes.append("What cross_entropy predicts is the probability of the second class here.")
    return foreign


def _read_fields(block: str) -> Fields:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _read_array(tree: Fields, key: str, dtype: type = np.int64) -> Array:
    return np.array(tree.get(key, "").split(), dtype)


def _find_columns(trees: list[Fields], bit: int) -> set[int]:
    """Return the columns of the splits whose `decision_type` has this bit."""
    return {
        column
        for tree in trees
        for column in _read_array(tree, "split_feature")[_read_array(tree, "decision_type") & bit > 0].tolist()
    }


def _read_levels(
    header: Fields, trees: list[Fields], settings: Fields, ending: str
) -> tuple[dict[int, list[str]], list[int]]:
    """Return the levels of each categorical column, and the columns of which only codes are known."""
    infos = header["feature_infos"].split(" ")  # a range in brackets, or codes between colons, or "none"
    codes = {at: [*map(int, info.split(":"))] for at, info in enumerate(infos) if info[0] != "[" and info != "none"}
    stated = re.fullmatch(r"[\d,]+", settings.get("categorical_feature", ""))
    columns = sorted(
        {*codes, *_find_columns(trees, _IS_CATEGORICAL), *map(int, stated[0].split(",") if stated else ())}
    )
    found = re.search(r"^pandas_categorical:(.*)$", ending, re.MULTILINE)
    frames_levels = orjson.loads(found[1]) if found else None
    highest = [max(codes.get(at, [0])) for at in columns]
    if not frames_levels:
        require(max(highest, default=0) < MAX_CODES, "a category's code is too large")
        return {at: [*map(str, range(code + 1))] for at, code in zip(columns, highest, strict=True)}, columns
    if len(frames_levels) != len(columns) or any(
        code >= max(len(own), 1) for code, own in zip(highest, frames_levels, strict=True)
    ):
        raise InvalidInputError(
            "LightGBM's file does not say which columns its categories belong to: train it on a frame whose "
            "categorical features are exactly its columns of the type category, none of them ordered"
        )
    return dict(zip(columns, map(spell_levels, frames_levels), strict=True)), []


def _read_tree(tree: Fields, scale: float) -> ForeignTree:
    """Return the splits and then the leaves. In the file, leaf i is the child -1 - i."""
    leaf_values = _read_array(tree, "leaf_value", float)
    splits = len(leaf_values) - 1
    kinds = _read_array(tree, "decision_type")
    thresholds = _read_array(tree, "threshold", float)
    is_categorical = kinds & _IS_CATEGORICAL > 0
    words, starts = _read_array(tree, "cat_threshold").astype("<u4"), _read_array(tree, "cat_boundaries")
    categories = {}
    for node in np.flatnonzero(is_categorical).tolist():  # each has a set of bits, for the codes that go left
        bits = words[starts[int(thresholds[node])] : starts[int(thresholds[node]) + 1]].view(np.uint8)
        categories[node] = np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist()
    # Where training had no missing values, they count as 0. So does any number that is near enough to it.
    has_default = kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    missing_left = np.where(has_default, kinds & _DEFAULT_LEFT > 0, thresholds >= 0) & ~is_categorical
    around_zero = np.where(thresholds < 0, np.nextafter(-NEAR_ZERO, -1), NEAR_ZERO)

    def with_leaves(of_splits: Array, of_leaves: Array | int) -> Array:
        require(len(of_splits) == splits, "a tree's lists differ in length")
        return np.concatenate([of_splits, np.broadcast_to(of_leaves, splits + 1)])

    left, right = (_read_array(tree, f"{side}_child") for side in ("left", "right"))
    counts = (_read_array(tree, f"{part}_count", float) for part in ("internal", "leaf"))
    return ForeignTree(
        left=with_leaves(np.where(left < 0, splits - 1 - left, left), LEAF),
        right=with_leaves(np.where(right < 0, splits - 1 - right, right), LEAF),
        feature=with_leaves(_read_array(tree, "split_feature"), 0),
        threshold=with_leaves(np.where(np.abs(thresholds) <= NEAR_ZERO, around_zero, thresholds), 0),
        missing_left=with_leaves(missing_left, 0).astype(np.bool_),
        categories=categories,
        value=with_leaves(np.zeros(splits), scale * leaf_values),
        gain=with_leaves(_read_array(tree, "split_gain", float), 0),
        cover=with_leaves(*counts) if splits else np.ones(1),  # LightGBM's own SHAP values go by counts of rows
    )
