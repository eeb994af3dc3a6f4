"""The update half of sgd and ftrl: it averages the replicas after each pass."""

from shardfit.learners.linear.model.weights import LinearParameters, OnlineState
from shardfit.learners.linear.online.learner import average, update_rule, with_state
from shardfit.learners.linear.steps import LabelSummary, ReplicaStates, ReplicaTotals
from shardfit.learners.linear.trainer import LinearTrainer
from shardfit.learners.metrics.summary import summarize
from shardfit.learners.report import Iteration
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult


class OnlineTrainer(LinearTrainer):
    """Runs one pass a round. Validation rows score one pass's weights while the replicas run the next."""

    def _begin(self, weights: LinearParameters) -> None:
        self._set_step("pass", weights)

    def _continue(self, weights: LinearParameters, labels: LabelSummary, result: WorkerResult) -> None:
        if self._saved.iteration:
            self._report_pass(Metrics(validation=summarize(result.validation)))
        replicas = self._settings.replicas or 1
        states = result.get(ReplicaStates).total()
        assert weights.online
        assert states.keys is not None
        lanes = states.values.ravel() if replicas == 1 else average(states.values, update_rule(self._settings, weights))
        label_bounds = (-1, 1) if labels.shares else (labels.lowest, labels.highest)
        seen = (*weights.online.label_range, *label_bounds)
        online = OnlineState(
            lanes=lanes,
            totals=result.get(ReplicaTotals).total().values[0] / replicas,
            label_range=(min(seen), max(seen)),
        )
        done = self._saved.iteration + 1
        asks = "finish" if done == self._settings.passes else "pass"
        averaged = with_state(weights, states.keys, online)
        self._set_step(asks, averaged, iteration=done, progressive=summarize(result.train))

    def _finish(self, metrics: Metrics) -> None:
        self._report_pass(metrics)

    def _report_pass(self, metrics: Metrics) -> None:
        saved = self._saved
        metrics.train = saved.progressive
        self.report.iterations.append(
            Iteration(saved.iteration, saved.iteration / (self._settings.passes or 1), metrics)
        )
