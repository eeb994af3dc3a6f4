"""Vowpal Wabbit's two online updates: its default, which is adaptive, normalised and aware of importance, and FTRL.

A table has a cell of four numbers for each slot and margin. Terms are taken one by one, since two may share a slot. A
row's sums are float32, as Vowpal Wabbit's are, since over thousands of terms their rounding shows.
"""

import math
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, kernel, prefetch, unsigned
from shardfit.learners.linear.features.terms import HashedRows, expand, make_scratch
from shardfit.learners.linear.losses import LOGISTIC, importance_aware_step, label_for, loss_derivative, loss_value

CELL_SIZE = 4
# A cell holds the weight, its sum of squared gradients, the largest value seen, and its current learning rate.
WEIGHT, SQUARES, SCALE, RATE = range(CELL_SIZE)
LINEAR = SCALE  # FTRL's z
# `shared` holds the range to which predictions are clipped, and the pending L1 and L2 penalties.
LOW, HIGH, GRAVITY, CONTRACTION = range(4)

_LEAST_VALUE = 1.084202e-19  # as in Vowpal Wabbit
_LEAST_LOG_LOSS = 2.0**-24  # its float32 takes less for none
_LEAST_SQUARE = 1e-200


class UpdateRule(NamedTuple):
    """The settings that the kernels need."""

    is_ftrl: bool
    loss: int  # one of LOSS_CODES
    alpha: float  # of the quantile loss
    classifies: bool
    learning_rate: float
    beta: float
    l1: float
    l2: float


@kernel
def learn_rows(
    rows: HashedRows,
    targets: Array,  # NaN where a row is only predicted
    importances: Array,
    bases: Array,
    rule: UpdateRule,
    table: Array,  # changed: float64[slots * margins * CELL_SIZE]
    totals: Array,  # changed: float64[margins, 2]
    shared: Array,  # changed: LOW, HIGH, GRAVITY and CONTRACTION
) -> Array:
    """Learn the rows in order. Return float64[margins, rows]: predictions, each from before its row was learned."""
    margins = len(totals)
    scratch = make_scratch(rows)
    predictions = np.empty((margins, targets.size))
    cells = scratch.slots
    values = scratch.values
    rates = np.empty(values.size)
    shares = np.empty(values.size)
    for row in range(targets.size):
        count = expand(rows, row, scratch)
        importance = importances[row]
        for term in range(count):
            cells[unsigned(term)] *= margins * CELL_SIZE
            prefetch(table, cells[unsigned(term)])
        for margin in range(margins):
            first = margin * CELL_SIZE
            total = bases[row]
            total = _add_terms(table, cells, values, count, first, total, shared[GRAVITY]) * shared[CONTRACTION]
            label = label_for(targets[row], margin, margins, rule.classifies)
            clipped_before = min(max(total, shared[LOW]), shared[HIGH])
            if not math.isnan(targets[row]):
                shared[LOW], shared[HIGH] = min(shared[LOW], label), max(shared[HIGH], label)
            clipped = min(max(total, shared[LOW]), shared[HIGH])
            # As in Vowpal Wabbit, the label widens the range in time for sgd's prediction, but not for FTRL's.
            predictions[margin, row] = clipped_before if rule.is_ftrl else clipped
            if math.isnan(targets[row]) or not importance > 0:
                continue
            slope = loss_derivative(rule.loss, rule.alpha, clipped, label)
            loss = loss_value(rule.loss, rule.alpha, clipped, label)
            if rule.is_ftrl:
                _ftrl_update(table, cells, values, count, first, slope * importance, rule)
            elif (
                loss > (_LEAST_LOG_LOSS if rule.loss == LOGISTIC else 0) and slope * slope * importance > _LEAST_SQUARE
            ):
                square = slope * slope * importance
                response, norm = _adapt_rates(table, cells, values, count, first, square, rates, shares)
                totals[margin, 0] += importance
                totals[margin, 1] += importance * norm
                if response > 0:
                    damping = math.sqrt(totals[margin, 0] / totals[margin, 1])
                    rate = rule.learning_rate * importance
                    step = importance_aware_step(rule.loss, rule.alpha, clipped, label, rate, response * damping)
                    _sgd_update(table, cells, values, count, first, _penalise(step, slope, rule, shared) * damping)
                if shared[CONTRACTION] < 1e-9 or shared[GRAVITY] > 1e3:
                    apply_penalties(table, shared)
    return predictions


@inlined
def _soft_threshold(weight: float, gravity: float) -> float:
    return math.copysign(max(abs(weight) - gravity, 0.0), weight)


@inlined
def _add_terms(
    table: Array, cells: Array, values: Array, count: int, first: int, total: float, gravity: float
) -> float:
    """Return `total` plus the row's terms times their weights.

    Here and below, `cells[term] + first` is the index in `table` of the term's cell for the margin at hand.
    """
    added = np.float32(total)
    for term in range(count):
        weight = table[unsigned(cells[unsigned(term)] + first)]
        added += np.float32((_soft_threshold(weight, gravity) if gravity else weight) * values[unsigned(term)])
    return 0.0 if math.isnan(added) else float(added)


@inlined
def _adapt_rates(
    table: Array, cells: Array, values: Array, count: int, first: int, square: float, rates: Array, shares: Array
) -> tuple[float, float]:
    """Set each weight's rate. Return how far a step of 1 moves the prediction, and the row's normalised norm.

    `rates` and `shares` are scratch space. Through them the roots and divisions have a loop of their own, which
    vectorises.
    """
    for term in range(count):
        cell = cells[unsigned(term)] + first
        size = _size_of(values[unsigned(term)])
        squares = table[unsigned(cell + SQUARES)] + square * size * size
        scale = table[unsigned(cell + SCALE)]
        if size > scale:
            table[unsigned(cell + WEIGHT)] *= scale / size
            table[unsigned(cell + SCALE)] = scale = size
        table[unsigned(cell + SQUARES)] = squares
        rates[unsigned(term)] = squares
        shares[unsigned(term)] = scale
    for term in range(count):
        root = math.sqrt(rates[unsigned(term)])
        rate = 1.0 / (shares[unsigned(term)] * root)
        share = _size_of(values[unsigned(term)]) * rate * root  # size / scale, without another division
        rates[unsigned(term)] = rate
        shares[unsigned(term)] = share * share
    response = np.float32(0)
    norm = 0.0
    for term in range(count):
        size = _size_of(values[unsigned(term)])
        table[unsigned(cells[unsigned(term)] + first + RATE)] = rates[unsigned(term)]
        response = response + np.float32(size * size * rates[unsigned(term)])
        norm = norm + shares[unsigned(term)]
    return float(response), norm


@inlined
def _size_of(value: float) -> float:
    return max(abs(value), _LEAST_VALUE)


@inlined
def _penalise(step: float, slope: float, rule: UpdateRule, shared: Array) -> float:
    """Add a step's penalties to the pending ones, and return the step adjusted for them.

    Penalties gather in two numbers, so that a row costs only its own terms.
    """
    if (rule.l1 > 0 or rule.l2 > 0) and abs(step) > 1e-8:
        if abs(slope) > 1e-8:
            shared[CONTRACTION] *= min(max(1.0 + rule.l2 * step / slope, 1e-10), 1.0)
            shared[GRAVITY] += max(-rule.l1 * step / slope, 0.0)
        step /= shared[CONTRACTION]
    return step


@inlined
def _sgd_update(table: Array, cells: Array, values: Array, count: int, first: int, step: float) -> None:
    for term in range(count):
        cell = cells[unsigned(term)] + first
        table[unsigned(cell + WEIGHT)] += step * values[unsigned(term)] * table[unsigned(cell + RATE)]


@inlined
def _ftrl_weight(linear: float, root: float, rule: UpdateRule) -> float:
    """Return FTRL's weight, given its z and the root of its sum of squared gradients."""
    curvature = rule.l2 + (rule.beta + root) / rule.learning_rate
    return -_soft_threshold(linear, rule.l1) / curvature if abs(linear) > rule.l1 and curvature > 0 else 0.0


@inlined
def _ftrl_update(
    table: Array, cells: Array, values: Array, count: int, first: int, slope: float, rule: UpdateRule
) -> None:
    for term in range(count):
        cell = cells[unsigned(term)] + first
        gradient = slope * values[unsigned(term)]
        before = table[unsigned(cell + SQUARES)]
        squares = before + gradient * gradient
        root = math.sqrt(squares)
        pull = table[unsigned(cell + WEIGHT)] * (root - math.sqrt(before)) / rule.learning_rate
        linear = table[unsigned(cell + LINEAR)] + gradient - pull
        table[unsigned(cell + SQUARES)] = squares
        table[unsigned(cell + LINEAR)] = linear
        table[unsigned(cell + WEIGHT)] = _ftrl_weight(linear, root, rule)


@kernel
def set_ftrl_weights(lanes: Array, rule: UpdateRule) -> None:
    """Set each weight in float64[cells, 3] from the cell's other two numbers."""
    for cell in range(len(lanes)):
        lanes[cell, WEIGHT] = _ftrl_weight(lanes[cell, LINEAR], math.sqrt(lanes[cell, SQUARES]), rule)


@kernel
def apply_penalties(table: Array, shared: Array) -> None:
    """Apply the pending penalties to every weight, and clear them."""
    for cell in range(0, table.size, CELL_SIZE):
        if table[cell] != 0:  # so that untouched pages stay unallocated
            table[cell] = _soft_threshold(table[cell], shared[GRAVITY]) * shared[CONTRACTION]
    shared[GRAVITY], shared[CONTRACTION] = 0.0, 1.0


@kernel
def find_used(table: Array, margins: int) -> Array:
    """Return bool[slots]: whether any of a slot's weights has had a gradient."""
    used = np.zeros(table.size // (CELL_SIZE * margins), np.bool_)
    for slot in range(used.size):
        for cell in range(slot * margins * CELL_SIZE, (slot + 1) * margins * CELL_SIZE, CELL_SIZE):
            if table[cell + SQUARES] != 0:
                used[slot] = True
    return used
