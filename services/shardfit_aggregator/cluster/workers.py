"""Tracks which workers are alive, going by their heartbeats."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable

from shardfit._version import __version__
from shardfit.errors import ConflictError
from shardfit.messages.cluster import WorkerInfo


class Workers:
    """The cluster's members. A worker is live for `lease_seconds` after each of its heartbeats."""

    def __init__(self, lease_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.beat_seconds = min(1.0, lease_seconds / 5)
        self.lease_seconds = lease_seconds
        self._clock = clock
        self._clock_read_at = clock()
        self._listening_seconds = 0.0
        self._heartbeats: dict[str, tuple[WorkerInfo, float]] = {}  # each worker's latest, and when it came
        self._left: deque[str] = deque(maxlen=1000)
        self._hung_up: deque[str] = deque(maxlen=1000)

    async def keep_time(self) -> None:
        """Read the clock until cancelled, so that `_now` does not take a quiet spell for a stall."""
        while True:
            await asyncio.sleep(self.beat_seconds / 2)
            self._now()

    def on_heartbeat(self, worker: WorkerInfo) -> None:
        """Renew the worker's lease on a heartbeat. A worker of another release is refused."""
        if worker.release != __version__:
            raise ConflictError(f"the aggregator runs shardfit {__version__}, and the worker {worker.release}")
        if not self.has_left(worker.id):
            self._heartbeats[worker.id] = worker, self._now()

    def on_leave(self, worker: str) -> None:
        """Remove a worker that shuts down. Any heartbeat of its that is still on the way is ignored."""
        self._heartbeats.pop(worker, None)
        self._left.append(worker)

    def on_hang_up(self, worker: str) -> None:
        """Remove a worker whose connection broke. Its next heartbeat brings it back."""
        self._heartbeats.pop(worker, None)
        self._hung_up.append(worker)

    def has_left(self, worker: str) -> bool:
        """Return whether the worker left of its own accord, which is no crash."""
        return worker in self._left

    def describe_loss(self, worker: str) -> str:
        """Return the message of a job's `worker_lost` event."""
        return f"{worker} left" if self.has_left(worker) else f"{worker} was lost"

    def live(self) -> list[WorkerInfo]:
        oldest = self._now() - self.lease_seconds
        self._heartbeats = {key: (worker, at) for key, (worker, at) in self._heartbeats.items() if at >= oldest}
        return [worker for worker, _ in self._heartbeats.values()]

    def is_live(self, worker: str) -> bool:
        return any(member.id == worker for member in self.live())

    def awaited(self, earlier: Iterable[str]) -> set[str]:
        """Return those of the workers from before a restart that still have time to send a heartbeat."""
        if self._now() >= self.lease_seconds:
            return set()
        return set(earlier).difference(self._left, self._hung_up)

    def _now(self) -> float:
        """Return the seconds for which the aggregator has been listening.

        A stall of its own counts as one heartbeat at most, so that it costs no worker its lease.
        """
        now = self._clock()
        self._listening_seconds += min(now - self._clock_read_at, self.beat_seconds)
        self._clock_read_at = now
        return self._listening_seconds
