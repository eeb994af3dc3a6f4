"""Trees for other programs, which take a matrix of numbers. The coding says how to make that matrix."""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, listing
from shardfit.learners.parameters import Export, describe_input
from shardfit.learners.trees.export.text import dump_trees
from shardfit.learners.trees.export.xgboost import float32_notes, to_xgboost
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.model.features import OTHER_LEVEL, TIME_PARTS, TreeFeature, table_features
from shardfit.messages.models import ExportFormat, Task
from shardfit.messages.rows import positions_of
from shardfit.messages.sparse import index_of_name


def export_trees(ensemble: Ensemble, task: Task, to: ExportFormat) -> Export:
    if to == "text":
        return Export(dump_trees(ensemble, task).encode())
    if to == "coding":
        return _describe_coding(ensemble, task)
    if any(OTHER_LEVEL in one.levels or one.zero_is_missing for one in ensemble.features):
        raise InvalidInputError(
            "an export cannot hold this imported model's rules for zeros or categories: use its file"
        )
    columns, width = _place_features(ensemble, task)
    if to == "xgboost":
        return Export(to_xgboost(ensemble, task, columns, width), float32_notes(ensemble) + _input_notes(ensemble))
    try:
        from shardfit.learners.trees.export.onnx import runtime_notes, to_onnx
    except ImportError:
        raise InvalidInputError("exporting to ONNX needs an extra: pip install 'shardfit[onnx]'") from None
    return Export(to_onnx(ensemble, task, columns, width), runtime_notes(ensemble) + _input_notes(ensemble))


def _input_features(ensemble: Ensemble, task: Task) -> list[TreeFeature]:
    """Return the columns of a table's input matrix. Of a text's terms, only those that the trees use are among them."""
    return table_features(task) + [feature for feature in ensemble.features if feature.term is not None]


def _input_notes(ensemble: Ensemble) -> list[str]:
    """Return notes on the inputs that take more work than a column's own value."""
    notes = []
    if texts := sorted({one.column for one in ensemble.features if one.kind == "text"}):
        notes.append(f"An export cannot read the text of {listing(texts)}: the coding lists the terms to look for.")
    if dates := sorted({one.column for one in ensemble.features if TIME_PARTS.get(one.part or "")}):
        notes.append(f"The export needs calendar parts of {listing(dates)}, such as the month: the coding lists them.")
    return notes


def _place_features(ensemble: Ensemble, task: Task) -> tuple[Array, int]:
    """Return the column of the input matrix that each node splits on, and the matrix's width."""
    if task.indices:
        places = [(index_of_name(feature.name) or 0) - task.indices.base for feature in ensemble.features]
        width = task.indices.width
    else:
        positions = positions_of([feature.name for feature in _input_features(ensemble, task)])
        places = [positions[feature.name] for feature in ensemble.features]
        width = len(positions)
    return np.array([*places, 0])[ensemble.feature], width


def _describe_coding(ensemble: Ensemble, task: Task) -> Export:
    levels = {feature.name: feature.levels for feature in ensemble.features}
    columns = [
        {"name": one.name, "column": one.column, "kind": one.kind}
        | ({"part": one.part} if one.part else {})
        | ({"categories": levels.get(one.name, [])} if one.is_categorical else {})
        | ({"term": one.term} if one.term is not None else {})
        for one in _input_features(ensemble, task)
    ]
    return describe_input(task, columns, xgboost_notes=float32_notes(ensemble))
