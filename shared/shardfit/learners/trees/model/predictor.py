"""Scores and explains rows with an ensemble."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.numerics import unit_weights
from shardfit.compute.threads import in_parallel
from shardfit.learners.features import read_offsets
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.model.features import NEAR_ZERO, OTHER_LEVEL, read_features, table_features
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
        self.explained = used if task.indices else [feature.title for feature in table_features(task)]
        self._ensemble = ensemble
        self._task = task
        self._trees = PackedTrees.of(ensemble)
        self._base_margins = np.array(ensemble.base_margins)[:, None]
        self._positions = [positions_of(feature.levels) for feature in ensemble.features]

    def margins(self, rows: Rows) -> Array:
        """Return float64[margins, rows]. Each row's quantiles are sorted, so that they never cross."""
        margins = self.sum_trees(rows)
        return np.sort(margins, axis=0) if self._task.quantiles else margins

    def sum_trees(self, rows: Rows) -> Array:
        """Return float64[margins, rows], as training has them."""

        def score(piece: Rows) -> Array:
            margins = np.repeat(self._base_margins, piece.count, axis=1)
            if self._task.offset_columns:
                margins += read_offsets(piece, self._task)
            add_leaves(self._trees, self._cells(piece), margins)
            return margins

        cost = rows.count * len(self._trees.roots)
        margins: Array = np.concatenate(in_parallel(score, self._pieces(rows), cost), axis=1) / self._ensemble.divisor()
        return margins

    def find_leaves(self, rows: Rows) -> Array:
        # Each tree gets a margin of its own, and each node its number as its value.
        offsets = self._ensemble.tree_offsets
        numbers = np.arange(offsets[-1], dtype=np.float64) - np.repeat(offsets[:-1], np.diff(offsets))
        trees = self._trees._replace(first_margins=np.arange(len(offsets) - 1), values=frozen(numbers[:, None]))
        leaves = []
        for piece in self._pieces(rows):
            add_leaves(trees, self._cells(piece), reached := np.zeros((len(trees.roots), piece.count)))
            leaves.append(reached.T.astype(np.int32))
        return np.concatenate(leaves)

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        """Return each row's loss by name, unless it is a standard metric or the labels are outside its range."""
        if self._ensemble.loss is None:
            return {}
        loss = self._ensemble.loss.load(self._task)
        if loss.label_limits.exclude(targets).any():
            return {}
        return loss.row_metrics(margins, targets, unit_weights(len(targets)))

    def explain(self, rows: Rows) -> Array:
        """Return float64[rows, margins, explained + 1]: each feature's SHAP value, then the bias with any offset."""
        explanations = np.concatenate([*map(self._explain_piece, self._pieces(rows))])
        if self._task.offset_columns:
            explanations[:, :, -1] += read_offsets(rows, self._task)[:, None]
        if self._task.quantiles:
            order = self.sum_trees(rows).T.argsort(axis=1, kind="stable")
            return np.take_along_axis(explanations, order[:, :, None], axis=1)
        return explanations

    def _explain_piece(self, rows: Rows) -> Array:
        positions = positions_of(self.explained)
        columns = [*(positions[feature.title] for feature in self._ensemble.features), len(positions)]
        explanations = np.zeros((rows.count, self._task.margins, len(positions) + 1))
        np.add.at(explanations.T, columns, self._explainer.explain(self._cells(rows)).T)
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
        columns = read_features(rows, features, self._ensemble.absent_value)
        for out, column, feature, positions in zip(cells, columns, features, self._positions, strict=True):
            out[:] = as_text(column).recode(positions) if feature.is_categorical else as_numbers(column)
            if OTHER_LEVEL in positions:
                out[(out < 0) & (as_text(column).codes >= 0)] = positions[OTHER_LEVEL]
            if feature.zero_is_missing:
                out[np.abs(out) <= NEAR_ZERO] = np.nan
        return cells
