"""The update half of sgd and ftrl: it averages the replicas after each pass."""

from shardfit.learners.linear.model.weights import LinearParameters, OnlineState
from shardfit.learners.linear.online.learner import average, update_rule, with_state
from shardfit.learners.linear.steps import LabelSummary, ReplicaStates, ReplicaTotals
from shardfit.learners.linear.trainer import LinearTrainer
from shardfit.learners.metrics import summarize
from shardfit.learners.report import Iteration
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult


class OnlineTrainer(LinearTrainer):
    """Validation rows score one pass's weights while the replicas run the next."""

    def _begin(self, weights: LinearParameters) -> None:
        self._set_step("pass", weights)

    def _continue(self, weights: LinearParameters, labels: LabelSummary, result: WorkerResult) -> None:
        if self._saved.iteration:
            self._report_pass(Metrics(validation=summarize(result.validation)))
        replicas, learned = self._settings.replicas or 1, result.get(ReplicaStates).total()
        assert weights.online
        assert learned.keys is not None
        seen = (*weights.online.label_range, *((-1, 1) if labels.shares else (labels.lowest, labels.highest)))
        online = OnlineState(
            lanes=learned.values.ravel()
            if replicas == 1
            else average(learned.values, update_rule(self._settings, weights)),
            totals=result.get(ReplicaTotals).total().values[0] / replicas,
            label_range=(min(seen), max(seen)),
        )
        done, progressive = self._saved.iteration + 1, summarize(result.train)
        asks = "finish" if done == self._settings.passes else "pass"
        self._set_step(asks, with_state(weights, learned.keys, online), iteration=done, progressive=progressive)

    def _finish(self, metrics: Metrics) -> None:
        self._report_pass(metrics)

    def _report_pass(self, metrics: Metrics) -> None:
        saved = self._saved
        metrics.train = saved.progressive
        self.report.iterations.append(
            Iteration(saved.iteration, saved.iteration / (self._settings.passes or 1), metrics)
        )
