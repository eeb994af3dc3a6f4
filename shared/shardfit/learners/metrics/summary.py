"""The metrics that follow from the sums over all rows."""

import math
from statistics import fmean, stdev

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.messages.jobs import CONFUSION, Metrics, confusion_cell, is_confusion_cell
from shardfit.stats.results import ClassSums, MetricSums, Ranked

_MEANS = ("logloss", "accuracy", "mae", "huber", "pinball", "coverage", "deviance", "hinge", "progressive")
_HIGHER_IS_BETTER = ("accuracy", "auc", "average_precision", "f1", "r2", "ndcg", "map")
_MOST_LISTED_CLASSES = 100  # with more, the metrics leave out the confusion matrix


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
    if "queries" in sums.errors:
        return {name: float(sums.errors[name]) / float(sums.errors["queries"]) for name in ("ndcg", "map")}
    weight = float(sums.weight)
    means = {name: float(total) / weight for name, total in sums.errors.items()}
    metrics: dict[str, float] = {}
    scores = _weights_by_margin(sums.ranked) if sums.ranked else sums.scores
    if scores is not None:
        metrics |= _ranking_metrics(scores)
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
    if sums.classes:
        metrics |= _class_metrics(sums.classes)
    return metrics


def _class_metrics(sums: ClassSums) -> dict[str, float]:
    """Return the means over the classes of one-against-rest AUC and of F1, and the confusion matrix's cells."""
    n_classes = len(sums.confusion)
    if sums.scores is not None:
        by_class = list(sums.scores.reshape(n_classes, 2, -1))
    else:
        by_class = [_weights_by_margin(ranked) for ranked in sums.ranked]
    aucs = [metrics["auc"] for metrics in map(_ranking_metrics, by_class) if metrics]
    matrix = np.ldexp(sums.confusion, -sums.exponent)
    sizes = matrix.sum(axis=0) + matrix.sum(axis=1)
    metrics = {"auc": fmean(aucs)} if aucs else {}
    metrics["f1"] = fmean((2 * matrix.diagonal()[sizes > 0] / sizes[sizes > 0]).tolist())
    if n_classes <= _MOST_LISTED_CLASSES:
        metrics |= {confusion_cell(*place): float(cell) for place, cell in np.ndenumerate(matrix)}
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


def _ranking_metrics(scores: Array) -> dict[str, float]:
    """Return AUC and average precision from int64[2, ascending scores] of weights, or nothing if a class has none."""
    total_negative, total_positive = scores.sum(axis=1)
    if not total_negative or not total_positive:
        return {}
    occupied = np.flatnonzero((scores[0] | scores[1]) != 0)  # most bands are empty
    negatives, positives = scores.take(occupied, axis=1)
    negative_shares = negatives / total_negative
    positive_shares = positives / total_positive
    hits = np.cumsum(positives[::-1])
    precisions = hits / (hits + np.cumsum(negatives[::-1]))
    # Each term stays at its score's place, because the places decide how NumPy groups a sum, and so its last bits.
    terms = np.zeros((2, scores.shape[1]))
    terms[0][occupied] = positive_shares * (np.cumsum(negative_shares) - negative_shares / 2)
    terms[1][::-1][occupied] = positive_shares * precisions[::-1]
    return {"auc": min(float(terms[0].sum()), 1.0), "average_precision": min(float(terms[1].sum()), 1.0)}


def with_fold_summary(metrics: Metrics, folds: list[Metrics]) -> Metrics:
    """Return the metrics with each validation metric's mean and standard deviation, over the folds that have it."""
    names = dict.fromkeys(name for fold in folds for name in fold.validation)
    by_name = {name: [fold.validation[name] for fold in folds if name in fold.validation] for name in names}
    means = {name: fmean(values) for name, values in by_name.items()}
    spreads = {
        name: stdev(values) for name, values in by_name.items() if len(values) > 1 and not is_confusion_cell(name)
    }
    return metrics.model_copy(update={"cross_validation": means, "cross_validation_std": spreads})


def as_loss(metric: str, value: float) -> float:
    """Return a metric's value, negated if higher is better."""
    return -value if metric in _HIGHER_IS_BETTER else value
