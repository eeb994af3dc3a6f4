"""Leases streams to the workers that host them, and makes the calls to those workers."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardfit.errors import ConflictError, ShardfitError, UnavailableError
from shardfit.learners.demand import Demand
from shardfit.learners.registry import find_learner
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.codec import decode
from shardfit.messages.streams import Answers, Batch, StreamInfo
from shardfit.transport.retry import retry_async
from shardfit_aggregator.cluster.dispatch import WorkerClient, least_loaded
from shardfit_aggregator.cluster.memory import WorkerMemory, megabytes
from shardfit_aggregator.cluster.workers import Workers
from shardfit_service.storage.documents import new_id

_LONGEST_PAUSE_SECONDS = 0.1  # looking for a worker costs nothing, and a sender is waiting


@dataclass(frozen=True)
class StreamLease:
    """One hosting of a stream by a worker. Once it is released, its id is never called again."""

    id: str
    worker: WorkerInfo


class StreamHosts:
    """The leases of all streams."""

    def __init__(self, workers: Workers, memory: WorkerMemory, client: WorkerClient) -> None:
        self._workers = workers
        self._memory = memory
        self._client = client
        self._leases: dict[str, StreamLease] = {}

    def check_possible(self, stream: StreamInfo) -> None:
        """Refuse a stream that no live worker could hold."""
        self._memory.check_possible("the stream", _demand_of(stream), is_spread=False, may_spread=False)

    async def lease(self, stream: StreamInfo, avoided: Collection[str]) -> StreamLease:
        """Return a new lease on the worker that has room and hosts the fewest streams, apart from those in `avoided`.

        If there is none, wait as long as workers take to find a restarted aggregator.
        """

        async def attempt() -> StreamLease:
            live = {worker.id for worker in self._workers.live()}.difference(avoided)
            if not live:
                raise UnavailableError("no worker is there to host the stream")
            demand = _demand_of(stream)
            candidates = self._memory.find_room(demand, is_spread=False, among=live)
            if not candidates:
                raise UnavailableError(
                    f"the stream needs {megabytes(demand.thread_bytes)} of memory, and no worker has that free: "
                    "add a worker, delete a stream, or let a job end"
                )
            worker = least_loaded(candidates, (lease.worker.id for lease in self._leases.values()))
            lease = StreamLease(new_id("lease"), worker)
            self._leases[lease.id] = lease
            self._memory.claim(lease.id, demand, [worker])
            return lease

        return await retry_async(
            attempt, self._workers.lease_seconds, sleep=lambda pause: asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        )

    def is_live(self, lease: StreamLease) -> bool:
        return self._workers.is_live(lease.worker.id)

    def release(self, lease: StreamLease) -> None:
        del self._leases[lease.id]
        self._memory.release(lease.id)

    def fenced(self, leases: Collection[str]) -> list[str]:
        """Return those of a worker's leases that have been released, and that it should drop."""
        return [lease for lease in leases if lease not in self._leases]

    async def begin(self, lease: StreamLease, model: bytes, weight: str | None) -> None:
        """Have the worker host a learner that starts from this model file. `weight` names the weights' column."""
        await self._call(lease, "PUT", "", content=model, params={"weight": weight})

    async def stage(self, lease: StreamLease, batch: Batch) -> str | None:
        """Send a batch ahead of its turn, so that the host parses it while it learns an earlier one.

        Return the key to give to `answer`, or None if that failed. The batch is then sent in its turn.
        """
        with suppress(ShardfitError):
            key = new_id("batch")
            await self._call(lease, "PUT", f"/batches/{key}", content=batch.content, params={"form": batch.form})
            return key
        return None

    async def answer(self, lease: StreamLease, batch: Batch, staged: str | None = None) -> Answers:
        """Have the host predict the batch, and learn it if `batch.learn`. `staged` is a key from `stage`."""
        query = {"form": batch.form, "learn": batch.learn, "partial": batch.partial, "replayed": batch.is_replayed}
        if staged:
            with suppress(ConflictError):  # it was staged with an earlier host
                return decode(Answers, await self._call(lease, "POST", "/batches", params=query | {"staged": staged}))
        return decode(Answers, await self._call(lease, "POST", "/batches", content=batch.content, params=query))

    async def fetch_model(self, lease: StreamLease) -> bytes:
        """Return the model file of all that the host has learned."""
        return await self._call(lease, "GET", "/model")

    async def _call(self, lease: StreamLease, method: str, path: str, **options: Any) -> bytes:
        response = await self._client.send(lease.worker, method, f"/internal/streams/{lease.id}{path}", **options)
        return response.content


def _demand_of(stream: StreamInfo) -> Demand:
    live = find_learner(stream.learner).live
    assert live
    return live.demand(stream.params)
