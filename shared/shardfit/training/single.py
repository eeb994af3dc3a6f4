"""A job inside one worker, with no I/O. That worker runs both halves, and the aggregator keeps what it is told."""

from collections.abc import Sequence
from dataclasses import replace

from shardfit.errors import ConflictError
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.report import Report
from shardfit.messages.codec import Message
from shardfit.training.coordinator import Coordinator, JobRecord, SavedJob
from shardfit.training.protocol import Checkpoint, Lease, ProgressReport, ResumeState, extend_log
from shardfit.training.shard_runner import ShardRunner


class SingleWorkerRunner:
    """The worker's end: a shard runner and a coordinator that call each other directly."""

    def __init__(self, runner: ShardRunner, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self._runner = runner
        runner.rewind_to(coordinator.version)
        runner.lease = Lease()  # any that it has is from another coordinator
        coordinator.use_local_shards(runner.lend_shards)
        self._request = runner.pull_request()
        coordinator.leases.assign([self._request.worker])
        self._reported_steps = 0
        self._reported_iterations = 0

    @classmethod
    def take_over(cls, runner: ShardRunner, plan: Plan, epoch: int, resume_state: ResumeState) -> "SingleWorkerRunner":
        """Return a runner that continues from what the aggregator has kept, or begins the job if that is nothing."""
        if resume_state.checkpoint is None:
            return cls(runner, Coordinator(plan, epoch))
        single = cls(runner, Coordinator.resume(resume_state.checkpoint, resume_state.steps, epoch))
        single._reported_steps = len(resume_state.steps)
        return single

    def advance(self) -> None:
        """Run one round: compute every shard's statistics, and from them the next step."""
        coordinator = self.coordinator
        self._request = self._runner.run_round(coordinator.reply(self._request))
        coordinator.store.push(coordinator.admit(self._request))
        for update in coordinator.store.take_due():
            coordinator.store.publish(update.key, update.compute())

    def next_progress_report(self) -> ProgressReport:
        """Return what has happened since the last report, which must have reached the aggregator."""
        coordinator = self.coordinator
        report = coordinator.report
        saved = coordinator.saved
        assert saved is not None
        steps = [] if coordinator.finished else saved.steps[self._reported_steps :]
        news = replace(report, iterations=report.iterations[self._reported_iterations :])
        self._reported_steps += len(steps)
        self._reported_iterations = len(report.iterations)
        return ProgressReport(
            **self._request.model_dump(include={"worker", "epoch", "built", "rewound", "rows_per_second"}),
            version=coordinator.version,
            report=news,
            resume_state=ResumeState(checkpoint=saved.checkpoint if steps else None, steps=steps),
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
        """Return what the job's new worker needs in order to take over."""
        self._check_host(worker, epoch)
        return ResumeState(checkpoint=self.saved.checkpoint if self.saved else None, steps=list(self._steps))

    def on_progress(self, progress: ProgressReport) -> None:
        """Take in a report from the job's worker. Raise ConflictError if the job has moved to another."""
        self._check_host(progress.worker, progress.epoch)
        if self.finished:
            return
        self._keep_checkpoint(progress.resume_state)
        self.report.merge(progress.report)
        self._version = max(self._version, progress.version)
        self._parameters = progress.parameters

    def _keep_checkpoint(self, state: ResumeState) -> None:
        """Keep the checkpoint and its steps, if it is further than the one held."""
        if state.checkpoint is None:
            return
        new_steps = state.checkpoint.version + 1 - len(self._steps)
        if new_steps <= 0:
            return
        if new_steps > len(state.steps):
            raise ConflictError(f"the job has no steps after {len(self._steps) - 1}")
        extend_log(self._steps, state.steps[-new_steps:])
        self.saved = SavedJob(state.checkpoint, list(self._steps))
        self.checkpoint_budget_bytes = 0

    def _restore(self, checkpoint: Checkpoint, steps: Sequence[Message]) -> None:
        self._version = checkpoint.version

    def _check_host(self, worker: str, epoch: int) -> None:
        self._check_epoch(epoch)
        if not self.leases.held_by(worker):
            raise ConflictError(f"the job is not leased to worker {worker}")
