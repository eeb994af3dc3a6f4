"""Metrics from sums that add exactly across shards."""

import math

import numpy as np

from shardfit._jit import kernel
from shardfit.learners._numerics import decay, exact_sum, fixed_point_exponent, log_loss
from shardfit.messages._arrays import Array
from shardfit.messages._results import Tally

# During training, AUC treats margins in one band as tied.
_BANDS = 1 << 14
_BANDED_RANGE = 16.0


def classification_errors(margins: Array, targets: Array, weights: Array) -> dict[str, Array]:
    losses, hits = np.empty(len(margins)), np.empty(len(margins))
    _score_two_classes(margins, targets, weights, losses, hits)
    return {"logloss": losses, "correct": hits}


def regression_errors(margins: Array, targets: Array, weights: Array, centre: float) -> dict[str, Array]:
    """`centre` is near the labels' mean, so that their variance does not cancel away."""
    residuals, offsets = np.abs(margins - targets), targets - centre
    return {
        "squared": weights * (residuals * residuals),
        "absolute": weights * residuals,
        "offset": weights * offsets,
        "squared_offset": weights * (offsets * offsets),
    }


def tally_errors(weights: Array, errors: dict[str, Array], scores: Array | None = None) -> Tally:
    sums = {name: exact_sum(terms) for name, terms in errors.items()}
    return Tally(rows=len(weights), weight=exact_sum(weights), errors=sums, scores=scores)


def band_scores(margins: Array, targets: Array, weights: Array, total_weight: float) -> Array:
    """int64[2, bands]: each class's fixed-point weight by band of margins."""
    scores = np.zeros((2, _BANDS), np.int64)
    _fill_bands(margins, targets, weights, math.ldexp(1.0, fixed_point_exponent(total_weight)), scores)
    return scores


def rank_scores(margins: Array, targets: Array) -> Array:
    """int64[2, distinct margins]: each class's rows by margin, for an exact AUC."""
    distinct, ranks = np.unique(margins, return_inverse=True)
    return np.stack([np.bincount(ranks[targets == side], minlength=len(distinct)) for side in (0, 1)])


def summarize(tally: Tally | None) -> dict[str, float]:
    """The metrics that the tally's sums allow. One that is undefined, like AUC for one class, is left out."""
    if tally is None or not float(tally.weight):
        return {}
    weight = float(tally.weight)
    means = {name: float(total) / weight for name, total in tally.errors.items()}
    metrics = {}
    if tally.scores is not None and tally.scores.any(axis=1).all():
        metrics["auc"] = _area_under_curve(tally.scores)
    if "logloss" in means:
        metrics["logloss"] = means["logloss"]
    if "correct" in means:
        metrics["accuracy"] = means["correct"]
    if "squared" in means:
        metrics["rmse"] = math.sqrt(means["squared"])
    if "absolute" in means:
        metrics["mae"] = means["absolute"]
        variance = means["squared_offset"] - means["offset"] ** 2
        if variance > 1e-12 * means["squared_offset"]:
            metrics["r2"] = 1 - means["squared"] / variance
    return metrics


def _area_under_curve(scores: Array) -> float:
    negatives, positives = scores / scores.sum(axis=1, keepdims=True)
    return min(float((positives * (np.cumsum(negatives) - negatives / 2)).sum()), 1.0)


@kernel
def _score_two_classes(margins: Array, targets: Array, weights: Array, losses: Array, hits: Array) -> None:
    for row in range(margins.size):
        margin = margins[row]
        losses[row] = weights[row] * log_loss(margin, targets[row], decay(abs(margin)))
        hits[row] = weights[row] if (margin > 0) == (targets[row] > 0) else 0.0


@kernel
def _fill_bands(margins: Array, targets: Array, weights: Array, scale: float, scores: Array) -> None:
    for row in range(margins.size):
        band = min(max((margins[row] / _BANDED_RANGE + 1.0) * (_BANDS / 2), 0.0), _BANDS - 1.0)
        scores[int(targets[row]), int(band)] += int(weights[row] * scale + 0.5)
