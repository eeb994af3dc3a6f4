"""Predictions and metrics from a predictor's margins, for any learner."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, quoted
from shardfit.learners.examples import Examples, read_examples
from shardfit.learners.metrics.evaluator import MetricEvaluator, inverse_link, pick_classes
from shardfit.learners.metrics.summary import summarize
from shardfit.learners.parameters import Predictor
from shardfit.learners.validation.calibration import CalibratedPredictor
from shardfit.learners.validation.keys import run_starts
from shardfit.learners.validation.predictions import RowPredictions
from shardfit.messages.models import Task
from shardfit.messages.rows import SampleBatch


@dataclass(frozen=True)
class Scores:
    predictions: Array  # float64 values, or positions of classes
    probabilities: Array | None  # float64[rows, classes]
    margins: Array  # float64[margins, rows]; for a model of several quantiles, those


@dataclass(frozen=True)
class Evaluation:
    rows: int  # with a label
    metrics: dict[str, float]


class LabelledMargins:
    """Gathers the margins of the rows that have a label, batch by batch. `weight` names the column of weights."""

    def __init__(self, task: Task, weight: str | None) -> None:
        self.rows = 0
        self.unlabelled = 0
        self._task = task
        self._weight = weight
        self._examples: list[Examples] = []
        self._margins: list[Array] = []

    def add(self, batch: SampleBatch, margins: Array) -> Array | slice:
        """Take a converted batch with the margins of all its rows, and return which of them are kept."""
        examples = read_examples(batch, self._task, self._weight)
        self.rows += len(examples.targets)
        self.unlabelled += examples.unlabelled
        self._examples.append(examples)
        self._margins.append(margins[:, examples.kept])
        return examples.kept

    def join(self) -> tuple[Array, Array, Array, Array | None]:
        """Return the margins, targets, weights and any queries of the kept rows. Refuse if there are none."""
        if not self.rows:
            weighing = " and a weight above 0" if self._weight else ""
            raise InvalidInputError(f"no row has a value for the label {quoted(self._task.label.name)}{weighing}")
        margins = np.ascontiguousarray(np.concatenate(self._margins, axis=1))
        targets = np.concatenate([examples.targets for examples in self._examples])
        weights = np.concatenate([examples.weights for examples in self._examples])
        queries = [examples.queries for examples in self._examples if examples.queries is not None]
        return margins, targets, weights, np.concatenate(queries) if queries else None


class MarginScorer:
    """Turns a predictor's margins into predictions and metrics. Any rows that it is given must be converted."""

    def __init__(self, predictor: Predictor, task: Task, threshold: float | None) -> None:
        self.task = task
        self.threshold = threshold
        self._predictor = predictor

    @property
    def has_probabilities(self) -> bool:
        return bool(self.task.classes) and (self._predictor.link != "decision" or bool(self._predictor.calibrate))

    def calibrated(self, margins: Array) -> Array:
        """Return the model's margins, given those of its parameters alone."""
        return self._predictor.correct(margins) if isinstance(self._predictor, CalibratedPredictor) else margins

    def score_margins(self, margins: Array) -> Scores:
        link = self._predictor.link
        calibrate = self._predictor.calibrate
        if not self.task.classes:
            return Scores(inverse_link(link, margins[self.task.middle_margin :]), None, margins)
        probabilities = (calibrate(margins) if calibrate else inverse_link(link, margins)).T
        picked = pick_classes(link, margins, self.threshold, calibrate)
        return Scores(picked, probabilities if self.has_probabilities else None, margins)

    def evaluate(self, batches: Iterable[SampleBatch], weight: str | None = None) -> Evaluation:
        """Measure the model on the rows that have a label, weighted by the column `weight` if there is one."""
        labelled = LabelledMargins(self.task, weight)
        for batch in batches:
            labelled.add(batch, self._predictor.margins(batch))
        return Evaluation(labelled.rows, self.measure(*labelled.join()))

    def measure(self, margins: Array, targets: Array, weights: Array, queries: Array | None = None) -> dict[str, float]:
        """Return the metrics of rows with these margins. In ranking, rows with equal `queries` are one query."""
        starts = None
        if queries is not None:
            order = np.argsort(queries, kind="stable")
            margins, targets, weights = margins[:, order], targets[order], weights[order]
            starts = run_starts(queries[order])
        losses = {name: weights * loss for name, loss in self._predictor.losses(margins, targets).items()}
        centre = float(np.average(targets, weights=weights))
        predictor = self._predictor
        evaluator = MetricEvaluator(
            predictor.link, centre, float(weights.sum()), self.threshold, predictor.calibrate, task=self.task
        )
        metric_sums = evaluator.measure(margins, targets, weights, losses, starts)
        own_metrics = {name: float(metric_sums.errors[name]) / float(metric_sums.weight) for name in losses}
        return summarize(metric_sums) | own_metrics

    def measure_fold(self, predictions: RowPredictions, fold: int) -> dict[str, float]:
        """Return the metrics of one fold's rows, given their margins before calibration. There may be no such rows."""
        rows = predictions.take(predictions.folds == fold)
        return self.measure(self.calibrated(rows.by_margin), rows.targets, rows.weights) if len(rows.folds) else {}

    def measure_folds(self, predictions: RowPredictions, folds: int) -> list[dict[str, float]]:
        return [self.measure_fold(predictions, fold) for fold in range(folds)]
