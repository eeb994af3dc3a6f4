"""A finished model's predictions of a job's own rows, as workers push them."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from shardfit.compute.arrays import Array, Float64Matrix, Float64s, Int32s, Int64s, require
from shardfit.learners.interfaces import ShardReader
from shardfit.learners.parameters import Parameters, Predictor
from shardfit.learners.plan import Plan
from shardfit.learners.validation.folds import NO_FOLD
from shardfit.stats.statistic import Statistic

MOST_PREDICTIONS = 5_000_000  # rows times margins that one process gathers


class RowPredictions(Statistic):
    """Rows with their margins, in order of fold and then of id. Training rows have the fold -1."""

    folds: Int32s
    row_ids: Int64s
    targets: Float64s
    weights: Float64s
    margins: Float64Matrix
    """float64[rows, margins]"""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        require(len({len(array) for array in vars(self).values()}) == 1, "the arrays of rows differ in length")
        return self

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        by_field = zip(*(vars(part).values() for part in parts), strict=True)
        joined = cls.of_arrays(*map(np.concatenate, by_field))
        return joined.take(np.lexsort((joined.row_ids, joined.folds)))

    def take(self, rows: Array) -> Self:
        return self.of_arrays(*(array[rows] for array in vars(self).values()))

    def with_margins(self, by_margin: Array) -> Self:
        """Return the same rows with other margins, which are float64[margins, rows]."""
        return self.model_copy(update={"margins": by_margin.T})

    @property
    def by_margin(self) -> Array:
        """float64[margins, rows], as predictors give them."""
        return np.ascontiguousarray(self.margins.T)


def find_learnable(plan: Plan, held_out: RowPredictions) -> Array:
    """Return bool[rows]: those whose errors say something of the final model, which has seen every class."""
    if plan.split is None:
        return np.ones(len(held_out.folds), np.bool_)
    learnable = plan.split.are_learnable(held_out.folds, held_out.targets)
    return learnable if learnable.any() else ~learnable


def share_predicted(plan: Plan, role: str) -> float:
    """Return the share of a role's rows that are predicted, which is 1 unless they would be too many."""
    rows = plan.train_rows if plan.holdout and (plan.folds or role == "train") else plan.count_rows(role)
    return min(1.0, MOST_PREDICTIONS / max(rows * plan.task.margins, 1))


def predict_rows(
    plan: Plan, role: str, read: ShardReader, parameters: Parameters, predictor: Predictor
) -> RowPredictions:
    """Return the predictions for a shard's examples of this role."""
    from shardfit.compute.numerics import derive_seed, hash_to_unit  # loads numba
    from shardfit.learners.examples import select_examples

    batch = read(plan.example_columns)
    if (share := share_predicted(plan, role)) < 1:
        batch = batch.take(np.flatnonzero(hash_to_unit(derive_seed(0, "predicted"), batch.row_ids) < share))
    examples = select_examples(batch, plan, role)
    row_ids = batch.row_ids[examples.kept]
    margins = np.empty((plan.task.margins, 0))
    if len(row_ids):
        margins = predictor.margins(read(plan.input_columns(parameters.inputs(plan.task)), row_ids))
    folds = np.full(len(row_ids), plan.fold if role == "validation" else NO_FOLD, np.int32)
    return RowPredictions.of_arrays(folds, row_ids, examples.targets, examples.weights, margins.T.copy())
