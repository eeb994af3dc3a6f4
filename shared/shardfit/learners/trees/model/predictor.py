"""Scores and explains rows with an ensemble."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import unit_weights
from shardfit.compute.threads import in_parallel
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.model.features import read_features, table_features
from shardfit.learners.trees.model.predict_kernels import PackedTrees, add_leaves
from shardfit.learners.trees.model.shap import Explainer
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows, as_numbers, as_text, positions_of
from shardfit.messages.sparse import index_of_name

_CELLS_AT_ONCE = 1 << 24
_ROWS_AT_ONCE = 20_000


class TreePredictor:
    calibrate: Callable[[Array], Array] | None = None

    def __init__(self, ensemble: Ensemble, task: Task) -> None:
        self.link = ensemble.link(task)
        used = sorted((feature.name for feature in ensemble.features), key=lambda name: index_of_name(name) or 0)
        self.explained = used if task.indices else [feature.name for feature in table_features(task)]
        self._ensemble = ensemble
        self._trees = PackedTrees.of(ensemble)
        self._base_margins = np.array(ensemble.base_margins)[:, None]
        self._positions = [positions_of(feature.levels) for feature in ensemble.features]

    def margins(self, rows: Rows) -> Array:
        """Return float64[margins, rows]."""

        def score(piece: Rows) -> Array:
            margins = np.repeat(self._base_margins, piece.count, axis=1)
            add_leaves(self._trees, self._cells(piece), margins)
            return margins

        cost = rows.count * len(self._trees.roots)
        margins: Array = np.concatenate(in_parallel(score, self._pieces(rows), cost), axis=1) / self._ensemble.divisor()
        return margins

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        """Return each row's loss by name, unless it is a standard metric or the labels are outside its range."""
        if self._ensemble.loss is None:
            return {}
        loss = self._ensemble.loss.load()
        if loss.needs_nonnegative_labels and (targets < 0).any():
            return {}
        return loss.row_metrics(margins, targets, unit_weights(len(targets)))

    def explain(self, rows: Rows) -> Array:
        """Return float64[rows, margins, explained + 1]: each feature's SHAP value, and then the bias."""
        positions = positions_of(self.explained)
        columns = [*(positions[feature.name] for feature in self._ensemble.features), len(positions)]
        explanations = np.zeros((rows.count, len(self._ensemble.base_margins), len(positions) + 1))
        explanations[:, :, columns] = np.concatenate(
            [self._explainer.explain(self._cells(piece)) for piece in self._pieces(rows)]
        )
        return explanations

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._ensemble, self._trees)

    def _pieces(self, rows: Rows) -> list[Rows]:
        """Cut the rows into pieces whose cells fit in memory, since sparse rows can be many and wide."""
        step = min(_ROWS_AT_ONCE, max(1, _CELLS_AT_ONCE // max(1, len(self._ensemble.features))))
        if rows.count <= step:
            return [rows]
        return [rows.take(slice(start, start + step)) for start in range(0, rows.count, step)]

    def _cells(self, rows: Rows) -> Array:
        """Return float64[features, rows]: numbers, or the positions of categories among their feature's levels."""
        features = self._ensemble.features
        cells = np.empty((len(features), rows.count))
        columns = read_features(rows, features)
        for out, column, feature, positions in zip(cells, columns, features, self._positions, strict=True):
            out[:] = as_text(column).recode(positions) if feature.kind == "categorical" else as_numbers(column)
        return cells
