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
from shardfit.learners.linear.model.weights import Weights
from shardfit.learners.linear.steps import Descent, Labels, LossGradient, SlotMoments
from shardfit.learners.linear.trainer import LinearTrainer
from shardfit.learners.metrics import summarize
from shardfit.learners.report import Iteration
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult

_LEAST_SHARE = 1e-15  # of a class


class FullBatch(LinearTrainer):
    def _begin(self, weights: Weights) -> None:
        self._ask("moments", weights)

    def _go_on(self, weights: Weights, labels: Labels, result: WorkerResult) -> None:
        if self._saved.descent is None:
            self._choose_scales(weights, labels, result)
        else:
            self._descend(self._saved.descent, weights, labels, result)

    def _finish(self, metrics: Metrics) -> None:
        pass

    def _choose_scales(self, weights: Weights, labels: Labels, result: WorkerResult) -> None:
        moments, weight = result.get(SlotMoments).total(), labels.total_weights["train"]
        assert moments.keys is not None
        if not len(moments.keys):
            raise InvalidInputError("nothing to learn from: every feature is 0")
        check_size(len(moments.keys), weights.margins)
        means, squares = (moments.values / weight).T
        centres = means * self._settings.fit_intercept
        spreads = np.maximum(squares - centres * centres, 1e-12 * squares)
        curvature = 0.25 if weights.loss == "logistic" else 1.0
        scales = np.sqrt(np.append(curvature * spreads + self._settings.penalties()[1] / weight, curvature))
        scales[scales == 0] = 1  # where squares underflow
        point = np.zeros((len(scales), weights.margins))
        point[-1] = scales[-1] * _intercepts_alone(weights, labels) * self._settings.fit_intercept
        self._saved = self._saved.model_copy(update={"centres": centres, "scales": scales})
        self._try(weights.model_copy(update={"slots": moments.keys}), lbfgs.begin(point.ravel()))

    def _descend(self, descent: Descent, weights: Weights, labels: Labels, result: WorkerResult) -> None:
        saved, settings, weight = self._saved, self._settings, labels.total_weights["train"]
        assert saved.centres is not None
        assert saved.scales is not None
        assert settings.tol
        assert settings.max_iter
        sums, (l1, l2) = result.get(LossGradient).total().values, settings.penalties()
        by_intercept, loss = sums[-2] * settings.fit_intercept, float(sums[-1].sum())
        by_weight = sums[:-2] + l2 * weights.matrix() - saved.centres[:, None] * by_intercept
        gradient = (np.vstack([by_weight, by_intercept]) / saved.scales[:, None] / weight).ravel()
        pulls = np.repeat(np.append(l1 / weight / saved.scales[:-1], 0), weights.margins)
        smooth = (loss + l2 / 2 * float(np.square(weights.values).sum())) / weight
        descent, accepted = lbfgs.advance(descent, smooth, gradient, pulls)

        assert descent.objective is not None
        # The gradient of squares has the label's unit, so it is measured against the error that is left.
        unit = math.sqrt(2 * descent.objective) if weights.loss == "squared" else 1.0
        steepness = float(np.abs(lbfgs.slopes(descent, pulls)).max()) / max(unit, 1e-300)
        iteration = saved.iteration + accepted
        closeness = max(saved.closeness, min(math.log(max(steepness, 1e-300)) / math.log(settings.tol), 1) * 0.99)
        self._saved = saved.model_copy(update={"iteration": iteration, "closeness": closeness})
        if accepted:
            metrics = Metrics(train={"objective": descent.objective}, validation=summarize(result.validation))
            progress = 1 - (1 - closeness) * (1 - iteration / (settings.max_iter + 1))
            self.report.iterations.append(Iteration(iteration, progress, metrics))
        converged = steepness <= settings.tol or lbfgs.is_stuck(descent, pulls)
        if not converged and iteration < settings.max_iter:
            self._try(weights, descent)
            return
        if not converged:
            self.report.notes.append(
                f"L-BFGS had not converged after {iteration:,} iteration(s): raise max_iter, or penalise more."
            )
        self._ask("finish", self._weights_at(descent.point, weights), descent=None)

    def _try(self, weights: Weights, descent: Descent) -> None:
        self._ask("gradient", self._weights_at(descent.trial, weights), descent=descent)

    def _weights_at(self, point: Array, weights: Weights) -> Weights:
        assert self._saved.centres is not None
        assert self._saved.scales is not None
        unscaled = point.reshape(-1, weights.margins) / self._saved.scales[:, None]
        intercepts = unscaled[-1] - (self._saved.centres[:, None] * unscaled[:-1]).sum(axis=0)
        return weights.model_copy(update={"values": unscaled[:-1].ravel(), "intercepts": intercepts})


def _intercepts_alone(weights: Weights, labels: Labels) -> Array:
    """The best with no feature."""
    if not labels.shares:
        return np.array([labels.mean])
    shares = np.clip(labels.shares[-weights.margins :], _LEAST_SHARE, 1 - _LEAST_SHARE)
    if weights.loss == "squared":
        return np.asarray(2 * shares - 1)
    return np.array([math.log(share / (1 - share)) for share in shares])
