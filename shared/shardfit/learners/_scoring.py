"""Predictions and metrics from a model, for any learner."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardfit._errors import InvalidInputError, TooLargeError, quoted
from shardfit.formats._kinds import BadValueError, Spelling, convert_cells, spell_cell
from shardfit.learners import _metrics
from shardfit.learners._examples import read_examples
from shardfit.learners._model import Model
from shardfit.learners._numerics import unit_weights
from shardfit.messages._arrays import Array
from shardfit.messages._datasets import Cell
from shardfit.messages._models import Contributions, NamedColumn, Prediction
from shardfit.messages._rows import Column, NumberColumn, Rows, SampleBatch
from shardfit.messages._sparse import index_of_name

SomeRows = TypeVar("SomeRows", bound=Rows)

_MAX_CONTRIBUTIONS = 2_000_000  # in one reply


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

    @property
    def explained(self) -> list[str]:
        return self._predictor.explained

    @property
    def margin_classes(self) -> list[str | None]:
        """The class that each margin is of."""
        classes = self.task.classes
        return [*classes[len(classes) == 2 :]] or [None]

    def score(self, rows: Rows) -> Scores:
        responses = _metrics.respond(self._predictor.link, self._predictor.margins(self._with_gaps(rows)))
        return Scores(responses.argmax(axis=0), responses.T) if self.task.classes else Scores(responses, None)

    def explain(self, rows: Rows) -> Array:
        """float64[rows, margins, explained + 1]: contributions, then the bias."""
        return self._predictor.explain(self._with_gaps(rows))

    @property
    def explanation_size(self) -> int:
        return len(self.margin_classes) * (len(self.explained) + 1)

    def score_records(self, records: list[dict[str, Cell]], explain: bool = False) -> list[Prediction]:
        if explain and len(records) > (most := max(1, _MAX_CONTRIBUTIONS // self.explanation_size)):
            raise TooLargeError(f"this model explains at most {most:,} rows in a call")
        if self.task.indices:
            _check_indexed(records)
        columns = {
            feature.name: _read_field(records, feature, self.task.indices is not None) for feature in self.inputs
        }
        scores = self.score(rows := Rows(count=len(records), columns=columns))
        if scores.probabilities is None:
            answers = [Prediction(prediction=value) for value in scores.predictions.tolist()]
        else:
            labels, names = self._typed_classes(), self.task.classes
            answers = [
                Prediction(prediction=labels[position], probabilities=dict(zip(names, chances, strict=True)))
                for position, chances in zip(scores.predictions.tolist(), scores.probabilities.tolist(), strict=True)
            ]
        for answer, margins in zip(answers, self.explain(rows).tolist(), strict=True) if explain else ():
            answer.contributions = [
                Contributions(of_class=name, bias=bias, features=dict(zip(self.explained, values, strict=True)))
                for name, (*values, bias) in zip(self.margin_classes, margins, strict=True)
            ]
        return answers

    def evaluate(self, batches: Iterable[SampleBatch]) -> Evaluation:
        scored, labelled, unlabelled = [], [], 0
        for batch in map(self._with_gaps, batches):
            examples = read_examples(batch, self.task, None)
            scored.append(self._predictor.margins(batch)[:, examples.kept])
            labelled.append(examples.targets)
            unlabelled += examples.unlabelled
        if not sum(map(len, labelled)):
            raise InvalidInputError(f"no row has a value for the label {quoted(self.task.label.name)}")
        margins, targets = np.ascontiguousarray(np.concatenate(scored, axis=1)), np.concatenate(labelled)
        weights, link = unit_weights(len(targets)), self._predictor.link
        errors = _metrics.row_errors(link, margins, targets, weights, float(targets.mean()))
        ranks = _metrics.rank_scores(margins[0], targets) if len(self.task.classes) == 2 else None
        tally = _metrics.tally_errors(weights, self._predictor.losses(margins, targets) | errors, ranks)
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
