"""The queue in which jobs wait for their turn."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.condition import Signal

_POLL_SECONDS = 0.5  # a worker that joins or leaves notifies nobody


class AdmissionQueue:
    """Admits jobs oldest first, for as long as there are slots and the workers' memory holds their shards.

    Each kind of job has a queue of its own. `when_full` is the reason given to a job that waits behind others.
    """

    def __init__(self, workers: Workers, when_full: str) -> None:
        self._workers = workers
        self._when_full = when_full
        self._waiting: dict[str, int] = {}  # the bytes that each job needs, oldest first
        self._running: dict[str, int] = {}
        self._changed = Signal()

    def reserve(self, job: str) -> None:
        """Hold the job's place in the queue while its need for memory is worked out."""
        self._waiting[job] = 0

    def release(self, job: str) -> None:
        """Give up the job's place or slot, if it has one."""
        self._waiting.pop(job, None)
        self._running.pop(job, None)
        self._changed.notify()

    @asynccontextmanager
    async def slot(
        self,
        job: str,
        count_slots: Callable[[], int],
        on_wait: Callable[[str], Awaitable[None]] | None,
        memory_bytes: int = 0,
    ) -> AsyncIterator[None]:
        """Wait for a free slot and enough worker memory, passing the reason for waiting to `on_wait`.

        `count_slots` returns how many jobs may run at once, which can change during the wait. With `on_wait=None`
        start at once; that is for jobs resumed after a restart.
        """
        self._waiting[job] = memory_bytes
        wait_reason = partial(self._wait_reason, job, count_slots)
        try:
            while on_wait and (reason := wait_reason()):
                await on_wait(reason)
                await self._changed.wait(lambda: not wait_reason(), _POLL_SECONDS)
            self._running[job] = self._waiting.pop(job)
            self._changed.notify()
            yield
        finally:
            self.release(job)

    def _wait_reason(self, job: str, count_slots: Callable[[], int]) -> str | None:
        """Return why the job cannot start yet, or None. A job that exceeds the whole memory budget runs alone."""
        oldest = next(iter(self._waiting))
        if job != oldest or len(self._running) >= count_slots():
            return self._when_full
        needed = self._waiting[job]
        budget = sum(worker.memory_bytes for worker in self._workers.live())
        if self._running and needed + sum(self._running.values()) > budget:
            return f"waiting for {needed / 1e6:,.1f} MB of the workers' memory"
        return None
