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
    loss: float  # summed, before the latest change of margins
    largest_change: float


class Loss(Protocol):
    error_name: str  # of its sum in a Tally

    def base_margin(self, mean_target: float) -> float: ...

    def bounds(self, standing: Standing) -> tuple[float, float]:
        """Upper bounds on the sums of all rows' weighted |gradient| and hessian."""

    @property
    def differentiate(self) -> Callable[[Array, Array, Array, float, float, Array, Array], None]:
        """A kernel of margins, targets, weights and the two scales. It fills `pairs`, which is int64[2 * rows]
        of gradient, hessian, gradient..., and `losses`, which is float64[rows]. All are weighted."""


@inlined
def _store_pair(pairs: Array, row: int, gradient: float, hessian: float) -> None:
    pairs[2 * row] = np.int64(np.rint(gradient))
    # At least 1, so a bin is empty exactly when its hessian is 0, and no leaf divides by 0.
    pairs[2 * row + 1] = np.int64(max(np.rint(hessian), 1.0))


@kernel
def _differentiate_squared(
    margins: Array,
    targets: Array,
    weights: Array,
    gradient_scale: float,
    hessian_scale: float,
    pairs: Array,
    losses: Array,
) -> None:
    for row in range(margins.size):
        residual, weight = margins[row] - targets[row], weights[row]
        _store_pair(pairs, row, weight * residual * gradient_scale, weight * hessian_scale)
        losses[row] = weight * (residual * residual)


@kernel
def _differentiate_logistic(
    margins: Array,
    targets: Array,
    weights: Array,
    gradient_scale: float,
    hessian_scale: float,
    pairs: Array,
    losses: Array,
) -> None:
    # Three loops, because LLVM vectorises each of them but not their union.
    for row in range(margins.size):
        losses[row] = decay(abs(margins[row]))
    for row in range(margins.size):
        margin, target, weight, decayed = margins[row], targets[row], weights[row], losses[row]
        likelier = 1.0 / (1.0 + decayed)
        rarer = decayed * likelier
        gradient = (1.0 - target) - rarer if margin >= 0 else rarer - target
        hessian = max(likelier * rarer, 1e-16)
        _store_pair(pairs, row, weight * gradient * gradient_scale, weight * hessian * hessian_scale)
    for row in range(margins.size):
        losses[row] = weights[row] * log_loss(margins[row], targets[row], losses[row])


class SquaredLoss:
    error_name = "squared"
    differentiate = staticmethod(_differentiate_squared)

    def base_margin(self, mean_target: float) -> float:
        return mean_target

    def bounds(self, standing: Standing) -> tuple[float, float]:
        # Cauchy-Schwarz bounds the old residuals. Bounding their sum, not their maximum, keeps one
        # outlier from costing the other rows their precision. 1e-290 covers squares that underflowed.
        residuals = math.sqrt(standing.weight) * math.sqrt(standing.loss + 1e-290)
        return residuals + standing.weight * standing.largest_change, standing.weight


class LogisticLoss:
    error_name = "logloss"
    differentiate = staticmethod(_differentiate_logistic)

    def base_margin(self, mean_target: float) -> float:
        share = min(max(mean_target, 1e-15), 1 - 1e-15)
        return math.log(share / (1 - share))

    def bounds(self, standing: Standing) -> tuple[float, float]:
        return standing.weight, standing.weight / 4


def loss_for(task: Task) -> Loss:
    return LogisticLoss() if task.classes else SquaredLoss()
