"""A job while it runs: its store, its leases, and what it tells its journal."""

import time

from shardfit._errors import ShardfitError
from shardfit.learners._model import Model
from shardfit.messages._jobs import Seconds, WorkerShare
from shardfit.training._coordinator import STEP_KEY, Coordinator
from shardfit.training._protocol import Briefing, Failure, RoundReply, RoundRequest
from shardfit_aggregator._hosted_store import HostedStore
from shardfit_aggregator._journal import Journal
from shardfit_aggregator._workers import Workers

_LOOK_SECONDS = 0.2  # between looks at the workers and the learner's report
_NOT_YET_SECONDS = 10


class Training:
    def __init__(self, journal: Journal, coordinator: Coordinator, workers: Workers, started: float) -> None:
        self._journal = journal
        self._coordinator = coordinator
        self._workers = workers
        self._hosted = HostedStore(coordinator.store)
        self._started = started
        self._binned: float | None = None
        self._reported_notes = self._reported_iterations = 0
        self._stopped = False

    def briefing(self) -> Briefing:
        request = self._journal.job.request
        datasets = {"train": request.dataset} | ({"validation": request.validation} if request.validation else {})
        return Briefing(epoch=self._coordinator.epoch, plan=self._coordinator.plan, datasets=datasets)

    async def pushpull(self, request: RoundRequest) -> RoundReply:
        coordinator = self._coordinator
        await self._hosted.pushpull(
            coordinator.admit(request),
            {STEP_KEY: request.version + 1},
            _NOT_YET_SECONDS,
            interrupted=lambda: self._stopped or coordinator.has_changed_leases(request),
        )
        if self._binned is None and coordinator.report.prepared:
            self._binned = time.monotonic()
        return (
            RoundReply(steps=[], leased=[], wanted=[], finished=True) if self._stopped else coordinator.reply(request)
        )

    def fail(self, failure: Failure) -> None:
        if failure.epoch == self._coordinator.epoch and self._hosted.failure is None:
            self._hosted.failure = ShardfitError(failure.detail)
            self._hosted.changed.notify()

    async def run(self) -> Model:
        try:
            while not self._has_ended():
                self._move_leases()
                await self._report()
                await self._hosted.changed.wait(self._has_ended, _LOOK_SECONDS)
            await self._report()
        finally:
            self._stopped = True
            self._hosted.changed.notify()
        if self._hosted.failure:
            raise self._hosted.failure
        return self._coordinator.model()

    def _has_ended(self) -> bool:
        return self._coordinator.finished or self._hosted.failure is not None

    def _move_leases(self) -> None:
        leases = self._coordinator.leases
        before = leases.holders()
        leases.assign({worker.id for worker in self._workers.live()})
        after = leases.holders()
        for worker in before:
            if worker not in after:
                self._journal.record("worker_lost", f"{worker} was lost")
        for worker in after:
            if worker not in before:
                self._journal.record("worker_joined", f"{worker} holds {len(leases.held_by(worker))} shard(s)")
        self._journal.draft.detail = None if after else "waiting for a worker"
        self._hosted.changed.notify()

    async def _report(self) -> None:
        coordinator, journal = self._coordinator, self._journal
        report, job = coordinator.report, journal.draft
        for note in report.notes[self._reported_notes :]:
            self._reported_notes += 1
            if note not in job.notes:
                job.notes.append(note)
                journal.record("note", note)
        for iteration in report.iterations[self._reported_iterations :]:
            self._reported_iterations += 1
            job.progress, job.metrics = iteration.progress, iteration.metrics
            journal.record(
                "iteration", f"iteration {iteration.number}", iteration=iteration.number, metrics=job.metrics
            )
        now = time.monotonic()
        binned = self._binned or now
        job.rows, job.seconds = report.rows, Seconds(prepare=binned - self._started, train=now - binned)
        job.workers = [
            WorkerShare(
                worker=worker, shards=len(coordinator.leases.held_by(worker)), pushes=coordinator.pushes[worker]
            )
            for worker in dict.fromkeys([*coordinator.leases.holders(), *coordinator.pushes])
        ]
        await journal.save()
