"""Scoring jobs, from asking datasplit for their rows to sealing their output."""

import asyncio
import logging
import time
from functools import partial, reduce

from shardfit.errors import ConflictError, InvalidInputError, ShardfitError, TooLargeError, over_time_limit
from shardfit.learners.demand import Demand, loading_demand
from shardfit.messages.codec import Message
from shardfit.messages.jobs import DataUsed, Job, Layout, Output, Scored, ScoringRequest, WorkerShare
from shardfit.scoring.drift import measure_drift
from shardfit.scoring.inputs import schema_for_job
from shardfit.scoring.protocol import ScorePartRequest, ScoringRows, ScoringSpec, cut_parts, dataset_of, name_part
from shardfit_aggregator.cluster.dispatch import WorkerClient
from shardfit_aggregator.jobs.admission import AdmissionQueue, Slots, Waiting
from shardfit_aggregator.jobs.context import JobContext, wait_for_datasplit
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.jobs.kind import JobKind
from shardfit_aggregator.scoring.dispatcher import PartDispatcher

_log = logging.getLogger("shardfit.aggregator")

_SLOTS = 2  # whatever training jobs run beside them
_ROW_SECONDS = 5e-6
_MOST_ANALYSED_MARGINS = 5_000_000  # which one worker holds
_ATTEMPTS = 5  # to have one datasplit hold all the parts
_ABORT_TIMEOUT_SECONDS = 30


class _WrittenPart(Message):
    """The record that a part is written, so that a resumed job skips it."""

    part: int
    of: int
    """The number of parts in the job."""
    scored: Scored


class ScoringJobs(JobKind[None]):
    """The kind of job that scores a table into part files."""

    def __init__(self, context: JobContext, client: WorkerClient) -> None:
        self._records = context.records
        self._datasplit = context.datasplit
        self._workers = context.workers
        self._memory = context.memory
        self._models = context.models
        self._client = client
        self._queue = AdmissionQueue(context, lambda job: Slots(_SLOTS), when_full="waiting for earlier scoring jobs")

    async def check(self, job: Job) -> None:
        """Look the model up, once, so that an alias that moves does not change it."""
        model = self._models.find(_request_of(job).model)
        self._memory.check_possible("the model", loading_demand(model.bytes), is_spread=False, may_spread=False)
        job.model = model.id

    async def open(self, job: Job) -> None:
        """Have datasplit begin to read the rows. It refuses what it may not read or write."""
        request = _request_of(job)
        model = await self._models.load(job.model or "")
        job.task = model.task.kind
        job.classes = model.task.classes
        schema = schema_for_job(model, request)
        await self._datasplit.send("PUT", _path(job), ScoringSpec(request=request, intake=schema))

    async def run(self, journal: Journal, checked: None) -> None:
        job = journal.draft
        started = time.monotonic()
        written = await asyncio.to_thread(self._records.all, _collection(job), _WrittenPart)
        if job.state == "running":
            journal.record("resumed", f"resumed with {len(written)} part(s) written, since the aggregator restarted")
        for attempts_left in reversed(range(_ATTEMPTS)):
            if not written or len(written) < written[0].of:
                await wait_for_datasplit(journal, partial(self.open, job))  # again, since datasplit may have restarted
                chunk_rows = await self._await_rows(journal)
                job.seconds.prepare += time.monotonic() - started
                try:
                    await self._queue.enter(job, Demand(seconds=sum(chunk_rows) * _ROW_SECONDS))
                    await self._score(journal, chunk_rows, written)
                finally:
                    self._queue.release(job.id)
            try:
                await wait_for_datasplit(journal, partial(self._datasplit.send, "POST", f"{_path(job)}/finish"))
                break
            except ConflictError as error:
                # Without `out`, parts are kept by the lead, so those that a lost lead had must be scored again.
                was_kept_by_lead = self._datasplit.roster() is not None and not _request_of(job).out
                if not (error.wanted and was_kept_by_lead and attempts_left):
                    raise
                written = [record for record in written if record.part not in error.wanted]
                started = time.monotonic()
        scored = reduce(Scored.plus, (part.scored for part in written), Scored(remarks=job.notes))
        names = [name_part(part, len(written), _request_of(job).format) for part in range(len(written))]
        job.rows = scored.rows
        job.notes = scored.notes()
        job.output = Output(parts=names, analysis=scored.analysis, **dict(scored.gaps))
        if scored.bin_counts:
            task = self._models.find(job.model or "").task
            job.output.drift = await asyncio.to_thread(measure_drift, task, scored.rows, scored.bin_counts)

    def describe_wait(self, job: str) -> Waiting | None:
        return self._queue.describe(job)

    async def abort(self, job: Job) -> None:
        """Have datasplit remove the parts. If it is away, they stay until the job is deleted."""
        try:
            await self._datasplit.send("DELETE", _path(job), timeout=_ABORT_TIMEOUT_SECONDS)
        except ShardfitError as error:
            _log.warning("its parts could not be removed: %s", error, extra={"job": job.id})

    async def delete(self, job: Job) -> None:
        await self._datasplit.send("DELETE", _path(job))
        await asyncio.to_thread(self._records.delete, _collection(job))

    def datasets(self, job: Job) -> list[str]:
        return [dataset_of(job.id)]

    async def _await_rows(self, journal: Journal) -> list[int]:
        """Wait until datasplit has read the table, and return the number of rows in each of its chunks."""
        fetch = partial(self._datasplit.call, ScoringRows, "GET", _path(journal.job), params={"wait": 1})
        rows = await wait_for_datasplit(journal, fetch)
        while rows.dataset.state == "reading":
            await journal.set_wait_reason(f"reading the data: {rows.dataset.progress:.0%}")
            rows = await wait_for_datasplit(journal, fetch)
        if rows.dataset.state == "failed":
            raise InvalidInputError(rows.dataset.detail or "the data could not be read")
        journal.draft.dataset = DataUsed.of(rows.dataset)
        journal.draft.notes = rows.dataset.notes
        return rows.chunk_rows

    async def _score(self, journal: Journal, chunk_rows: list[int], written: list[_WrittenPart]) -> None:
        """Score the parts that `written` lacks, and append each to it."""
        job = journal.draft
        analyze, rows = _request_of(job).analyze, sum(chunk_rows)
        if analyze and rows > (most := _MOST_ANALYSED_MARGINS // max(len(job.classes) - 1, 1)):
            raise TooLargeError(f"an analysis of this model takes at most {most:,} rows: choose fewer, with where")
        parts = cut_parts(chunk_rows, is_whole=analyze is not None)
        timed_until = time.monotonic()
        if job.state != "running":
            journal.enter("running")
        layout = Layout(**job.request.model_dump(include=set(Layout.model_fields)))
        done = {record.part for record in written}
        requests = [
            ScorePartRequest(model=job.model or "", layout=layout, part=part, chunks=chunks, analyze=analyze, rows=rows)
            for part, chunks in enumerate(parts)
            if part not in done
        ]

        async def on_scored(worker: str, part: int, scored: Scored) -> None:
            nonlocal timed_until
            written.append(_WrittenPart(part=part, of=len(parts), scored=scored))
            await asyncio.to_thread(self._records.put, [(_collection(job), str(part), written[-1])])
            job.rows = sum(record.scored.rows for record in written)
            job.progress = len(written) / len(parts)
            job.seconds.train += time.monotonic() - timed_until
            timed_until = time.monotonic()
            _share_of(job, worker).pushes += 1
            journal.record("part", f"{worker} scored part {part} of {len(parts)}")

        limit = job.request.time_limit
        try:
            async with asyncio.timeout(limit and limit - job.seconds.train):
                await PartDispatcher(journal, self._workers, self._client, requests).run(on_scored)
        except TimeoutError:
            raise over_time_limit(limit or 0) from None


def _request_of(job: Job) -> ScoringRequest:
    assert isinstance(job.request, ScoringRequest)
    return job.request


def _path(job: Job) -> str:
    """Return the job's path at datasplit."""
    return f"/internal/scorings/{job.id}"


def _collection(job: Job) -> str:
    return f"parts/{job.id}"


def _share_of(job: Job, worker: str) -> WorkerShare:
    """Return the worker's entry in `job.workers`, adding one if it has none."""
    for share in job.workers:
        if share.worker == worker:
            return share
    job.workers.append(WorkerShare(worker=worker, shards=0, pushes=0))
    return job.workers[-1]
