"""LIBSVM's model format.

It votes between each pair of classes. The class with the highest decision value wins all its pairs if a pair's
function is the difference of the two, so each class gets a copy of the vectors, with its own coefficients.
"""

from itertools import combinations, pairwise

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, listing
from shardfit.learners.parameters import Export, describe_input
from shardfit.learners.svm.model.parameters import SvmParameters
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.models import Task

_KERNELS = {"rbf": "rbf", "poly": "polynomial", "linear": "linear"}


def to_libsvm(parameters: SvmParameters, task: Task) -> Export:
    """Return the text of a LIBSVM model file, with notes on what it cannot hold."""
    kernel = parameters.kernel
    if not task.classes:
        raise InvalidInputError("only an SVM of classes can be exported to libsvm")
    if kernel.name not in _KERNELS or kernel.normalize:
        raise InvalidInputError(f"LIBSVM has no {'normalised' if kernel.normalize else 'Laplacian'} kernel")
    vectors = parameters.vectors
    entries = [
        f"{index}:{value!r}" for index, value in zip(vectors.indices.tolist(), vectors.values.tolist(), strict=True)
    ]
    spelled = [" ".join(entries[start:stop]) for start, stop in pairwise(vectors.offsets.tolist())]
    groups = _vectors_by_class(parameters.matrix())
    lines = [[key, *values] for key, values in _header(parameters, task, [*map(len, groups)]).items()]
    lines += [[*map(float, coefficients), spelled[at]] for group in groups for coefficients, at in group]
    return Export("".join(" ".join(map(str, line)) + "\n" for line in lines).encode(), _notes(parameters, task))


def _vectors_by_class(matrix: Array) -> list[list[tuple[list[float], int]]]:
    """Return each class's vectors, as their coefficients against the other classes and their positions."""
    margins = matrix.shape[1]
    if margins == 1:
        return [[([matrix[at, 0]], at) for at in np.flatnonzero(side).tolist()] for side in (matrix > 0, matrix < 0)]
    return [
        [([-own[at]] * margin + [own[at]] * (margins - 1 - margin), at) for at in np.flatnonzero(own).tolist()]
        for margin, own in enumerate(matrix.T)
    ]


def _header(parameters: SvmParameters, task: Task, counts: list[int]) -> dict[str, list[object]]:
    """Return the lines before the vectors, by keyword. `counts` has each class's number of vectors."""
    kernel = parameters.kernel
    labels = _labels(task)
    if task.margins == 1:
        labels.reverse()  # LIBSVM predicts its first label for a positive value
        thresholds = (-parameters.intercepts).tolist()
    else:
        thresholds = [second - first for first, second in combinations(parameters.intercepts.tolist(), 2)]
    header: dict[str, list[object]] = {"svm_type": ["c_svc"], "kernel_type": [_KERNELS[kernel.name]]}
    if kernel.name == "poly":
        header |= {"degree": [kernel.degree], "coef0": [kernel.coef0]}
    if kernel.name != "linear":
        header["gamma"] = [kernel.gamma]
    header |= {"nr_class": [len(labels)], "total_sv": [sum(counts)], "rho": [*thresholds], "label": [*labels]}
    if parameters.calibration and task.margins == 1:
        slope, offset = parameters.calibration[0]
        header |= {"probA": [-slope], "probB": [-offset]}
    header |= {"nr_sv": [*counts], "SV": []}
    return header


def _notes(parameters: SvmParameters, task: Task) -> list[str]:
    notes = []
    if _labels(task) != [*map(_whole_number, task.classes)]:
        notes.append(f"LIBSVM's labels are whole numbers, so 0, 1 and so on stand for {listing(task.classes)}.")
    if parameters.coding.columns or parameters.coding.ignored_indices:
        notes.append("LIBSVM keeps no rules for its input: prepare rows as the coding says.")
    if parameters.calibration and task.margins > 1:
        notes.append("LIBSVM's probabilities are of pairs of classes, so the export has none.")
    return notes


def describe_coding(parameters: SvmParameters, task: Task) -> Export:
    """Return the coding file, which gives each column's first index and its categories or scaling."""
    columns = []
    index = 1
    for column in parameters.coding.columns:
        rules = {"categories": column.levels} if column.levels else column.model_dump(include={"mean", "scale", "fill"})
        columns.append({"name": column.name, "column": column.name, "kind": column.kind, "index": index} | rules)
        index += column.width
    return describe_input(task, columns, labels=_labels(task), ignored_indices=parameters.coding.ignored_indices)


def _labels(task: Task) -> list[int]:
    """Return each class's label in LIBSVM: its own number if all are whole numbers, or else its position."""
    numbers = [*map(_whole_number, task.classes)]
    if None in numbers or task.label.kind in TEXT_KINDS:
        return list(range(len(numbers)))
    return [number for number in numbers if number is not None]


def _whole_number(name: str) -> int | None:
    return int(name) if name.removeprefix("-").isdecimal() and len(name) < 10 else None
