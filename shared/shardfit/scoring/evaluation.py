"""Measuring a model on rows, for `evaluate`, `drift` and a scoring job's analysis. Importing it loads numba."""

from collections.abc import Sequence

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, TooLargeError, listing, quoted
from shardfit.formats.cells.casting import spell_value
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.where.filter import Where
from shardfit.learners.margins import LabelledMargins
from shardfit.learners.scorer import Scorer
from shardfit.messages.analysis import Analysis, AnalysisRequest, Curves, Drift, Segment, add_bin_counts
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Scored
from shardfit.messages.rows import Column, SampleBatch, TextColumn, as_numbers, join_batches, join_columns
from shardfit.scoring.curves import trace_curves
from shardfit.scoring.drift import count_summary_bins, measure_drift
from shardfit.scoring.explanations import count_sampled_rows, find_dependences, find_effects
from shardfit.scoring.inputs import InputSchema, list_evaluated_columns

_MOST_SEGMENTS = 1000


class Evaluator:
    """Gathers the margins of the rows that have a label, batch by batch, and measures them."""

    def __init__(self, scorer: Scorer, asked: AnalysisRequest) -> None:
        self._scorer = scorer
        self._asked = asked
        self._labelled = LabelledMargins(scorer.task, asked.weight)
        self._keys: list[Column] = []

    @property
    def rows(self) -> int:
        return self._labelled.rows

    def add(self, batch: SampleBatch) -> None:
        batch = self._scorer.convert(batch)
        kept = self._labelled.add(batch, self._scorer.score(batch).margins)
        if self._asked.by:
            self._keys.append(batch.column(self._asked.by).take(kept))

    def notes(self) -> list[str]:
        unlabelled = self._labelled.unlabelled
        return [f"Left out for lack of a label: {unlabelled:,} rows."] if unlabelled else []

    def measure(self) -> Analysis:
        """Return the metrics of all rows, and of each segment."""
        margins, targets, weights, queries = self._labelled.join()

        def measure(rows: Array | slice) -> dict[str, float]:
            own = np.ascontiguousarray(margins[:, rows]), targets[rows], weights[rows]
            return self._scorer.measure(*own, None if queries is None else queries[rows])

        segments = [Segment(value=value, rows=len(rows), metrics=measure(rows)) for value, rows in self._segment()]
        return Analysis(rows=self.rows, metrics=measure(slice(None)), segments=segments)

    def trace_curves(self) -> Curves:
        margins, targets, weights, _ = self._labelled.join()
        scores = self._scorer.score_margins(margins)
        classes = len(self._scorer.task.classes)
        by_class = margins.T if classes and scores.probabilities is None else scores.probabilities
        return trace_curves(classes, targets, scores.predictions, by_class, self._scorer.has_probabilities, weights)

    def _segment(self) -> list[tuple[str | None, Array]]:
        """Return each value of the column `by` with its rows, the largest segment first."""
        if not self._keys:
            return []
        column = join_columns(self._keys)
        keys = column.codes if isinstance(column, TextColumn) else as_numbers(column)
        distinct, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        if len(distinct) > _MOST_SEGMENTS:
            raise TooLargeError(
                f"by {quoted(self._asked.by)} makes {len(distinct):,} segments, and the limit is {_MOST_SEGMENTS:,}"
            )
        if isinstance(column, TextColumn):
            values = [column.levels[code] if code >= 0 else None for code in distinct.tolist()]
        else:
            task = self._scorer.task
            kinds = {one.name: one.kind for one in (task.label, *task.features)}
            kind = kinds.get(self._asked.by or "", "numeric")
            values = [spell_value(key, kind) if key == key else None for key in distinct.tolist()]
        rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
        return [(values[at], rows[at]) for at in np.argsort(-counts, kind="stable")]


class Analyst:
    """Measures a model on the batches that it is shown, and explains it on an even sample of all their rows."""

    def __init__(self, scorer: Scorer, asked: AnalysisRequest, rows: int) -> None:
        self._scorer = scorer
        self._evaluator = Evaluator(scorer, asked)
        self._needs_labels = bool(asked.by or asked.weight)
        self._drawn = np.linspace(0, rows - 1, count_sampled_rows(scorer)).astype(np.int64)
        self._sample: list[SampleBatch] = []

    def add(self, batch: SampleBatch) -> None:
        task = self._scorer.task
        has_queries = not task.ranking or task.ranking.group.name in batch.columns
        if self._needs_labels or (task.label.name in batch.columns and has_queries):
            self._evaluator.add(batch)
        if len(drawn := np.flatnonzero(np.isin(batch.row_ids, self._drawn))):
            self._sample.append(batch.take(drawn))

    def finish(self) -> Scored:
        """Return a summary of no rows that has the analysis, and the notes on it."""
        analysis = Analysis()
        if self._evaluator.rows or self._needs_labels:
            analysis = self._evaluator.measure()
            if not self._scorer.task.ranking:  # whose scores are not estimates of the labels
                analysis.curves = self._evaluator.trace_curves()
        if self._sample:
            sample = join_batches(self._sample)
            analysis.effects = find_effects(self._scorer, sample)
            analysis.dependences = find_dependences(self._scorer, sample, analysis.effects)
        return Scored(analysis=analysis, remarks=self._evaluator.notes())


def evaluate_files(
    scorer: Scorer, files: Sequence[SourceFile], options: ReadOptions, where: Where | None, asked: AnalysisRequest
) -> tuple[Analysis, list[str]]:
    """Return the metrics, and notes for the user."""
    also = list_evaluated_columns(scorer.task, scorer.inputs, asked)
    evaluator = Evaluator(scorer, asked)
    scored = Scored()
    for batch, notes in InputSchema(task=scorer.task, inputs=scorer.inputs, also=also).batches(files, options, where):
        scored = scored.plus(scorer.review(batch, notes))
        evaluator.add(batch)
    return evaluator.measure(), [*scored.notes(), *evaluator.notes()]


def find_drift(
    scorer: Scorer, files: Sequence[SourceFile], options: ReadOptions, where: Where | None
) -> tuple[Drift, list[str]]:
    """Return the shift of each training column that the files have, and notes for the user."""
    task = scorer.task
    if not task.summaries:
        raise InvalidInputError(
            "the model keeps no summaries of its columns: it is imported, is of an earlier release, or learned from "
            "a stream or from sparse rows"
        )
    rows = 0
    counts: dict[str, list[int]] = {}
    remarks: set[str] = set()
    for batch, notes in InputSchema(task=task, inputs=[], optional=task.features).batches(files, options, where):
        rows += batch.count
        counts = add_bin_counts(counts, count_summary_bins(task, scorer.convert(batch)))
        remarks.update(notes)
    if not (rows and counts):
        raise InvalidInputError(f"the data has no rows, or none of the columns {listing(task.summaries)}")
    absent = [name for name in task.summaries if name not in counts]
    return measure_drift(task, rows, counts), sorted(remarks) + [f"The data lacks {listing(absent)}."] * bool(absent)
