"""Deals a scoring job's parts to the live workers, one each at a time, and deals a lost worker's again."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable

import httpx

from shardfit.errors import ShardfitError, UnavailableError
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.codec import encode
from shardfit.messages.jobs import Scored
from shardfit.scoring.protocol import ScorePartRequest
from shardfit.transport.connection import map_transport_errors, read_reply
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs.journal import Journal

_LOOK_SECONDS = 0.2
_REST_SECONDS = 1  # for a worker that did not answer, or could not reach datasplit
_MOST_DEATHS = 3  # on one part
_TIMEOUT = httpx.Timeout(None, connect=2)  # its heartbeats say whether it is still at work


class PartDispatcher:
    def __init__(
        self, journal: Journal, workers: Workers, http: httpx.AsyncClient, orders: Iterable[ScorePartRequest]
    ) -> None:
        self._journal, self._workers, self._http = journal, workers, http
        self._waiting = deque(orders)
        self._calls: dict[str, tuple[ScorePartRequest, asyncio.Task[Scored]]] = {}
        self._unfinished: dict[str, int] = {}  # the part that each worker was last given
        self._rests_until: dict[str, float] = {}
        self._deaths: Counter[int] = Counter()
        self._obstacle: str | None = None

    async def deal(self, note: Callable[[str, int, Scored], Awaitable[None]]) -> None:
        try:
            while self._waiting or self._calls:
                live = {worker.id: worker for worker in self._workers.live()}
                for worker in [
                    worker for worker, (_, call) in self._calls.items() if call.done() or worker not in live
                ]:
                    if scored := self._collect(worker):
                        await note(worker, self._unfinished.pop(worker), scored)
                for worker in self._unfinished.keys() - live.keys():
                    self._on_worker_lost(worker)
                for worker in live:
                    self._offer(live[worker])
                await self._journal.set_wait_reason(self._obstacle if live else "waiting for a worker")
                if calls := [call for _, call in self._calls.values()]:
                    await asyncio.wait(calls, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                elif self._waiting:
                    await asyncio.sleep(_LOOK_SECONDS)
        finally:
            for _, call in self._calls.values():
                call.cancel()
            await asyncio.gather(*(call for _, call in self._calls.values()), return_exceptions=True)

    def _offer(self, worker: WorkerInfo) -> None:
        if self._waiting and worker.id not in self._calls and time.monotonic() >= self._rests_until.get(worker.id, 0):
            order = self._waiting.popleft()
            self._calls[worker.id] = order, asyncio.create_task(self._call(worker, order))
            self._unfinished[worker.id] = order.part

    async def _call(self, worker: WorkerInfo, order: ScorePartRequest) -> Scored:
        url = f"{worker.url.rstrip('/')}/internal/scorings/{self._journal.job.id}/parts"
        with map_transport_errors(worker.url):
            return read_reply(Scored, await self._http.post(url, content=bytes(encode(order)), timeout=_TIMEOUT))

    def _collect(self, worker: str) -> Scored | None:
        order, call = self._calls.pop(worker)
        if not call.cancel():  # it had ended
            try:
                scored, self._obstacle = call.result(), None
                return scored
            except UnavailableError as error:
                self._obstacle, self._rests_until[worker] = f"{worker}: {error}", time.monotonic() + _REST_SECONDS
        self._waiting.appendleft(order)
        return None

    def _on_worker_lost(self, worker: str) -> None:
        part, has_left = self._unfinished.pop(worker), self._workers.has_left(worker)
        self._journal.record("worker_lost", f"{worker} {'left' if has_left else 'was lost'}")
        self._deaths[part] += not has_left
        self._obstacle = None
        if self._deaths[part] >= _MOST_DEATHS:
            raise ShardfitError(f"{_MOST_DEATHS} workers died on part {part}: it may need more memory than they have")
