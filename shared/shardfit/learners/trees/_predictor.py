"""Walks rows down an ensemble's trees."""

import numpy as np

from shardfit._jit import inlined, kernel, unsigned
from shardfit.learners._features import feature_columns
from shardfit.learners.trees._ensemble import LEAF, Ensemble
from shardfit.messages._arrays import Array
from shardfit.messages._datasets import TEXT_KINDS
from shardfit.messages._models import Task
from shardfit.messages._rows import Rows, as_numbers, as_text, positions_of

_CELLS_AT_ONCE = 1 << 24
_BLOCK_ROWS = 128  # a block's cells and one tree's nodes stay in the first-level cache

_NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("left", np.int64),  # among all nodes, or LEAF
        ("input", np.uint32),
        ("missing_left", np.bool_),
        ("categorical", np.bool_),
    ],
    align=True,
)


class TreePredictor:
    def __init__(self, ensemble: Ensemble, task: Task) -> None:
        used = ensemble.used_features()
        self._ensemble = ensemble
        self._inputs = [task.features[feature] for feature in used]
        self._positions = [positions_of(ensemble.levels[feature]) for feature in used]

        roots = np.repeat(ensemble.tree_offsets[:-1], np.diff(ensemble.tree_offsets))
        holds_text = np.array([*(feature.kind in TEXT_KINDS for feature in task.features), False])
        self._nodes = np.zeros(len(ensemble.feature), _NODE)
        self._nodes["threshold"] = ensemble.threshold
        self._nodes["left"] = np.where(ensemble.feature == LEAF, LEAF, roots + ensemble.left)
        self._nodes["input"] = np.searchsorted(used, ensemble.feature)
        self._nodes["missing_left"] = ensemble.missing_left
        self._nodes["categorical"] = holds_text[ensemble.feature]

    def margins(self, rows: Rows) -> Array:
        step = max(1, _CELLS_AT_ONCE // max(1, len(self._inputs)))  # sparse rows can be many and wide
        if rows.count > step:
            pieces = (rows.take(slice(start, start + step)) for start in range(0, rows.count, step))
            return np.concatenate([self.margins(piece) for piece in pieces])
        cells = np.empty((len(self._inputs), rows.count))
        columns = feature_columns(rows, [feature.name for feature in self._inputs])
        for out, column, feature, positions in zip(cells, columns, self._inputs, self._positions, strict=True):
            out[:] = as_text(column).recode(positions) if feature.kind in TEXT_KINDS else as_numbers(column)
        trees = self._ensemble
        margins = np.full(rows.count, trees.base_margin)
        _add_leaves(
            cells, trees.tree_offsets, self._nodes, trees.category_offsets, trees.categories, trees.value, margins
        )
        return margins


@inlined
def _contains(ascending: Array, start: int, stop: int, code: float) -> bool:
    while start < stop:
        middle = (start + stop) >> 1
        if ascending[middle] == code:
            return True
        if ascending[middle] < code:
            start = middle + 1
        else:
            stop = middle
    return False


@kernel
def _add_leaves(
    cells: Array,  # float64[inputs, rows]: numbers, or positions of categories
    tree_offsets: Array,
    nodes: Array,
    category_offsets: Array,
    categories: Array,
    values: Array,
    margins: Array,  # updated
) -> None:
    for block in range(0, margins.size, _BLOCK_ROWS):
        for tree in range(tree_offsets.size - 1):
            for row in range(block, min(block + _BLOCK_ROWS, margins.size)):
                at = tree_offsets[tree]
                while nodes[unsigned(at)]["left"] != LEAF:
                    node = nodes[unsigned(at)]
                    cell = cells[node["input"], unsigned(row)]
                    if node["categorical"]:
                        listed = _contains(categories, category_offsets[at], category_offsets[at + 1], cell)
                        goes_left = listed != node["missing_left"]
                    else:
                        goes_left = (cell <= node["threshold"]) | (np.isnan(cell) & node["missing_left"])
                    at = node["left"] + 1 - goes_left
                margins[row] += values[at]
