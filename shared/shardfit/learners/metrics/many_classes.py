"""The sums behind the confusion matrix and one-against-rest AUC, for over two classes."""

import math

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.stats.results import ClassSums, Ranked

_ALL_BANDS = 1 << 17  # which the classes share
_BANDED_RANGE = 16.0  # the bands divide log-odds within ± this evenly


def sum_classes(
    scores: Array, are_probabilities: bool, targets: Array, weights: Array, exponent: int, ranks_exactly: bool
) -> ClassSums:
    """Return the sums of some rows, given float64[classes, rows] of probabilities or of decision values.

    Weights are multiplied by 2^`exponent`, and rounded.
    """
    n_classes = len(scores)
    targets = targets.astype(np.intp)
    fixed = (weights * math.ldexp(1.0, exponent) + 0.5).astype(np.int64)
    confusion = np.zeros((n_classes, n_classes), np.int64)
    np.add.at(confusion, (targets, scores.argmax(axis=0)), fixed)
    sums = ClassSums.unchecked(confusion=confusion, exponent=exponent)
    if ranks_exactly:
        sums.ranked = [Ranked.of_arrays(own, np.where(targets == k, fixed, -fixed)) for k, own in enumerate(scores)]
        return sums
    n_bands = _ALL_BANDS // n_classes
    sums.scores = np.zeros((2 * n_classes, n_bands), np.int64)
    for k, own in enumerate(scores):
        with np.errstate(divide="ignore"):
            logits = np.log(own / np.maximum(1 - own, 0)) if are_probabilities else own
        bands = np.clip((logits / _BANDED_RANGE + 1) / 2 * n_bands, 0, n_bands - 1).astype(np.intp)
        np.add.at(sums.scores, (2 * k + (targets == k), bands), fixed)
    return sums
