"""A job while it runs: its leases, its checkpoints, and what it tells its journal."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from shardfit.errors import ShardfitError
from shardfit.learners.model import Model
from shardfit.messages.jobs import JobRequest, Seconds, WorkerShare
from shardfit.training.coordinator import JobRecord
from shardfit.training.protocol import Checkpoint, Failure, JobSpec, ProgressReport, RoundRequest
from shardfit_aggregator.cluster.crash_counter import CrashCounter
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.condition import Signal
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.training.checkpoints import Checkpoints

_LOOK_SECONDS = 0.2  # between looks at the workers and the learner's report
_CHECKPOINT_BYTES_A_SECOND = 4 << 20  # larger ones are taken less often, so that they cost a few percent


@dataclass
class JobContext:
    """What all of an aggregator's jobs share."""

    workers: Workers
    checkpoint_seconds: float
    allowed_crashes: Callable[[], int]
    datasplit_fault: str | None = None
    hosts: dict[str, str] = field(default_factory=dict)  # the worker of each job that has a single one
    assignments_changed: Signal = field(default_factory=Signal)


Record = TypeVar("Record", bound=JobRecord)


class Training(Generic[Record]):
    def __init__(
        self, journal: Journal, record: Record, checkpoints: Checkpoints, context: JobContext, started: float
    ) -> None:
        self.crashes = CrashCounter()
        self._journal = journal
        self._record = record
        self._checkpoints = checkpoints
        self._context = context
        self._changed = Signal()
        self._failure: BaseException | None = None
        self._clocked = self._checkpointed = started
        self._written: Checkpoint | None = None
        self._holders = self._earlier_holders = record.leases.holders()
        self._shares = {share.worker: share for share in journal.draft.workers}
        self._reported_notes = self._reported_iterations = 0
        self._was_prepared = record.report.prepared
        self._stopped = False
        self._barred: dict[str, str] = {}  # why, by worker

    def spec(self) -> JobSpec:
        request, record = self._journal.job.request, self._record
        assert isinstance(request, JobRequest)
        datasets = {"train": request.dataset} | ({"validation": request.validation} if request.validation else {})
        placement = self._journal.draft.placement
        assert placement
        return JobSpec(
            epoch=record.epoch,
            first_version=record.first_version,
            plan=record.plan,
            datasets=datasets,
            placement=placement,
        )

    def is_for(self, worker: str) -> bool:
        return True

    def close(self) -> None:
        """Let go of what it holds."""

    def _choose_workers(self, live: set[str]) -> set[str]:
        return live

    def _note_push(self, push: RoundRequest | ProgressReport) -> None:
        share = self._share_of(push.worker)
        share.pushes, share.built, share.rewound = share.pushes + 1, push.built, push.rewound
        share.rows_per_second = push.rows_per_second

    def fail(self, failure: Failure) -> None:
        if failure.epoch != self._record.epoch or self._failure:
            return
        if not failure.from_datasplit:
            self._failure = ShardfitError(failure.detail)
            self._changed.notify()
        elif not self._context.datasplit_fault:  # it is this worker's fault, and others may do better
            self._barred[failure.worker] = f"{failure.worker} cannot reach datasplit: {failure.detail}"
            self._note(self._barred[failure.worker])

    async def run(self) -> Model:
        try:
            while not self._has_ended():
                self._move_leases()
                checkpoint = self._record.leased_checkpoint()
                await self._report()  # first, so that a checkpoint is never ahead of the journal
                await self._keep(checkpoint)
                await self._changed.wait(self._has_news, _LOOK_SECONDS)
            await self._report()
        finally:
            self._stopped = True
            self._changed.notify()
        if self._failure:
            raise self._failure
        return self._record.model()

    def _has_ended(self) -> bool:
        return self._record.finished or self._failure is not None

    def _has_news(self) -> bool:
        return self._has_ended() or self._record.report.prepared != self._was_prepared

    def _share_of(self, worker: str) -> WorkerShare:
        return self._shares.get(worker) or self._shares.setdefault(
            worker, WorkerShare(worker=worker, shards=0, pushes=0)
        )

    async def _keep(self, checkpoint: Checkpoint | None) -> None:
        written = self._written
        if checkpoint and written and written.version != checkpoint.version:
            self._checkpointed = time.monotonic()
        if (waited := time.monotonic() - self._checkpointed) >= self._context.checkpoint_seconds:
            self._record.checkpoint_budget_bytes = int(_CHECKPOINT_BYTES_A_SECOND * max(waited, 3))
        if checkpoint and (not written or (written.version, written.leases) != (checkpoint.version, checkpoint.leases)):
            saving = asyncio.ensure_future(asyncio.to_thread(self._checkpoints.save, checkpoint, self._record))
            try:
                await asyncio.shield(saving)
            finally:
                await asyncio.wait([saving])  # or a cancelled job's checkpoint could be written after it is erased
            self._written = checkpoint

    def _move_leases(self) -> None:
        leases, workers, step = self._record.leases, self._context.workers, self._record.version
        cpus = {worker.id: worker.cpu for worker in workers.live()}
        live = (cpus.keys() | workers.awaited(self._earlier_holders)) - self._barred.keys()
        if cpus and not live:
            raise ShardfitError(self._barred[min(cpus)])
        leases.assign(self._choose_workers(live))
        before, self._holders = self._holders, leases.holders()
        gone = [worker for worker in before if worker not in live]
        for worker in gone:
            fate = "left" if workers.has_left(worker) else "was lost"
            self._journal.record("worker_lost", f"{worker} {fate}", step=step)
        for worker in self._holders:
            if worker not in before:
                message = f"{worker} holds {len(leases.held_by(worker))} shard(s)"
                self._journal.record("worker_joined", message, step=step)
        if len({cpus[worker] for worker in self._holders if worker in cpus}) > 1:
            self._note("The workers differ in CPU type, so another run may give other bytes.")
        waits_for_data = self._context.datasplit_fault and f"datasplit is away: {self._context.datasplit_fault}"
        self._journal.draft.detail = waits_for_data if self._holders else "waiting for a worker"
        self._changed.notify()

        died = [worker for worker in gone if not (workers.has_left(worker) or worker in self._barred)]
        self.crashes.note_round(step, [] if waits_for_data else died)
        if self.crashes.consecutive_crashes > self._context.allowed_crashes():
            raise ShardfitError(
                f"{self.crashes.consecutive_crashes} workers in a row died on step {step} of this job: "
                "it may need more memory than they have"
            )

    def _note(self, note: str) -> None:
        if note not in self._journal.draft.notes:
            self._journal.draft.notes.append(note)
            self._journal.record("note", note)

    async def _report(self) -> None:
        record, journal = self._record, self._journal
        report, job = record.report, journal.draft
        for note in report.notes[self._reported_notes :]:
            self._reported_notes += 1
            self._note(note)
        job.warnings = list(dict.fromkeys([*job.warnings, *report.warnings]))
        for iteration in report.iterations[self._reported_iterations :]:
            self._reported_iterations += 1
            if iteration.progress > job.progress:  # a resumed job repeats a few
                job.progress, job.metrics = iteration.progress, iteration.metrics
                message = f"iteration {iteration.number}" + (f" of fold {iteration.fold}" if iteration.fold else "")
                journal.record(
                    "iteration", message, fold=iteration.fold, iteration=iteration.number, metrics=job.metrics
                )
        if record.finished and report.metrics:
            job.metrics, job.folds, job.best_iteration = report.metrics, report.folds, report.best_iteration
        since, self._clocked = self._clocked, time.monotonic()
        stage = "train" if self._was_prepared else "prepare"
        job.seconds = Seconds(**dict(job.seconds) | {stage: getattr(job.seconds, stage) + self._clocked - since})
        job.rows, self._was_prepared = report.rows, report.prepared
        for worker in {*record.leases.holders(), *self._shares}:
            self._share_of(worker).shards = len(record.leases.held_by(worker))
        job.workers = [self._shares[worker] for worker in sorted(self._shares)]
        await journal.save()
