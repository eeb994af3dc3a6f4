"""The losses of gradient boosting. Each is one class, which holds all that the learner knows about it.

To add a loss, write a subclass of `BoostingLoss` in this file and decorate it with `@register`. The settings, the
model file, both halves of training and the predictor find it in `LOSSES`, and the exports follow from its link.
`SquaredError` is the shortest example. `TweedieDeviance` shows a parameter, a link and a check of the labels.
A loss with a new parameter trains at once, but `shardfit.sklearn` spells out its keywords and needs it added there.
To finish, run `make openapi`, list the loss in docs/trees.md, and give its formula to `FORMULAS` in
tests/unit/learners/trees/test_losses.py, which checks its derivatives.

Validating settings and loading a model import this module, and must not load numba. So each kernel is a plain function
that is compiled on first use, and whatever needs numba is imported inside the method that uses it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, quoted
from shardfit.learners.parameters import NOT_NEGATIVE, POSITIVE, LabelLimits, Link
from shardfit.messages.jobs import TaskKind
from shardfit.messages.limits import AtMost

MAX_QUANTILES = 99

GradientKernel = Callable[[Array, Array, Array, float, Array, Array], None]

_MIN_HESSIAN = 1e-16
_MIN_CLASS_SHARE = 1e-15
_BLOCK_ROWS = 512


class LossParameter(NamedTuple):
    """The setting of `BoostingSettings` that gives a loss its one parameter."""

    setting: str
    field: Any  # pydantic's `Field`, with the default and the range
    annotation: Any = float


class TrainingLabels(NamedTuple):
    """What is known of the training labels before the first tree."""

    name: str
    mean: float  # weighted
    class_shares: list[float]  # of the total weight; empty in regression
    quantile: Callable[[float], float]  # estimates a weighted quantile from a sample


@dataclass(frozen=True)
class BoostingLoss:
    """A loss with its settings. A subclass needs `name`, `metric` and `define_kernel`; the rest has defaults."""

    name: ClassVar[str]
    """Its name in a model file, and in the setting `loss` unless `setting_name` is given."""
    setting_name: ClassVar[str | None] = None
    synonyms: ClassVar[tuple[str, ...]] = ()
    """Other names that the setting `loss` accepts."""
    task: ClassVar[TaskKind] = "regression"
    link: ClassVar[Link] = "identity"
    """How margins become predictions."""
    metric: ClassVar[str]
    """The name under which the loss is summed and reported. Early stopping goes by it."""
    is_standard_metric: ClassVar[bool] = False
    """Whether `learners/metrics/` computes `metric` for every model of this task anyway."""
    label_limits: ClassVar[LabelLimits] = LabelLimits()
    parameter_setting: ClassVar[LossParameter | None] = None
    default_max_delta_step: ClassVar[float] = 0.0

    parameter: float = 0.0
    """The value of `parameter_setting`."""
    max_delta_step: float = 0.0
    """The largest leaf value before the learning rate, or 0 for no limit."""
    levels: tuple[float, ...] = ()
    """The task's quantiles, if it has a list of them."""
    query_starts: Array | None = None
    """In ranking, where each query begins among the rows, and then where the last ends."""

    @staticmethod
    def define_kernel() -> GradientKernel:
        """Return a function for numba to compile: `(margins, targets, weights, parameter, grad_hess, losses)`.

        `margins`, `targets` and `weights` are float64[rows], except that classes are unsigned integers. The outputs are
        `grad_hess`, which is float64[2 * rows] of gradient, hessian, gradient and so on, and `losses`, which is
        float64[rows]. Both include the row's weight.

        For gradients, use `exp` and `log` from `shardfit.compute.numerics`, since those of `math` vary by platform.
        A hessian may be 0: rounding raises it to the least positive amount.
        """
        raise NotImplementedError("a loss needs define_kernel, or a compute_gradients of its own")

    @classmethod
    def fits_classes(cls, n_classes: int) -> bool:
        """Return whether the loss can train on this many classes. Regression has 0."""
        return n_classes == (2 if cls.task == "classification" else 0)

    def base_margins(self, labels: TrainingLabels) -> list[float]:
        """Return the margins before any tree. Each iteration grows one tree for each."""
        if self.leaf_quantiles:
            return [*map(labels.quantile, self.leaf_quantiles)]
        if self.link != "exp":
            return [labels.mean]
        if not labels.mean:
            raise InvalidInputError(f"label {quoted(labels.name)} is 0 in every training row")
        if labels.mean < 0:
            raise InvalidInputError(
                f"label {quoted(labels.name)} is below 0 on average, and a log link predicts only more"
            )
        return [math.log(labels.mean)]

    @property
    def leaf_quantiles(self) -> tuple[float, ...]:
        """For each margin, the quantile of its rows' residuals that a leaf takes. With none, it takes Newton's step."""
        return ()

    @property
    def residual_clip(self) -> float:
        """If not 0, a quantile leaf then moves by the mean of the residuals about it, each clipped to this size."""
        return 0.0

    def check_steps(self, total_learning_rate: float) -> list[str]:
        """Return warnings for the finished model, given `n_estimators * learning_rate`."""
        return []

    def compute_gradients(self, margins: Array, targets: Array, weights: Array, grad_hess: Array) -> Array:
        """Fill `grad_hess`, float64[margins, rows, 2], and return each row's weighted loss, float64[rows].

        `margins` is float64[margins, rows].
        """
        losses = np.empty(len(targets))
        kernel = _compile(self.define_kernel)
        kernel(self._kernel_margins(margins), targets, weights, self._kernel_parameter(), grad_hess.reshape(-1), losses)
        return losses

    def row_metrics(self, margins: Array, targets: Array, weights: Array) -> dict[str, Array]:
        """Return each row's weighted loss under the name `metric`, or nothing if that is a standard metric."""
        if self.is_standard_metric:
            return {}
        return {self.metric: self.compute_gradients(margins, targets, weights, np.empty((*margins.shape, 2)))}

    def for_queries(self, starts: Array) -> Self:
        """Return the loss for rows in which queries begin at these positions."""
        return replace(self, query_starts=starts)

    def _kernel_margins(self, margins: Array) -> Array:
        return np.asarray(margins[0])

    def _kernel_parameter(self) -> float:
        return self.parameter


LOSSES: dict[str, type[BoostingLoss]] = {}
"""Every loss by its `name`. Of those that fit a task, the first is the default."""

SomeLoss = TypeVar("SomeLoss", bound=type[BoostingLoss])


def register(loss: SomeLoss) -> SomeLoss:
    LOSSES[loss.name] = loss
    return loss


@cache
def _compile(define_kernel: Callable[[], GradientKernel]) -> GradientKernel:
    from shardfit.compute.jit import kernel

    return kernel(define_kernel())


def _log_shares(labels: TrainingLabels) -> list[float]:
    return [math.log(max(share, _MIN_CLASS_SHARE)) for share in labels.class_shares]


@register
class BinaryLogLoss(BoostingLoss):
    """Log loss for two classes. The margin is the log-odds of the second."""

    name = "logistic"
    setting_name = "log_loss"
    synonyms = ("logistic",)
    task = "classification"
    link = "logistic"
    metric = "logloss"
    is_standard_metric = True

    def base_margins(self, labels: TrainingLabels) -> list[float]:
        negative, positive = _log_shares(labels)
        return [positive - negative]

    @staticmethod
    def define_kernel() -> GradientKernel:
        from shardfit.compute.numerics import exp_neg, log_loss

        def logistic(margins: Array, targets: Array, weights: Array, _: float, grad_hess: Array, losses: Array) -> None:
            odds = np.empty(_BLOCK_ROWS)  # of the less likely class
            for start in range(0, margins.size, _BLOCK_ROWS):
                stop = start + _BLOCK_ROWS
                margin, target, weight = margins[start:stop], targets[start:stop], weights[start:stop]
                out = grad_hess[2 * start :]
                loss = losses[start:]
                # Three loops, because LLVM vectorises each of them but not their union.
                for row in range(margin.size):
                    odds[row] = exp_neg(abs(margin[row]))
                for row in range(margin.size):
                    likelier = 1.0 / (1.0 + odds[row])
                    rarer = odds[row] * likelier
                    gradient = (1.0 - target[row]) - rarer if margin[row] >= 0 else rarer - target[row]
                    out[2 * row] = weight[row] * gradient
                    out[2 * row + 1] = weight[row] * max(likelier * rarer, _MIN_HESSIAN)
                for row in range(margin.size):
                    loss[row] = weight[row] * log_loss(margin[row], target[row], odds[row])

        return logistic


@register
class MulticlassLogLoss(BoostingLoss):
    """Log loss for more than two classes, with one margin for each."""

    name = "softmax"
    setting_name = "log_loss"
    synonyms = ("softmax",)
    task = "classification"
    link = "softmax"
    metric = "logloss"
    is_standard_metric = True

    @classmethod
    def fits_classes(cls, n_classes: int) -> bool:
        return n_classes > 2

    def base_margins(self, labels: TrainingLabels) -> list[float]:
        return _log_shares(labels)

    def _kernel_margins(self, margins: Array) -> Array:
        """Return the probabilities, float64[classes, rows], which the kernel takes in place of margins."""
        from shardfit.compute.numerics import softmax

        return softmax(margins)

    @staticmethod
    def define_kernel() -> GradientKernel:
        def multiclass(
            probabilities: Array, targets: Array, weights: Array, _: float, grad_hess: Array, losses: Array
        ) -> None:
            n_classes, n_rows = probabilities.shape
            hessian_factor = n_classes / (n_classes - 1)  # all margins step at once (Friedman, 2001)
            for k in range(n_classes):
                out = grad_hess[2 * k * n_rows :]
                for row in range(n_rows):
                    p = probabilities[k, row]
                    out[2 * row] = weights[row] * (p - (targets[row] == k))
                    out[2 * row + 1] = weights[row] * max(hessian_factor * p * (1.0 - p), _MIN_HESSIAN)
            for row in range(n_rows):
                losses[row] = -weights[row] * math.log(max(probabilities[int(targets[row]), row], 1e-15))

        return multiclass


@register
class SquaredError(BoostingLoss):
    name = "squared"
    synonyms = ("squared_error",)
    metric = "squared"
    is_standard_metric = True

    @staticmethod
    def define_kernel() -> GradientKernel:
        def squared(margins: Array, targets: Array, weights: Array, _: float, grad_hess: Array, losses: Array) -> None:
            for row in range(margins.size):
                error = margins[row] - targets[row]
                weight = weights[row]
                grad_hess[2 * row] = weight * error
                grad_hess[2 * row + 1] = weight
                losses[row] = weight * (error * error)

        return squared


@register
class AbsoluteError(BoostingLoss):
    name = "absolute"
    synonyms = ("absolute_error",)
    metric = "mae"
    is_standard_metric = True

    @property
    def leaf_quantiles(self) -> tuple[float, ...]:
        return (0.5,)

    @staticmethod
    def define_kernel() -> GradientKernel:
        def absolute(margins: Array, targets: Array, weights: Array, _: float, grad_hess: Array, losses: Array) -> None:
            for row in range(margins.size):
                error = margins[row] - targets[row]
                weight = weights[row]
                grad_hess[2 * row] = weight * np.sign(error)
                grad_hess[2 * row + 1] = weight
                losses[row] = weight * abs(error)

        return absolute


@register
class HuberLoss(BoostingLoss):
    """Squared error up to the slope, and absolute error beyond. A leaf takes one step from the median."""

    name = "huber"
    metric = "huber"
    parameter_setting = LossParameter(
        "huber_slope", Field(1.0, gt=0, le=1e100, description="The error at which loss=huber turns linear.")
    )

    @property
    def leaf_quantiles(self) -> tuple[float, ...]:
        return (0.5,)

    @property
    def residual_clip(self) -> float:
        return self.parameter

    @staticmethod
    def define_kernel() -> GradientKernel:
        def huber(
            margins: Array, targets: Array, weights: Array, slope: float, grad_hess: Array, losses: Array
        ) -> None:
            for row in range(margins.size):
                error = margins[row] - targets[row]
                weight = weights[row]
                clipped = min(max(error, -slope), slope)
                grad_hess[2 * row] = weight * clipped
                grad_hess[2 * row + 1] = weight
                losses[row] = weight * (clipped * (error - clipped / 2))

        return huber


@register
class QuantileLoss(BoostingLoss):
    """The pinball loss of one quantile, or of several with a margin each."""

    name = "quantile"
    metric = "pinball"
    parameter_setting = LossParameter(
        "quantile_alpha",
        Field(0.5, description="The quantile that loss=quantile predicts, or a list of them."),
        float | Annotated[list[float], AtMost(MAX_QUANTILES)],
    )

    @property
    def leaf_quantiles(self) -> tuple[float, ...]:
        return self.levels or (self.parameter,)

    def compute_gradients(self, margins: Array, targets: Array, weights: Array, grad_hess: Array) -> Array:
        """Give each quantile's margin its own gradients, and return the mean of their losses."""
        total = np.zeros(len(targets))
        for at, level in enumerate(self.leaf_quantiles):
            own = slice(at, at + 1)
            alone = replace(self, parameter=level)
            total += BoostingLoss.compute_gradients(alone, margins[own], targets, weights, grad_hess[own])
        return total / len(margins)

    def row_metrics(self, margins: Array, targets: Array, weights: Array) -> dict[str, Array]:
        return super().row_metrics(np.sort(margins, axis=0), targets, weights)  # as predictions are

    @staticmethod
    def define_kernel() -> GradientKernel:
        def pinball(
            margins: Array, targets: Array, weights: Array, alpha: float, grad_hess: Array, losses: Array
        ) -> None:
            for row in range(margins.size):
                error = margins[row] - targets[row]
                weight = weights[row]
                # A row at its label gets 0. With either side's slope, it could not be split from that side's rows.
                slope = 1.0 - alpha if error > 0 else -alpha if error < 0 else 0.0
                grad_hess[2 * row] = weight * slope
                grad_hess[2 * row + 1] = weight
                losses[row] = weight * (slope * error)

        return pinball


@register
class PoissonDeviance(BoostingLoss):
    name = "poisson"
    link = "exp"
    metric = "deviance"
    label_limits = NOT_NEGATIVE
    default_max_delta_step = 0.7  # XGBoost's and LightGBM's guard against overshooting

    def check_steps(self, total_learning_rate: float) -> list[str]:
        step = self.max_delta_step
        newton_steps = total_learning_rate * math.exp(-step)  # what all the trees together amount to
        if step <= self.default_max_delta_step or newton_steps >= 0.1:
            return []
        return [
            f"With loss=poisson, max_delta_step={step:g} also divides each leaf by exp({step:g}), so the model "
            "has hardly moved from the mean: lower it, or use 0 for no limit."
        ]

    def _kernel_parameter(self) -> float:
        return min(self.max_delta_step, 50.0)  # keeps hessians finite; leaves are all but 0 long before it

    @staticmethod
    def define_kernel() -> GradientKernel:
        from shardfit.compute.numerics import exp

        def poisson(
            margins: Array, targets: Array, weights: Array, max_step: float, grad_hess: Array, losses: Array
        ) -> None:
            hessian_factor = exp(max_step)  # gives the hessian at the far end of the longest step
            for row in range(margins.size):
                mean = exp(margins[row])
                target, weight = targets[row], weights[row]
                grad_hess[2 * row] = weight * (mean - target)
                grad_hess[2 * row + 1] = weight * mean * hessian_factor
                log_ratio = math.log(target) - margins[row] if target > 0 else 0.0
                losses[row] = weight * 2 * (target * log_ratio - target + mean)

        return poisson


@register
class TweedieDeviance(BoostingLoss):
    name = "tweedie"
    link = "exp"
    metric = "deviance"
    label_limits = NOT_NEGATIVE
    parameter_setting = LossParameter("tweedie_variance_power", Field(1.5, gt=1, lt=2, description="Of loss=tweedie."))

    @staticmethod
    def define_kernel() -> GradientKernel:
        from shardfit.compute.numerics import exp

        def tweedie(
            margins: Array, targets: Array, weights: Array, power: float, grad_hess: Array, losses: Array
        ) -> None:
            a, b = 1.0 - power, 2.0 - power  # the gradient is mean^b - target * mean^a
            for row in range(margins.size):
                target, weight = targets[row], weights[row]
                target_term = min(target * exp(a * margins[row]), 1e105)
                mean_term = exp(b * margins[row])
                grad_hess[2 * row] = weight * (mean_term - target_term)
                grad_hess[2 * row + 1] = weight * (b * mean_term - a * target_term)
                losses[row] = weight * 2 * (target**b / (a * b) - target_term / a + mean_term / b)

        return tweedie


@register
class GammaDeviance(BoostingLoss):
    name = "gamma"
    link = "exp"
    metric = "deviance"
    label_limits = POSITIVE

    @staticmethod
    def define_kernel() -> GradientKernel:
        from shardfit.compute.numerics import exp

        def gamma(margins: Array, targets: Array, weights: Array, _: float, grad_hess: Array, losses: Array) -> None:
            for row in range(margins.size):
                weight = weights[row]
                ratio = min(targets[row] * exp(-margins[row]), 1e105)  # of the label to the prediction
                grad_hess[2 * row] = weight * (1.0 - ratio)
                grad_hess[2 * row + 1] = weight * ratio
                losses[row] = weight * 2 * (ratio - 1.0 - math.log(targets[row]) + margins[row])

        return gamma


@register
class LambdaRank(BoostingLoss):
    """LambdaMART's gradients of NDCG. They depend on a row's whole query, so their kernel is `kernels/lambdas.py`."""

    name = "lambdarank"
    synonyms = ("rank:ndcg", "lambdamart")
    metric = "ndcg"
    is_standard_metric = True
    label_limits = LabelLimits(0.0, 31.0, "from 0 to 31")
    parameter_setting = LossParameter(
        "eval_at",
        Field(10, ge=1, le=10_000, description="How many of a query's first rows loss=lambdarank is judged by."),
        int,
    )

    def base_margins(self, labels: TrainingLabels) -> list[float]:
        return [0.0]

    def compute_gradients(self, margins: Array, targets: Array, weights: Array, grad_hess: Array) -> Array:
        from shardfit.learners.trees.kernels.lambdas import compute_lambdas

        assert self.query_starts is not None
        return compute_lambdas(margins[0], targets, weights, self.query_starts, int(self.parameter), grad_hess[0])
