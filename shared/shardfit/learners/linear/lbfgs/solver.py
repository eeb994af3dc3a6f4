"""L-BFGS, one trial at a time. With an L1 penalty it is Andrew and Gao's OWL-QN (2007)."""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.linear.steps import Descent

_MEMORY = 10
_SUFFICIENT = 1e-4  # of the decrease that the slope promises
_ROUNDING = 1e-15


def begin(point: Array) -> Descent:
    return Descent(trial=point, point=point, gradient=0 * point, direction=0 * point)


def advance(descent: Descent, loss: float, gradient: Array, l1: Array) -> tuple[Descent, bool]:
    """From the smooth loss at the trial and its gradient to the next trial, and whether this one was accepted."""
    objective, move = loss + _dot(l1, np.abs(descent.trial)), descent.trial - descent.point
    moves, turns = descent.moves, descent.turns
    if descent.objective is not None:
        promised, gained = _dot(slopes(descent, l1), move), objective - descent.objective
        if not gained <= _SUFFICIENT * promised:
            shortening = min(max(promised / (2 * (promised - gained)), 0.1), 0.5) if np.isfinite(gained) else 0.1
            return _aim(descent.model_copy(update={"length": descent.length * shortening}), l1), False
        if _dot(move, turn := gradient - descent.gradient) > _ROUNDING * _dot(turn, turn):
            moves, turns = [*moves, move][-_MEMORY:], [*turns, turn][-_MEMORY:]
    reached = {"point": descent.trial, "objective": objective, "gradient": gradient, "moves": moves, "turns": turns}
    descent = descent.model_copy(update=reached)
    steepest = -slopes(descent, l1)
    direction = _bend(steepest, moves, turns)
    # A weight at 0 may leave it only downhill. Holding the others to that too would slow them greatly.
    direction[(l1 > 0) & (descent.point == 0) & (direction * steepest <= 0)] = 0
    return _aim(descent.model_copy(update={"direction": direction, "length": 1.0}), l1), True


def slopes(descent: Descent, l1: Array) -> Array:
    """Of the whole objective at the best point. All are 0 at the optimum."""
    gradient, point = descent.gradient, descent.point
    at_zero = np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0)
    return np.asarray(np.where(point == 0, at_zero, gradient + l1 * np.sign(point)))


def is_stuck(descent: Descent, l1: Array) -> bool:
    """Whether the next trial could gain no more than rounding hides."""
    assert descent.objective is not None
    return not -descent.length * _dot(slopes(descent, l1), descent.direction) > _ROUNDING * abs(descent.objective)


def _aim(descent: Descent, l1: Array) -> Descent:
    trial = descent.point + descent.length * descent.direction
    trial[(l1 > 0) & (trial * descent.point < 0)] = 0
    return descent.model_copy(update={"trial": trial})


def _bend(steepest: Array, moves: list[Array], turns: list[Array]) -> Array:
    """Times the inverse of the curvature that the latest moves have shown."""
    direction, shares = steepest.copy(), []
    curvatures = [_dot(move, turn) for move, turn in zip(moves, turns, strict=True)]
    for move, turn, curvature in zip(moves[::-1], turns[::-1], curvatures[::-1], strict=True):
        shares.append(_dot(move, direction) / curvature)
        direction -= shares[-1] * turn
    if moves:
        direction *= curvatures[-1] / _dot(turns[-1], turns[-1])
    for move, turn, curvature, share in zip(moves, turns, curvatures, shares[::-1], strict=True):
        direction += (share - _dot(turn, direction) / curvature) * move
    return direction


def _dot(one: Array, other: Array) -> float:
    """Not by BLAS, whose result changes with its threads."""
    return float((one * other).sum())
