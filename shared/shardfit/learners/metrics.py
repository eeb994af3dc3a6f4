"""Metrics from sums that add exactly across shards."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import kernel
from shardfit.compute.numerics import exp_neg, exponentials, fixed_point_exponent, log_loss, softmax
from shardfit.learners.parameters import REGRESSION_LINKS, Link
from shardfit.learners.plan import Plan
from shardfit.messages.jobs import CONFUSION
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import MetricSums, Ranked

# With more rows than this, a job would be slowed by sending each one's margin, so those in one band count as tied.
_MOST_RANKED_ROWS = 500_000
_BANDS = 1 << 14
_BANDED_RANGE = 16.0  # the bands divide log-odds within ± this evenly
_MIN_PROBABILITY = 1e-15  # a forest may give a class none, which would make the log loss infinite
_MEANS = ("logloss", "accuracy", "mae", "huber", "pinball", "deviance", "hinge", "progressive")

Calibrate = Callable[[Array], Array]


def inverse_link(link: Link, margins: Array) -> Array:
    """Turn float64[margins, rows] into predictions[rows], or into probabilities[classes, rows].

    With the link `decision`, the values are not probabilities, and only rank the classes.
    """
    if link == "sigmoid":
        return np.asarray(inverse_link("logistic", margins)[1])
    if link in REGRESSION_LINKS:
        return exponentials(margins[0]) if link == "exp" else margins[0]
    if len(margins) == 1:
        margins = np.concatenate([1 - margins if link == "probability" else np.zeros_like(margins), margins])
    if link == "one_against_all":
        probabilities = 1 / (1 + exponentials(-margins.ravel()).reshape(margins.shape))
        return np.asarray(probabilities / sum(probabilities))  # class by class, whatever the number of rows
    return margins if link in ("probability", "decision") else softmax(margins)


def row_errors(link: Link, margins: Array, targets: Array, weights: Array, centre: float) -> dict[str, Array]:
    """Return each row's weighted term, as float64[rows], of the sums that the link's metrics need, by name."""
    if link in REGRESSION_LINKS:
        return _regression_errors(inverse_link(link, margins), targets, weights, centre)
    if link == "decision":
        return {"accuracy": weights * (inverse_link(link, margins).argmax(axis=0) == targets)}
    losses, hits = np.empty(len(targets)), np.empty(len(targets))
    if link == "logistic":
        _score_log_odds(margins[0], targets, weights, losses, hits)
    else:
        _score_probabilities(frozen(inverse_link(link, margins)), frozen(targets), frozen(weights), losses, hits)
    return {"logloss": losses, "accuracy": hits}


def pick_classes(
    link: Link, margins: Array, threshold: float | None = None, calibrate: Calibrate | None = None
) -> Array:
    """Return intp[rows]: the position of each row's predicted class."""
    if threshold is not None:
        return np.asarray((calibrate(margins) if calibrate else inverse_link(link, margins))[1] >= threshold, np.intp)
    if len(margins) == 1:
        return np.asarray(margins[0] > (0.5 if link == "probability" else 0), np.intp)
    return np.asarray(inverse_link(link, margins).argmax(axis=0))


def confusion(picked: Array, targets: Array, weights: Array) -> dict[str, Array]:
    """Return, for two classes, the weights of the rows in each cell of the confusion matrix.

    `accuracy` has the weights of the rows that are predicted correctly.
    """
    cells = picked + 2 * (targets > 0)
    return {"accuracy": weights[picked == targets]} | {name: weights[cells == at] for at, name in enumerate(CONFUSION)}


def log_odds(link: Link, margins: Array) -> Array | None:
    """Return float64[rows] of log-odds, or None unless there are two classes.

    Decision values rank rows in the same order, so they stand in for log-odds.
    """
    if link == "decision" and len(margins) == 1:
        return np.asarray(margins[0])
    if link == "logistic":
        return np.asarray(margins[0])
    if link != "probability" or len(margins) > 1:
        return None
    probabilities = np.clip(margins[0], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    logits: Array = np.log(probabilities / (1 - probabilities))
    return logits


def _regression_errors(margins: Array, targets: Array, weights: Array, centre: float) -> dict[str, Array]:
    """Return the terms of RMSE, MAE and R².

    `centre` is near the labels' mean, so that their variance does not cancel away.
    """
    residuals = np.abs(margins - targets)
    offsets = targets - centre
    return {
        "squared": weights * (residuals * residuals),
        "mae": weights * residuals,
        "offset": weights * offsets,
        "squared_offset": weights * (offsets * offsets),
    }


def sum_metric_terms(weights: Array, errors: dict[str, Array]) -> MetricSums:
    """Add up the rows' weights, and each named array of terms, exactly."""
    sums = {name: exact_sum(terms) for name, terms in errors.items()}
    return MetricSums(rows=len(weights), weight=exact_sum(weights), errors=sums)


@dataclass(frozen=True)
class MetricEvaluator:
    """Computes the metric sums of the training rows or of the validation rows, a shard at a time.

    `centre` is near the labels' mean. `total_weight` is that of all those rows, and sets the fixed-point scale for AUC.
    """

    link: Link
    centre: float
    total_weight: float
    threshold: float | None
    calibrate: Calibrate | None = None
    ranks_exactly: bool = True

    @classmethod
    def of(
        cls, plan: Plan, role: str, link: Link, centre: float, total_weight: float, calibrate: Calibrate | None = None
    ) -> "MetricEvaluator":
        """Make the evaluator for a job's rows of this role."""
        return cls(link, centre, total_weight, plan.threshold, calibrate, plan.count_rows(role) <= _MOST_RANKED_ROWS)

    def measure(self, margins: Array, targets: Array, weights: Array, losses: dict[str, Array]) -> MetricSums:
        """Return the sums behind every metric for some of the rows.

        `margins` is float64[margins, rows]. `losses` has the weighted terms of the model's own metrics, by name.
        """
        errors = losses | row_errors(self.link, margins, targets, weights, self.centre)
        logits = log_odds(self.link, margins)
        if logits is None:
            return sum_metric_terms(weights, errors)
        picked = pick_classes(self.link, margins, self.threshold, self.calibrate)
        metric_sums = sum_metric_terms(weights, errors | confusion(picked, targets, weights))
        scale = math.ldexp(1.0, fixed_point_exponent(self.total_weight))
        if self.ranks_exactly:
            signed = (weights * scale + 0.5).astype(np.int64) * np.where(targets > 0, 1, -1)
            metric_sums.ranked = Ranked(margins=margins[0].copy(), weights=signed)
        else:
            scores = np.zeros((2, _BANDS), np.int64)
            _fill_bands(logits, targets, weights, scale, scores)
            metric_sums.scores = scores
        return metric_sums


def _weights_by_margin(ranked: Ranked) -> Array:
    """Return int64[2, distinct margins]: each class's weight at each margin, in ascending order."""
    order = np.argsort(ranked.margins)
    margins, weights = ranked.margins[order], ranked.weights[order]
    firsts = np.flatnonzero(np.r_[True, margins[1:] != margins[:-1]])
    return np.add.reduceat(np.maximum([-weights, weights], 0), firsts, axis=1)


def summarize(sums: MetricSums | None) -> dict[str, float]:
    """Return the metrics that the sums allow. One that is undefined, like AUC for one class, is left out."""
    if sums is None or not float(sums.weight):
        return {}
    weight = float(sums.weight)
    means = {name: float(total) / weight for name, total in sums.errors.items()}
    metrics: dict[str, float] = {}
    scores = _weights_by_margin(sums.ranked) if sums.ranked else sums.scores
    if scores is not None and scores.any(axis=1).all():
        metrics |= {"auc": _area_under_curve(scores), "average_precision": _average_precision(scores)}
    if "squared" in means:
        metrics["rmse"] = math.sqrt(means["squared"])
    metrics |= {name: means[name] for name in _MEANS if name in means}
    if "offset" in means:
        variance = means["squared_offset"] - means["offset"] ** 2
        if variance > 1e-12 * means["squared_offset"]:
            metrics["r2"] = 1 - means["squared"] / variance
    if CONFUSION[0] in means:
        cells = {name: float(sums.errors[name]) for name in CONFUSION}
        metrics |= _precision_and_recall(cells) | cells
    return metrics


def _precision_and_recall(cells: dict[str, float]) -> dict[str, float]:
    """Return those of precision, recall and F1 that the confusion matrix defines."""
    _, false_positives, false_negatives, true_positives = cells.values()
    denominators = {
        "precision": true_positives + false_positives,
        "recall": true_positives + false_negatives,
        "f1": true_positives + (false_positives + false_negatives) / 2,
    }
    return {name: true_positives / denominator for name, denominator in denominators.items() if denominator}


def _average_precision(scores: Array) -> float:
    negatives, positives = scores[:, ::-1]
    hits = np.cumsum(positives)
    return min(float((positives / hits[-1] * (hits / np.maximum(hits + np.cumsum(negatives), 1))).sum()), 1.0)


def _area_under_curve(scores: Array) -> float:
    negatives, positives = scores / scores.sum(axis=1, keepdims=True)
    return min(float((positives * (np.cumsum(negatives) - negatives / 2)).sum()), 1.0)


@kernel
def _score_log_odds(margins: Array, targets: Array, weights: Array, losses: Array, hits: Array) -> None:
    """Write each row's weighted log loss to `losses`, and its weight to `hits` if it is predicted correctly."""
    for row in range(margins.size):
        margin = margins[row]
        losses[row] = weights[row] * log_loss(margin, targets[row], exp_neg(abs(margin)))
        hits[row] = weights[row] if (margin > 0) == (targets[row] > 0) else 0.0


@kernel
def _score_probabilities(probabilities: Array, targets: Array, weights: Array, losses: Array, hits: Array) -> None:
    """As `_score_log_odds`, from float64[classes, rows] of probabilities."""
    for row in range(targets.size):
        target = int(targets[row])
        likeliest = 0
        for k in range(len(probabilities)):
            likeliest = k if probabilities[k, row] > probabilities[likeliest, row] else likeliest
        losses[row] = -weights[row] * math.log(max(probabilities[target, row], _MIN_PROBABILITY))
        hits[row] = weights[row] if likeliest == target else 0.0


@kernel
def _fill_bands(margins: Array, targets: Array, weights: Array, scale: float, scores: Array) -> None:
    """Add each row's fixed-point weight to the output `scores`, int64[2, bands], by its class and margin."""
    for row in range(margins.size):
        band = min(max((margins[row] / _BANDED_RANGE + 1.0) * (_BANDS / 2), 0.0), _BANDS - 1.0)
        scores[int(targets[row]), int(band)] += int(weights[row] * scale + 0.5)
