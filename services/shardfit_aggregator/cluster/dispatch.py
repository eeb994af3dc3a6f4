"""Chooses a worker for a piece of work, and calls it."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import Any

import httpx

from shardfit.errors import UnavailableError
from shardfit.messages.cluster import WorkerInfo
from shardfit.transport.connection import check, map_transport_errors
from shardfit_aggregator.cluster.workers import Workers

_POLL_SECONDS = 0.1
_TIMEOUT = httpx.Timeout(None, connect=2)  # work may take any time: heartbeats say whether the worker is still there


def least_loaded(candidates: Iterable[WorkerInfo], placed_on: Iterable[str]) -> WorkerInfo:
    """Return the first candidate with the least work. `placed_on` has the worker's id for each piece of work."""
    loads = Counter(placed_on)
    return min(candidates, key=lambda worker: loads[worker.id])


class WorkerClient:
    """Calls workers, through an HTTP client that carries the cluster's token."""

    def __init__(self, workers: Workers, http: httpx.AsyncClient) -> None:
        self._workers = workers
        self._http = http

    async def send(self, worker: WorkerInfo, method: str, path: str, **options: Any) -> httpx.Response:
        """Return the worker's answer. Raise UnavailableError if it cannot be reached, or its heartbeats stop first."""
        url = worker.url.rstrip("/") + path
        calling = asyncio.ensure_future(self._http.request(method, url, timeout=_TIMEOUT, **options))
        try:
            while True:
                await asyncio.wait([calling], timeout=_POLL_SECONDS)
                if calling.done():
                    break
                if not self._workers.is_live(worker.id):
                    raise UnavailableError(f"{worker.id} was lost")
        finally:
            calling.cancel()
        with map_transport_errors(worker.url):
            return check(calling.result())
