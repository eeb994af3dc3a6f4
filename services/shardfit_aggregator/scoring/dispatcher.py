"""Hands a scoring job's parts to the live workers, one each at a time, and hands out a lost worker's part again."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable

from shardfit.errors import UnavailableError
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.codec import encode
from shardfit.messages.jobs import Scored
from shardfit.scoring.protocol import ScorePartRequest
from shardfit.transport.connection import read_reply
from shardfit_aggregator.cluster.crash_counter import MAX_CRASHES, CrashCounter
from shardfit_aggregator.cluster.dispatch import WorkerClient
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs.journal import Journal

_POLL_SECONDS = 0.2
_COOLDOWN_SECONDS = 1  # for a worker that did not answer, or could not reach datasplit

OnScored = Callable[[str, int, Scored], Awaitable[None]]  # takes the worker, the part's number and its summary


class PartDispatcher:
    """Gets each of one job's parts scored once."""

    def __init__(
        self, journal: Journal, workers: Workers, client: WorkerClient, requests: Iterable[ScorePartRequest]
    ) -> None:
        self._journal = journal
        self._workers = workers
        self._client = client
        self._waiting = deque(requests)
        self._calls: dict[str, asyncio.Task[Scored]] = {}  # by worker
        # What each worker was last given, until it succeeds. A call may fail before the worker is known to be dead.
        self._last_given: dict[str, ScorePartRequest] = {}
        self._cooldown_until: dict[str, float] = {}
        self._crashes: defaultdict[int, CrashCounter] = defaultdict(CrashCounter)  # by part
        self._wait_reason: str | None = None

    async def run(self, on_scored: OnScored) -> None:
        """Return when every part is written, having awaited `on_scored` for each. Fail if a part kills its workers."""
        try:
            while self._waiting or self._calls:
                await self._collect(on_scored)
                live = {worker.id: worker for worker in self._workers.live()}
                for worker in self._last_given.keys() - live.keys() - self._calls.keys():
                    self._on_worker_lost(worker)
                for worker in live:
                    self._offer_part(live[worker])
                await self._journal.set_wait_reason(self._wait_reason if live else "waiting for a worker")
                if self._calls:
                    await asyncio.wait(self._calls.values(), timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                elif self._waiting:
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            for call in self._calls.values():
                call.cancel()
            await asyncio.gather(*self._calls.values(), return_exceptions=True)

    def _offer_part(self, worker: WorkerInfo) -> None:
        is_free = worker.id not in self._calls and time.monotonic() >= self._cooldown_until.get(worker.id, 0)
        if is_free and self._waiting:
            request = self._waiting.popleft()
            self._last_given[worker.id] = request
            self._calls[worker.id] = asyncio.create_task(self._score(worker, request))

    async def _score(self, worker: WorkerInfo, request: ScorePartRequest) -> Scored:
        path = f"/internal/scorings/{self._journal.job.id}/parts"
        return read_reply(Scored, await self._client.send(worker, "POST", path, content=bytes(encode(request))))

    async def _collect(self, on_scored: OnScored) -> None:
        """Take the result of each call that has ended. An unanswered part goes back to the front of the queue."""
        for worker in [worker for worker, call in self._calls.items() if call.done()]:
            try:
                scored = self._calls.pop(worker).result()
            except UnavailableError as error:
                self._wait_reason = f"{worker}: {error}"
                self._cooldown_until[worker] = time.monotonic() + _COOLDOWN_SECONDS
                self._waiting.appendleft(self._last_given[worker])
            else:
                self._wait_reason = None
                await on_scored(worker, self._last_given.pop(worker).part, scored)

    def _on_worker_lost(self, worker: str) -> None:
        part = self._last_given.pop(worker).part
        self._journal.record("worker_lost", self._workers.describe_loss(worker))
        self._wait_reason = None
        if not self._workers.has_left(worker):
            self._crashes[part].note_crash()
            self._crashes[part].check(f"{MAX_CRASHES} workers died on part {part}")
