"""Trees as an ONNX graph in float64, around ai.onnx.ml's TreeEnsemble."""

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from shardfit.compute.arrays import Array
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble
from shardfit.messages.models import Task

_IR_VERSION = 10  # the first with TreeEnsemble
_OPSETS = {"": 21, "ai.onnx.ml": 5}
_AT_MOST = 0
_MEMBER = 6


def to_onnx(ensemble: Ensemble, task: Task, columns: Array, width: int) -> bytes:
    """Return the serialised model. `columns` gives each node's column of an input matrix that is `width` wide."""
    link = ensemble.link(task)
    margins = len(ensemble.base_margins)
    constants = {"base": np.array(ensemble.base_margins) / ensemble.divisor()}
    inputs = {"features": width} | ({"offset": 1} if task.offset_columns else {})
    nodes = [
        _tree_ensemble(ensemble, columns),
        helper.make_node("Sum", ["sums", "base", *list(inputs)[1:]], ["margins"]),
    ]
    scores = "margins"
    output = "probabilities" if task.classes else "prediction"
    if len(task.classes) == 2:  # the first class's score is 0, or its probability is what the second leaves
        first = float(link == "probability")
        constants |= {"slopes": np.array([-first, 1.0]), "intercepts": np.array([first, 0.0])}
        nodes.append(helper.make_node("Mul", ["margins", "slopes"], ["sloped"]))
        nodes.append(helper.make_node("Add", ["sloped", "intercepts"], ["scores"]))
        scores = "scores"
    response = {"exp": "Exp", "logistic": "Softmax", "softmax": "Softmax"}.get(link, "Identity")
    nodes.append(helper.make_node(response, [scores], [output]))

    matrices, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", size]) for name, size in shapes.items()]
        for shapes in (inputs, {output: len(task.classes) or margins, "margins": margins})
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "shardfit", matrices, outputs, tensors)
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets, producer_name="shardfit")
    return bytes(model.SerializeToString())


def runtime_notes(ensemble: Ensemble) -> list[str]:
    """Return a note on the onnxruntime that splits on categories need, if the model has any."""
    if not ensemble.is_categorical().any():
        return []
    return [
        "The model splits on categories, so it needs onnxruntime 1.24.3 or later. Earlier versions can take minutes "
        "and gigabytes to load it, and those before 1.21 lack its operator."
    ]


def _tree_ensemble(ensemble: Ensemble, columns: Array) -> NodeProto:
    """Return the TreeEnsemble operator.

    Its leaves have one target each, so a forest of several classes is repeated for each.
    """
    lefts = ensemble.lefts()
    roots = ensemble.tree_offsets[:-1]
    copies = ensemble.leaf_width
    is_leaf = lefts == LEAF
    is_categorical = ensemble.is_categorical()
    is_split = ~is_leaf
    is_split[roots] = True  # a tree of one leaf is a split with that leaf on both sides
    splits = np.flatnonzero(is_split)
    leaves = np.flatnonzero(is_leaf)
    split_numbers = np.cumsum(is_split) - 1
    leaf_numbers = np.cumsum(is_leaf) - 1
    copy = np.arange(copies)[:, None]

    def repeated(array: Array) -> Array:
        return np.tile(array, copies)

    members_go_right = (is_categorical & (ensemble.missing_left > 0))[splits]
    branches = {}
    for name, side in (("true", members_go_right), ("false", ~members_go_right)):
        children = np.where(is_leaf[splits], splits, lefts[splits] + side)
        numbers = np.where(
            is_leaf[children], leaf_numbers[children] + copy * len(leaves), split_numbers[children] + copy * len(splits)
        )
        branches[f"nodes_{name}nodeids"] = numbers.ravel().tolist()
        branches[f"nodes_{name}leafs"] = repeated(is_leaf[children].astype(int)).tolist()
    members = np.insert(ensemble.categories.astype(np.float64), ensemble.category_offsets[1:][is_categorical], np.nan)
    targets = np.repeat(ensemble.first_margins(), np.diff(ensemble.tree_offsets))[leaves] + copy
    return helper.make_node(
        "TreeEnsemble",
        ["features"],
        ["sums"],
        domain="ai.onnx.ml",
        n_targets=len(ensemble.base_margins),
        tree_roots=(split_numbers[roots] + copy * len(splits)).ravel().tolist(),
        nodes_featureids=repeated(columns[splits]).tolist(),
        nodes_modes=numpy_helper.from_array(
            repeated(np.where(is_categorical[splits], _MEMBER, _AT_MOST).astype(np.uint8))
        ),
        nodes_splits=numpy_helper.from_array(repeated(ensemble.threshold[splits])),
        nodes_missing_value_tracks_true=repeated((ensemble.missing_left * ~is_categorical)[splits]).tolist(),
        membership_values=numpy_helper.from_array(repeated(members)) if len(members) else None,
        leaf_targetids=targets.ravel().tolist(),
        leaf_weights=numpy_helper.from_array(ensemble.values()[leaves].T.ravel() / ensemble.divisor()),
        **branches,
    )
