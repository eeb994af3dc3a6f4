"""A job inside one worker, with no I/O. That worker runs both halves, and the aggregator keeps what it is told."""

from collections.abc import Sequence
from dataclasses import replace

from shardfit.errors import ConflictError
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.report import Report
from shardfit.messages.codec import Message
from shardfit.training.coordinator import Coordinator, JobRecord
from shardfit.training.protocol import Checkpoint, ProgressReport, ResumeState
from shardfit.training.shard_runner import ShardRunner


class SingleWorkerRunner:
    """The worker's end."""

    def __init__(self, runner: ShardRunner, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self._runner = runner
        runner.rewind_to(coordinator.version)
        self._request = runner.pull_request()
        coordinator.leases.assign([self._request.worker])
        self._reported_steps = self._reported_iterations = 0

    @classmethod
    def take_over(cls, runner: ShardRunner, plan: Plan, epoch: int, resume_state: ResumeState) -> "SingleWorkerRunner":
        if resume_state.checkpoint is None:
            return cls(runner, Coordinator(plan, epoch))
        single = cls(runner, Coordinator.resume(resume_state.checkpoint, resume_state.steps, epoch))
        single._reported_steps = len(resume_state.steps)
        return single

    def advance(self) -> None:
        """By one round."""
        coordinator = self.coordinator
        self._request = self._runner.run_round(coordinator.reply(self._request))
        coordinator.store.push(coordinator.admit(self._request))
        for update in coordinator.store.take_due():
            coordinator.store.publish(update.key, update.compute())

    def next_progress_report(self) -> ProgressReport:
        """What has happened since the last, which must have arrived."""
        coordinator, request, report = self.coordinator, self._request, self.coordinator.report
        checkpoint, first = coordinator.checkpoint, self._reported_steps
        assert checkpoint is not None
        steps = [] if coordinator.finished else coordinator.steps(first, checkpoint.version)
        news = replace(report, iterations=report.iterations[self._reported_iterations :])
        self._reported_steps, self._reported_iterations = first + len(steps), len(report.iterations)
        return ProgressReport(
            **request.model_dump(include={"worker", "epoch", "built", "rewound", "rows_per_second"}),
            version=coordinator.version,
            report=news,
            resume_state=ResumeState(checkpoint=checkpoint if steps else None, steps=steps),
            parameters=coordinator.parameters,
        )


class SingleJobState(JobRecord):
    """The aggregator's end. Any worker would make the same steps, so it need only keep the furthest."""

    def __init__(self, plan: Plan, epoch: int) -> None:
        super().__init__(plan, epoch, Report())
        self._version = 0
        self._parameters: Parameters | None = None

    @property
    def version(self) -> int:
        return self._version

    @property
    def parameters(self) -> Parameters | None:
        return self._parameters

    def resume_state(self, worker: str, epoch: int) -> ResumeState:
        self._check_host(worker, epoch)
        return ResumeState(checkpoint=self.checkpoint, steps=list(self._steps))

    def on_progress(self, progress: ProgressReport) -> None:
        self._check_host(progress.worker, progress.epoch)
        if self.finished:
            return
        report, news = self.report, progress.report
        if (checkpoint := progress.resume_state.checkpoint) and (
            fresh := checkpoint.version + 1 - len(self._steps)
        ) > 0:
            if fresh > len(progress.resume_state.steps):
                raise ConflictError(f"the job has no steps after {len(self._steps) - 1}")
            self._steps += progress.resume_state.steps[-fresh:]
            self.checkpoint, self.checkpoint_budget_bytes = checkpoint, 0
        report.prepared, report.rows = report.prepared or news.prepared, news.rows or report.rows
        report.notes += [note for note in news.notes if note not in report.notes]
        report.warnings += [warning for warning in news.warnings if warning not in report.warnings]
        report.iterations += news.iterations
        report.metrics, report.best_iteration, report.folds = news.metrics, news.best_iteration, news.folds
        self._version, self._parameters = max(self._version, progress.version), progress.parameters

    def _restore(self, checkpoint: Checkpoint, steps: Sequence[Message]) -> None:
        self._version = checkpoint.version

    def _check_host(self, worker: str, epoch: int) -> None:
        self._check_epoch(epoch)
        if not self.leases.held_by(worker):
            raise ConflictError(f"the job is not leased to worker {worker}")
