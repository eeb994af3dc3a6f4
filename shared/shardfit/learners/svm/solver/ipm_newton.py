"""The aggregator's side of the interior-point method. `ipm_rows` has the equations.

`gram` and `sums` are the totals of `InteriorPointRows.system`, so the last three rows of `gram` are right-hand sides.
"""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.svm.solver.linalg import solve_lower, solve_upper
from shardfit.learners.svm.steps import NewtonState

_TO_BOUNDARY = 0.99  # a step goes at most this share of the way to the nearest bound


def duality_gap(point: Array, gram: Array, sums: Array) -> float:
    """Return the duality gap as a share of the primal objective.

    Until Σyα is 0 the dual's bound holds only for the present intercept, so that sum counts towards the gap.
    """
    alphas, hinge, _, _ = sums
    weights = point[1:]
    of_alphas = gram[-3]
    primal, dual = weights @ weights / 2 + hinge, alphas - of_alphas[1:] @ of_alphas[1:] / 2
    return float(abs(primal - dual) + (1 + abs(point[0])) * abs(of_alphas[0])) / float(primal)


def factorise(gram: Array) -> Array | None:
    """Return the Cholesky factor of I₀ + GᵀDG, or None if rounding has left it without one."""
    matrix = gram[: gram.shape[1]].copy()
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + 1e-14) + (np.arange(len(matrix)) > 0))
    try:
        return np.linalg.cholesky(matrix) if np.isfinite(gram).all() else None
    except np.linalg.LinAlgError:
        return None


def predict(newton: NewtonState, lower: Array, gram: Array, sums: Array) -> tuple[NewtonState, Array]:
    """Return the state with this iteration's system, and the affine direction, which aims at a complementarity of 0."""
    side = gram[-3] + gram[-2] - np.append(0, newton.point[1:])
    known = {"lower": lower, "sides": np.stack([side, gram[-1]]), "complementarity": sums[2], "bounds": sums[3]}
    return newton.model_copy(update=known), _solve(lower, side)


def correct(newton: NewtonState, side: Array, terms: Array, steepness: float) -> tuple[Array, float]:
    """Return the corrected direction and its target, which is lower the further the affine direction could go."""
    assert newton.lower is not None
    assert newton.sides is not None
    length = 1 / max(steepness, 1)
    current = newton.complementarity
    predicted = max(current + length * terms[0] + length * length * terms[1], 0)
    target = float(min(predicted / current, 1) ** 3 * current / newton.bounds)
    return _solve(newton.lower, newton.sides[0] + target * newton.sides[1] + side), target


def step_length(steepness: float) -> float:
    """Return how far to go along a direction, given the inverse of the longest feasible step."""
    return min(1.0, _TO_BOUNDARY / max(steepness, _TO_BOUNDARY))


def _solve(lower: Array, side: Array) -> Array:
    return solve_upper(lower, solve_lower(lower, side[:, None]))[:, 0]
