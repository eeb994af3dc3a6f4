"""Predictions and metrics from a model, for any learner."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardfit._errors import InvalidInputError, quoted
from shardfit.formats._kinds import BadValueError, Spelling, convert_cells, spell_cell
from shardfit.learners import _metrics
from shardfit.learners._examples import read_examples
from shardfit.learners._model import Model
from shardfit.learners._numerics import sigmoid, unit_weights
from shardfit.messages._arrays import Array
from shardfit.messages._datasets import Cell
from shardfit.messages._models import NamedColumn, Prediction
from shardfit.messages._rows import Column, NumberColumn, Rows, SampleBatch
from shardfit.messages._sparse import index_of_name

SomeRows = TypeVar("SomeRows", bound=Rows)


@dataclass(frozen=True)
class Scores:
    predictions: Array  # float64 values, or positions of classes
    probabilities: Array | None  # float64[rows, classes]


@dataclass(frozen=True)
class Evaluation:
    rows: int  # with a label
    unlabelled: int
    metrics: dict[str, float]


class Scorer:
    def __init__(self, model: Model) -> None:
        self.task = model.task
        self.inputs = model.inputs()
        self._predictor = model.parameters.predictor(model.task)

    def score(self, rows: Rows) -> Scores:
        margins = self._predictor.margins(self._with_gaps(rows))
        if not self.task.classes:
            return Scores(margins, None)
        return Scores((margins > 0).astype(np.int64), np.column_stack([sigmoid(-margins), sigmoid(margins)]))

    def score_records(self, records: list[dict[str, Cell]]) -> list[Prediction]:
        if self.task.indices:
            _check_indexed(records)
        columns = {
            feature.name: _read_field(records, feature, self.task.indices is not None) for feature in self.inputs
        }
        scores = self.score(Rows(count=len(records), columns=columns))
        if scores.probabilities is None:
            return [Prediction(prediction=value) for value in scores.predictions.tolist()]
        labels, names = self._typed_classes(), self.task.classes
        return [
            Prediction(prediction=labels[position], probabilities=dict(zip(names, chances, strict=True)))
            for position, chances in zip(scores.predictions.tolist(), scores.probabilities.tolist(), strict=True)
        ]

    def evaluate(self, batches: Iterable[SampleBatch]) -> Evaluation:
        scored, labelled, unlabelled = [np.empty(0)], [np.empty(0)], 0
        for batch in map(self._with_gaps, batches):
            examples = read_examples(batch, self.task, None)
            scored.append(self._predictor.margins(batch)[examples.kept])
            labelled.append(examples.targets)
            unlabelled += examples.unlabelled
        margins, targets = np.concatenate(scored), np.concatenate(labelled)
        if not len(targets):
            raise InvalidInputError(f"no row has a value for the label {quoted(self.task.label.name)}")
        weights = unit_weights(len(targets))
        if self.task.classes:
            errors = _metrics.classification_errors(margins, targets, weights)
            tally = _metrics.tally_errors(weights, errors, _metrics.rank_scores(margins, targets))
        else:
            errors = _metrics.regression_errors(margins, targets, weights, float(targets.mean()))
            tally = _metrics.tally_errors(weights, errors)
        return Evaluation(tally.rows, unlabelled, _metrics.summarize(tally))

    def _with_gaps(self, rows: SomeRows) -> SomeRows:
        if not (markers := self.task.missing_numbers):
            return rows
        columns = dict(rows.columns)
        for named in (*self.inputs, self.task.label):
            if named.kind == "numeric" and isinstance(column := columns.get(named.name), NumberColumn):
                values = column.values
                columns[named.name] = NumberColumn(values=np.where(np.isin(values, markers), np.nan, values))
        return rows.model_copy(update={"columns": columns})

    def _typed_classes(self) -> list[str | bool | int | float]:
        """The classes as the label column held them."""
        if self.task.label.kind == "boolean":
            return [bool(number) for number in self.task.class_numbers()]
        if self.task.label.kind == "numeric":
            numbers = self.task.class_numbers()
            return [int(number) if number.is_integer() and abs(number) < 2**53 else number for number in numbers]
        return list(self.task.classes)


def _check_indexed(records: list[dict[str, Cell]]) -> None:
    """An absent feature is zero, so a misnamed one would otherwise pass unnoticed."""
    for position, record in enumerate(records):
        if record and all(index_of_name(name) is None for name in record):
            raise InvalidInputError(f'rows.{position} names no feature: LIBSVM\'s 7:0.5 is written {{"f7": 0.5}}')


def _read_field(records: list[dict[str, Cell]], feature: NamedColumn, absent_is_zero: bool) -> Column:
    cells = []
    for position, record in enumerate(records):
        if feature.name not in record and not absent_is_zero:
            raise InvalidInputError(
                f"rows.{position} has no {quoted(feature.name)}, which the model uses: send null if it is missing"
            )
        cells.append(spell_cell(record.get(feature.name, 0)))
    try:
        return convert_cells(pa.array(cells, pa.string()), feature.kind, Spelling(verbatim=True))
    except BadValueError as error:
        advice = ": write it like 2024-12-31" if feature.kind == "timestamp" else ""
        raise InvalidInputError(f"rows.{error.row}, column {quoted(feature.name)}: {error}{advice}") from None
