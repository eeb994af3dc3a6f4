"""Tracks which workers are alive, going by their heartbeats."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from shardfit._version import __version__
from shardfit.errors import ConflictError
from shardfit.messages.cluster import LostWorker, Machine, MachineShare, WorkerInfo

_LISTED_LOSSES = 20


class Workers:
    """The cluster's members. A worker is live for `lease_seconds` after each of its heartbeats."""

    def __init__(self, lease_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.beat_seconds = min(1.0, lease_seconds / 5)
        self.lease_seconds = lease_seconds
        self._clock = clock
        self._clock_read_at = clock()
        self._listening_seconds = 0.0
        self._heartbeats: dict[str, tuple[WorkerInfo, float]] = {}  # each worker's latest, and when it came
        self._machines: dict[str, Machine] = {}  # by worker
        self._left: deque[str] = deque(maxlen=1000)
        self._hung_up: deque[str] = deque(maxlen=1000)
        self._lost: list[LostWorker] = []
        self._observers: list[Callable[[], None]] = []
        self.lost_count = 0  # of workers that went without a word

    def observe(self, on_change: Callable[[], None]) -> None:
        """Have a function called whenever a worker joins or goes, or memory is freed on one."""
        self._observers.append(on_change)

    def notify(self) -> None:
        for on_change in self._observers:
            on_change()

    async def keep_time(self) -> None:
        """Read the clock until cancelled, so that `_now` does not take a quiet spell for a stall."""
        while True:
            await asyncio.sleep(self.beat_seconds / 2)
            self._forget_expired()

    def on_heartbeat(self, worker: WorkerInfo, machine: Machine | None = None) -> None:
        """Renew the worker's lease on a heartbeat. A worker of another release is refused."""
        if worker.release != __version__:
            raise ConflictError(f"the aggregator runs shardfit {__version__}, and the worker {worker.release}")
        if not self.has_left(worker.id):
            is_new = worker.id not in self._heartbeats
            self._heartbeats[worker.id] = worker, self._now()
            if machine:
                self._machines[worker.id] = machine
            if is_new:
                self.notify()

    def on_leave(self, worker: str) -> None:
        """Remove a worker that shuts down. Any heartbeat of its that is still on the way is ignored."""
        self._heartbeats.pop(worker, None)
        self._left.append(worker)
        self.notify()

    def on_hang_up(self, worker: str) -> None:
        """Remove a worker whose connection broke. Its next heartbeat brings it back."""
        if worker in self._heartbeats:
            self._lose(worker)
        self._hung_up.append(worker)
        self.notify()

    def has_left(self, worker: str) -> bool:
        """Return whether the worker left of its own accord, which is no crash."""
        return worker in self._left

    def describe_loss(self, worker: str) -> str:
        """Return the message of a job's `worker_lost` event."""
        return f"{worker} left" if self.has_left(worker) else f"{worker} was lost"

    def live(self) -> list[WorkerInfo]:
        """Return the live workers, each with its share of its machine's memory."""
        shares = self.shares()
        return [
            worker.model_copy(update={"memory_bytes": shares[worker.id].memory_bytes})
            for worker, _ in self._heartbeats.values()
        ]

    def count(self) -> int:
        """Return the number of live workers. Any thread may call this."""
        return len(self._heartbeats)

    def shares(self) -> dict[str, MachineShare]:
        """Return what each live worker may use of its machine."""
        self._forget_expired()
        counts = Counter(machine.id for machine in self._machines.values())
        return {key: self._share_of(worker, counts) for key, (worker, _) in self._heartbeats.items()}

    def share_of(self, worker: WorkerInfo) -> MachineShare:
        """Return what one worker may use of its machine."""
        self._forget_expired()
        return self._share_of(worker, Counter(machine.id for machine in self._machines.values()))

    def is_live(self, worker: str) -> bool:
        self._forget_expired()
        return worker in self._heartbeats

    def is_responsive(self, worker: str) -> bool:
        """Return whether the worker has missed no heartbeat. A frozen one shows here well before its lease ends."""
        return worker in self._heartbeats and self._now() - self._heartbeats[worker][1] < 2 * self.beat_seconds

    def awaited(self, earlier: Iterable[str]) -> set[str]:
        """Return those of the workers from before a restart that still have time to send a heartbeat."""
        if self._now() >= self.lease_seconds:
            return set()
        return set(earlier).difference(self._left, self._hung_up)

    def list_lost(self) -> list[LostWorker]:
        """Return the workers that were lost most lately and have not come back, newest first."""
        return [worker for worker in self._lost if worker.id not in self._heartbeats]

    def _lose(self, worker: str) -> None:
        lost = LostWorker(id=worker, url=self._heartbeats.pop(worker)[0].url, lost_at=datetime.now(UTC))
        self._lost = [lost, *(one for one in self._lost if one.id != worker)][:_LISTED_LOSSES]
        self.lost_count += 1

    def _forget_expired(self) -> None:
        oldest = self._now() - self.lease_seconds
        expired = [key for key, (_, at) in self._heartbeats.items() if at < oldest]
        for key in expired:
            self._lose(key)
        self._machines = {key: machine for key, machine in self._machines.items() if key in self._heartbeats}
        if expired:
            self.notify()

    def _share_of(self, worker: WorkerInfo, workers_by_machine: Counter[str]) -> MachineShare:
        threads, memory_bytes = worker.threads, worker.memory_bytes
        machine = self._machines.get(worker.id)
        if machine and machine.cores:
            threads = min(threads, max(machine.cores // workers_by_machine[machine.id], 1))
        if machine and machine.memory_bytes:
            memory_bytes = min(memory_bytes, machine.memory_bytes // workers_by_machine[machine.id])
        return MachineShare(spread_threads=threads, memory_bytes=memory_bytes)

    def _now(self) -> float:
        """Return the seconds for which the aggregator has been listening.

        A stall of its own counts as one heartbeat at most, so that it costs no worker its lease.
        """
        now = self._clock()
        self._listening_seconds += min(now - self._clock_read_at, self.beat_seconds)
        self._clock_read_at = now
        return self._listening_seconds
