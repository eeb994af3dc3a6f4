"""A loss of the user's own, which the setting `loss` names as `custom:NAME`.

It is a function, which a worker finds among its entry points, or which an estimator lends for one fit in its own
process. A request only ever holds its name. The model file records the built-in loss that has the same link, so
predicting needs none of the user's code.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from itertools import count
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.learners.parameters import LabelLimits
from shardfit.learners.trees.losses import BoostingLoss

CUSTOM_NAME = re.compile(r"custom:([\w.#-]{1,200})")
ENTRY_POINT_GROUP = "shardfit.losses"

LossFunction = Callable[[Array, Array], Any]
"""From labels and margins to gradients, hessians and optionally losses, all without the rows' weights."""

_LARGEST = 1e100  # of a gradient, so that sums of its squares stay finite
_lent: dict[str, LossFunction] = {}
_loans = count()


@contextmanager
def lend_loss(function: LossFunction) -> Iterator[str]:
    """Yield a value of the setting `loss` that stands for the function in this process, and for no other function."""
    name = re.sub(r"[^\w.-]", "", getattr(function, "__name__", type(function).__name__))[:100]
    key = f"{name}#{next(_loans)}"
    _lent[key] = function
    try:
        yield f"custom:{key}"
    finally:
        del _lent[key]


def name_of_lent(setting: str) -> str:
    """Return what a model records of a lent loss: the setting that an entry point of the same name would have."""
    return setting.partition("#")[0]


def make_custom_loss(setting: str, standard: type[BoostingLoss], max_delta_step: float) -> BoostingLoss:
    """Return the named loss, which has the link and the first margins of `standard`. It is looked up on first use."""

    class CustomLoss(standard):  # type: ignore[valid-type,misc]
        metric = "loss"
        is_standard_metric = False
        label_limits = LabelLimits()

        def compute_gradients(self, margins: Array, targets: Array, weights: Array, grad_hess: Array) -> Array:
            gradients, hessians, *losses = _call(setting, margins, targets)
            standard_losses = None if losses else super().compute_gradients(margins, targets, weights, grad_hess)
            grad_hess[:, :, 0] = gradients * weights
            grad_hess[:, :, 1] = hessians * weights
            return np.asarray(losses[0] * weights if standard_losses is None else standard_losses)

        def check_steps(self, total_learning_rate: float) -> list[str]:
            return []

    return CustomLoss(max_delta_step=max_delta_step)


def _call(setting: str, margins: Array, targets: Array) -> list[Array]:
    """Return the function's checked gradients and hessians, each float64[margins, rows], and any losses of the rows."""
    name = setting.removeprefix("custom:")
    function = _lent.get(name) or _load_entry_point(name)
    if not len(targets):
        return [margins, margins]
    subject = f"loss={name_of_lent(setting)!r}"
    given = margins[0].copy() if len(margins) == 1 else margins.T.copy()
    try:
        answer = [np.asarray(one, np.float64) for one in function(targets.astype(np.float64), given)]
    except Exception as error:
        raise InvalidInputError(f"{subject} raised {type(error).__name__}: {error}") from error
    if [one.shape for one in answer] not in ([given.shape] * 2, [given.shape] * 2 + [targets.shape]):
        raise InvalidInputError(
            f"{subject} must return gradients and hessians in the margins' shape, and then may return each row's loss"
        )
    if not all((np.abs(one) <= _LARGEST).all() for one in answer) or (answer[1] < 0).any():
        raise InvalidInputError(f"{subject} returned a negative hessian, or a number that is not within ±{_LARGEST:g}")
    return [*(np.atleast_2d(one.T) for one in answer[:2]), *answer[2:]]


@cache
def _load_entry_point(name: str) -> LossFunction:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        others = f"it has {listing(sorted(installed.names))}" if installed.names else "it has none"
        raise InvalidInputError(
            f"the worker has no entry point {quoted(name)} in the group {ENTRY_POINT_GROUP}: {others}"
        )
    try:
        function: LossFunction = installed[name].load()
    except Exception as error:
        raise InvalidInputError(f"the entry point {quoted(name)} cannot be loaded: {error}") from error
    return function
