"""What L-BFGS asks of a shard's rows: which slots they have, and the gradient of their loss."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import inlined, kernel, signed, unsigned
from shardfit.compute.lookup import ABSENT, empty_lookup, place_of, position_of
from shardfit.errors import TooLargeError
from shardfit.learners.examples import Examples
from shardfit.learners.linear.features.terms import HashedRows, expand, make_scratch
from shardfit.learners.linear.losses import LOGISTIC, LOSS_CODES, label_for, loss_derivative, loss_value
from shardfit.learners.linear.model.predictor import expand_to_positions
from shardfit.learners.linear.model.weights import LinearParameters

MAX_WEIGHTS = 1 << 24

_BLOCK_TERMS = 1 << 18
_RUN_ROWS = 256


def check_size(slots: int, margins: int) -> None:
    """Refuse a model that has more weights than L-BFGS can hold."""
    if slots * margins > MAX_WEIGHTS:
        bits = (MAX_WEIGHTS // margins).bit_length() - 1
        raise TooLargeError(f"solver=lbfgs takes at most {MAX_WEIGHTS:,} weights: set bits={bits}, or solver=sgd")


def find_moments(rows: HashedRows, importances: Array) -> tuple[Array, Array]:
    """Return the slots that occur, ascending, and float64[slots, 2]: their weighted sums of values and of squares."""
    capacity = 1 << 12
    while True:
        slots = np.empty(capacity, np.int64)
        moments = np.zeros((capacity, 2))
        count = _add_moments(rows, frozen(importances), empty_lookup(capacity), slots, moments)
        if count != ABSENT:
            order = np.argsort(slots[:count])
            return slots[order], moments[order]
        check_size(capacity + 1, 1)
        capacity *= 8


@kernel
def _add_moments(rows: HashedRows, importances: Array, lookup: Array, slots: Array, moments: Array) -> int:
    """Fill the outputs `lookup`, `slots` and `moments`. Return the number of slots, or ABSENT if they do not fit."""
    count = 0
    scratch = make_scratch(rows)
    for row in range(importances.size):
        for term in range(expand(rows, row, scratch)):
            slot, value = scratch.slots[unsigned(term)], scratch.values[unsigned(term)]
            place = place_of(lookup, slot)
            if lookup[place, 0] == ABSENT:
                if count == slots.size:
                    return ABSENT
                lookup[place, 0] = slot
                lookup[place, 1] = count
                slots[count] = slot
                count += 1
            moments[lookup[place, 1], 0] += importances[row] * value
            moments[lookup[place, 1], 1] += importances[row] * value * value
    return count


class Terms(NamedTuple):
    """The terms of consecutive rows. Row i has those from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: Array  # int64
    positions: Array  # uint32: where each term's slot is among the model's
    values: Array  # float32 or float64


def has_only_features(rows: HashedRows) -> bool:
    """Return whether the rows' terms are just their features, and so few enough to keep `locate_features` of."""
    return not len(rows.crosses) and not rows.constant


def locate_features(rows: HashedRows, lookup: Array) -> Terms:
    """Return the rows' features as terms. The model must have all their slots, as it has those of its training rows."""
    positions = frozen(_find_positions(rows.hashes, rows.mask, lookup))
    return Terms(rows.offsets, positions, rows.values if rows.values.size else rows.narrow_values)


def expand_blocks(rows: HashedRows, lookup: Array) -> Iterator[Terms]:
    """Yield the terms of a block of rows at a time, since interactions can have too many to hold at once."""
    step = max(_BLOCK_TERMS // rows.most_terms, 1)
    for start in range(0, len(rows.offsets) - 1, step):
        yield Terms(*map(frozen, _expand_block(rows, start, min(start + step, len(rows.offsets) - 1), lookup)))


def loss_and_gradient(
    blocks: Iterable[Terms], examples: Examples, bases: Array, model: LinearParameters, classifies: bool
) -> Array:
    """Return float64[slots + 2, margins]: the gradient by weight, then by intercept, then the loss.

    `blocks` hold the examples' terms, in order. Squares and deviances are halved.
    """
    weights = frozen(model.matrix())
    sums = np.zeros((len(weights) + 2, model.margins))
    loss = LOSS_CODES[model.loss], model.loss_parameter, classifies
    start = 0
    for terms in blocks:
        rows = slice(start, start + len(terms.offsets) - 1)
        by_row = examples.targets[rows], examples.weights[rows], bases[rows]
        _add_gradient(terms, *by_row, weights, frozen(model.intercepts), *loss, sums)
        start = rows.stop
    return sums


@kernel
def _find_positions(hashes: Array, mask: int, lookup: Array) -> Array:
    positions = np.empty(hashes.size, np.uint32)
    for entry in range(hashes.size):
        positions[entry] = max(position_of(lookup, signed(hashes[entry]) & mask), 0)  # in bounds, whatever happens
    return positions


@kernel
def _expand_block(rows: HashedRows, start: int, stop: int, lookup: Array) -> tuple[Array, Array, Array]:
    offsets = np.zeros(stop - start + 1, np.int64)
    positions = np.empty((stop - start) * rows.most_terms, np.uint32)
    values = np.empty(positions.size)
    scratch = make_scratch(rows)
    filled = 0
    for row in range(start, stop):
        for term in range(expand_to_positions(rows, row, scratch, lookup)):
            positions[unsigned(filled)] = scratch.slots[unsigned(term)]
            values[unsigned(filled)] = scratch.values[unsigned(term)]
            filled += 1
        offsets[row - start + 1] = filled
    return offsets, positions, values


@kernel
def _add_gradient(
    terms: Terms,
    targets: Array,
    importances: Array,
    bases: Array,
    weights: Array,  # float64[slots, margins]
    intercepts: Array,
    loss: int,
    alpha: float,
    classifies: bool,
    sums: Array,  # changed: as `loss_and_gradient` returns them
) -> None:
    """Add these rows' part to the sums. Each step takes a run of rows, so that the loop over losses vectorises."""
    offsets, positions, values = terms
    margins = intercepts.size
    slopes = np.empty(_RUN_ROWS)  # first the predictions
    losses = np.empty(_RUN_ROWS)  # first the labels
    for first in range(0, targets.size, _RUN_ROWS):
        count = min(_RUN_ROWS, targets.size - first)
        for margin in range(margins):
            for at in range(count):
                row = unsigned(first + at)
                total = 0.0
                for term in range(unsigned(offsets[row]), unsigned(offsets[first + at + 1])):
                    total += weights[positions[term], unsigned(margin)] * values[term]
                slopes[at] = total + intercepts[margin] + bases[row]
                losses[at] = label_for(targets[row], margin, margins, classifies)
            if loss == LOGISTIC:  # as a constant, so that the loop has no branch
                _replace_with_slopes_and_losses(LOGISTIC, alpha, slopes, losses, count)
            else:
                _replace_with_slopes_and_losses(loss, alpha, slopes, losses, count)
            by_intercept, total_loss = sums[-2, margin], sums[-1, margin]
            for at in range(count):
                row = unsigned(first + at)
                importance = importances[row] * (1.0 if loss == LOGISTIC else 0.5)
                slope = importance * slopes[at]
                for term in range(unsigned(offsets[row]), unsigned(offsets[first + at + 1])):
                    sums[positions[term], unsigned(margin)] += slope * values[term]
                by_intercept += slope
                total_loss += importance * losses[at]
            sums[-2, margin], sums[-1, margin] = by_intercept, total_loss


@inlined
def _replace_with_slopes_and_losses(loss: int, alpha: float, predictions: Array, labels: Array, count: int) -> None:
    for at in range(count):
        prediction, label = predictions[at], labels[at]
        predictions[at] = loss_derivative(loss, alpha, prediction, label)
        labels[at] = loss_value(loss, alpha, prediction, label)
