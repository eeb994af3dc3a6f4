"""Jobs from submitting to deleting: checking them, queueing them, and keeping their outcomes."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from shardfit._errors import ConflictError, InvalidInputError, NotFoundError, ShardfitError, UnavailableError, quoted
from shardfit.client._connection import AsyncConnection
from shardfit.learners._base import Plan
from shardfit.messages._codec import Message
from shardfit.messages._datasets import Dataset, ValueCounts
from shardfit.messages._jobs import Job, JobRequest
from shardfit.training._coordinator import Coordinator
from shardfit.training._planning import find_label, make_plan, read_settings
from shardfit_aggregator._journal import Journal
from shardfit_aggregator._models import Models
from shardfit_aggregator._signal import Signal
from shardfit_aggregator._training import Training
from shardfit_aggregator._workers import Workers
from shardfit_service._records import Records, new_id

_log = logging.getLogger("shardfit.aggregator")

_RETRY_SECONDS = 0.5


class _Epoch(Message):
    """Counts the aggregator's starts, so that a message from before one is known."""

    number: int


class Jobs:
    def __init__(
        self, records: Records, datasplit: AsyncConnection, workers: Workers, models: Models, max_running: int
    ) -> None:
        self.running: dict[str, Training] = {}
        self.running_changed = Signal()
        self._records = records
        self._datasplit = datasplit
        self._workers = workers
        self._models = models
        self._slots = asyncio.Semaphore(max_running)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._epoch = 1 + sum(epoch.number for epoch in records.all("epoch", _Epoch))
        records.put([("epoch", "", _Epoch(number=self._epoch))])
        self._journals = {job.id: Journal(job, records) for job in records.all("jobs", Job)}
        for journal in self._journals.values():
            if not journal.job.ended:
                journal.draft.progress = 0.0
                journal.enter("queued", "starting again, since the aggregator restarted")
                self._start(journal, None)

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def submit(self, request: JobRequest) -> Job:
        """Refuses what can be refused now. The rest is checked once the data sets have been read."""
        read_settings(request)
        if request.placement == "single":
            raise InvalidInputError("placement='single' is not available: use 'auto' or 'spread'")
        plan = await self._plan(request, wait=0)
        journal = Journal(Job(id=new_id("job"), created_at=datetime.now(UTC), request=request), self._records)
        if plan:
            journal.draft.task, journal.draft.classes = plan.task.kind, plan.task.classes
        journal.enter("queued")
        await journal.save()
        self._journals[journal.job.id] = journal
        self._start(journal, plan)
        return journal.job

    def all(self) -> list[Job]:
        return [journal.job for journal in reversed(self._journals.values())]

    def find(self, job: str) -> Journal:
        if job not in self._journals:
            raise NotFoundError(f"no such job as {quoted(job)}")
        return self._journals[job]

    def training(self, job: str) -> Training:
        if job not in self.running:
            raise NotFoundError(f"job {quoted(job)} is not running")
        return self.running[job]

    async def cancel(self, job: str) -> Job:
        """A job that has already ended stays as it is."""
        journal = self.find(job)
        if task := self._tasks.get(job):
            task.cancel()
            await asyncio.wait([task])
        if not journal.draft.ended:
            journal.enter("cancelled")
        await journal.save()
        return journal.job

    async def delete(self, job: str) -> None:
        journal = self.find(job)
        await self.cancel(job)
        self._journals.pop(job, None)
        await journal.erase()

    def datasets_in_use(self) -> dict[str, str]:
        """Each with one unfinished job that uses it."""
        unfinished = [self._journals[job].job for job in self._tasks if not self._journals[job].job.ended]
        return {one: job.id for job in unfinished for one in (job.request.dataset, job.request.validation) if one}

    def check_unused(self, dataset: str) -> None:
        if job := self.datasets_in_use().get(dataset):
            raise ConflictError(f"job {job} uses data set {dataset}: cancel it, or let it end")

    def _start(self, journal: Journal, plan: Plan | None) -> None:
        task = self._tasks[journal.job.id] = asyncio.create_task(self._run(journal, plan))
        task.add_done_callback(lambda _: self._tasks.pop(journal.job.id))

    async def _run(self, journal: Journal, plan: Plan | None) -> None:
        try:
            plan = plan or await self._await_plan(journal)
            async with self._slots:
                journal.draft.model = await self._train(journal, plan)
            journal.draft.progress = 1.0
            journal.enter("succeeded")
        except ShardfitError as error:
            journal.enter("failed", str(error))
        except Exception as error:
            _log.exception("%s failed", journal.job.id)
            journal.enter("failed", f"the aggregator failed: {error!r}")
        await journal.save()

    async def _train(self, journal: Journal, plan: Plan) -> str:
        job, started = journal.draft, time.monotonic()
        job.task, job.classes = plan.task.kind, plan.task.classes
        journal.enter("running")
        await journal.save()
        coordinator = await asyncio.to_thread(Coordinator, plan, self._epoch)  # may load numba
        training = self.running[job.id] = Training(journal, coordinator, self._workers, started)
        self.running_changed.notify()
        try:
            model = await training.run()
        finally:
            del self.running[job.id]
            self.running_changed.notify()
        return (await self._models.add(await asyncio.to_thread(model.to_bytes), job.id)).id

    async def _await_plan(self, journal: Journal) -> Plan:
        while True:
            await journal.save()
            try:
                if plan := await self._plan(journal.job.request, wait=1):
                    return plan
                journal.draft.detail = "waiting for the data to be read"
            except UnavailableError as error:
                journal.draft.detail = f"waiting for datasplit: {error}"
                await asyncio.sleep(_RETRY_SECONDS)

    async def _plan(self, request: JobRequest, wait: float) -> Plan | None:
        train = await self._fetch_dataset(request.dataset, wait)
        validation = None if request.validation is None else await self._fetch_dataset(request.validation, wait)
        if train.state == "reading" or (validation and validation.state == "reading"):
            return None
        column = {"column": find_label(request.label, train).name}
        labels = await self._datasplit.call(ValueCounts, "GET", f"/v1/datasets/{train.id}/values", params=column)
        return make_plan(request, train, labels, validation, request.shard_rows or train.shard_rows)

    async def _fetch_dataset(self, dataset: str, wait: float) -> Dataset:
        found = await self._datasplit.call(Dataset, "GET", f"/v1/datasets/{dataset}", params={"wait": wait})
        if found.state == "failed":
            raise InvalidInputError(f"data set {dataset} could not be read: {found.detail}")
        return found
