"""Jobs from submitting to deleting: checking them, queueing them, and keeping their outcomes."""

import asyncio
import logging
import time
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from shardfit.compute.threads import count_cores
from shardfit.errors import (
    ConflictError,
    DiskFullError,
    NotFoundError,
    ShardfitError,
    UnavailableError,
    as_user_error,
    quoted,
)
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Job, JobRequest, ScoringRequest
from shardfit.scoring.protocol import dataset_of
from shardfit.training.coordinator import Coordinator
from shardfit.training.planning.placement import choose_placement, cut_for_threads
from shardfit.training.planning.plan import read_settings
from shardfit.training.single import SingleJobState
from shardfit.transport.connection import AsyncConnection
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs.admission import Admission
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.models.registry import Models
from shardfit_aggregator.scoring.run import Scorings
from shardfit_aggregator.training.checkpoints import Checkpoints
from shardfit_aggregator.training.placements import SingleTraining, SpreadTraining
from shardfit_aggregator.training.planner import Planner
from shardfit_aggregator.training.run import JobContext, Training
from shardfit_service.settings import AggregatorSettings
from shardfit_service.storage.documents import Records, new_id

_log = logging.getLogger("shardfit.aggregator")

_RETRY_SECONDS = 0.5
_DISK_SECONDS = 2  # between attempts to write to a full one
_SUSPECT_CRASHES = 2

SomeTraining = TypeVar("SomeTraining", bound=Training[Any])


class _Epoch(Message):
    """Counts the aggregator's starts, so that a message from before one is known."""

    number: int


class Jobs:
    def __init__(
        self,
        records: Records,
        datasplit: AsyncConnection,
        workers: Workers,
        models: Models,
        settings: AggregatorSettings,
    ) -> None:
        self.running: dict[str, Training[Any]] = {}
        self.context = JobContext(workers, settings.checkpoint_seconds, self._allowed_crashes)
        self._records = records
        self._planner = Planner(datasplit, models)
        self._scorings = Scorings(records, datasplit, workers, models)
        self._models = models
        self._admission = Admission(workers, settings.max_running_jobs)
        self._submitting = asyncio.Lock()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._retries: dict[str, asyncio.Task[None]] = {}
        self._epoch = 1 + sum(epoch.number for epoch in records.all("epoch", _Epoch))
        records.put([("epoch", "", _Epoch(number=self._epoch))])
        self._journals = {job.id: Journal(job, records) for job in records.all("jobs", Job)}
        self._resuming = {job.id for job in self.all() if job.state == "running" and job.kind == "training"}
        for journal in sorted(self._journals.values(), key=lambda journal: journal.job.state != "running"):
            if not journal.job.ended:
                self._start(journal, None)

    async def close(self) -> None:
        tasks = [*self._tasks.values(), *self._retries.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def submit(self, request: JobRequest, key: str | None) -> Job:
        """Refuses what can be refused now. The rest is checked once the data sets have been read."""
        if earlier := self._submitted_with(key, request):
            return earlier
        if not request.init_model:
            read_settings(request)
        job = _new_job(request, key)
        job.init_model = request.init_model and self._models.find(request.init_model).id
        plan = await self._planner.plan(job, wait=0)
        async with self._submitting:
            if earlier := self._submitted_with(key, request):
                return earlier
            journal = Journal(job, self._records)
            journal.enter("queued")
            await journal.save()
            self._start(journal, plan)
        return journal.job

    async def submit_scoring(self, request: ScoringRequest, key: str | None) -> Job:
        async with self._submitting:
            if earlier := self._submitted_with(key, request):
                return earlier
            job = _new_job(request, key)
            job.kind, job.model = "scoring", self._models.find(request.model).id
            journal = Journal(job, self._records)
            journal.enter("queued")
            await journal.save()  # first, so that datasplit holds nothing for a job that a crash would forget
            try:
                await self._scorings.open(journal.draft)
            except ShardfitError:
                await self._scorings.tidy_up(journal.draft)
                await journal.erase()
                raise
            self._start(journal, None)
        return journal.job

    def assigned(self, worker: str) -> list[str]:
        """The jobs that it should run. Of those that may be killing workers, only one runs at a time."""
        suspects = [
            job for job, training in self.running.items() if training.crashes.consecutive_crashes >= _SUSPECT_CRASHES
        ]
        own = {job for job, training in self.running.items() if training.is_for(worker)}
        return sorted((own | self._resuming).difference(suspects[1:]))

    def all(self) -> list[Job]:
        return [journal.job for journal in reversed(self._journals.values())]

    def find(self, job: str) -> Journal:
        if job not in self._journals:
            raise NotFoundError(f"no such job as {quoted(job)}")
        return self._journals[job]

    def training(self, job: str, kind: type[SomeTraining]) -> SomeTraining:
        if not isinstance(training := self.running.get(job), kind):
            raise NotFoundError(f"job {quoted(job)} is not running")
        return training

    async def cancel(self, job: str) -> Job:
        """A job that has already ended stays as it is."""
        journal = self.find(job)
        if task := self._tasks.get(job):
            task.cancel()
            await asyncio.wait([task])
        if not journal.draft.ended:
            journal.enter("cancelled")
        self._resuming.discard(job)
        await self._end(journal)
        return journal.job

    async def delete(self, job: str) -> None:
        journal = self.find(job)
        await self.cancel(job)
        if journal.job.kind == "scoring":
            await self._scorings.delete(journal.job)
        await journal.erase()
        self._journals.pop(job, None)

    def datasets_in_use(self) -> dict[str, str]:
        """Each with one unfinished job that uses it."""
        return {one: job.id for job in self._unfinished() for one in _datasets_of(job) if one}

    def check_unused(self, dataset: str) -> None:
        if job := self.datasets_in_use().get(dataset):
            raise ConflictError(f"job {job} uses data set {dataset}: cancel it, or let it end")

    def check_model_unused(self, model: str) -> None:
        for job in self._unfinished():
            if model in (job.model, job.init_model):
                raise ConflictError(f"job {job.id} uses {model}: cancel it, or let it end")

    def _unfinished(self) -> list[Job]:
        return [self._journals[job].job for job in self._tasks if not self._journals[job].job.ended]

    def _submitted_with(self, key: str | None, request: JobRequest | ScoringRequest) -> Job | None:
        earlier = next((job for job in self.all() if job.idempotency_key == key), None) if key else None
        if earlier and earlier.request != request:
            raise ConflictError(f"job {earlier.id} has this Idempotency-Key, and another request")
        return earlier

    def _allowed_crashes(self) -> int:
        """A job that has company is given the chance to run alone."""
        return _SUSPECT_CRASHES + (len(self.running) > 1)

    def _start(self, journal: Journal, plan: Plan | None) -> None:
        self._journals[journal.job.id] = journal
        if journal.job.kind == "training":
            self._admission.reserve(journal.job.id)
        task = self._tasks[journal.job.id] = asyncio.create_task(self._run(journal, plan))
        task.add_done_callback(lambda _: self._admission.release(journal.job.id))
        task.add_done_callback(lambda _: self._tasks.pop(journal.job.id))

    async def _run(self, journal: Journal, plan: Plan | None) -> None:
        job = journal.draft
        try:
            if job.kind == "scoring":
                await self._scorings.run(journal)
            else:
                job.model = self._models.made_by(job.id) or await self._train(journal, plan)
            job.progress = 1.0
            journal.enter("succeeded")
        except Exception as error:
            if (known := as_user_error(error)) is None:
                _log.exception("the job failed", extra={"job": job.id})
            journal.enter("failed", str(known) if known else f"the aggregator failed: {error!r}")
        finally:
            self._resuming.discard(job.id)
        await self._end(journal)

    async def _end(self, journal: Journal) -> None:
        if retry := self._retries.pop(journal.job.id, None):
            retry.cancel()
        try:
            if journal.draft.kind == "scoring":
                await self._scorings.tidy_up(journal.draft)
            await journal.save()
            await asyncio.to_thread(Checkpoints(journal.job.id, self._records).erase)
        except DiskFullError:
            journal.show_unsaved()
            self._retries[journal.job.id] = asyncio.create_task(self._end_later(journal))

    async def _end_later(self, journal: Journal) -> None:
        await asyncio.sleep(_DISK_SECONDS)
        del self._retries[journal.job.id]
        await self._end(journal)

    async def _train(self, journal: Journal, plan: Plan | None) -> str:
        job, checkpoints = journal.draft, Checkpoints(journal.job.id, self._records)
        assert isinstance(job.request, JobRequest)
        was_running = job.id in self._resuming
        saved = checkpoints.load() if was_running else None  # on the loop, so that queued jobs do not overtake
        plan = saved[0].plan if saved else plan or await self._await_plan(journal)
        workers = self.context.workers.live()
        asked = job.placement or ("spread" if saved else job.request.placement)
        job.placement = choose_placement(asked, plan, workers)
        is_single, need = job.placement == "single", find_learner(plan.learner).count_bytes(plan)
        if is_single and not saved and not job.request.shard_rows:
            plan = cut_for_threads(plan, max((one.threads for one in workers), default=count_cores()))
        async with self._admission.slot(job.id, need, is_single, None if was_running else journal.set_wait_reason):
            started = time.monotonic()
            if was_running:
                step = saved[0].version if saved else 0
                journal.record("resumed", f"resumed at step {step}, since the aggregator restarted", step=step)
            else:
                journal.enter("running")
            await journal.save()
            kinds: Any = (SingleJobState, SingleTraining) if is_single else (Coordinator, SpreadTraining)
            make = partial(kinds[0].resume, *saved) if saved else partial(kinds[0], plan)
            record = await asyncio.to_thread(make, self._epoch)  # may load numba
            training = self.running[job.id] = kinds[1](journal, record, checkpoints, self.context, started)
            self._resuming.discard(job.id)
            self.context.assignments_changed.notify()
            try:
                model = await training.run()
            finally:
                del self.running[job.id]
                self.context.assignments_changed.notify()
                training.close()
        return (await self._models.add(model, job)).id

    async def _await_plan(self, journal: Journal) -> Plan:
        while True:
            try:
                if plan := await self._planner.plan(journal.draft, wait=1):
                    return plan
                self._admission.release(journal.job.id)  # that can take long, so later jobs may pass
                await journal.set_wait_reason("waiting for the data to be read")
            except UnavailableError as error:
                await journal.set_wait_reason(f"waiting for datasplit: {error}")
                await asyncio.sleep(_RETRY_SECONDS)


def _new_job(request: JobRequest | ScoringRequest, key: str | None) -> Job:
    return Job(id=new_id("job"), created_at=datetime.now(UTC), request=request, idempotency_key=key)


def _datasets_of(job: Job) -> list[str | None]:
    return (
        [job.request.dataset, job.request.validation] if isinstance(job.request, JobRequest) else [dataset_of(job.id)]
    )
