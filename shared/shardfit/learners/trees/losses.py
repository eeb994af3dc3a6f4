"""Each loss's weighted gradients, hessians and values.

The kernels take float64[rows] of margins, targets and weights. They fill `grad_hess`, which is float64[2 * rows] of
gradient, hessian, gradient..., and `losses`.
"""

import math

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel
from shardfit.compute.numerics import exp, exp_neg, log_loss, softmax
from shardfit.learners.trees.model.ensemble import Loss
from shardfit.learners.trees.settings import POISSON_STEP

# The sum in a Tally that is each loss.
ERROR_NAMES = {
    "logistic": "logloss",
    "softmax": "logloss",
    "squared": "squared",
    "absolute": "mae",
    "huber": "huber",
    "quantile": "pinball",
    "poisson": "deviance",
    "tweedie": "deviance",
}

_BLOCK_ROWS = 512
_LEAST_HESSIAN = 1e-16
_SMOOTHED_SHARE = 0.02  # of how far a row has moved from the base margin
_LARGEST_POISSON_STEP = 50.0  # keeps hessians finite; leaves are all but 0 long before it


def differentiate(
    loss: Loss, margins: Array, targets: Array, weights: Array, grad_hess: Array, max_delta_step: float = POISSON_STEP
) -> Array:
    """Fill float64[margins, rows, 2], and return each row's loss."""
    losses = np.empty(len(targets))
    if loss.name == "softmax":
        _softmax(softmax(margins), targets, weights, grad_hess, losses)
    elif loss.name == "poisson":
        _poisson(margins[0], targets, weights, max_delta_step, grad_hess.reshape(-1), losses)
    else:
        _KERNELS[loss.name](margins[0], targets, weights, loss.shape, grad_hess.reshape(-1), losses)
    return losses


def smooth_gradients(loss: Loss, margins: Array, targets: Array, base_margin: float, grad_hess: Array) -> None:
    """Shrink the gradients of the rows that have nearly reached their labels, for a loss with straight sides.

    Such a gradient says only on which side of its label a row is, and steps of a share of the residual never cross
    the label. So a row that has all but arrived would look like one that is far off, and no split would part them.
    Leaves come from the residuals, so this changes only where trees split.
    """
    huber_slope = loss.shape if loss.name == "huber" else 0.0
    _smooth(margins, targets, base_margin, huber_slope, grad_hess.reshape(-1))


def row_losses(loss: Loss | None, margins: Array, targets: Array, weights: Array) -> dict[str, Array]:
    """Empty for a loss that is among every model's metrics."""
    if loss is None or loss.name in ("logistic", "softmax", "squared", "absolute"):
        return {}
    return {ERROR_NAMES[loss.name]: differentiate(loss, margins, targets, weights, np.empty((*margins.shape, 2)))}


@kernel
def _logistic(margins: Array, targets: Array, weights: Array, shape: float, grad_hess: Array, losses: Array) -> None:
    decayed = np.empty(_BLOCK_ROWS)
    for start in range(0, margins.size, _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        margin, target, weight = margins[start:stop], targets[start:stop], weights[start:stop]
        out, loss = grad_hess[2 * start :], losses[start:]
        # Three loops, because LLVM vectorises each of them but not their union.
        for row in range(margin.size):
            decayed[row] = exp_neg(abs(margin[row]))
        for row in range(margin.size):
            likelier = 1.0 / (1.0 + decayed[row])
            rarer = decayed[row] * likelier
            out[2 * row] = weight[row] * ((1.0 - target[row]) - rarer if margin[row] >= 0 else rarer - target[row])
            out[2 * row + 1] = weight[row] * max(likelier * rarer, _LEAST_HESSIAN)
        for row in range(margin.size):
            loss[row] = weight[row] * log_loss(margin[row], target[row], decayed[row])


@kernel
def _softmax(chances: Array, targets: Array, weights: Array, grad_hess: Array, losses: Array) -> None:
    classes = len(chances)
    caution = classes / (classes - 1)  # all margins step at once (Friedman, 2001)
    for k in range(classes):
        for row in range(targets.size):
            chance = chances[k, row]
            grad_hess[k, row, 0] = weights[row] * (chance - (targets[row] == k))
            grad_hess[k, row, 1] = weights[row] * max(caution * chance * (1.0 - chance), _LEAST_HESSIAN)
    for row in range(targets.size):
        losses[row] = -weights[row] * math.log(max(chances[int(targets[row]), row], 1e-15))


@kernel
def _squared(margins: Array, targets: Array, weights: Array, shape: float, grad_hess: Array, losses: Array) -> None:
    for row in range(margins.size):
        excess, weight = margins[row] - targets[row], weights[row]
        grad_hess[2 * row], grad_hess[2 * row + 1], losses[row] = weight * excess, weight, weight * (excess * excess)


@kernel
def _absolute(margins: Array, targets: Array, weights: Array, shape: float, grad_hess: Array, losses: Array) -> None:
    for row in range(margins.size):
        excess, weight = margins[row] - targets[row], weights[row]
        grad_hess[2 * row], grad_hess[2 * row + 1], losses[row] = weight * np.sign(excess), weight, weight * abs(excess)


@kernel
def _huber(margins: Array, targets: Array, weights: Array, slope: float, grad_hess: Array, losses: Array) -> None:
    for row in range(margins.size):
        excess, weight = margins[row] - targets[row], weights[row]
        clipped = min(max(excess, -slope), slope)
        grad_hess[2 * row], grad_hess[2 * row + 1] = weight * clipped, weight
        losses[row] = weight * (clipped * (excess - clipped / 2))


@kernel
def _quantile(margins: Array, targets: Array, weights: Array, alpha: float, grad_hess: Array, losses: Array) -> None:
    for row in range(margins.size):
        excess, weight = margins[row] - targets[row], weights[row]
        # A row at its label wants no change. With either side's slope, it could not be split from that side's rows.
        slope = 1.0 - alpha if excess > 0 else -alpha if excess < 0 else 0.0
        grad_hess[2 * row], grad_hess[2 * row + 1], losses[row] = weight * slope, weight, weight * (slope * excess)


@kernel
def _smooth(margins: Array, targets: Array, base_margin: float, huber_slope: float, grad_hess: Array) -> None:
    for row in range(margins.size):
        width = _SMOOTHED_SHARE * abs(margins[row] - base_margin)
        distance = max(abs(margins[row] - targets[row]), huber_slope)  # within its slope, Huber's is smooth already
        if distance < width:
            grad_hess[2 * row] *= distance / width


@kernel
def _poisson(margins: Array, targets: Array, weights: Array, max_step: float, grad_hess: Array, losses: Array) -> None:
    caution = exp(min(max_step, _LARGEST_POISSON_STEP))  # the hessian at the far end of the longest step
    for row in range(margins.size):
        mean, target, weight = exp(margins[row]), targets[row], weights[row]
        grad_hess[2 * row], grad_hess[2 * row + 1] = weight * (mean - target), weight * mean * caution
        surprise = target * (math.log(target) - margins[row]) if target > 0 else 0.0
        losses[row] = weight * 2 * (surprise - target + mean)


@kernel
def _tweedie(margins: Array, targets: Array, weights: Array, power: float, grad_hess: Array, losses: Array) -> None:
    falls, rises = 1.0 - power, 2.0 - power
    for row in range(margins.size):
        target, weight = targets[row], weights[row]
        pull, push = min(target * exp(falls * margins[row]), 1e105), exp(rises * margins[row])
        grad_hess[2 * row], grad_hess[2 * row + 1] = weight * (push - pull), weight * (rises * push - falls * pull)
        losses[row] = weight * 2 * (target**rises / (falls * rises) - pull / falls + push / rises)


_KERNELS = {
    "logistic": _logistic,
    "squared": _squared,
    "absolute": _absolute,
    "huber": _huber,
    "quantile": _quantile,
    "tweedie": _tweedie,
}
