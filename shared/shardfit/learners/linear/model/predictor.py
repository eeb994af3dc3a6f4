"""Margins from fixed weights."""

from collections.abc import Callable

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import inlined, kernel, unsigned
from shardfit.compute.lookup import ABSENT, lookup_of, position_of
from shardfit.errors import InvalidInputError
from shardfit.learners.features import read_offsets
from shardfit.learners.linear.features.hasher import FeatureHasher
from shardfit.learners.linear.features.terms import HashedRows, Scratch, expand, make_scratch
from shardfit.learners.linear.losses import LOSS_CODES, row_losses
from shardfit.learners.linear.model.weights import LOG_LOSSES, LinearParameters
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows

_OWN_METRICS = {"hinge": "hinge", "quantile": "pinball"} | dict.fromkeys(LOG_LOSSES, "deviance")


class LinearPredictor:
    calibrate: Callable[[Array], Array] | None = None

    def __init__(self, weights: LinearParameters, task: Task) -> None:
        self.link = weights.link
        self.explained: list[str] = []
        self.lookup = lookup_of(weights.slots)
        self._weights = weights
        self._task = task
        self._hasher = FeatureHasher(weights.coding, task)

    def margins(self, rows: Rows) -> Array:
        return self.margins_of(self._hasher.hash(rows), read_offsets(rows, self._task))

    def margins_of(self, rows: HashedRows, bases: Array) -> Array:
        """Return float64[margins, rows] for rows that are already hashed."""
        weights = self._weights
        margins: Array = (
            _predict_margins(rows, self.lookup, frozen(weights.matrix())) + weights.intercepts[:, None] + bases
        )
        return np.clip(margins, *weights.online.label_range) if weights.online and not self._task.classes else margins

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        loss = self._weights.loss
        if loss not in _OWN_METRICS or (loss in LOG_LOSSES and LOG_LOSSES[loss].exclude(targets).any()):
            return {}
        alpha = self._weights.loss_parameter
        classifies = bool(self._task.classes)
        return {_OWN_METRICS[loss]: row_losses(LOSS_CODES[loss], alpha, margins, frozen(targets), classifies)}

    def explain(self, rows: Rows) -> Array:
        raise InvalidInputError("only trees give contributions: `shardfit describe` lists a linear model's weights")


@inlined
def expand_to_positions(rows: HashedRows, row: int, scratch: Scratch, lookup: Array) -> int:
    """As `expand`, but write each slot's position in the model, and drop the terms whose slots it lacks."""
    kept = 0
    for term in range(expand(rows, row, scratch)):
        position = position_of(lookup, scratch.slots[unsigned(term)])
        scratch.slots[unsigned(kept)], scratch.values[unsigned(kept)] = position, scratch.values[unsigned(term)]
        kept += position != ABSENT
    return kept


@inlined
def weighted_sum(scratch: Scratch, count: int, weights: Array, margin: int) -> float:
    """Return one margin's dot product with the terms that `expand_to_positions` wrote."""
    total = 0.0
    for term in range(count):
        total += weights[unsigned(scratch.slots[unsigned(term)]), unsigned(margin)] * scratch.values[unsigned(term)]
    return total


@kernel
def _predict_margins(rows: HashedRows, lookup: Array, weights: Array) -> Array:
    """Return float64[margins, rows], without intercepts. `weights` is float64[slots, margins]."""
    margins = np.empty((weights.shape[1], rows.offsets.size - 1))
    scratch = make_scratch(rows)
    for row in range(margins.shape[1]):
        count = expand_to_positions(rows, row, scratch, lookup)
        for margin in range(len(margins)):
            margins[margin, row] = weighted_sum(scratch, count, weights, margin)
    return margins
