"""Decision values, and probabilities where the model was calibrated."""

from collections.abc import Callable

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import unit_weights
from shardfit.errors import InvalidInputError
from shardfit.learners.metrics import inverse_link, row_errors
from shardfit.learners.parameters import Link
from shardfit.learners.svm.features import code_rows
from shardfit.learners.svm.kernels import Vectors, blocks_of, weigh
from shardfit.learners.svm.model.parameters import Machine
from shardfit.messages.rows import Rows
from shardfit.messages.sparse import SparseColumn


class SvmPredictor:
    link: Link = "decision"

    def __init__(self, machine: Machine) -> None:
        self.explained: list[str] = []
        self.calibrate: Callable[[Array], Array] | None = self._calibrate if machine.calibration else None
        self._machine = machine
        self._blocks = [*blocks_of(machine.vectors, machine.kernel)]
        self._odds_link: Link = "logistic" if len(machine.intercepts) == 1 else "one_against_all"

    def margins(self, rows: Rows) -> Array:
        return self.margins_of(code_rows(rows, self._machine.coding))

    def margins_of(self, rows: SparseColumn) -> Array:
        machine = self._machine
        sums = weigh(Vectors.of(rows, machine.kernel), self._blocks, machine.matrix(), machine.kernel)
        if not np.isfinite(sums).all():
            raise InvalidInputError("a row is so large that its polynomial kernel overflows")
        return np.asarray(sums + machine.intercepts[:, None])

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        losses = {"hinge": np.maximum(1 - signs_for(targets, len(margins)) * margins, 0).sum(axis=0)}
        if self.calibrate:
            errors = row_errors(self._odds_link, self._log_odds(margins), targets, unit_weights(len(targets)), 0.0)
            losses["logloss"] = errors["logloss"]
        return losses

    def explain(self, rows: Rows) -> Array:
        raise InvalidInputError("only trees give contributions")

    def _log_odds(self, margins: Array) -> Array:
        slopes, offsets = np.array(self._machine.calibration).T[:, :, None]
        return np.asarray(slopes * margins + offsets)

    def _calibrate(self, margins: Array) -> Array:
        return inverse_link(self._odds_link, self._log_odds(margins))


def signs_for(targets: Array, margins: int) -> Array:
    """float64[margins, rows]: 1 for a margin's own class, and otherwise -1."""
    return np.where(targets == (np.arange(margins)[:, None] if margins > 1 else np.ones((1, 1))), 1.0, -1.0)
