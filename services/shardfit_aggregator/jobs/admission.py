"""Which jobs may run: the oldest, for as long as there are slots and the workers' memory holds their shards."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.condition import Signal

_SLOTS = 2
_LOOK_SECONDS = 0.5  # between looks at the workers


class Admission:
    def __init__(self, workers: Workers, max_running: int | None) -> None:
        self._workers = workers
        self._max_running = max_running
        self._waiting: dict[str, int] = {}  # the bytes that each needs, oldest first
        self._running: dict[str, int] = {}
        self._changed = Signal()

    def reserve(self, job: str) -> None:
        """Its place in the queue, while its need is worked out."""
        self._waiting[job] = 0

    def release(self, job: str) -> None:
        self._waiting.pop(job, None)
        self._running.pop(job, None)
        self._changed.notify()

    @asynccontextmanager
    async def slot(
        self, job: str, need: int, is_single: bool, tell: Callable[[str], Awaitable[None]] | None
    ) -> AsyncIterator[None]:
        """`tell` hears why the job waits. Without it the job does not wait, as befits one that was running."""
        self._waiting[job] = need
        try:
            while tell and (obstacle := self._obstacle(job, is_single)):
                await tell(obstacle)
                await self._changed.wait(lambda: not self._obstacle(job, is_single), _LOOK_SECONDS)
            self._running[job] = self._waiting.pop(job)
            self._changed.notify()
            yield
        finally:
            self.release(job)

    def _obstacle(self, job: str, is_single: bool) -> str | None:
        """A job that exceeds the whole budget runs alone."""
        workers = self._workers.live()
        slots = self._max_running or max(_SLOTS, len(workers) if is_single else 0)
        if job != next(iter(self._waiting)) or len(self._running) >= slots:
            return "waiting for earlier jobs"
        need, budget = self._waiting[job], sum(worker.memory_bytes for worker in workers)
        if self._running and need + sum(self._running.values()) > budget:
            return f"waiting for {need / 1e6:,.1f} MB of the workers' memory"
        return None
