"""Correcting a model's probabilities or quantiles by its held-out predictions, and choosing its threshold."""

from collections.abc import Callable

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import logarithms, softmax
from shardfit.learners.metrics.evaluator import weighted_quantile
from shardfit.learners.parameters import Calibration, Link, Predictor
from shardfit.learners.validation.keys import run_starts
from shardfit.learners.validation.predictions import RowPredictions
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows

_FOREST_FLOOR = 0.002  # added to each of a forest's probabilities, which may be 0
_NEWTON_STEPS = 100
_LEAST_SLOPE = 1e-3  # keeps the order of the rows, even if it told nothing


class CalibratedPredictor:
    """A predictor whose margins are another's, corrected."""

    calibrate: Callable[[Array], Array] | None = None

    def __init__(self, inner: Predictor, calibration: Calibration, task: Task) -> None:
        self.link: Link = "softmax" if len(task.classes) > 2 else "logistic" if task.classes else inner.link
        self.explained = inner.explained
        self._inner = inner
        self._calibration = calibration
        self._task = task

    def margins(self, rows: Rows) -> Array:
        return self.correct(self._inner.margins(rows))

    def correct(self, margins: Array) -> Array:
        """Return the calibrated margins, given the inner predictor's float64[margins, rows]."""
        corrected = self._correct_each(margins)
        return np.sort(corrected, axis=0) if self._task.quantiles else corrected

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        return {} if self._task.classes else self._inner.losses(margins, targets)

    def explain(self, rows: Rows) -> Array:
        """Stretch each margin's contributions so that they add up to its calibrated value."""
        explanations = self._inner.explain(rows)
        margins, biases = explanations.sum(axis=2).T, explanations[:, :, -1].T
        new_margins, new_biases = self._correct_each(margins), self._correct_each(biases)
        stretches = np.full(margins.shape, self._calibration.slope)
        if self._inner.link == "probability":  # the only correction that is not linear
            np.divide(new_margins - new_biases, margins - biases, out=stretches, where=margins != biases)
        explanations *= stretches.T[:, :, None]
        explanations[:, :, -1] = new_biases.T
        if self._task.quantiles:
            return np.take_along_axis(explanations, new_margins.T.argsort(axis=1, kind="stable")[:, :, None], axis=1)
        return explanations

    def _correct_each(self, margins: Array) -> Array:
        shifts = np.array(self._calibration.shifts)[:, None]
        return np.asarray(self._calibration.slope * as_logits(self._inner.link, margins) + shifts)


def calibrate_quantiles(held_out: RowPredictions, levels: list[float]) -> Calibration:
    """Return the shifts after which each quantile has its share of the held-out labels at or below it."""
    residuals = held_out.targets - held_out.by_margin
    shifts = [weighted_quantile(own, held_out.weights, level) for own, level in zip(residuals, levels, strict=True)]
    return Calibration(slope=1.0, shifts=shifts)


def calibrate_classes(held_out: RowPredictions, link: Link) -> Calibration:
    """Return the slope and the shifts that give the held-out rows their lowest log loss, as in Platt's scaling.

    A weak prior on no change keeps them finite where the classes do not overlap. A class with no held-out row is not
    shifted.
    """
    logits = as_logits(link, held_out.by_margin)
    n_margins = len(logits)
    if n_margins == 1:
        logits = np.vstack([np.zeros_like(logits), logits])
    weights = held_out.weights / held_out.weights.mean()
    present, classes = np.unique(held_out.targets.astype(np.intp), return_inverse=True)
    slope, *own_shifts = _minimize_log_loss(logits[present], classes, weights).tolist()
    shifts = np.zeros(len(logits))
    shifts[present] = own_shifts
    return Calibration(slope=slope, shifts=(shifts if n_margins > 1 else shifts[1:] - shifts[0]).tolist())


def choose_threshold(probabilities: Array, targets: Array, weights: Array, metric: str) -> float:
    """Return the threshold that is best by the metric, midway between two of the positive class's probabilities."""
    order = np.argsort(-probabilities, kind="stable")
    descending = probabilities[order]
    counts = run_starts(descending)  # of the rows that each distinct threshold predicts as positive
    hits = np.append(0, np.cumsum((weights * targets)[order]))[counts]
    false_alarms = np.append(0, np.cumsum((weights * (1 - targets))[order]))[counts]
    if metric == "f1":
        scores = hits / np.maximum(hits + false_alarms + hits[-1], 1e-300)
    elif metric == "accuracy":
        scores = hits - false_alarms
    else:
        scores = hits * false_alarms[-1] - false_alarms * hits[-1]
    bounds = np.concatenate([[1.0], descending, [0.0]])
    best = counts[scores.argmax()]
    return float(np.clip((bounds[best] + bounds[best + 1]) / 2, 1e-300, np.nextafter(1, 0)))


def as_logits(link: Link, margins: Array) -> Array:
    """Return the margins as they are, except that a forest's probabilities become log-odds or logarithms."""
    if link != "probability":
        return margins

    def log(probabilities: Array) -> Array:
        return logarithms(probabilities.clip(0, 1).ravel() + _FOREST_FLOOR).reshape(probabilities.shape)

    return log(margins) - log(1 - margins) if len(margins) == 1 else log(margins)


def _minimize_log_loss(logits: Array, classes: Array, weights: Array) -> Array:
    """Return the slope and then each class's shift, by damped Newton steps. `logits` is float64[classes, rows].

    It uses no BLAS, whose sums change with its threads.
    """
    rows = np.arange(len(classes))
    prior = np.append(1.0, np.zeros(len(logits)))

    def evaluate(point: Array) -> tuple[float, Array]:
        probabilities = softmax(point[0] * logits + point[1:, None])
        losses = -logarithms(np.maximum(probabilities[classes, rows], 1e-300))
        return float((weights * losses).sum() + np.square(point - prior).sum() / 2), probabilities

    point = prior
    loss, probabilities = evaluate(point)
    for _ in range(_NEWTON_STEPS):
        step = _newton_step(logits, classes, weights, probabilities, point - prior)
        for length in 0.5 ** np.arange(30):
            trial = point - length * step
            trial[0] = max(trial[0], _LEAST_SLOPE)
            trial[1:] -= trial[1:].mean()  # which changes no probability, and is where the prior wants them
            trial_loss, probabilities = evaluate(trial)
            if trial_loss < loss:
                break
        if not trial_loss < loss * (1 - 1e-12):
            break
        point, loss = trial, trial_loss
    return point


def _newton_step(logits: Array, classes: Array, weights: Array, probabilities: Array, from_prior: Array) -> Array:
    """Return a step in the slope and the shifts. It leaves out how the shifts' gradients depend on one another."""
    errors = probabilities.copy()
    errors[classes, np.arange(len(classes))] -= 1
    centred = logits - (probabilities * logits).sum(axis=0)
    weighted = weights * probabilities
    slope_gradient = (weights * errors * logits).sum() + from_prior[0]
    shift_gradients = (weights * errors).sum(axis=1) + from_prior[1:]
    slope_curvature = (weighted * centred * centred).sum() + 1
    crossed = (weighted * centred).sum(axis=1)
    shift_curvatures = 2 * (weighted * (1 - probabilities)).sum(axis=1) + 1  # doubled, which bounds what is left out
    slope_step = (slope_gradient - (crossed * shift_gradients / shift_curvatures).sum()) / (
        slope_curvature - (crossed * crossed / shift_curvatures).sum()
    )
    return np.append(slope_step, (shift_gradients - crossed * slope_step) / shift_curvatures)
