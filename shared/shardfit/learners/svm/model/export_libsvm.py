"""LIBSVM's model format.

It votes between each pair of classes. The class with the highest decision value wins all its pairs if a pair's
function is the difference of the two, so each class gets a copy of the vectors, with its own coefficients.
"""

from itertools import combinations, pairwise

import numpy as np

from shardfit.errors import InvalidInputError, listing
from shardfit.learners.parameters import Export, describe_input
from shardfit.learners.svm.model.parameters import SvmParameters
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.models import Task

_KERNELS = {"rbf": "rbf", "poly": "polynomial", "linear": "linear"}


def to_libsvm(parameters: SvmParameters, task: Task) -> Export:
    kernel, labels, notes = parameters.kernel, _labels(task), []
    if kernel.name not in _KERNELS or kernel.normalize:
        raise InvalidInputError(f"LIBSVM has no {'normalised' if kernel.normalize else 'Laplacian'} kernel")
    if labels != [*map(_whole_number, task.classes)]:
        notes.append(f"LIBSVM's labels are whole numbers, so 0, 1 and so on stand for {listing(task.classes)}.")
    if parameters.coding.columns or parameters.coding.ignored_indices:
        notes.append("LIBSVM keeps no rules for its input: prepare rows as the coding says.")
    if parameters.calibration and task.margins > 1:
        notes.append("LIBSVM's probabilities are of pairs of classes, so the export has none.")

    vectors, matrix = parameters.vectors, parameters.matrix()
    entries = [
        f"{index}:{value!r}" for index, value in zip(vectors.indices.tolist(), vectors.values.tolist(), strict=True)
    ]
    spelled = [" ".join(entries[start:stop]) for start, stop in pairwise(vectors.offsets.tolist())]
    if task.margins == 1:  # it calls a positive value its first label
        labels, thresholds = labels[::-1], (-parameters.intercepts).tolist()
        groups = [[([matrix[at, 0]], at) for at in np.flatnonzero(side)] for side in (matrix > 0, matrix < 0)]
    else:
        thresholds = [second - first for first, second in combinations(parameters.intercepts.tolist(), 2)]
        groups = [
            [([-own[at]] * margin + [own[at]] * (task.margins - 1 - margin), at) for at in np.flatnonzero(own)]
            for margin, own in enumerate(matrix.T)
        ]
    head: dict[str, list[object]] = {"svm_type": ["c_svc"], "kernel_type": [_KERNELS[kernel.name]]}
    head |= {"degree": [kernel.degree], "coef0": [kernel.coef0]} if kernel.name == "poly" else {}
    head |= {"gamma": [kernel.gamma]} if kernel.name != "linear" else {}
    head |= {"nr_class": [len(labels)], "total_sv": [sum(map(len, groups))], "rho": [*thresholds], "label": [*labels]}
    if parameters.calibration and task.margins == 1:
        head |= {"probA": [-parameters.calibration[0][0]], "probB": [-parameters.calibration[0][1]]}
    head |= {"nr_sv": [*map(len, groups)], "SV": []}
    lines = [[key, *values] for key, values in head.items()]
    lines += [[*map(float, coefficients), spelled[at]] for group in groups for coefficients, at in group]
    return Export("".join(" ".join(map(str, line)) + "\n" for line in lines).encode(), notes)


def describe_coding(parameters: SvmParameters, task: Task) -> Export:
    columns, index = [], 1
    for column in parameters.coding.columns:
        rules = {"categories": column.levels} if column.levels else column.model_dump(include={"mean", "scale", "fill"})
        columns.append({"name": column.name, "column": column.name, "kind": column.kind, "index": index} | rules)
        index += column.width
    return describe_input(task, columns, labels=_labels(task), ignored_indices=parameters.coding.ignored_indices)


def _labels(task: Task) -> list[int]:
    numbers = [*map(_whole_number, task.classes)]
    if None in numbers or task.label.kind in TEXT_KINDS:
        return list(range(len(numbers)))
    return [number for number in numbers if number is not None]


def _whole_number(name: str) -> int | None:
    return int(name) if name.removeprefix("-").isdecimal() and len(name) < 10 else None
