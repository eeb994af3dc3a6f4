"""Supervises a training job while it runs: moves its leases, saves its checkpoints, and keeps its journal up to date.

The rounds themselves are driven by the workers' calls, which `placements.py` answers.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from shardfit.errors import ShardfitError, over_time_limit
from shardfit.learners.model import Model
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.messages.jobs import JobRequest, WorkerShare
from shardfit.training.coordinator import JobRecord, SavedJob
from shardfit.training.protocol import Checkpoint, Failure, JobSpec, ProgressReport, WorkerStatus
from shardfit_aggregator.cluster.crash_counter import CrashCounter
from shardfit_aggregator.condition import Signal
from shardfit_aggregator.jobs.context import JobContext
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.training.checkpoints import Checkpoints

_POLL_SECONDS = 0.2  # between looks at the workers and the learner's report
_CHECKPOINT_BYTES_A_SECOND = 4 << 20  # larger checkpoints are taken less often, so that they cost a few percent

Record = TypeVar("Record", bound=JobRecord)


class TrainingRun(ABC, Generic[Record]):
    """One running training job. Each placement has a subclass, which answers the workers' calls."""

    def __init__(
        self, journal: Journal, record: Record, checkpoints: Checkpoints, context: JobContext, started: float
    ) -> None:
        self.crashes = CrashCounter()
        self._journal = journal
        self._record = record
        self._checkpoints = checkpoints
        self._context = context
        self._demand = find_learner(record.plan.learner).demand(record.plan)
        self._lacks_memory = False
        self._changed = Signal()
        self._failure: BaseException | None = None
        self._stopped = False
        self._early_model: Model | None = None
        self._timed_until = started
        self._checkpointed_at = started
        self._saved_checkpoint: Checkpoint | None = None
        self._holders = record.leases.holders()
        self._holders_before_restart = self._holders
        self._excluded: dict[str, str] = {}  # workers that may not take part, with the reason
        self._shares = {share.worker: share for share in journal.draft.workers}
        self._live_datasplits: set[str] = set()  # their URLs, if there are several
        self._reported_notes = 0
        self._reported_iterations = 0
        self._was_prepared = record.report.prepared

    @staticmethod
    @abstractmethod
    def make_record(plan: Plan, saved: SavedJob | None, epoch: int) -> Record:
        """Return the state of a new job, or of one that resumes from `saved`. It may load numba, which is slow."""

    async def supervise(self, crash_limit: Callable[[], int]) -> Model:
        """Watch over the job until it ends, and return its model. It fails at `crash_limit()` crashes in a row."""
        try:
            while not self._has_ended():
                lost = self._move_leases()
                self._count_crashes(lost, crash_limit())
                self._report_lost_datasplits()
                checkpoint = self._record.leased_checkpoint()
                self._ask_for_checkpoint(checkpoint)
                await self._update_journal()  # first, so that a checkpoint is never ahead of the journal
                await self._save_checkpoint(checkpoint)
                self._check_time_limit()
                await self._changed.wait(self._has_news, _POLL_SECONDS)
            await self._update_journal()
        finally:
            self._stopped = True
            self._changed.notify()
        if self._failure:
            raise self._failure
        return self._early_model or self._record.model()

    async def stop_early(self) -> None:
        """End a search with the trials that have finished. Raise ConflictError if that gives no model."""
        model, report = await asyncio.to_thread(self._record.stop_early)
        if not self._has_ended():
            self._early_model = model
            self._record.report.merge(report)
            self._changed.notify()

    def _check_time_limit(self) -> None:
        """Fail the job if its time is up. A search keeps its own time, so that it can end with a model."""
        job = self._journal.draft
        limit = job.request.time_limit
        if limit and job.seconds.total > limit and not (self._record.plan.trials or self._has_ended()):
            raise over_time_limit(limit)

    def spec(self) -> JobSpec:
        """Return what a worker needs in order to take part."""
        job = self._journal.draft
        assert isinstance(job.request, JobRequest)
        assert job.placement
        datasets = {"train": job.request.dataset}
        if job.request.validation:
            datasets["validation"] = job.request.validation
        return JobSpec(
            epoch=self._record.epoch,
            first_version=self._record.first_version,
            plan=self._record.plan,
            datasets=datasets,
            placement=job.placement,
        )

    def on_failure(self, failure: Failure) -> None:
        """Fail the job with a worker's error, or only exclude the worker if the cause is its own way to a service."""
        if failure.epoch != self._record.epoch or self._failure:
            return
        if failure.from_proxy:
            self._exclude(failure.worker, f"A call from {failure.worker} was refused: {failure.detail}")
        elif not failure.from_datasplit:
            self._failure = ShardfitError(failure.detail)
            self._changed.notify()
        elif not self._context.datasplit_fault:
            self._exclude(failure.worker, f"{failure.worker} cannot reach datasplit: {failure.detail}")

    def uses(self, worker: str) -> bool:
        """Return whether the worker should take part in the job."""
        return True

    @abstractmethod
    def close(self) -> None:
        """Release what the run holds, once it has ended."""

    @abstractmethod
    def _assign_leases(self, live: set[str]) -> None:
        """Lease the shards to some or all of these workers, and note whether they lack the memory."""

    def _exclude(self, worker: str, reason: str) -> None:
        self._excluded[worker] = reason
        self._add_note(reason)

    def _has_ended(self) -> bool:
        return self._record.finished or self._early_model is not None or self._failure is not None

    def _has_news(self) -> bool:
        return self._has_ended() or self._record.report.prepared != self._was_prepared

    def _move_leases(self) -> list[str]:
        """Lease the shards to the workers that are there, and return the holders that are gone."""
        leases = self._record.leases
        workers = self._context.workers
        cpus = {worker.id: worker.cpu for worker in workers.live()}
        live = (cpus.keys() | workers.awaited(self._holders_before_restart)) - self._excluded.keys()
        if cpus and not live:
            raise ShardfitError(self._excluded[min(cpus)])
        self._lacks_memory = False
        self._assign_leases(live)
        self._context.memory.set_starved(self._journal.job.id, self._lacks_memory)
        lost = [worker for worker in self._holders if worker not in live]
        joined = [worker for worker in leases.holders() if worker in live and worker not in self._holders]
        self._holders = [worker for worker in self._holders + joined if worker in live and leases.has_work(worker)]

        step = self._record.version
        for worker in lost:
            self._journal.record("worker_lost", workers.describe_loss(worker), step=step)
        for worker in joined:
            self._journal.record("worker_joined", f"{worker} holds {len(leases.held_by(worker))} shard(s)", step=step)
        if len({cpus[worker] for worker in self._holders if worker in cpus}) > 1:
            self._add_note("The workers differ in CPU type, so another run may give other bytes.")
        self._journal.draft.detail = self._wait_reason()
        self._changed.notify()
        return lost

    def _report_lost_datasplits(self) -> None:
        live = {one.url for one in self._context.datasplit.describe() if one.is_live}
        for url in sorted(self._live_datasplits - live):
            self._journal.record("note", f"the datasplit at {url} was lost", step=self._record.version)
        self._live_datasplits = live

    def _wait_reason(self) -> str | None:
        if self._lacks_memory:
            return self._context.memory.describe_wait(self._demand, self._journal.draft.placement == "spread")
        if not self._holders:
            return "waiting for a worker"
        if self._context.datasplit_fault:
            return f"datasplit is away: {self._context.datasplit_fault}"
        return None

    def _count_crashes(self, lost: list[str], limit: int) -> None:
        """Fail the job if it seems to kill its workers. It is not blamed while it only waits for datasplit."""
        step = self._record.version
        self.crashes.note_step(step)
        if not self._context.datasplit_fault:
            has_left = self._context.workers.has_left
            self.crashes.note_deaths([worker for worker in lost if not (has_left(worker) or worker in self._excluded)])
        count = self.crashes.consecutive_crashes
        self.crashes.check(f"{count} workers in a row died on step {step} of this job", limit=limit)

    def _ask_for_checkpoint(self, latest: SavedJob | None) -> None:
        """Give the learner a budget for another checkpoint once one is due. The budget grows while it goes unused."""
        saved = self._saved_checkpoint
        if latest and saved and saved.version != latest.checkpoint.version:
            self._checkpointed_at = time.monotonic()
        waited = time.monotonic() - self._checkpointed_at
        if waited >= self._context.checkpoint_seconds:
            self._record.checkpoint_budget_bytes = int(_CHECKPOINT_BYTES_A_SECOND * max(waited, 3))

    async def _save_checkpoint(self, latest: SavedJob | None) -> None:
        """Write the checkpoint, unless the one on disk has the same step and leases."""
        if latest is None:
            return
        saved = self._saved_checkpoint
        if saved and saved.version == latest.checkpoint.version and saved.leases == latest.checkpoint.leases:
            return
        saving = asyncio.ensure_future(asyncio.to_thread(self._checkpoints.save, latest))
        try:
            await asyncio.shield(saving)
        finally:
            await asyncio.wait([saving])  # or a cancelled job's checkpoint could be written after it is erased
        self._saved_checkpoint = latest.checkpoint

    async def _update_journal(self) -> None:
        """Copy what is new in the learner's report to the journal, and save that."""
        report = self._record.report
        job = self._journal.draft
        for note in report.notes[self._reported_notes :]:
            self._reported_notes += 1
            self._add_note(note)
        job.warnings = list(dict.fromkeys([*job.warnings, *report.warnings]))
        self._record_iterations()
        if (self._record.finished or self._early_model) and report.metrics:
            job.metrics = report.metrics
            job.folds = report.folds
            job.best_iteration = report.best_iteration
        self._add_seconds()
        job.rows = report.rows
        self._was_prepared = report.prepared
        leases = self._record.leases
        for worker in {*leases.holders(), *self._shares}:
            self._share_of(worker).shards = len(leases.held_by(worker))
        job.workers = [self._shares[worker] for worker in sorted(self._shares)]
        await self._journal.save()

    def _record_iterations(self) -> None:
        job = self._journal.draft
        for iteration in self._record.report.iterations[self._reported_iterations :]:
            self._reported_iterations += 1
            if iteration.progress <= job.progress:
                continue  # a resumed job repeats a few
            job.progress = iteration.progress
            job.metrics = iteration.metrics
            message = f"iteration {iteration.number}"
            if self._record.plan.trials:
                message = f"{iteration.number} trial(s) have ended"
            if iteration.fold:
                message += f" of fold {iteration.fold}"
            self._journal.record(
                "iteration", message, fold=iteration.fold, iteration=iteration.number, metrics=job.metrics
            )

    def _add_seconds(self) -> None:
        """Add the time since the last call to the stage that the job was then in."""
        now = time.monotonic()
        if self._was_prepared:
            self._journal.draft.seconds.train += now - self._timed_until
        else:
            self._journal.draft.seconds.prepare += now - self._timed_until
        self._timed_until = now

    def _add_note(self, note: str) -> None:
        if note not in self._journal.draft.notes:
            self._journal.draft.notes.append(note)
            self._journal.record("note", note)

    def _count_push(self, push: WorkerStatus | ProgressReport) -> None:
        share = self._share_of(push.worker)
        share.pushes += 1
        share.built = push.built
        share.rewound = push.rewound
        share.rows_per_second = push.rows_per_second

    def _share_of(self, worker: str) -> WorkerShare:
        if worker not in self._shares:
            self._shares[worker] = WorkerShare(worker=worker, shards=0, pushes=0)
        return self._shares[worker]
