"""Losses: their gradients in fixed point, and the bounds that set the fixed point."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shardfit._jit import inlined, kernel
from shardfit.learners._numerics import decay, log_loss
from shardfit.messages._arrays import Array
from shardfit.messages._models import Task


@dataclass(frozen=True)
class Standing:
    """What is known of the training rows when a tree begins."""

    weight: float
    loss: float  # at least their summed loss before the latest change of margins
    largest_change: float


Triple = tuple[float, float, float]  # for gradients, hessians and losses

_BLOCK_ROWS = 512


class Loss(Protocol):
    error_name: str  # of its sum in a Tally

    def base_margin(self, mean_target: float) -> float: ...

    def bounds(self, standing: Standing) -> Triple:
        """Upper bounds on the sums of all rows' weighted magnitudes."""

    @property
    def differentiate(self) -> Callable[[Array, Array, Array, Triple, Array], int]:
        """A kernel of margins, targets, weights and scales. It fills `pairs`, which is int64[2 * rows] of
        gradient, hessian, gradient..., and returns the summed loss. All are weighted, and in fixed point."""


@inlined
def _fix(value: float) -> int:
    return np.int64(np.rint(value))  # type: ignore[return-value]


@inlined
def _store_pair(pairs: Array, row: int, gradient: float, hessian: float) -> None:
    pairs[2 * row] = _fix(gradient)
    # At least 1, so a bin is empty exactly when its hessian is 0, and no leaf divides by 0.
    pairs[2 * row + 1] = _fix(max(hessian, 1.0))


@kernel
def _differentiate_squared(margins: Array, targets: Array, weights: Array, scales: Triple, pairs: Array) -> int:
    gradient_scale, hessian_scale, loss_scale = scales
    loss = 0
    for row in range(margins.size):
        residual, weight = margins[row] - targets[row], weights[row]
        _store_pair(pairs, row, weight * residual * gradient_scale, weight * hessian_scale)
        loss += _fix(weight * (residual * residual) * loss_scale)
    return loss


@kernel
def _differentiate_logistic(margins: Array, targets: Array, weights: Array, scales: Triple, pairs: Array) -> int:
    gradient_scale, hessian_scale, loss_scale = scales
    loss, decayed = 0, np.empty(_BLOCK_ROWS)
    for start in range(0, margins.size, _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        margin, target, weight, out = margins[start:stop], targets[start:stop], weights[start:stop], pairs[2 * start :]
        # Three loops, because LLVM vectorises each of them but not their union.
        for row in range(margin.size):
            decayed[row] = decay(abs(margin[row]))
        for row in range(margin.size):
            likelier = 1.0 / (1.0 + decayed[row])
            rarer = decayed[row] * likelier
            gradient = (1.0 - target[row]) - rarer if margin[row] >= 0 else rarer - target[row]
            hessian = max(likelier * rarer, 1e-16)
            _store_pair(out, row, weight[row] * gradient * gradient_scale, weight[row] * hessian * hessian_scale)
        for row in range(margin.size):
            loss += _fix(weight[row] * log_loss(margin[row], target[row], decayed[row]) * loss_scale)
    return loss


class SquaredLoss:
    error_name = "squared"
    differentiate = staticmethod(_differentiate_squared)

    def base_margin(self, mean_target: float) -> float:
        return mean_target

    def bounds(self, standing: Standing) -> Triple:
        # Minkowski's inequality bounds the residuals' norm, and Cauchy-Schwarz their sum. Bounding the sum, not
        # the maximum, keeps one outlier from costing the other rows their precision.
        root_weight = math.sqrt(standing.weight)
        norm = math.sqrt(standing.loss) + root_weight * standing.largest_change
        return root_weight * norm, standing.weight, norm * norm


class LogisticLoss:
    error_name = "logloss"
    differentiate = staticmethod(_differentiate_logistic)

    def base_margin(self, mean_target: float) -> float:
        share = min(max(mean_target, 1e-15), 1 - 1e-15)
        return math.log(share / (1 - share))

    def bounds(self, standing: Standing) -> Triple:
        # A row's loss changes no more than its margin does. The 1 covers the loss at margin 0, before any tree.
        return standing.weight, standing.weight / 4, standing.loss + standing.weight * (standing.largest_change + 1)


def loss_for(task: Task) -> Loss:
    return LogisticLoss() if task.classes else SquaredLoss()
