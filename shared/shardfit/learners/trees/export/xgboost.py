"""Trees in XGBoost's JSON model format."""

from typing import Any

import numpy as np
import orjson

from shardfit.compute.arrays import Array, offsets_of, ranges
from shardfit.errors import InvalidInputError, listing
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble, breadth_first
from shardfit.messages.models import Task

_LARGEST = float(np.finfo(np.float32).max)
_NO_PARENT = 2**31 - 1


def float32_notes(ensemble: Ensemble) -> list[str]:
    """Return a note on the thresholds that XGBoost's float32 cannot hold, if there are any."""
    count = np.count_nonzero(ensemble.too_fine)
    if not count:
        return []
    names = [ensemble.features[feature].name for feature in np.unique(ensemble.feature[ensemble.too_fine > 0])]
    return [
        f"XGBoost rounds values to float32, which cannot hold {count:,} threshold(s) of {listing(names)}. Rows near "
        "them may get other predictions. ONNX keeps them exactly."
    ]


def to_xgboost(ensemble: Ensemble, task: Task, columns: Array, width: int) -> bytes:
    """Return the model as JSON. `columns` gives each node's column of an input matrix that is `width` wide.

    The base margins go into the first trees' leaves, since releases of XGBoost differ in what a base score is.
    """
    margins = len(ensemble.base_margins)
    link = ensemble.link(task)
    if max(np.abs(ensemble.value).max(), *map(abs, ensemble.base_margins)) > _LARGEST / 2:
        raise InvalidInputError("the model's leaves are too large for XGBoost's float32: export to ONNX")
    nodes = _XgboostNodes(ensemble, columns)
    trees: list[dict[str, Any]] = []
    for root in ensemble.tree_offsets[:-1]:
        order = nodes.order(root)
        for values in ensemble.values()[order].T / ensemble.divisor():
            base = ensemble.base_margins[len(trees)] / ensemble.divisor() if len(trees) < margins else 0.0
            trees.append(nodes.describe(order, values + base, len(trees), width))

    kinds = np.full(width, "float")
    kinds[columns[ensemble.is_categorical()]] = "c"
    objective = {
        "logistic": {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}},
        "softmax": {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(margins)}},
        "exp": {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}},
    }.get(link, {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}})
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, margins)),
        "tree_info": [tree % margins for tree in range(len(trees))],
        "trees": trees,
    }
    learner = {
        "attributes": {},
        "feature_names": [],
        "feature_types": kinds.tolist() if "c" in kinds else [],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": {"logistic": "5E-1", "exp": "1E0"}.get(link, "0E0"),
            "boost_from_average": "0",
            "num_class": str(margins if link == "softmax" else 0),
            "num_feature": str(width),
            "num_target": str(1 if link == "softmax" else margins),
        },
        "objective": objective,
    }
    return orjson.dumps({"learner": learner, "version": [2, 0, 0]}, option=orjson.OPT_SERIALIZE_NUMPY)


class _XgboostNodes:
    """The nodes by XGBoost's rules.

    A number goes left if it is below the condition, and a split's categories go right.
    """

    def __init__(self, ensemble: Ensemble, columns: Array) -> None:
        self._ensemble = ensemble
        self._columns = columns
        self._categorical = ensemble.is_categorical()
        lefts = ensemble.lefts()
        thresholds = ensemble.threshold
        takes_every_number = ~self._categorical & (thresholds >= _LARGEST)
        swapped = (lefts != LEAF) & (takes_every_number | (self._categorical & (ensemble.missing_left == 0)))
        self._lefts, self._rights = lefts + swapped, lefts + ~swapped
        self._default_left = ensemble.missing_left ^ swapped
        nearest = _to_float32(np.where(takes_every_number, 0, thresholds))
        above = np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))
        self._conditions = np.where(takes_every_number, -_LARGEST, above)

    def order(self, root: int) -> Array:
        """Return one tree's nodes, breadth first."""
        return np.concatenate(breadth_first(self._lefts, self._rights, np.array([root])))

    def describe(self, order: Array, values: Array, number: int, width: int) -> dict[str, Any]:
        """Return the JSON object of tree `number`, whose nodes are `order`."""
        ensemble = self._ensemble
        splits = self._lefts[order] != LEAF
        is_categorical = self._categorical[order]
        lefts = np.where(splits, 2 * np.cumsum(splits) - 1, -1)
        starts, stops = (
            ensemble.category_offsets[order[is_categorical]],
            ensemble.category_offsets[order[is_categorical] + 1],
        )
        return {
            "id": number,
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(width),
                "num_nodes": str(len(order)),
                "size_leaf_vector": "1",
            },
            "left_children": lefts,
            "right_children": lefts + splits,
            "parents": np.append(_NO_PARENT, np.repeat(np.flatnonzero(splits), 2)),
            "split_indices": self._columns[order],
            "split_conditions": _to_float32(np.where(splits, self._conditions[order], values)),
            "split_type": is_categorical.astype(np.uint8),
            "default_left": self._default_left[order],
            "categories": ensemble.categories[ranges(starts, stops)],
            "categories_nodes": np.flatnonzero(is_categorical),
            "categories_segments": offsets_of(stops - starts)[:-1],
            "categories_sizes": stops - starts,
            "base_weights": _to_float32(values),
            "loss_changes": _to_float32(ensemble.gain[order]),
            "sum_hessian": _to_float32(np.maximum(ensemble.cover[order], 1e-30)),
        }


def _to_float32(numbers: Array) -> Array:
    singles: Array = np.clip(numbers, -_LARGEST, _LARGEST).astype(np.float32)
    return singles
