"""The update half of lbfgs.

It searches among centred and scaled weights, in which the objective is about equally curved every way. That changes
how soon the optimum is found, and not where it is.
"""

import math

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError
from shardfit.learners.linear.lbfgs import solver as lbfgs
from shardfit.learners.linear.lbfgs.gradients import check_size
from shardfit.learners.linear.model.weights import LOG_LOSSES, LinearParameters
from shardfit.learners.linear.steps import LabelSummary, LbfgsState, LossGradient, SlotMoments
from shardfit.learners.linear.trainer import LinearTrainer
from shardfit.learners.metrics.summary import summarize
from shardfit.learners.report import Iteration
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult

_MIN_CLASS_SHARE = 1e-15  # keeps the first intercepts finite


class LbfgsTrainer(LinearTrainer):
    def _begin(self, weights: LinearParameters) -> None:
        self._set_step("moments", weights)

    def _continue(self, weights: LinearParameters, labels: LabelSummary, result: WorkerResult) -> None:
        if self._saved.descent is None:
            self._choose_scales(weights, labels, result)
        else:
            self._take_step(self._saved.descent, weights, labels, result)

    def _finish(self, metrics: Metrics) -> None:
        pass

    def _choose_scales(self, weights: LinearParameters, labels: LabelSummary, result: WorkerResult) -> None:
        """Centre and scale each slot by its moments, and start from the best model that has only intercepts."""
        moments = result.get(SlotMoments).total()
        weight = labels.total_weights["train"]
        assert moments.keys is not None
        if not len(moments.keys):
            raise InvalidInputError("nothing to learn from: every feature is 0")
        check_size(len(moments.keys), weights.margins)
        means, squares = (moments.values / weight).T
        centres = means * self._settings.fit_intercept
        spreads = np.maximum(squares - centres * centres, 1e-12 * squares)
        curvature = 0.25 if weights.loss == "logistic" else 1.0
        if weights.loss in LOG_LOSSES:
            curvature = math.pow(labels.mean, 2 - weights.loss_parameter)
        variances = np.where(means == squares, 1.0, spreads) if self._settings.standardize else None
        l2 = self._settings.penalties()[1] * (1.0 if variances is None else variances)
        scales = np.sqrt(np.append(curvature * spreads + l2 / weight, curvature))
        scales[scales == 0] = 1  # where squares underflow
        point = np.zeros((len(scales), weights.margins))
        point[-1] = (
            scales[-1] * (_best_intercepts(weights, labels) - labels.typical_offset) * self._settings.fit_intercept
        )
        self._saved = self._saved.model_copy(update={"centres": centres, "scales": scales, "variances": variances})
        self._evaluate(weights.model_copy(update={"slots": moments.keys}), lbfgs.begin(point.ravel()))

    def _take_step(
        self, descent: LbfgsState, weights: LinearParameters, labels: LabelSummary, result: WorkerResult
    ) -> None:
        """Give the solver the loss at its trial point, and then ask for the next trial or finish."""
        saved = self._saved
        settings = self._settings
        assert settings.tol
        assert settings.max_iter
        loss, gradient, l1 = self._scaled_objective(weights, labels, result.get(LossGradient).total().values)
        descent, accepted = lbfgs.advance(descent, loss, gradient, l1)

        assert descent.objective is not None
        # The gradient of squares or a deviance has the label's unit, so it is measured against the error that is left.
        unit = 1.0 if weights.loss == "logistic" else math.sqrt(2 * max(descent.objective, 0))
        gradient_norm = float(np.abs(lbfgs.pseudo_gradient(descent, l1)).max()) / max(unit, 1e-300)
        iteration = saved.iteration + 1 if accepted else saved.iteration
        closeness = max(saved.closeness, min(math.log(max(gradient_norm, 1e-300)) / math.log(settings.tol), 1) * 0.99)
        self._saved = saved.model_copy(update={"iteration": iteration, "closeness": closeness})
        if accepted:
            metrics = Metrics(train={"objective": descent.objective}, validation=summarize(result.validation))
            progress = 1 - (1 - closeness) * (1 - iteration / (settings.max_iter + 1))
            self.report.iterations.append(Iteration(iteration, progress, metrics))
        converged = gradient_norm <= settings.tol or lbfgs.is_stuck(descent, l1)
        if not converged and iteration < settings.max_iter:
            self._evaluate(weights, descent)
            return
        if not converged:
            self.report.notes.append(
                f"L-BFGS had not converged after {iteration:,} iteration(s): raise max_iter, or penalise more."
            )
        self._set_step("finish", self._weights_at(descent.point, weights), descent=None)

    def _scaled_objective(
        self, weights: LinearParameters, labels: LabelSummary, sums: Array
    ) -> tuple[float, Array, Array]:
        """Return the mean loss with its L2 penalty, its gradient, and each coordinate's L1 penalty.

        `sums` is the shards' `LossGradient`. The two arrays are flat, and in the solver's scaled coordinates.
        """
        centres, scales = self._saved.centres, self._saved.scales
        assert centres is not None
        assert scales is not None
        total_weight = labels.total_weights["train"]
        l1, l2 = self._settings.penalties()
        variances = np.ones(len(centres)) if self._saved.variances is None else self._saved.variances
        penalised = variances[:, None] * weights.matrix()
        by_intercept = sums[-2] * self._settings.fit_intercept
        by_weight = sums[:-2] + l2 * penalised - centres[:, None] * by_intercept
        gradient = (np.vstack([by_weight, by_intercept]) / scales[:, None] / total_weight).ravel()
        l1_by_coordinate = np.repeat(
            np.append(l1 * np.sqrt(variances) / total_weight / scales[:-1], 0), weights.margins
        )
        loss = (float(sums[-1].sum()) + l2 / 2 * float((penalised.ravel() * weights.values).sum())) / total_weight
        return loss, gradient, l1_by_coordinate

    def _evaluate(self, weights: LinearParameters, descent: LbfgsState) -> None:
        """Ask the shards for the loss and its gradient at the solver's trial point."""
        self._set_step("gradient", self._weights_at(descent.trial, weights), descent=descent)

    def _weights_at(self, point: Array, weights: LinearParameters) -> LinearParameters:
        """Convert a point in the solver's scaled coordinates to a model's weights."""
        assert self._saved.centres is not None
        assert self._saved.scales is not None
        unscaled = point.reshape(-1, weights.margins) / self._saved.scales[:, None]
        intercepts = unscaled[-1] - (self._saved.centres[:, None] * unscaled[:-1]).sum(axis=0)
        return weights.model_copy(update={"values": unscaled[:-1].ravel(), "intercepts": intercepts})


def _best_intercepts(weights: LinearParameters, labels: LabelSummary) -> Array:
    """Return float64[margins]: the optimal intercepts of a model with no features."""
    if not labels.shares:
        return np.array([math.log(labels.mean) if weights.loss in LOG_LOSSES else labels.mean])
    shares = np.clip(labels.shares[-weights.margins :], _MIN_CLASS_SHARE, 1 - _MIN_CLASS_SHARE)
    if weights.loss == "squared":
        return np.asarray(2 * shares - 1)
    return np.array([math.log(share / (1 - share)) for share in shares])
