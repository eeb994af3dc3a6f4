"""The numbers behind pictures of predictions: ROC and precision-recall, confusion, calibration and residuals."""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.messages.analysis import CalibrationBin, Curves, Cut

_CUTS = 200  # by rank, and as many at round probabilities
_CALIBRATION_BINS = 10
_RESIDUALS = 1000
_MOST_CONFUSED_CLASSES = 100


def trace_curves(
    classes: int, labels: Array, predictions: Array, scores: Array | None, has_probabilities: bool, weights: Array
) -> Curves:
    """Return the curves of some rows. With classes, `labels` and `predictions` are their positions.

    `scores` is then float64[rows, classes] of probabilities, or else has the margins.
    """
    curves = Curves(rows=len(labels), has_probabilities=has_probabilities)
    if scores is None:
        some = np.unique(np.linspace(0, len(labels) - 1, _RESIDUALS).astype(np.int64))
        curves.residuals = np.column_stack([predictions[some], (labels - predictions)[some]]).tolist()
        return curves
    labels = labels.astype(np.int64)
    if classes <= _MOST_CONFUSED_CLASSES:
        cells = np.bincount(labels * classes + predictions, weights, classes**2)
        curves.confusion = cells.astype(np.float64).reshape(classes, classes).tolist()
    if classes == 2:
        curves.cuts = _cut(scores[:, -1], labels == 1, weights, has_probabilities)
    if has_probabilities:
        judged = np.ones_like(labels) if classes == 2 else predictions
        curves.calibration = _bin_probabilities(scores[np.arange(len(labels)), judged], labels == judged, weights)
    return curves


def _cut(scores: Array, is_positive: Array, weights: Array, are_probabilities: bool) -> list[Cut]:
    order = np.argsort(-scores, kind="stable")
    by_rank = scores[order][np.linspace(0, len(scores) - 1, _CUTS).astype(np.int64)]
    thresholds = np.unique([*by_rank, *(np.arange(_CUTS + 1) / _CUTS if are_probabilities else [0.0])])[::-1]
    reached = np.searchsorted(-scores[order], -thresholds, side="right")
    positives, negatives = (
        np.r_[0, np.cumsum((weights * side)[order])][reached] for side in (is_positive, ~is_positive)
    )
    return [
        Cut(threshold=threshold, true_positives=true, false_positives=false)
        for threshold, true, false in zip(thresholds.tolist(), positives.tolist(), negatives.tolist(), strict=True)
    ]


def _bin_probabilities(probabilities: Array, came_true: Array, weights: Array) -> list[CalibrationBin]:
    """Return bins of about equally many rows, so that a rare class's small probabilities are not all in one."""
    edges = np.quantile(probabilities, np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1])
    bins = np.searchsorted(edges, probabilities)
    sums = [np.bincount(bins, weights * term).tolist() for term in (probabilities, came_true, 1)]
    return [
        CalibrationBin(predicted=predicted / weight, observed=observed / weight, weight=weight)
        for predicted, observed, weight in zip(*sums, strict=True)
        if weight
    ]
