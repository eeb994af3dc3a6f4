"""What L-BFGS asks of a shard's rows: which slots they have, and the gradient of their loss."""

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import kernel, unsigned
from shardfit.compute.lookup import ABSENT, empty_lookup, place_of
from shardfit.errors import TooLargeError
from shardfit.learners.linear.features.terms import HashedRows, expand, make_scratch
from shardfit.learners.linear.losses import LOGISTIC, label_for, loss_derivative, loss_value
from shardfit.learners.linear.model.predictor import expand_to_positions, weighted_sum

MAX_WEIGHTS = 1 << 24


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


@kernel
def loss_and_gradient(
    rows: HashedRows,
    targets: Array,
    importances: Array,
    bases: Array,
    lookup: Array,
    weights: Array,
    intercepts: Array,
    loss: int,
    alpha: float,
    classifies: bool,
) -> Array:
    """Return float64[slots + 2, margins]: the gradient by weight, then by intercept, then the loss.

    `weights` is float64[slots, margins], and `lookup` finds a slot's row of it. Squares and deviances are halved.
    """
    sums = np.zeros((len(weights) + 2, intercepts.size))
    scratch = make_scratch(rows)
    for row in range(targets.size):
        count = expand_to_positions(rows, row, scratch, lookup)
        importance = importances[row] * (1.0 if loss == LOGISTIC else 0.5)
        for margin in range(intercepts.size):
            prediction = weighted_sum(scratch, count, weights, margin) + intercepts[margin] + bases[row]
            label = label_for(targets[row], margin, intercepts.size, classifies)
            slope = importance * loss_derivative(loss, alpha, prediction, label)
            for term in range(count):
                sums[unsigned(scratch.slots[unsigned(term)]), unsigned(margin)] += (
                    slope * scratch.values[unsigned(term)]
                )
            sums[-2, margin] += slope
            sums[-1, margin] += importance * loss_value(loss, alpha, prediction, label)
    return sums
