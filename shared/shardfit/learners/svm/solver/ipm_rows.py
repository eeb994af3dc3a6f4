"""The rows' side of Mehrotra's interior-point method, for one margin.

With the factor G, whose first column is 1, a point u gives the decision values Gu. The conditions of the optimum are

    u[1:] = Gᵀ(yα)[1:]     Σyα = 0     y·Gu - 1 = surplus - slack     α·surplus = 0     (C - α)·slack = 0

Newton's step for them reduces to (I₀ + GᵀDG)Δu = Gᵀy(α + Dz) - I₀u, where I₀ is the identity but for the intercept,
and then Δα = D(z - y·GΔu). That is PSVM's use of Woodbury's identity, with the intercept as one more unknown.
"""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.svm.solver.linalg import weighted_gram

_FIRST_SHARE = 0.3  # α begins at this share of C. Most end at 0, and a half takes a tenth more iterations.
_SMOOTHING = 0.1  # of the hinge, in units of the margin
_CLEAR_OF_THE_MARGIN = 0.01
# A row that adds this much to the trace of GᵀDG may do so in float32: it cannot underflow, and its rounding is small
# beside I₀. That only bends the direction a little, since the right-hand sides and the duality gap stay exact.
_COARSE_INFLUENCES = 1e-15, 4.0


class InteriorPointRows:
    """The variables of one shard's rows.

    `factor` is float64[rows, 1 + rank]. `signs` holds each row's y, and `bounds` its C.
    """

    def __init__(self, factor: Array, signs: Array, bounds: Array) -> None:
        self._factor = factor
        self._squared_norms = np.einsum("ij,ij->i", factor, factor)
        self._signs = signs
        self._bounds = bounds
        # α and C - α, and what each is complementary to. C - α is kept, since it would cancel near the bound.
        self._primal = np.outer([_FIRST_SHARE, 1 - _FIRST_SHARE], bounds)
        self._dual = np.ones_like(self._primal)
        self.values = np.zeros(len(signs))
        self._weigh_rows()

    @property
    def coefficients(self) -> Array:
        """float64[rows]: yα, without the traces that the barrier leaves in rows that are not support vectors."""
        return np.where(self._shortfall > -_CLEAR_OF_THE_MARGIN, self._signs * self._primal[0], 0.0)

    def system(self) -> tuple[Array, Array]:
        """Return these rows' part of the Newton system.

        That is GᵀDG with three right-hand sides as further rows, and the sums of α, of the hinge loss, of
        complementarity and of 2C.
        """
        alpha, headroom = self._primal
        sides = [alpha, self._weights * self._shortfall, self._weights * self._bounds * (1 / alpha - 1 / headroom)]
        sums = alpha.sum(), (self._bounds * np.maximum(self._shortfall, 0)).sum(), (self._primal * self._dual).sum()
        influences = self._weights * self._squared_norms
        is_coarse = (_COARSE_INFLUENCES[0] < influences) & (influences < _COARSE_INFLUENCES[1])
        gram = weighted_gram(self._factor, self._weights, [self._signs * side for side in sides], is_coarse)
        return gram, np.array([*sums, 2 * self._bounds.sum()])

    def predict(self, direction: Array) -> None:
        """Compute each variable's change along the affine direction."""
        self._set_changes(direction, np.zeros_like(self._primal))
        self._second_order = self._primal_change * self._dual_change

    def correction(self) -> tuple[Array, Array]:
        """Return the corrector's right-hand side, and complementarity's coefficients in the step's length and its
        square.
        """
        scaled = self._second_order / self._primal
        # Not `@`, which holds the GIL when its result is short, however long the sums are.
        side = np.dot(self._signs * self._weights * (scaled[1] - scaled[0]), self._factor)
        linear = (self._primal * self._dual_change + self._dual * self._primal_change).sum()
        return side, np.array([linear, self._second_order.sum()])

    def correct(self, direction: Array, target: float) -> None:
        """Compute each variable's change along the corrected direction.

        Each row's target is in proportion to its bound, so that a weight acts as that many rows would.
        """
        self._set_changes(direction, target * self._bounds - self._second_order)

    def steepness(self) -> float:
        """Return one over the longest step that keeps every variable positive."""
        changes = self._primal_change / self._primal, self._dual_change / self._dual
        return -min(float(change.min(initial=0)) for change in changes)

    def advance(self, length: float) -> None:
        """Move every variable this far along its change."""
        self._primal = self._primal + length * self._primal_change
        self._dual = self._dual + length * self._dual_change
        self.values = self.values + length * self._value_change
        self._weigh_rows()

    def curvature(self) -> Array:
        """Return these rows' part of the smoothed loss's Hessian, from which leave-one-out values follow."""
        return weighted_gram(self._factor, smoothed_curvatures(self._shortfall, self._bounds), [])

    def _weigh_rows(self) -> None:
        self._shortfall = 1 - self._signs * self.values
        self._weights = 1 / (self._dual / self._primal).sum(axis=0)

    def _set_changes(self, direction: Array, targets: Array) -> None:
        self._value_change = self._factor @ direction
        scaled_targets = targets / self._primal
        change = self._weights * (
            self._shortfall + scaled_targets[0] - scaled_targets[1] - self._signs * self._value_change
        )
        self._primal_change = np.stack([change, -change])
        self._dual_change = scaled_targets - self._dual * (1 + self._primal_change / self._primal)


def smoothed_curvatures(shortfalls: Array, bounds: Array) -> Array:
    """Return each row's second derivative of the hinge loss with its corner rounded."""
    curvatures: Array = bounds / (4 * _SMOOTHING) / np.square(1 + np.square(shortfalls / (2.5 * _SMOOTHING)))
    return curvatures
