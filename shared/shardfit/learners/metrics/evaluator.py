"""The sums behind the metrics of some rows, which add exactly across shards."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import lean_kernel, unsigned
from shardfit.compute.numerics import exp_neg, exponentials, fixed_point_exponent, log_loss, softmax
from shardfit.learners.metrics.many_classes import sum_classes
from shardfit.learners.metrics.ranking import sum_queries
from shardfit.learners.parameters import REGRESSION_LINKS, Link
from shardfit.learners.plan import Plan
from shardfit.messages.jobs import CONFUSION
from shardfit.messages.models import Task
from shardfit.stats.exact_sums import exact_limbs, exact_sum
from shardfit.stats.results import SUM_LIMBS, ExactSum, MetricSums, Ranked, add_sums

# With more rows than this, a job would be slowed by sending each one's margin, so those in one band count as tied.
MOST_RANKED_ROWS = 500_000
_BANDS = 1 << 14
_BANDED_RANGE = 16.0  # the bands divide log-odds within ± this evenly
_BANDED_ROWS = 1024  # whose bands are found at once
_MIN_PROBABILITY = 1e-15  # a forest may give a class none, which would make the log loss infinite
_BLOCK_ROWS = 1 << 15  # few enough for their terms to stay in the cache, and enough to seldom need the GIL
_REGRESSION_SUMS = ("squared", "mae", "offset", "squared_offset")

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


def log_losses(link: Link, margins: Array, targets: Array, weights: Array) -> Array:
    """Return float64[rows]: each row's weighted log loss, for a link that gives probabilities."""
    if link != "logistic":
        return np.asarray(_class_terms(link, margins, targets, weights)[0])
    losses = np.empty(len(targets))
    _score_log_odds(frozen(margins[0]), _two_classes(targets), frozen(weights), losses)
    return losses


def pick_classes(
    link: Link, margins: Array, threshold: float | None = None, calibrate: Calibrate | None = None
) -> Array:
    """Return intp[rows]: the position of each row's predicted class."""
    if threshold is not None or len(margins) == 1:
        return _picks_second(link, margins, threshold, calibrate).astype(np.intp)
    return np.asarray(inverse_link(link, margins).argmax(axis=0))


def _picks_second(link: Link, margins: Array, threshold: float | None, calibrate: Calibrate | None) -> Array:
    """Return bool[rows]: whether each row is predicted to be of the second of two classes."""
    if threshold is not None:
        return np.asarray((calibrate(margins) if calibrate else inverse_link(link, margins))[1] >= threshold)
    return np.asarray(margins[0] > (0.5 if link == "probability" else 0))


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
    task: Task | None = None  # needed for a ranking, and for several quantiles
    is_brief: bool = False  # whether to leave out the costly metrics of over two classes

    @classmethod
    def of(
        cls, plan: Plan, role: str, link: Link, centre: float, total_weight: float, calibrate: Calibrate | None = None
    ) -> "MetricEvaluator":
        """Make the evaluator for a job's rows of this role."""
        ranks_exactly = plan.count_rows(role) * plan.task.margins <= MOST_RANKED_ROWS
        return cls(link, centre, total_weight, plan.threshold, calibrate, ranks_exactly, plan.task)

    def measure(
        self, margins: Array, targets: Array, weights: Array, losses: dict[str, Array], starts: Array | None = None
    ) -> MetricSums:
        """Return the sums behind every metric for some of the rows.

        `margins` is float64[margins, rows]. `targets` is float64[rows], or with classes may have any integer type.
        `losses` has the weighted terms of the model's own metrics, by name. In ranking, query q is the rows from
        `starts[q]` up to `starts[q + 1]`.
        """
        n_rows = len(targets)
        is_unweighted = bool((weights == 1).all())
        weight = ExactSum.of_count(n_rows) if is_unweighted else exact_sum(weights)
        errors = {name: exact_sum(terms) for name, terms in losses.items()}
        metric_sums = MetricSums.unchecked(rows=n_rows, weight=weight, errors=errors)
        if self.task and self.task.ranking and starts is not None:
            errors |= sum_queries(margins[0], targets, weights, starts, self.task.ranking.eval_at)
            return metric_sums
        logits = log_odds(self.link, margins)
        if logits is None:
            errors |= self._sum_errors(margins, targets, weights)
            if self.link not in REGRESSION_LINKS and not self.is_brief:
                scores, exponent = inverse_link(self.link, margins), fixed_point_exponent(self.total_weight)
                metric_sums.classes = sum_classes(
                    scores, self.link != "decision", targets, weights, exponent, self.ranks_exactly
                )
            return metric_sums
        targets = _two_classes(targets)
        picked = _picks_second(self.link, margins, self.threshold, self.calibrate).view(np.uint8)
        cells = _count_cells(picked, targets) if is_unweighted else _weigh_cells(picked, targets, weights)
        if self.link != "decision":
            errors |= _sum_blocks(
                ["logloss"], lambda *block: log_losses(self.link, *block)[None], margins, targets, weights
            )
        errors["accuracy"] = add_sums([cells[CONFUSION[0]], cells[CONFUSION[3]]])
        errors |= cells
        scale = math.ldexp(1.0, fixed_point_exponent(self.total_weight))
        if self.ranks_exactly:
            signed = (weights * scale + 0.5).astype(np.int64) * np.where(targets > 0, 1, -1)
            metric_sums.ranked = Ranked(margins=margins[0].copy(), weights=signed)
        else:
            metric_sums.scores = _weights_by_band(logits, targets, weights[: 1 if is_unweighted else None], scale)
        return metric_sums

    def _sum_errors(self, margins: Array, targets: Array, weights: Array) -> dict[str, ExactSum]:
        """Return the sums behind the metrics of regression, or of classes that have a margin each."""
        if self.task and self.task.quantiles:
            margins = np.sort(margins, axis=0)
            sums = _sum_blocks(
                _REGRESSION_SUMS, self._regression_terms, margins[[self.task.middle_margin]], targets, weights
            )
            is_covered = (margins[0] <= targets) & (targets <= margins[-1])
            return sums | ({"coverage": exact_sum(weights * is_covered)} if len(margins) > 1 else {})
        if self.link in REGRESSION_LINKS:
            return _sum_blocks(_REGRESSION_SUMS, self._regression_terms, margins, targets, weights)
        if self.link == "decision":
            return {"accuracy": exact_sum(weights * (pick_classes(self.link, margins) == targets))}
        return _sum_blocks(["logloss", "accuracy"], partial(_class_terms, self.link), margins, targets, weights)

    def _regression_terms(self, margins: Array, targets: Array, weights: Array) -> Array:
        """Return float64[4, rows]: the terms of `_REGRESSION_SUMS`, from which RMSE, MAE and R² follow."""
        terms = np.empty((len(_REGRESSION_SUMS), len(targets)))
        _score_residuals(frozen(inverse_link(self.link, margins)), frozen(targets), frozen(weights), self.centre, terms)
        return terms


def _two_classes(targets: Array) -> Array:
    """Return targets of 0 and 1 as read-only uint8[rows], so that each kernel compiles once."""
    return frozen(targets.astype(np.uint8, copy=False))


def _sum_blocks(names: Sequence[str], terms_of: Callable[..., Array], *arrays: Array) -> dict[str, ExactSum]:
    """Return exact sums by name, computing their terms for one block of rows at a time.

    The last axis of each array is the rows. `terms_of` takes a block of each, and returns float64[names, those rows].
    """
    limbs = np.zeros((len(names), SUM_LIMBS), np.int64)
    for start in range(0, arrays[0].shape[-1], _BLOCK_ROWS):
        limbs += exact_limbs(terms_of(*[array[..., start : start + _BLOCK_ROWS] for array in arrays]))
    return {name: ExactSum.of_limbs(limbs[at]) for at, name in enumerate(names)}


def _class_terms(link: Link, margins: Array, targets: Array, weights: Array) -> Array:
    """Return float64[2, rows]: each row's weighted log loss, and its weight if its class is the likeliest."""
    terms = np.empty((2, len(targets)))
    _score_probabilities(frozen(inverse_link(link, margins)), targets.astype(np.uint32), frozen(weights), terms)
    return terms


def _count_cells(picked: Array, targets: Array) -> dict[str, ExactSum]:
    """Return the number of rows in each cell of the confusion matrix, given uint8[rows] of each kind of class."""
    true_positives = int(np.count_nonzero(picked & targets))
    false_positives = int(np.count_nonzero(picked)) - true_positives
    false_negatives = int(np.count_nonzero(targets)) - true_positives
    true_negatives = len(targets) - true_positives - false_positives - false_negatives
    counts = (true_negatives, false_positives, false_negatives, true_positives)
    return {name: ExactSum.of_count(count) for name, count in zip(CONFUSION, counts, strict=True)}


def _weigh_cells(picked: Array, targets: Array, weights: Array) -> dict[str, ExactSum]:
    """As `_count_cells`, but return the rows' weight."""

    def terms_of(cells: Array, weights: Array) -> Array:
        terms = np.empty((len(CONFUSION), len(cells)))
        _spread_weights(cells, frozen(weights), terms)
        return terms

    return _sum_blocks(CONFUSION, terms_of, picked + 2 * targets, weights)


def _weights_by_band(logits: Array, targets: Array, weights: Array, scale: float) -> Array:
    """Return int64[2, bands]: each class's fixed-point weight in each band. One weight may stand for every row's."""
    scores = np.zeros(2 * _BANDS, np.int64)
    _fill_bands(frozen(logits), targets, frozen(weights), scale, scores, np.empty(_BANDED_ROWS, np.uint32))
    return scores.reshape(2, _BANDS)


def weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """Return the lowest value at which the cumulative weight reaches the share `level`."""
    order = np.lexsort((weights, values))
    reached = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(reached, level * reached[-1])]])


@lean_kernel
def _score_residuals(predictions: Array, targets: Array, weights: Array, centre: float, terms: Array) -> None:
    """Fill the output `terms`, float64[4, rows], in the order of `_REGRESSION_SUMS`.

    `centre` is near the labels' mean, so that their variance does not cancel away.
    """
    for row in range(targets.size):
        residual = abs(predictions[row] - targets[row])
        offset = targets[row] - centre
        weight = weights[row]
        terms[0, row] = weight * (residual * residual)
        terms[1, row] = weight * residual
        terms[2, row] = weight * offset
        terms[3, row] = weight * (offset * offset)


@lean_kernel
def _score_log_odds(margins: Array, targets: Array, weights: Array, losses: Array) -> None:
    """Write each row's weighted log loss to the output `losses`."""
    # Two loops, because the CPU overlaps more rows of a short one.
    for row in range(margins.size):
        losses[row] = exp_neg(abs(margins[row]))
    for row in range(margins.size):
        losses[row] = weights[row] * log_loss(margins[row], targets[row], losses[row])


@lean_kernel
def _score_probabilities(probabilities: Array, targets: Array, weights: Array, terms: Array) -> None:
    """Fill the output `terms` as `_class_terms` describes, from float64[classes, rows] of probabilities."""
    losses = terms[0]  # holds the probability of each row's own class until the last loop
    hits = terms[1]
    for row in range(targets.size):
        losses[row] = probabilities[targets[row], row]
        hits[row] = weights[row]
    for k in range(len(probabilities)):
        for row in range(targets.size):
            rival = probabilities[k, row]
            # Ties go to the first class. A product vectorises, where a branch would be mispredicted.
            hits[row] *= (rival < losses[row]) | ((rival == losses[row]) & (k >= targets[row]))
    for row in range(targets.size):
        losses[row] = -weights[row] * math.log(max(losses[row], _MIN_PROBABILITY))


@lean_kernel
def _spread_weights(cells: Array, weights: Array, terms: Array) -> None:
    """Fill the output `terms`, float64[cells, rows], with each row's weight in its own cell and 0 in the others."""
    for cell in range(len(terms)):
        for row in range(cells.size):
            terms[cell, row] = weights[row] * (cells[row] == cell)


@lean_kernel
def _fill_bands(margins: Array, targets: Array, weights: Array, scale: float, scores: Array, slots: Array) -> None:
    """Add each row's fixed-point weight to the output `scores`, int64[2 * bands], by its class and margin.

    `slots` is scratch space for a block of rows' positions in `scores`. Finding those vectorises, and adding does not.
    """
    for start in range(0, margins.size, slots.size):
        size = min(slots.size, margins.size - start)
        for at in range(size):
            row = unsigned(start + at)
            band = min(_BANDS - 1.0, max(0.0, (margins[row] / _BANDED_RANGE + 1.0) * (_BANDS / 2)))
            slots[at] = np.int32(band) + np.int32(targets[row]) * _BANDS
        if weights.size == 1:
            shared_weight = int(weights[0] * scale + 0.5)
            for at in range(size):
                scores[slots[at]] += shared_weight
        else:
            for at in range(size):
                scores[slots[at]] += int(weights[unsigned(start + at)] * scale + 0.5)
