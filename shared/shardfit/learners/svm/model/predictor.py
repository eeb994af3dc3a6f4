"""Decision values, and probabilities where the model was calibrated."""

from collections.abc import Callable

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import unit_weights
from shardfit.errors import InvalidInputError
from shardfit.learners.metrics.evaluator import inverse_link, log_losses
from shardfit.learners.parameters import Link
from shardfit.learners.svm.features import code_rows
from shardfit.learners.svm.kernels import Vectors, blocks_of, weighted_kernel_sums
from shardfit.learners.svm.model.parameters import SvmParameters
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows
from shardfit.messages.sparse import SparseColumn


class SvmPredictor:
    def __init__(self, parameters: SvmParameters, task: Task) -> None:
        self.link: Link = "decision" if task.classes else "identity"
        self.explained: list[str] = []
        self.calibrate: Callable[[Array], Array] | None = self._calibrate if parameters.calibration else None
        self._parameters = parameters
        self._blocks = [*blocks_of(parameters.vectors, parameters.kernel)]
        self._odds_link: Link = "logistic" if len(parameters.intercepts) == 1 else "one_against_all"

    def margins(self, rows: Rows) -> Array:
        return self.margins_of(code_rows(rows, self._parameters.coding))

    def margins_of(self, rows: SparseColumn) -> Array:
        """Return float64[margins, rows] for rows that are already coded."""
        parameters = self._parameters
        sums = weighted_kernel_sums(
            Vectors.of(rows, parameters.kernel), self._blocks, parameters.matrix(), parameters.kernel
        )
        if not np.isfinite(sums).all():
            raise InvalidInputError("a row is so large that its polynomial kernel overflows")
        return np.asarray(sums + parameters.intercepts[:, None])

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        if self.link != "decision":
            return {}
        losses = {"hinge": np.maximum(1 - signs_for(targets, len(margins)) * margins, 0).sum(axis=0)}
        if self.calibrate:
            weights = unit_weights(len(targets))
            losses["logloss"] = log_losses(self._odds_link, self._log_odds(margins), targets, weights)
        return losses

    def explain(self, rows: Rows) -> Array:
        raise InvalidInputError("only trees give contributions")

    def _log_odds(self, margins: Array) -> Array:
        slopes, offsets = np.array(self._parameters.calibration).T[:, :, None]
        return np.asarray(slopes * margins + offsets)

    def _calibrate(self, margins: Array) -> Array:
        return inverse_link(self._odds_link, self._log_odds(margins))


def signs_for(targets: Array, margins: int) -> Array:
    """Return float64[margins, rows]: 1 where a row is of the margin's own class, and otherwise -1."""
    own_classes = np.arange(margins)[:, None] if margins > 1 else np.ones((1, 1))
    return np.where(targets == own_classes, 1.0, -1.0)
