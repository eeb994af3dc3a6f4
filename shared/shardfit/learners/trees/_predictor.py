"""Walks rows down an ensemble's trees."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from shardfit._jit import kernel, unsigned
from shardfit.learners._numerics import unit_weights
from shardfit.learners.trees._ensemble import LEAF, Ensemble
from shardfit.learners.trees._inputs import read_features, table_features
from shardfit.learners.trees._losses import row_losses
from shardfit.learners.trees._shap import Explainer
from shardfit.learners.trees._walking import Trees, child_of
from shardfit.messages._arrays import Array
from shardfit.messages._models import Task
from shardfit.messages._rows import Rows, as_numbers, as_text, positions_of
from shardfit.messages._sparse import index_of_name

_CELLS_AT_ONCE = 1 << 24
_BLOCK_ROWS = 128  # a block's cells and one tree's nodes stay in the first-level cache


class TreePredictor:
    calibrate: Callable[[Array], Array] | None = None

    def __init__(self, ensemble: Ensemble, task: Task) -> None:
        self.link = ensemble.link(task)
        used = sorted((feature.name for feature in ensemble.features), key=lambda name: index_of_name(name) or 0)
        self.explained = used if task.indices else [feature.name for feature in table_features(task)]
        self._ensemble = ensemble
        self._trees = Trees.of(ensemble)
        self._positions = [positions_of(feature.levels) for feature in ensemble.features]

    def margins(self, rows: Rows) -> Array:
        pieces = []
        for cells in self._cells(rows):
            pieces.append(np.repeat(np.array(self._ensemble.base_margins)[:, None], cells.shape[1], axis=1))
            _add_leaves(self._trees, cells, pieces[-1])
        margins: Array = np.concatenate(pieces, axis=1) / self._ensemble.divisor()
        return margins

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        if self.link == "exp" and (targets < 0).any():
            return {}
        return row_losses(self._ensemble.loss, margins, targets, unit_weights(len(targets)))

    def explain(self, rows: Rows) -> Array:
        places = positions_of(self.explained)
        columns = [*(places[feature.name] for feature in self._ensemble.features), len(places)]
        explanations = np.zeros((rows.count, len(self._ensemble.base_margins), len(places) + 1))
        explanations[:, :, columns] = np.concatenate([*map(self._explainer.explain, self._cells(rows))])
        return explanations

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._ensemble, self._trees)

    def _cells(self, rows: Rows) -> Iterator[Array]:
        """float64[features, some rows]. Sparse rows can be many and wide."""
        features = self._ensemble.features
        step = max(1, _CELLS_AT_ONCE // max(1, len(features)))
        for start in range(0, max(rows.count, 1), step):
            piece = rows if rows.count <= step else rows.take(slice(start, start + step))
            cells = np.empty((len(features), piece.count))
            columns = read_features(piece, features)
            for out, column, feature, positions in zip(cells, columns, features, self._positions, strict=True):
                out[:] = as_text(column).recode(positions) if feature.kind == "categorical" else as_numbers(column)
            yield cells


@kernel
def _add_leaves(trees: Trees, cells: Array, margins: Array) -> None:
    roots, first_margins, nodes, category_offsets, categories, values = trees
    rows = margins.shape[1]
    for block in range(0, rows, _BLOCK_ROWS):
        for tree in range(roots.size):
            for row in range(block, min(block + _BLOCK_ROWS, rows)):
                at = roots[tree]
                while nodes[unsigned(at)]["left"] != LEAF:
                    at = child_of(nodes, category_offsets, categories, at, cells, row)
                step = 0
                while step < values.shape[1]:
                    margins[unsigned(first_margins[tree] + step), unsigned(row)] += values[unsigned(at), unsigned(step)]
                    step += 1
