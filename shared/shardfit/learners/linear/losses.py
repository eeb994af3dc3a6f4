"""The losses of one prediction, and how far an online update moves it. Classes are -1 and 1."""

from typing import get_args

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, kernel
from shardfit.compute.numerics import exp, exp_neg, log, log_loss
from shardfit.learners.linear.model.weights import LossName

LOSS_CODES = {name: code for code, name in enumerate(get_args(LossName))}
SQUARED, LOGISTIC, HINGE, QUANTILE, POISSON, GAMMA, TWEEDIE = LOSS_CODES.values()

_SMALL_STEP = 1e-6


@inlined
def label_for(target: float, margin: int, margins: int, classifies: bool) -> float:
    """Return the label that one margin learns.

    A single margin tells the second class (1) from the first (-1). Each of several tells its own class from all others.
    """
    if not classifies:
        return target
    return 1.0 if target == (margin if margins > 1 else 1) else -1.0


@inlined
def _half_deviance(loss: int, power: float, margin: float, label: float) -> float:
    log_label = log(max(label, 1e-300))
    if loss == POISSON:
        return label * (log_label - margin - 1.0) + exp(margin)
    if loss == GAMMA:
        return label * exp(-margin) - 1.0 - log_label + margin
    a, b = 1.0 - power, 2.0 - power
    return (exp(b * log_label) / (a * b) if label else 0.0) - label * exp(a * margin) / a + exp(b * margin) / b


@inlined
def loss_value(loss: int, alpha: float, prediction: float, label: float) -> float:
    """Return the loss of a prediction. `loss` is one of LOSS_CODES, and `alpha` the quantile or the variance power.

    That of a generalised linear model is its deviance, and `prediction` is then the logarithm of the mean.
    """
    if loss >= POISSON:
        return 2.0 * _half_deviance(loss, alpha, prediction, label)
    if loss == SQUARED:
        return (prediction - label) * (prediction - label)
    if loss == LOGISTIC:
        return log_loss(prediction * label, 1.0, exp_neg(abs(prediction)))
    if loss == HINGE:
        return max(0.0, 1.0 - label * prediction)
    return max(alpha * (label - prediction), (1.0 - alpha) * (prediction - label))


@inlined
def loss_derivative(loss: int, alpha: float, prediction: float, label: float) -> float:
    """Return the derivative of `loss_value` with respect to the prediction."""
    if loss >= POISSON:
        return 2.0 * (exp((2.0 - alpha) * prediction) - label * exp((1.0 - alpha) * prediction))
    if loss == SQUARED:
        return 2.0 * (prediction - label)
    if loss == LOGISTIC:
        return -label / (1.0 + exp(label * prediction))
    if loss == HINGE:
        return -label if label * prediction < 1.0 else 0.0
    return 0.0 if label == prediction else -alpha if label > prediction else 1.0 - alpha


@kernel
def importance_aware_step(
    loss: int, alpha: float, prediction: float, label: float, rate: float, response: float
) -> float:
    """Return the sum of many tiny gradient steps, each from where the last ended.

    Unlike one large step, it never overshoots, however important the row. A step of 1 moves the prediction by
    `response`. The method is Karampatziakis and Langford's (2011).
    """
    plain = -rate * loss_derivative(loss, alpha, prediction, label)
    if loss >= HINGE:  # or quantile: the derivative is constant until the prediction reaches the label
        return plain if abs(plain) * response < abs(label - prediction) else (label - prediction) / response
    if rate * response < _SMALL_STEP:
        return plain
    if loss == SQUARED:  # rounded as in Vowpal Wabbit, which shows with labels in the thousands
        return (label - prediction) * (1.0 - float(np.float32(exp_neg(2.0 * rate * response)))) / response
    power = rate * response + label * prediction + exp(label * prediction)
    return -(label * _lambert_excess(power) + prediction) / response


@inlined
def _lambert_excess(power: float) -> float:
    """Return W(exp(power)) - power, where W is Lambert's function.

    It takes one of Fritsch's steps from Vowpal Wabbit's first guess, and so has the same error as Vowpal Wabbit.
    """
    if power > 1e9:  # where the difference would cancel
        return -log(power)
    guess = 0.86 * power + 0.01 if power >= 1.0 else exp(0.8 * power - 0.65)
    shortfall = power - log(guess) - guess
    above = 1.0 + guess
    curve = 2.0 * above * (above + 2.0 * shortfall / 3.0)
    return guess * (1.0 + shortfall / above * (curve - shortfall) / (curve - 2.0 * shortfall)) - power


@kernel
def row_losses(loss: int, alpha: float, margins: Array, targets: Array, classifies: bool) -> Array:
    """Return float64[rows]: each row's loss, summed over float64[margins, rows] of predictions."""
    losses = np.zeros(targets.size)
    for margin in range(len(margins)):
        for row in range(targets.size):
            label = label_for(targets[row], margin, len(margins), classifies)
            losses[row] += loss_value(loss, alpha, margins[margin, row], label)
    return losses
