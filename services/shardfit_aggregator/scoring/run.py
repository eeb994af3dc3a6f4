"""Scoring jobs, from asking datasplit for their rows to sealing their output."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial, reduce
from typing import TypeVar

from shardfit.errors import InvalidInputError, ShardfitError, UnavailableError
from shardfit.messages.codec import Message
from shardfit.messages.jobs import DataUsed, Job, Layout, Output, Scored, ScoringRequest, WorkerShare
from shardfit.scoring.inputs import InputSchema
from shardfit.scoring.protocol import ScorePartRequest, ScoringRows, ScoringSpec, cut_parts, name_part
from shardfit.transport.connection import AsyncConnection
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.models.registry import Models
from shardfit_aggregator.scoring.dispatcher import PartDispatcher
from shardfit_service.storage.documents import Records

_log = logging.getLogger("shardfit.aggregator")

_RUNNING_AT_ONCE = 2
_RETRY_SECONDS = 0.5
_TIDY_SECONDS = 30

T = TypeVar("T")


class _Written(Message):
    part: int
    of: int
    scored: Scored


class Scorings:
    def __init__(self, records: Records, datasplit: AsyncConnection, workers: Workers, models: Models) -> None:
        self._records, self._datasplit, self._workers, self._models = records, datasplit, workers, models
        self._slots = asyncio.Semaphore(_RUNNING_AT_ONCE)

    async def open(self, job: Job) -> None:
        """datasplit refuses what it may not read or write, and begins to read."""
        assert isinstance(job.request, ScoringRequest)
        model = await self._models.load(job.model or "")
        job.task, job.classes = model.task.kind, model.task.classes
        intake = InputSchema(task=model.task, inputs=model.inputs(), keep=job.request.keep)
        await self._datasplit.send("PUT", _path(job), ScoringSpec(request=job.request, intake=intake))

    async def run(self, journal: Journal) -> None:
        job, started = journal.draft, time.monotonic()
        assert isinstance(job.request, ScoringRequest)
        written = await asyncio.to_thread(self._records.all, f"parts/{job.id}", _Written)
        if job.state == "running":
            journal.record("resumed", f"resumed with {len(written)} part(s) written, since the aggregator restarted")
        if not written or len(written) < written[0].of:
            await _persist(journal, partial(self.open, job))
            parts = cut_parts(await self._await_rows(journal))
            job.seconds.prepare += time.monotonic() - started
            if self._slots.locked():
                await journal.set_wait_reason("waiting for earlier scoring jobs")
            async with self._slots:
                await self._score(journal, parts, written)
        await _persist(journal, partial(self._datasplit.send, "POST", f"{_path(job)}/finish"))
        scored = reduce(Scored.plus, (one.scored for one in written), Scored(remarks=job.notes))
        names = [name_part(part, len(written), job.request.format) for part in range(len(written))]
        job.rows, job.notes, job.output = scored.rows, scored.notes(), Output(parts=names, **dict(scored.gaps))

    async def tidy_up(self, job: Job) -> None:
        """Of a job that did not succeed, no part stays. If datasplit is away, deleting the job sees to that."""
        if job.state != "succeeded":
            try:
                await self._datasplit.send("DELETE", _path(job), timeout=_TIDY_SECONDS)
            except ShardfitError as error:
                _log.warning("its parts could not be removed: %s", error, extra={"job": job.id})

    async def delete(self, job: Job) -> None:
        await self._datasplit.send("DELETE", _path(job))
        await asyncio.to_thread(self._records.delete, f"parts/{job.id}")

    async def _await_rows(self, journal: Journal) -> list[int]:
        ask = partial(self._datasplit.call, ScoringRows, "GET", _path(journal.job), params={"wait": 1})
        while (rows := await _persist(journal, ask)).dataset.state == "reading":
            await journal.set_wait_reason(f"reading the data: {rows.dataset.progress:.0%}")
        if rows.dataset.state == "failed":
            raise InvalidInputError(rows.dataset.detail or "the data could not be read")
        journal.draft.dataset, journal.draft.notes = DataUsed.of(rows.dataset), rows.dataset.notes
        return rows.chunk_rows

    async def _score(self, journal: Journal, parts: list[list[int]], written: list[_Written]) -> None:
        job, clocked = journal.draft, time.monotonic()
        if job.state != "running":
            journal.enter("running")
        layout = Layout(**job.request.model_dump(include=set(Layout.model_fields)))
        done = {one.part for one in written}
        orders = [
            ScorePartRequest(model=job.model or "", layout=layout, part=part, chunks=chunks)
            for part, chunks in enumerate(parts)
            if part not in done
        ]

        async def note(worker: str, part: int, scored: Scored) -> None:
            nonlocal clocked
            written.append(_Written(part=part, of=len(parts), scored=scored))
            await asyncio.to_thread(self._records.put, [(f"parts/{job.id}", str(part), written[-1])])
            job.rows, job.progress = sum(one.scored.rows for one in written), len(written) / len(parts)
            job.seconds.train, clocked = job.seconds.train + time.monotonic() - clocked, time.monotonic()
            if worker not in (share.worker for share in job.workers):
                job.workers.append(WorkerShare(worker=worker, shards=0, pushes=0))
            next(share for share in job.workers if share.worker == worker).pushes += 1
            journal.record("part", f"{worker} scored part {part} of {len(parts)}")

        await PartDispatcher(journal, self._workers, self._datasplit.http, orders).deal(note)


def _path(job: Job) -> str:
    return f"/internal/scorings/{job.id}"


async def _persist(journal: Journal, call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except UnavailableError as error:
            await journal.set_wait_reason(f"waiting for datasplit: {error}")
            await asyncio.sleep(_RETRY_SECONDS)
