"""The life of a job of any kind, from submitting to deleting."""

import asyncio
import logging
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from shardfit.errors import ConflictError, DiskFullError, NotFoundError, ShardfitError, as_user_error, quoted
from shardfit.messages.jobs import Job, JobRequest, ScoringRequest
from shardfit.transport.retry import retry_async
from shardfit_aggregator.jobs.crashes import AggregatorCrashes
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.jobs.kind import JobKind
from shardfit_service.storage.documents import Records, new_id

_log = logging.getLogger("shardfit.aggregator")

KindName = Literal["training", "scoring"]


class Jobs:
    """All of an aggregator's jobs. Each unfinished one runs as a task, and those found on disk resume at once."""

    def __init__(self, records: Records, kinds: Mapping[KindName, JobKind[Any]]) -> None:
        self.used_at: dict[str, datetime] = {}  # by data set or model: when a job last stopped using it
        self._records = records
        self._kinds = kinds
        self._submitting = asyncio.Lock()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._users: dict[str, dict[str, set[str]]] = {"datasets": {}, "models": {}}  # the unfinished jobs of each
        self._disk_retries: dict[str, asyncio.Task[None]] = {}  # for jobs whose end a full disk has yet to take
        stored = records.all("jobs", Job)
        self._journals = {job.id: Journal(job, records) for job in stored}
        self._by_key = {job.idempotency_key: job.id for job in stored if job.idempotency_key}
        self._crashes = AggregatorCrashes(records, stored)
        for job in sorted(stored, key=lambda job: job.state != "running"):
            if job.ended:
                self._note_use(job)
            else:
                self._start(self._journals[job.id], None)

    async def close(self) -> None:
        """Stop every job without ending it, so that it resumes after a restart."""
        tasks = [*self._tasks.values(), *self._disk_retries.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.to_thread(self._crashes.note_clean_stop)

    async def submit(self, kind: KindName, request: JobRequest | ScoringRequest, key: str | None) -> Job:
        """Check and start a job, and return it. An idempotency `key` that was used before returns the earlier job."""
        if earlier := self._submitted_with(key, request):
            return earlier
        job = Job(id=new_id("job"), kind=kind, created_at=datetime.now(UTC), request=request, idempotency_key=key)
        job.name = request.name
        checked = await self._kinds[kind].check(job)
        async with self._submitting:
            if earlier := self._submitted_with(key, request):  # it may have come during the check
                return earlier
            journal = Journal(job, self._records)
            journal.enter("queued")
            await journal.save()  # first, so that no other service holds anything for a job that a crash would forget
            try:
                await self._kinds[kind].open(journal.draft)
            except ShardfitError:
                await self._kinds[kind].abort(journal.draft)
                await journal.erase()
                raise
            self._start(journal, checked)
        return journal.job

    def all(self) -> Iterator[Job]:
        """Yield the jobs, newest first."""
        return (journal.job for journal in reversed(self._journals.values()))

    def copy_all(self) -> list[Job]:
        """Return all the jobs. Any thread may call this."""
        return [journal.job for journal in list(self._journals.values())]

    def describe(self, job: Job) -> Job:
        """Return a job with its present place in the queue, which is never stored."""
        waiting = self._kinds[job.kind].describe_wait(job.id)
        if waiting is None:
            return job
        return job.model_copy(update={"queue_position": waiting.position, "detail": waiting.reason})

    def find(self, job: str) -> Journal:
        if job not in self._journals:
            raise NotFoundError(f"no such job as {quoted(job)}")
        return self._journals[job]

    async def rename(self, job: str, name: str | None) -> Job:
        journal = self.find(job)
        journal.draft.name = name
        await journal.save()
        return self.describe(journal.job)

    async def cancel(self, job: str, keep_best: bool = False) -> Job:
        """Stop the job and return it. One that has already ended stays as it is.

        With `keep_best`, a search succeeds with the trials that have finished.
        """
        journal = self.find(job)
        if task := self._tasks.get(job):
            if keep_best:
                await self._kinds[journal.job.kind].stop_early(journal.job)
            else:
                task.cancel()
            await asyncio.wait([task])
        if not journal.draft.ended:
            journal.enter("cancelled")
        await self._end(journal)
        return journal.job

    async def delete(self, job: str) -> None:
        journal = self.find(job)
        await self.cancel(job)
        await self._kinds[journal.job.kind].delete(journal.job)
        await journal.erase()
        self._journals.pop(job, None)
        self._by_key.pop(journal.job.idempotency_key or "", None)

    def datasets_in_use(self) -> Collection[str]:
        """Return a live view of the ids of the data sets that unfinished jobs use."""
        return self._users["datasets"].keys()

    def check_dataset_unused(self, dataset: str) -> None:
        if jobs := self._users["datasets"].get(dataset):
            raise ConflictError(f"job {next(iter(jobs))} uses data set {dataset}: cancel it, or let it end")

    def check_model_unused(self, model: str) -> None:
        if jobs := self._users["models"].get(model):
            raise ConflictError(f"job {next(iter(jobs))} uses {model}: cancel it, or let it end")

    def _submitted_with(self, key: str | None, request: JobRequest | ScoringRequest) -> Job | None:
        if key is None or key not in self._by_key:
            return None
        earlier = self._journals[self._by_key[key]].job
        if earlier.request != request:
            raise ConflictError(f"job {earlier.id} has this Idempotency-Key, and another request")
        return self.describe(earlier)

    def _start(self, journal: Journal, checked: object) -> None:
        job = journal.job
        self._journals[job.id] = journal
        if job.idempotency_key:
            self._by_key[job.idempotency_key] = job.id
        for users, name in self._list_inputs(job):
            users.setdefault(name, set()).add(job.id)
        self._tasks[job.id] = asyncio.create_task(self._run(journal, checked))
        self._tasks[job.id].add_done_callback(lambda _: self._tasks.pop(job.id))

    def _stop_using(self, job: Job) -> None:
        for users, name in self._list_inputs(job):
            users.get(name, set()).discard(job.id)
            if not users.get(name):
                users.pop(name, None)
        self._note_use(job)

    def _note_use(self, job: Job) -> None:
        ended_at = job.ended_at or job.created_at
        for name in {job.request.dataset or "", *(name for _, name in self._list_inputs(job))}:
            self.used_at[name] = max(ended_at, self.used_at.get(name, ended_at))

    def _list_inputs(self, job: Job) -> list[tuple[dict[str, set[str]], str]]:
        """Return the id of each data set and model that the job needs, with the map of users that it belongs in."""
        inputs = [(self._users["datasets"], dataset) for dataset in self._kinds[job.kind].datasets(job)]
        return inputs + [(self._users["models"], model) for model in (job.model, job.init_model) if model]

    async def _run(self, journal: Journal, checked: object) -> None:
        job = journal.draft
        try:
            self._crashes.check(job.id)
            await self._kinds[job.kind].run(journal, checked)
            job.progress = 1.0
            journal.enter("succeeded")
        except Exception as error:
            user_error = as_user_error(error)
            if user_error is None:
                _log.exception("the job failed", extra={"job": job.id})
            journal.enter("failed", str(user_error) if user_error else f"the aggregator failed: {error!r}")
        await self._end(journal)

    async def _end(self, journal: Journal) -> None:
        """Record how the job ended. If the disk is full, tell users anyway and keep trying in the background."""
        job = journal.job.id
        self._stop_using(journal.draft)
        if earlier := self._disk_retries.pop(job, None):
            earlier.cancel()
        try:
            await self._save_end(journal)
        except DiskFullError:
            journal.show_unsaved()
            retrying = retry_async(partial(self._save_end, journal), timeout=None, errors=DiskFullError)
            self._disk_retries[job] = asyncio.create_task(retrying)

    async def _save_end(self, journal: Journal) -> None:
        job = journal.draft
        kind = self._kinds[job.kind]
        if job.state != "succeeded":
            await kind.abort(job)
        await journal.save()
        await kind.cleanup(job)
