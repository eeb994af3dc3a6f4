"""Deletes ended jobs, and data sets and models that nothing has used, once they are older than the settings allow."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from shardfit.errors import ConflictError, NotFoundError, ShardfitError
from shardfit.messages.codec import Message
from shardfit.messages.common import Page
from shardfit.messages.datasets import Dataset
from shardfit.transport.connection import read_reply
from shardfit_aggregator.jobs.context import JobContext
from shardfit_aggregator.jobs.service import Jobs
from shardfit_service.settings import AggregatorSettings

_log = logging.getLogger("shardfit.aggregator")

_LONGEST_PAUSE_SECONDS = 600
_SHORTEST_PAUSE_SECONDS = 0.1


class _LastUses(Message):
    """When data sets and models were last used, which must outlast both restarts and the jobs that used them."""

    by_id: dict[str, datetime]


class Retention:
    def __init__(self, settings: AggregatorSettings, jobs: Jobs, context: JobContext) -> None:
        self._jobs = jobs
        self._context = context
        days = settings.dataset_retention_days, settings.model_retention_days, settings.job_retention_days
        sweeps = self._sweep_datasets, self._sweep_models, self._sweep_jobs
        self._sweeps = [(sweep, timedelta(count)) for sweep, count in zip(sweeps, days, strict=True) if count]
        self._used_at = {
            id: at for stored in context.records.all("last-uses", _LastUses) for id, at in stored.by_id.items()
        }
        self._stored = dict(self._used_at)

    def note_use(self, id: str) -> None:
        """Note that a user is reading a data set's rows, or predicting with a model."""
        if self._sweeps:
            self._used_at[id] = datetime.now(UTC)

    async def run(self) -> None:
        """Sweep until cancelled, or return at once if everything is kept for ever."""
        while self._sweeps:
            shortest = min(age for _, age in self._sweeps).total_seconds()
            await asyncio.sleep(min(max(shortest / 4, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
            for sweep, age in self._sweeps:
                try:
                    await sweep(datetime.now(UTC) - age)
                except ShardfitError as error:
                    _log.warning("old items could not be deleted: %s", error)
            with suppress(ShardfitError):
                await self.save()

    async def save(self) -> None:
        """Store the times of the uses that are recent enough to matter."""
        if self._sweeps:
            oldest = datetime.now(UTC) - max(age for _, age in self._sweeps)
            recent = {id: self._last_use(id) for id in self._used_at.keys() | self._jobs.used_at.keys()}
            self._used_at = {id: at for id, at in recent.items() if at >= oldest}
            if self._used_at != self._stored:
                uses = _LastUses(by_id=self._used_at)
                await asyncio.to_thread(self._context.records.put, [("last-uses", "", uses)])
                self._stored = uses.by_id

    async def _sweep_jobs(self, before: datetime) -> None:
        for job in self._jobs.copy_all():
            await _delete_if(job.ended and (job.ended_at or job.created_at) < before, job.id, self._jobs.delete)

    async def _sweep_models(self, before: datetime) -> None:
        models = self._context.models

        async def delete(model: str) -> None:
            self._jobs.check_model_unused(model)
            await models.delete(model)

        for model in [models.find(model) for model in models.ids()]:
            is_old = max(model.created_at, self._last_use(model.id)) < before
            await _delete_if(is_old and not models.aliases.remembers(model.id), model.id, delete)

    async def _sweep_datasets(self, before: datetime) -> None:
        async def delete(dataset: str) -> None:
            self._jobs.check_dataset_unused(dataset)
            await self._context.datasplit.send("DELETE", f"/v1/datasets/{dataset}")

        settled = [(one.id, one.created_at) async for one in self._list_datasets() if one.state != "reading"]
        for dataset, created_at in settled:
            await _delete_if(max(created_at, self._last_use(dataset)) < before, dataset, delete)

    async def _list_datasets(self) -> AsyncIterator[Dataset]:
        offset: int | None = 0
        while offset is not None:
            reply = await self._context.datasplit.send("GET", "/v1/datasets", params={"offset": offset})
            page = await asyncio.to_thread(read_reply, Page[Dataset], reply)
            for dataset in page.items:
                yield dataset
            offset = page.next_offset

    def _last_use(self, id: str) -> datetime:
        never = datetime.min.replace(tzinfo=UTC)
        return max(self._used_at.get(id, never), self._jobs.used_at.get(id, never))


async def _delete_if(is_due: bool, id: str, delete: Callable[[str], Awaitable[None]]) -> None:
    """Delete an item that is due, unless it is in use or gone. Requests are answered between any two items."""
    if is_due:
        with suppress(ConflictError, NotFoundError):
            await delete(id)
            _log.info("deleted %s, which is older than its retention", id)
    await asyncio.sleep(0)
