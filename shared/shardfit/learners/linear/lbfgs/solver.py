"""L-BFGS, one trial at a time. With an L1 penalty it is Andrew and Gao's OWL-QN (2007)."""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.linear.steps import LbfgsState

_HISTORY = 10  # pairs of a move and its change in the gradient
_ARMIJO = 1e-4  # a trial must gain this share of the decrease that the gradient predicts
_ROUNDING = 1e-15


def begin(point: Array) -> LbfgsState:
    """Return the state whose first trial is this point."""
    return LbfgsState(trial=point, point=point, gradient=0 * point, direction=0 * point)


def advance(state: LbfgsState, loss: float, gradient: Array, l1: Array) -> tuple[LbfgsState, bool]:
    """Take the smooth loss and its gradient at the trial point.

    Return the state with the next trial, and whether this one was accepted. `l1` has each coordinate's L1 penalty.
    """
    objective = loss + _dot(l1, np.abs(state.trial))
    move = state.trial - state.point
    moves, turns = state.moves, state.turns
    if state.objective is not None:
        expected_change = _dot(pseudo_gradient(state, l1), move)
        change = objective - state.objective
        if not change <= _ARMIJO * expected_change:
            # Backtrack to the minimum of a parabola, kept between a tenth and a half of the step.
            shortening = (
                min(max(expected_change / (2 * (expected_change - change)), 0.1), 0.5) if np.isfinite(change) else 0.1
            )
            return _with_next_trial(state.model_copy(update={"length": state.length * shortening}), l1), False
        turn = gradient - state.gradient
        if _dot(move, turn) > _ROUNDING * _dot(turn, turn):  # else the pair shows no positive curvature
            moves, turns = [*moves, move][-_HISTORY:], [*turns, turn][-_HISTORY:]
    reached = {"point": state.trial, "objective": objective, "gradient": gradient, "moves": moves, "turns": turns}
    state = state.model_copy(update=reached)
    steepest = -pseudo_gradient(state, l1)
    direction = _two_loop_recursion(steepest, moves, turns)
    # A weight at 0 may leave it only downhill. Holding the others to that too would slow them greatly.
    direction[(l1 > 0) & (state.point == 0) & (direction * steepest <= 0)] = 0
    return _with_next_trial(state.model_copy(update={"direction": direction, "length": 1.0}), l1), True


def pseudo_gradient(state: LbfgsState, l1: Array) -> Array:
    """Return the gradient at the best point of the whole objective, L1 penalty included. It is 0 at the optimum."""
    gradient = state.gradient
    point = state.point
    at_zero = np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0)
    return np.asarray(np.where(point == 0, at_zero, gradient + l1 * np.sign(point)))


def is_stuck(state: LbfgsState, l1: Array) -> bool:
    """Return whether the most that the next trial could gain is lost in rounding."""
    assert state.objective is not None
    return not -state.length * _dot(pseudo_gradient(state, l1), state.direction) > _ROUNDING * abs(state.objective)


def _with_next_trial(state: LbfgsState, l1: Array) -> LbfgsState:
    """Set the trial point along the direction. A weight with an L1 penalty stops at 0 and does not change sign."""
    trial = state.point + state.length * state.direction
    trial[(l1 > 0) & (trial * state.point < 0)] = 0
    return state.model_copy(update={"trial": trial})


def _two_loop_recursion(steepest: Array, moves: list[Array], turns: list[Array]) -> Array:
    """Multiply a direction by the inverse Hessian that the latest moves and their gradients estimate."""
    direction = steepest.copy()
    alphas = []
    curvatures = [_dot(move, turn) for move, turn in zip(moves, turns, strict=True)]
    for move, turn, curvature in zip(moves[::-1], turns[::-1], curvatures[::-1], strict=True):
        alphas.append(_dot(move, direction) / curvature)
        direction -= alphas[-1] * turn
    if moves:
        direction *= curvatures[-1] / _dot(turns[-1], turns[-1])
    for move, turn, curvature, alpha in zip(moves, turns, curvatures, alphas[::-1], strict=True):
        direction += (alpha - _dot(turn, direction) / curvature) * move
    return direction


def _dot(one: Array, other: Array) -> float:
    """Return a dot product without BLAS, whose result changes with its number of threads."""
    return float((one * other).sum())
