"""A job while it runs: its store, its leases, its checkpoints, and what it tells its journal."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from shardfit._errors import ShardfitError
from shardfit.learners._model import Model
from shardfit.messages._jobs import Seconds, WorkerShare
from shardfit.training._coordinator import STEP_KEY, Coordinator
from shardfit.training._protocol import Briefing, Checkpoint, Failure, RoundReply, RoundRequest
from shardfit_aggregator._checkpoints import Checkpoints
from shardfit_aggregator._hosted_store import HostedStore
from shardfit_aggregator._journal import Journal
from shardfit_aggregator._suspicion import Suspicion
from shardfit_aggregator._workers import Workers

_LOOK_SECONDS = 0.2  # between looks at the workers and the learner's report
_NOT_YET_SECONDS = 10


@dataclass
class Surroundings:
    """What all of an aggregator's jobs share."""

    workers: Workers
    checkpoint_seconds: float
    allowed_strikes: Callable[[], int]
    datasplit_fault: str | None = None


class Training:
    def __init__(
        self, journal: Journal, coordinator: Coordinator, checkpoints: Checkpoints, around: Surroundings, started: float
    ) -> None:
        self.suspicion = Suspicion()
        self._journal = journal
        self._coordinator = coordinator
        self._checkpoints = checkpoints
        self._around = around
        self._hosted = HostedStore(coordinator.store)
        self._clocked = self._checkpointed = started
        self._written: Checkpoint | None = None
        self._holders = self._earlier_holders = coordinator.leases.holders()
        self._shares = {share.worker: share for share in journal.draft.workers}
        self._reported_notes = self._reported_iterations = 0
        self._was_prepared = coordinator.report.prepared
        self._stopped = False
        self._barred: dict[str, str] = {}  # why, by worker

    def briefing(self) -> Briefing:
        request, coordinator = self._journal.job.request, self._coordinator
        datasets = {"train": request.dataset} | ({"validation": request.validation} if request.validation else {})
        return Briefing(
            epoch=coordinator.epoch, first_version=coordinator.first_version, plan=coordinator.plan, datasets=datasets
        )

    async def pushpull(self, request: RoundRequest) -> RoundReply:
        coordinator = self._coordinator
        pushes = coordinator.admit(request)
        if pushes:
            share = self._share_of(request.worker)
            share.pushes, share.built, share.rewound = share.pushes + 1, request.built, request.rewound
        await self._hosted.pushpull(
            pushes,
            {STEP_KEY: request.version + 1},
            _NOT_YET_SECONDS,
            interrupted=lambda: self._stopped or coordinator.has_changed_leases(request),
        )
        if self._stopped:
            return RoundReply(steps=[], leased=[], wanted=[], finished=True)
        if (reply := coordinator.reply(request)).wanted:
            self.suspicion.note_work(request.worker)
        return reply

    def fail(self, failure: Failure) -> None:
        if failure.epoch != self._coordinator.epoch or self._hosted.failure:
            return
        if not failure.from_datasplit:
            self._hosted.failure = ShardfitError(failure.detail)
            self._hosted.changed.notify()
        elif not self._around.datasplit_fault:  # it is this worker's fault, and others may do better
            self._barred[failure.worker] = f"{failure.worker} cannot reach datasplit: {failure.detail}"
            self._note(self._barred[failure.worker])

    async def run(self) -> Model:
        try:
            while not self._has_ended():
                self._move_leases()
                checkpoint = self._coordinator.with_leases(self._coordinator.checkpoint)
                await self._report()  # first, so that a checkpoint is never ahead of the journal
                await self._keep(checkpoint)
                await self._hosted.changed.wait(self._has_news, _LOOK_SECONDS)
            await self._report()
        finally:
            self._stopped = True
            self._hosted.changed.notify()
        if self._hosted.failure:
            raise self._hosted.failure
        return self._coordinator.model()

    def _has_ended(self) -> bool:
        return self._coordinator.finished or self._hosted.failure is not None

    def _has_news(self) -> bool:
        return self._has_ended() or self._coordinator.report.prepared != self._was_prepared

    def _share_of(self, worker: str) -> WorkerShare:
        return self._shares.get(worker) or self._shares.setdefault(
            worker, WorkerShare(worker=worker, shards=0, pushes=0)
        )

    async def _keep(self, checkpoint: Checkpoint) -> None:
        if time.monotonic() - self._checkpointed >= self._around.checkpoint_seconds:
            self._coordinator.wants_checkpoint, self._checkpointed = True, time.monotonic()
        written = self._written
        if written is None or (written.version, written.leases) != (checkpoint.version, checkpoint.leases):
            saving = asyncio.ensure_future(asyncio.to_thread(self._checkpoints.save, checkpoint, self._coordinator))
            try:
                await asyncio.shield(saving)
            finally:
                await asyncio.wait([saving])  # or a cancelled job's checkpoint could be written after it is erased
            self._written = checkpoint

    def _move_leases(self) -> None:
        leases, workers, step = self._coordinator.leases, self._around.workers, self._coordinator.version
        cpus = {worker.id: worker.cpu for worker in workers.live()}
        live = (cpus.keys() | workers.awaited(self._earlier_holders)) - self._barred.keys()
        if cpus and not live:
            raise ShardfitError(self._barred[min(cpus)])
        leases.assign(live)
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
        waits_for_data = self._around.datasplit_fault and f"datasplit is away: {self._around.datasplit_fault}"
        self._journal.draft.detail = waits_for_data if self._holders else "waiting for a worker"
        self._hosted.changed.notify()

        died = [worker for worker in gone if not (workers.has_left(worker) or worker in self._barred)]
        self.suspicion.note_round(step, [] if waits_for_data else died)
        if self.suspicion.strikes > self._around.allowed_strikes():
            raise ShardfitError(
                f"{self.suspicion.strikes} workers in a row died on step {step} of this job: it may need more memory "
                "than they have"
            )

    def _note(self, note: str) -> None:
        if note not in self._journal.draft.notes:
            self._journal.draft.notes.append(note)
            self._journal.record("note", note)

    async def _report(self) -> None:
        coordinator, journal = self._coordinator, self._journal
        report, job = coordinator.report, journal.draft
        for note in report.notes[self._reported_notes :]:
            self._reported_notes += 1
            self._note(note)
        for iteration in report.iterations[self._reported_iterations :]:
            self._reported_iterations += 1
            if iteration.progress > job.progress:  # a resumed job repeats a few
                job.progress, job.metrics = iteration.progress, iteration.metrics
                message = f"iteration {iteration.number}" + (f" of fold {iteration.fold}" if iteration.fold else "")
                journal.record(
                    "iteration", message, fold=iteration.fold, iteration=iteration.number, metrics=job.metrics
                )
        if coordinator.finished and report.metrics:
            job.metrics, job.folds, job.best_iteration = report.metrics, report.folds, report.best_iteration
        since, self._clocked = self._clocked, time.monotonic()
        stage = "train" if self._was_prepared else "prepare"
        job.seconds = Seconds(**dict(job.seconds) | {stage: getattr(job.seconds, stage) + self._clocked - since})
        job.rows, self._was_prepared = report.rows, report.prepared
        for worker in {*coordinator.leases.holders(), *self._shares}:
            self._share_of(worker).shards = len(coordinator.leases.held_by(worker))
        job.workers = [self._shares[worker] for worker in sorted(self._shares)]
        await journal.save()
