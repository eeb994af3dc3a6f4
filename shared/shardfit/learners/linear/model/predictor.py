"""Margins from fixed weights."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import inlined, kernel, unsigned
from shardfit.compute.lookup import ABSENT, lookup_of, position_of
from shardfit.errors import InvalidInputError
from shardfit.learners.features import feature_columns, read_offsets
from shardfit.learners.linear.features.coding import UsedColumn
from shardfit.learners.linear.features.hasher import FeatureHasher
from shardfit.learners.linear.features.terms import HashedRows, Scratch, expand, make_scratch
from shardfit.learners.linear.losses import LOSS_CODES, row_losses
from shardfit.learners.linear.model.weights import LOG_LOSSES, LinearParameters
from shardfit.messages.datasets import SPARSE_KINDS, TEXT_KINDS
from shardfit.messages.models import Task
from shardfit.messages.rows import Column, NumberColumn, Rows, TextColumn, as_numbers
from shardfit.messages.sparse import FEATURES, SparseColumn, index_of_name

_OWN_METRICS = {"hinge": "hinge", "quantile": "pinball"} | dict.fromkeys(LOG_LOSSES, "deviance")


class LinearPredictor:
    calibrate: Callable[[Array], Array] | None = None

    def __init__(self, weights: LinearParameters, task: Task) -> None:
        self.link = weights.link
        self.lookup = lookup_of(weights.slots)
        self._weights = weights
        self._task = task
        self._hasher = FeatureHasher(weights.coding, task)

    @cached_property
    def explained(self) -> list[str]:
        if self._weights.coding.interactions:
            return []
        return [column.name for column in self._weights.inputs(self._task) if column.kind not in SPARSE_KINDS]

    def margins(self, rows: Rows) -> Array:
        return self.margins_of(self._hasher.hash(rows), read_offsets(rows, self._task))

    def margins_of(self, rows: HashedRows, bases: Array) -> Array:
        """Return float64[margins, rows] for rows that are already hashed."""
        weights = self._weights
        margins: Array = (
            _predict_margins(rows, self.lookup, frozen(weights.matrix())) + weights.intercepts[:, None] + bases
        )
        return np.clip(margins, *weights.online.label_range) if weights.online and not self._task.classes else margins

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        loss = self._weights.loss
        if loss not in _OWN_METRICS or (loss in LOG_LOSSES and LOG_LOSSES[loss].exclude(targets).any()):
            return {}
        alpha = self._weights.loss_parameter
        classifies = bool(self._task.classes)
        return {_OWN_METRICS[loss]: row_losses(LOSS_CODES[loss], alpha, margins, frozen(targets), classifies)}

    def explain(self, rows: Rows) -> Array:
        """Return SHAP values: each feature's term, less its mean in the training data. Sparse rows' start from 0."""
        if self._weights.coding.interactions or (not self.explained and not self._task.is_table):
            raise InvalidInputError(
                "a linear model of hashed features or with interactions gives no contributions: "
                "`shardfit describe` lists its weights"
            )
        explanations = np.zeros((len(self.explained) + 1, self._task.margins, rows.count))
        if self._task.is_table:
            for position, column in enumerate(self._weights.coding.columns):
                explanations[position] = self._sum_terms(column, rows.column(column.name)) - self._means[position]
        else:
            for position, values in enumerate(feature_columns(rows, self.explained)):
                explanations[position] = self.slopes[:, position, None] * np.nan_to_num(as_numbers(values))
        explanations[-1] = self.margins(rows) - explanations.sum(axis=0)  # with any offset, and any clipping
        return explanations.T

    @cached_property
    def slopes(self) -> Array:
        """float64[margins, explained]: what 1 more of each feature adds to the margins. They must all be numbers."""
        if self._task.is_table:
            one = NumberColumn(values=np.ones(1))
            by_column = [self._sum_terms(column, one) for column in self._weights.coding.columns]
            return np.column_stack(by_column)
        slots = np.array([index_of_name(name) for name in self.explained], np.int64) % (1 << self._weights.coding.bits)
        return self._weights.matrix()[np.searchsorted(self._weights.slots, slots)].T

    @property
    def intercepts(self) -> Array:
        """float64[margins]: the margins of a row of zeros, with the weight of any constant feature."""
        no_features = SparseColumn(offsets=np.zeros(2, np.int64), indices=np.empty(0, np.uint32), values=np.empty(0))
        zeros: dict[str, Column] = {one.name: NumberColumn(values=np.zeros(1)) for one in self._weights.coding.columns}
        hashed = self._hasher.hash(Rows(count=1, columns=zeros or {FEATURES: no_features}))
        constants = _predict_margins(hashed, self.lookup, frozen(self._weights.matrix()))
        return np.asarray(self._weights.intercepts + constants[:, 0])

    @cached_property
    def _means(self) -> list[Array]:
        """Each column's mean term, as float64[margins, 1]. Rare categories and words count as if they had no weight."""
        means = []
        for column in self._weights.coding.columns:
            summary = self._task.summaries.get(column.name)
            shares = np.array(summary.counts) / sum(summary.counts) if summary else np.array([1.0, 0.0])
            values: Column
            if column.kind in TEXT_KINDS:
                levels = summary.levels if summary else []
                values = TextColumn(codes=np.arange(len(levels), dtype=np.int32), levels=levels)
                shares = shares[: len(levels)]
            else:
                values = NumberColumn(values=np.array([column.fill, np.nan]))
                shares = np.array([1 - shares[-1], shares[-1]])
            means.append(self._sum_terms(column, values) @ shares[:, None])
        return means

    def _sum_terms(self, column: UsedColumn, values: Column) -> Array:
        """Return float64[margins, rows]: what these values of one column add to the margins."""
        coding = self._weights.coding.model_copy(update={"columns": [column], "constant": False})
        hashed = FeatureHasher(coding, self._task).hash(Rows(count=len(values), columns={column.name: values}))
        return _predict_margins(hashed, self.lookup, frozen(self._weights.matrix()))


@inlined
def expand_to_positions(rows: HashedRows, row: int, scratch: Scratch, lookup: Array) -> int:
    """As `expand`, but write each slot's position in the model, and drop the terms whose slots it lacks."""
    kept = 0
    for term in range(expand(rows, row, scratch)):
        position = position_of(lookup, scratch.slots[unsigned(term)])
        scratch.slots[unsigned(kept)], scratch.values[unsigned(kept)] = position, scratch.values[unsigned(term)]
        kept += position != ABSENT
    return kept


@inlined
def _weighted_sum(scratch: Scratch, count: int, weights: Array, margin: int) -> float:
    """Return one margin's dot product with the terms that `expand_to_positions` wrote."""
    total = 0.0
    for term in range(count):
        total += weights[unsigned(scratch.slots[unsigned(term)]), unsigned(margin)] * scratch.values[unsigned(term)]
    return total


@kernel
def _predict_margins(rows: HashedRows, lookup: Array, weights: Array) -> Array:
    """Return float64[margins, rows], without intercepts. `weights` is float64[slots, margins]."""
    margins = np.empty((weights.shape[1], rows.offsets.size - 1))
    scratch = make_scratch(rows)
    for row in range(margins.shape[1]):
        count = expand_to_positions(rows, row, scratch, lookup)
        for margin in range(len(margins)):
            margins[margin, row] = _weighted_sum(scratch, count, weights, margin)
    return margins
