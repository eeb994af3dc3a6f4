"""Chooses among finished trials, and estimates how good that choice is on rows that had no say in it."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.auto.blend import Blend, Member
from shardfit.learners.auto.predictor import predictor_for
from shardfit.learners.auto.steps import TrialResult
from shardfit.learners.margins import MarginScorer
from shardfit.learners.metrics.summary import as_loss
from shardfit.learners.parameters import Calibration
from shardfit.learners.plan import Plan
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.validation.calibration import as_logits, calibrate_classes
from shardfit.learners.validation.predictions import RowPredictions, find_learnable

_STEPS = 25  # of greedy selection, so a weight is a multiple of 4%
_PARTS = 5  # into which one holdout is cut, to estimate a blend's quality


class Mixture(NamedTuple):
    """A weight for each trial, and the calibration of its margins."""

    weights: list[float]
    calibrations: list[Calibration | None]


class Blender:
    """Blends trials by their held-out predictions, as in Caruana and others (2004), "Ensemble selection"."""

    def __init__(self, plan: Plan, results: Sequence[TrialResult]) -> None:
        self._plan = plan
        self._results = results
        self._loss = BoostingSettings(loss=plan.params["loss"]).loss_for(plan.task)
        # A slope would also scale the offset.
        self._calibrates = bool(plan.task.classes and not plan.task.offset_columns)
        self._margins = []  # float64[margins, rows] by trial: with classes, log-odds
        for result in results:
            assert result.parameters is not None
            assert result.predictions is not None
            link = predictor_for(plan.trials[result.trial].learner, result.parameters, None, plan.task).link
            self._margins.append(as_logits(link, result.predictions.by_margin))
            self._rows = result.predictions
        self._is_learnable = find_learnable(plan, self._rows)
        first = self.blend(Mixture([1.0] + [0.0] * (len(results) - 1), [self._no_change()] * len(results)))
        self._scorer = MarginScorer(predictor_for("auto", first, None, plan.task), plan.task, plan.threshold)

    def fit(self, among: Array | bool = True) -> Mixture:
        """Return the mixture that is best on the held-out rows, or on those that the mask `among` selects."""
        chosen = self._is_learnable & among
        chosen = chosen if chosen.any() else self._is_learnable
        rows, calibrations = self._for_fitting(chosen), self._calibrate_each(chosen)
        margins = [
            _corrected(own.compress(chosen, axis=1), calibration)
            for own, calibration in zip(self._margins, calibrations, strict=True)
        ]
        counts = np.zeros(len(margins))
        total = np.zeros_like(margins[0])
        for step in range(1 if self._plan.params["keep"] == "best" else _STEPS):
            costs = [self._cost((total + own) / (step + 1), rows) for own in margins]
            best = costs.index(min(costs))
            counts[best] += 1
            total += margins[best]
        if np.count_nonzero(counts) > 1 and (last := self._calibrate(total / counts.sum(), rows)):
            calibrations = [last.after(own) for own in calibrations]  # a mean of unlike models is too unsure
        return Mixture((counts / counts.sum()).tolist(), calibrations)

    def blend(self, mixture: Mixture) -> Blend:
        trials = self._plan.trials
        members = [
            Member.unchecked(
                learner=trials[result.trial].learner, weight=weight, calibration=own, parameters=result.parameters
            )
            for result, weight, own in zip(self._results, *mixture, strict=True)
            if weight
        ]
        return Blend.unchecked(members=members)

    def score_each(self, metric: str) -> list[float | None]:
        """Return each trial's mean over the folds of the metric, once it is calibrated by itself."""
        margins = map(_corrected, self._margins, self._calibrate_each(self._is_learnable))
        by_trial = (self._rows.with_margins(own).take(self._is_learnable) for own in margins)
        return [mean_of(self._scorer.measure_folds(rows, self._plan.folds or 1), metric) for rows in by_trial]

    def cross_fit(self) -> RowPredictions:
        """Return the held-out predictions, each by a mixture that was chosen without the rows of its fold."""
        parts = self._rows.folds if self._plan.folds > 1 else np.arange(len(self._rows.folds)) % _PARTS
        margins = np.zeros_like(self._margins[0])
        for part in np.unique(parts):
            is_own = parts == part
            mixture = self.fit(~is_own)
            for own, weight, calibration in zip(self._margins, *mixture, strict=True):
                margins[:, is_own] += weight * _corrected(own[:, is_own], calibration)
        return self._rows.with_margins(margins)

    def _no_change(self) -> Calibration | None:
        return Calibration(slope=1.0, shifts=[0.0] * self._plan.task.margins) if self._calibrates else None

    def _for_fitting(self, chosen: Array) -> RowPredictions:
        """Return these rows with any class weights, so that calibration does not undo those."""
        rows = self._rows.take(chosen)
        factors = np.take(self._plan.class_weights, rows.targets.astype(np.intp)) if self._plan.class_weights else 1.0
        return rows.model_copy(update={"weights": rows.weights * factors})

    def _calibrate(self, margins: Array, rows: RowPredictions) -> Calibration | None:
        return calibrate_classes(rows.with_margins(margins), self._loss.link) if self._calibrates else None

    def _calibrate_each(self, chosen: Array) -> list[Calibration | None]:
        rows = self._for_fitting(chosen)
        return [self._calibrate(own.compress(chosen, axis=1), rows) for own in self._margins]

    def _cost(self, margins: Array, rows: RowPredictions) -> tuple[float, float]:
        """Return the user's metric, if there is one, and then the loss, which breaks ties. Lower is better."""
        losses = self._loss.compute_gradients(margins, rows.targets, rows.weights, np.empty((*margins.shape, 2)))
        metric = self._plan.params["eval_metric"]
        value = self._scorer.measure(margins, rows.targets, rows.weights).get(metric) if metric else None
        return 0.0 if value is None else as_loss(metric, value), float(losses.sum())


def _corrected(margins: Array, calibration: Calibration | None) -> Array:
    return calibration.slope * margins + np.array(calibration.shifts)[:, None] if calibration else margins


def mean_of(folds: Sequence[dict[str, float]], metric: str) -> float | None:
    """Return a metric's mean over the folds that have it, or None if none has."""
    values = [fold[metric] for fold in folds if metric in fold]
    return fmean(values) if values else None


def best_of(results: Sequence[TrialResult], metric: str, without_fold: int | None = None) -> TrialResult:
    """Return the trial whose mean over the folds is best. Of equal ones it is the first."""

    def cost(result: TrialResult) -> float:
        mean = mean_of([own for fold, own in enumerate(result.folds) if fold != without_fold], metric)
        return np.inf if mean is None else as_loss(metric, mean)

    return min(results, key=cost)
