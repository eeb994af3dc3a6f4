"""Predictions and metrics from a model, for any learner."""

from collections.abc import Sequence

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, RowError, TooLargeError, quoted
from shardfit.formats.cells.casting import MISSING_MARKERS
from shardfit.formats.chunks import Chunk
from shardfit.formats.readers.json_rows import FieldReader, Records, read_hashed, read_indexed, with_known_keys
from shardfit.learners.conversion import Conversion, SomeRows, read_settings_for
from shardfit.learners.margins import MarginScorer, Scores
from shardfit.learners.model import Model
from shardfit.learners.parameters import FindsLeaves
from shardfit.learners.registry import find_learner
from shardfit.learners.validation.calibration import CalibratedPredictor
from shardfit.messages.datasets import Cell, ReadOptions
from shardfit.messages.jobs import Gaps, Scored
from shardfit.messages.models import Contributions, NamedColumn, Prediction
from shardfit.messages.rows import Rows, TextColumn, as_text
from shardfit.messages.sparse import BASE, FEATURES, TAG

_MAX_NUMBERS = 2_000_000  # contributions or probabilities, in one reply
_BASE = NamedColumn(name=BASE, kind="numeric")


class Scorer(MarginScorer):
    """Applies a model to rows: converts them as in training, and predicts, explains or evaluates."""

    def __init__(self, model: Model) -> None:
        predictor = find_learner(model.learner).predictor(model.parameters, model.task)
        self._own_predictor = predictor
        if model.calibration:
            predictor = CalibratedPredictor(predictor, model.calibration, model.task)
        super().__init__(predictor, model.task, model.threshold)
        self.inputs = model.inputs()
        if self.threshold is not None and not self.has_probabilities:
            raise InvalidInputError("threshold needs probabilities, and this model only ranks its classes")
        self._conversion = Conversion(model.task, model.parameters)
        fields = self.inputs if model.task.is_table else [_BASE, *model.task.offset_columns]
        self._field_reader = FieldReader(read_settings_for(model.task, fields, ReadOptions()))
        categorical = [one.name for one in self.inputs if one.kind == "categorical"]
        self._category_tests = {name: model.parameters.category_test(name) for name in categorical}

    @property
    def explained(self) -> list[str]:
        """The features that get a contribution from `explain`."""
        return self._predictor.explained

    @property
    def margin_classes(self) -> list[str | None]:
        """The class that each margin stands for, or None for each of a regression's."""
        classes = self.task.classes
        if not classes:
            return [None] * self.task.margins
        return [classes[1]] if len(classes) == 2 else [*classes]

    def convert(self, rows: SomeRows) -> SomeRows:
        """Return the rows with the model's missing numbers, zones and spellings. Every other method does this too."""
        return self._conversion.apply(rows)

    def find_leaves(self, rows: Rows) -> Array:
        """Return int32[rows, trees]: the leaf that each row reaches in each tree."""
        if not isinstance(self._own_predictor, FindsLeaves):
            raise InvalidInputError("only boosted trees and forests have leaves")
        return self._own_predictor.find_leaves(self.convert(rows))

    def score(self, rows: Rows) -> Scores:
        return self.score_margins(self._predictor.margins(self._conversion.apply(rows)))

    def explain(self, rows: Rows) -> Array:
        """Return float64[rows, margins, explained + 1]: each feature's contribution, then the bias."""
        return self._predictor.explain(self._conversion.apply(rows))

    @property
    def explanation_size(self) -> int:
        """The number of values that `explain` returns for each row."""
        return len(self.margin_classes) * (len(self.explained) + 1)

    def review(self, rows: Rows, notes: Sequence[str] = ()) -> Scored:
        """Return what a user should know of these rows. `notes` are those of their reader."""
        remarks = sorted({*notes, *self._conversion.find_doubts(rows)})
        return Scored(rows=rows.count, gaps=self._count_gaps(rows), remarks=remarks)

    def _count_gaps(self, rows: Rows) -> Gaps:
        """Count, for each of a table's inputs, the missing values and the categories that the model has not seen."""
        rows = self._conversion.apply(rows)
        gaps = Gaps()
        if not self.task.is_table:
            return gaps
        for feature in self.inputs:
            column = rows.column(feature.name)
            missing = column.count_missing()
            if feature.name in self._category_tests and missing < rows.count:
                unknown = self._count_unknown(feature.name, as_text(column))
                missing += sum(unknown.pop(marker, 0) for marker in MISSING_MARKERS)  # unless NA is a category
                if unseen := sum(unknown.values()):
                    gaps.unseen[feature.name] = unseen
            if missing:
                gaps.missing[feature.name] = missing
        return gaps

    def _count_unknown(self, name: str, text: TextColumn) -> dict[str, int]:
        """Return the number of rows of each category that the model does not know."""
        known = self._category_tests[name](text.levels)
        if all(known):
            return {}
        counts = zip(text.levels, text.level_counts().tolist(), known, strict=True)
        return {level: count for level, count, is_known in counts if not is_known}

    def score_records(
        self, records: list[dict[str, Cell]], explain: bool = False, decision: bool = False
    ) -> tuple[list[Prediction], Scored]:
        """Predict rows that came as JSON objects. Return their predictions, and the review of the rows."""
        if explain and len(records) > (most := max(1, _MAX_NUMBERS // self.explanation_size)):
            raise TooLargeError(f"this model explains at most {most:,} rows in a call")
        if len(records) > (most := max(1, _MAX_NUMBERS // self.task.margins)):
            raise TooLargeError(f"with {self.task.margins:,} numbers for each, a call may have {most:,} rows")
        try:
            chunk = self._read_records(records)
            scores = self.score(chunk.rows)
        except RowError as error:
            raise InvalidInputError(f"rows.{error.row}: {error.cause}") from None
        labels = self.task.typed_classes()
        names = self.task.classes
        answers = [
            Prediction(prediction=labels[one], label=names[one]) if names else Prediction(prediction=one, value=one)
            for one in scores.predictions.tolist()
        ]
        if scores.probabilities is not None:
            for answer, probabilities in zip(answers, scores.probabilities.tolist(), strict=True):
                answer.probabilities = dict(zip(names, probabilities, strict=True))
        if levels := [*map(str, self.task.quantiles)]:
            for answer, quantiles in zip(answers, scores.margins.T.tolist(), strict=True):
                answer.quantiles = dict(zip(levels, quantiles, strict=True))
        if decision:
            for answer, margins in zip(answers, scores.margins.T.tolist(), strict=True):
                answer.decision = margins
        if explain:
            for answer, by_margin in zip(answers, self.explain(chunk.rows).tolist(), strict=True):
                answer.contributions = [
                    Contributions(of_class=name, bias=bias, features=dict(zip(self.explained, values, strict=True)))
                    for name, (*values, bias) in zip(self.margin_classes, by_margin, strict=True)
                ]
        return answers, self.review(chunk.rows, chunk.notes)

    def _read_records(self, records: Records) -> Chunk:
        offsets = {column.name for column in self.task.offset_columns}
        if self.task.indices:
            chunk = self._field_reader.read(records) if offsets else Chunk.begin(len(records), [FEATURES])
            if offsets:
                records = [{key: cell for key, cell in record.items() if key not in offsets} for record in records]
            chunk.put(FEATURES, read_indexed(records), "sparse")
            return chunk
        if not self.task.is_table:
            chunk = self._field_reader.read(records)
            chunk.put(FEATURES, read_hashed(records, {self.task.label.name, "weight", BASE, TAG, *offsets}), "hashed")
            return chunk
        records = with_known_keys(records, [feature.name for feature in self.inputs])
        for feature in self.inputs:
            for row, record in enumerate(records):
                if feature.name not in record:
                    raise RowError(
                        row, f"{quoted(feature.name)} is absent, and the model uses it: send null if it is missing"
                    )
        return self._field_reader.read(records)
