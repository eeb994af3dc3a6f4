"""One step down a tree, for the kernels that score and explain rows."""

from typing import NamedTuple

import numpy as np

from shardfit._jit import inlined, unsigned
from shardfit.learners.trees._ensemble import Ensemble
from shardfit.messages._arrays import Array

_NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("left", np.int64),  # among all nodes, or LEAF
        ("feature", np.uint32),
        ("missing_left", np.bool_),
        ("categorical", np.bool_),
    ],
    align=True,
)


class Trees(NamedTuple):
    roots: Array  # int64[trees]
    first_margins: Array  # int64[trees]
    nodes: Array
    category_offsets: Array
    categories: Array
    values: Array  # float64[nodes, leaf width]

    @classmethod
    def of(cls, ensemble: Ensemble) -> "Trees":
        nodes = np.zeros(len(ensemble.feature), _NODE)
        nodes["threshold"], nodes["left"] = ensemble.threshold, ensemble.lefts()
        nodes["feature"], nodes["missing_left"] = np.maximum(ensemble.feature, 0), ensemble.missing_left
        nodes["categorical"] = ensemble.is_categorical()
        lists = ensemble.category_offsets, ensemble.categories
        return cls(ensemble.tree_offsets[:-1], ensemble.first_margins(), nodes, *lists, ensemble.values())


@inlined
def _contains(ascending: Array, start: int, stop: int, code: float) -> bool:
    found = False
    while start < stop:
        middle = (start + stop) >> 1
        found |= ascending[middle] == code
        start, stop = (middle + 1, stop) if ascending[middle] < code else (start, middle)
    return found


@inlined
def child_of(nodes: Array, category_offsets: Array, categories: Array, at: int, cells: Array, row: int) -> int:
    """`cells` is float64[features, rows]: numbers, or positions of categories."""
    node = nodes[unsigned(at)]
    cell = cells[node["feature"], unsigned(row)]
    if node["categorical"]:
        goes_left = _contains(categories, category_offsets[at], category_offsets[at + 1], cell) != node["missing_left"]
    else:
        goes_left = (cell <= node["threshold"]) | (np.isnan(cell) & node["missing_left"])
    child: int = node["left"] + 1 - goes_left
    return child
