"""The workers that are alive, going by their heartbeats."""

import time
from collections.abc import Callable

from shardfit._errors import ConflictError
from shardfit._version import __version__
from shardfit.messages._cluster import WorkerInfo


class Workers:
    def __init__(self, lease_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.beat_seconds = min(1.0, lease_seconds / 5)
        self._lease_seconds = lease_seconds
        self._clock = clock
        self._heard: dict[str, tuple[WorkerInfo, float]] = {}

    def hear(self, worker: WorkerInfo) -> None:
        if worker.release != __version__:
            raise ConflictError(f"the aggregator runs shardfit {__version__}, and the worker {worker.release}")
        self._heard[worker.id] = worker, self._clock()

    def forget(self, worker: str) -> None:
        self._heard.pop(worker, None)

    def live(self) -> list[WorkerInfo]:
        oldest = self._clock() - self._lease_seconds
        self._heard = {key: (worker, heard) for key, (worker, heard) in self._heard.items() if heard >= oldest}
        return [worker for worker, _ in self._heard.values()]
