"""An online learner in memory, and the averaging of several."""

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.learners.linear.features.terms import HashedRows
from shardfit.learners.linear.losses import LOSS_CODES, row_losses
from shardfit.learners.linear.model.weights import STATE_SIZE, LinearParameters, OnlineState
from shardfit.learners.linear.online.updates import (
    CELL_SIZE,
    CONTRACTION,
    GRAVITY,
    SQUARES,
    WEIGHT,
    UpdateRule,
    apply_penalties,
    find_used,
    learn_rows,
    set_ftrl_weights,
)
from shardfit.learners.linear.settings import LinearSettings
from shardfit.learners.parameters import REGRESSION_LINKS


def update_rule(settings: LinearSettings, weights: LinearParameters) -> UpdateRule:
    l1, l2 = settings.penalties()
    return UpdateRule(
        is_ftrl=weights.solver == "ftrl",
        loss=LOSS_CODES[weights.loss],
        alpha=weights.quantile_alpha,
        classifies=weights.link not in REGRESSION_LINKS,
        learning_rate=float(settings.learning_rate or 0),
        beta=float(settings.beta or 0),
        l1=float(l1),
        l2=float(l2),
    )


class OnlineLearner:
    """A dense table of weights that learns from rows one at a time."""

    def __init__(self, settings: LinearSettings, start: LinearParameters) -> None:
        assert start.online
        online = start.online
        self._start = start
        self._rule = update_rule(settings, start)
        self._cells = np.zeros((1 << start.coding.bits, start.margins, CELL_SIZE))
        self._cells[start.slots, :, :STATE_SIZE] = online.lanes.reshape(-1, start.margins, STATE_SIZE)
        self._table = self._cells.reshape(-1)
        self._totals = online.totals.reshape(-1, 2).copy()
        self._shared = np.array([*online.label_range, online.gravity, online.contraction])

    def learn(self, rows: HashedRows, targets: Array, importances: Array, bases: Array) -> Array:
        """Learn the rows in order. Return float64[margins, rows], each predicted before its row was learned.

        A row whose target is NaN is only predicted.
        """
        by_row = frozen(targets), frozen(importances), frozen(bases)
        return learn_rows(rows, *by_row, self._rule, self._table, self._totals, self._shared)

    def losses(self, margins: Array, targets: Array) -> Array:
        """Return each row's loss as Vowpal Wabbit counts it. With over two classes, that is 1 for a wrong class."""
        if len(margins) > 1:
            return np.asarray(margins.argmax(axis=0) != targets, np.float64)
        return row_losses(self._rule.loss, self._rule.alpha, margins, frozen(targets), self._rule.classifies)

    def end_pass(self) -> None:
        """Apply any pending penalties to the weights."""
        if self._shared[GRAVITY] or self._shared[CONTRACTION] < 1:
            apply_penalties(self._table, self._shared)

    def weights(self) -> LinearParameters:
        """Return the parameters as they stand, with only the slots that have been learned."""
        slots = np.flatnonzero(find_used(self._table, self._start.margins))
        low, high, gravity, contraction = self._shared.tolist()
        lanes = self._cells[slots, :, :STATE_SIZE].ravel()
        online = OnlineState(
            lanes=lanes,
            totals=self._totals.flatten(),
            label_range=(low, high),
            gravity=gravity,
            contraction=contraction,
        )
        return with_state(self._start, slots, online)


def with_state(weights: LinearParameters, slots: Array, online: OnlineState) -> LinearParameters:
    """Return a copy with this online state, and with the weights that it gives after its pending penalties."""
    raw = online.lanes[WEIGHT::STATE_SIZE]
    values = np.sign(raw) * np.maximum(np.abs(raw) - online.gravity, 0) * online.contraction
    return weights.model_copy(update={"slots": frozen(slots), "values": frozen(values), "online": online})


def weigh_for_averaging(lanes: Array) -> Array:
    """Return float64[cells, STATE_SIZE + 1]: a replica's state times its sum of squared gradients, then that sum.

    Adding these over the replicas lets `average` weigh each replica by how much it has learned of each weight.
    """
    lanes = lanes.reshape(-1, STATE_SIZE)
    return np.column_stack([lanes * lanes[:, SQUARES, None], lanes[:, SQUARES]])


def average(sums: Array, rule: UpdateRule) -> Array:
    """Return the replicas' average state, flat, given the sum of their `weigh_for_averaging`."""
    sums = sums.reshape(-1, STATE_SIZE + 1)
    lanes = sums[:, :STATE_SIZE] / np.where(sums[:, STATE_SIZE:] > 0, sums[:, STATE_SIZE:], 1)
    if rule.is_ftrl:
        set_ftrl_weights(lanes, rule)
    return lanes.ravel()
