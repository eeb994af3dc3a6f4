"""The workers that are alive, going by their heartbeats."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable

from shardfit._version import __version__
from shardfit.errors import ConflictError
from shardfit.messages.cluster import WorkerInfo


class Workers:
    def __init__(self, lease_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.beat_seconds = min(1.0, lease_seconds / 5)
        self.lease_seconds = lease_seconds
        self._clock = clock
        self._read_at, self._awake = clock(), 0.0
        self._heard: dict[str, tuple[WorkerInfo, float]] = {}
        self._left: deque[str] = deque(maxlen=1000)
        self._gone: deque[str] = deque(maxlen=1000)

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(self.beat_seconds / 2)
            self._now()

    def hear(self, worker: WorkerInfo) -> None:
        if worker.release != __version__:
            raise ConflictError(f"the aggregator runs shardfit {__version__}, and the worker {worker.release}")
        if not self.has_left(worker.id):
            self._heard[worker.id] = worker, self._now()

    def forget(self, worker: str, for_good: bool) -> None:
        self._heard.pop(worker, None)
        (self._left if for_good else self._gone).append(worker)

    def has_left(self, worker: str) -> bool:
        """Of its own accord."""
        return worker in self._left

    def live(self) -> list[WorkerInfo]:
        oldest = self._now() - self.lease_seconds
        self._heard = {key: (worker, heard) for key, (worker, heard) in self._heard.items() if heard >= oldest}
        return [worker for worker, _ in self._heard.values()]

    def awaited(self, earlier: Iterable[str]) -> set[str]:
        """Of the workers from before a restart, those that still have time to call."""
        return {*earlier} - {*self._left, *self._gone} if self._now() < self.lease_seconds else set()

    def _now(self) -> float:
        """Seconds for which the aggregator has been listening. A stall of its own costs no worker its lease."""
        read_at, self._read_at = self._read_at, self._clock()
        self._awake += min(self._read_at - read_at, self.beat_seconds)
        return self._awake
