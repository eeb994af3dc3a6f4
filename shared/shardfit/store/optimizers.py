"""The optimizers' update rules. Each takes weights, their gradient and its state, and returns new weights and state."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.messages.stores import Optimizer

State = Mapping[str, Any]  # arrays by name. One that is absent is zero.
Rule = Callable[[Any, Array, Array, State, int], tuple[Array, State]]


def optimize(settings: Optimizer, weights: Array, gradient: Array, state: State, step: int) -> tuple[Array, State]:
    """Return the weights and the state after update number `step`, which counts from 1.

    The gradient is first rescaled, clipped and given its weight decay. All arrays have the shape of `weights`.
    """
    if settings.rescale_grad is not None and settings.rescale_grad != 1:
        gradient = settings.rescale_grad * gradient
    if settings.clip_gradient:
        gradient = np.clip(gradient, -settings.clip_gradient, settings.clip_gradient)
    if settings.weight_decay and settings.name != "ftrl":
        gradient = gradient + settings.weight_decay * weights
    return _RULES[settings.name](settings, weights, gradient, state, step)


def _sgd(settings: Any, weights: Array, gradient: Array, state: State, step: int) -> tuple[Array, State]:
    velocity = -settings.learning_rate * gradient
    if state:
        velocity += settings.momentum * state["velocity"]
    return weights + velocity, {"velocity": velocity} if settings.momentum or state else {}


def _adam(settings: Any, weights: Array, gradient: Array, state: State, step: int) -> tuple[Array, State]:
    mean = settings.beta1 * state.get("mean", 0) + (1 - settings.beta1) * gradient
    squares = settings.beta2 * state.get("squares", 0) + (1 - settings.beta2) * gradient * gradient
    rate = settings.learning_rate * math.sqrt(1 - settings.beta2**step) / (1 - settings.beta1**step)
    return weights - rate * mean / (np.sqrt(squares) + settings.epsilon), {"mean": mean, "squares": squares}


def _adagrad(settings: Any, weights: Array, gradient: Array, state: State, step: int) -> tuple[Array, State]:
    squares = state.get("squares", 0) + gradient * gradient
    return weights - settings.learning_rate * gradient / (np.sqrt(squares) + settings.epsilon), {"squares": squares}


def _ftrl(settings: Any, weights: Array, gradient: Array, state: State, step: int) -> tuple[Array, State]:
    before = state.get("squares", np.zeros((), gradient.dtype))
    squares = before + gradient * gradient
    linear = state.get("linear", 0) + gradient - weights * (np.sqrt(squares) - np.sqrt(before)) / settings.learning_rate
    curvature = settings.weight_decay + (settings.beta + np.sqrt(squares)) / settings.learning_rate
    shrunk = np.sign(linear) * settings.l1 - linear
    return np.where(np.abs(linear) > settings.l1, shrunk / curvature, 0), {"linear": linear, "squares": squares}


_RULES: dict[str, Rule] = {"sgd": _sgd, "adam": _adam, "adagrad": _adagrad, "ftrl": _ftrl}
STATE_NAMES = {"sgd": {"velocity"}, "adam": {"mean", "squares"}, "adagrad": {"squares"}, "ftrl": {"linear", "squares"}}
