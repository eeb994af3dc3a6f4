"""The workers that host streams. Each hosting has a lease, and one that has been given up is never called again."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from shardfit.errors import ConflictError, ShardfitError, UnavailableError
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.codec import decode
from shardfit.messages.streams import Answers, Batch
from shardfit.transport.connection import check, map_transport_errors
from shardfit_aggregator.cluster.workers import Workers
from shardfit_service.storage.documents import new_id

_LOOK_SECONDS = 0.1
_TIMEOUT = httpx.Timeout(None, connect=2)  # a silent worker loses its lease instead


@dataclass(frozen=True)
class Lease:
    id: str
    worker: WorkerInfo


class Hosts:
    def __init__(self, workers: Workers, http: httpx.AsyncClient) -> None:
        self._workers, self._http = workers, http
        self._leases: dict[str, Lease] = {}

    async def lease(self, avoided: Collection[str]) -> Lease:
        """Of the worker that hosts fewest. It waits as long as workers take to find a restarted aggregator."""
        for _ in range(1 + int(self._workers.lease_seconds / _LOOK_SECONDS)):
            if willing := [worker for worker in self._workers.live() if worker.id not in avoided]:
                hosted = Counter(lease.worker.id for lease in self._leases.values())
                lease = Lease(new_id("lease"), min(willing, key=lambda worker: hosted[worker.id]))
                self._leases[lease.id] = lease
                return lease
            await asyncio.sleep(_LOOK_SECONDS)
        raise UnavailableError("no worker is there to host the stream")

    def is_live(self, lease: Lease) -> bool:
        return any(worker.id == lease.worker.id for worker in self._workers.live())

    def give_up(self, lease: Lease) -> None:
        del self._leases[lease.id]

    def fenced(self, leases: Collection[str]) -> list[str]:
        """Those of a worker's that it should drop."""
        return [lease for lease in leases if lease not in self._leases]

    async def begin(self, lease: Lease, model: bytes, weight: str | None) -> None:
        await self._call(lease, "PUT", "", content=model, params={"weight": weight})

    async def stage(self, lease: Lease, batch: Batch) -> str | None:
        """Its key, unless that fails. The batch is then sent in its turn."""
        with suppress(ShardfitError):
            key = new_id("batch")
            await self._call(lease, "PUT", f"/batches/{key}", content=batch.content, params={"form": batch.form})
            return key
        return None

    async def answer(self, lease: Lease, batch: Batch, staged: str | None = None) -> Answers:
        query = {"form": batch.form, "learn": batch.learn, "partial": batch.partial}
        if staged:
            with suppress(ConflictError):  # it was with an earlier host
                return decode(Answers, await self._call(lease, "POST", "/batches", params=query | {"staged": staged}))
        return decode(Answers, await self._call(lease, "POST", "/batches", content=batch.content, params=query))

    async def save(self, lease: Lease) -> bytes:
        return await self._call(lease, "GET", "/model")

    async def _call(self, lease: Lease, method: str, path: str, **options: Any) -> bytes:
        url = f"{lease.worker.url.rstrip('/')}/internal/streams/{lease.id}{path}"
        calling = asyncio.ensure_future(self._http.request(method, url, timeout=_TIMEOUT, **options))
        try:
            while not (await asyncio.wait([calling], timeout=_LOOK_SECONDS))[0]:
                if not self.is_live(lease):
                    raise UnavailableError(f"{lease.worker.id} was lost")
        finally:
            calling.cancel()
        with map_transport_errors(lease.worker.url):
            return check(calling.result()).content
