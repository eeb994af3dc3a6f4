"""Chooses a worker for a piece of work, and calls it."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from shardfit.errors import UnavailableError
from shardfit.messages.cluster import WorkerInfo
from shardfit.transport.connection import check, map_transport_errors
from shardfit_aggregator.cluster.crash_counter import MAX_CRASHES
from shardfit_aggregator.cluster.workers import Workers

T = TypeVar("T")

_POLL_SECONDS = 0.1
_TIMEOUT = httpx.Timeout(None, connect=2)  # work may take any time: heartbeats say whether the worker is still there


def least_loaded(candidates: Iterable[WorkerInfo], placed_on: Iterable[str]) -> WorkerInfo:
    """Return the first candidate with the least work. `placed_on` has the worker's id for each piece of work."""
    loads = Counter(placed_on)
    return min(candidates, key=lambda worker: loads[worker.id])


async def ask_any(workers: Workers, candidates: list[WorkerInfo], call: Callable[[WorkerInfo], Awaitable[T]]) -> T:
    """Return the first answer to a call that any of these workers may be given.

    Another worker is asked as soon as those before it have failed or missed a heartbeat. A call that may be what
    kills them goes to no more than `MAX_CRASHES`.
    """
    unasked = sorted(random.sample(candidates, len(candidates)), key=lambda one: not workers.is_responsive(one.id))
    del unasked[MAX_CRASHES:]
    calls: dict[asyncio.Future[T], str] = {}
    try:
        while unasked or any(map(workers.is_live, calls.values())):
            if unasked and not any(map(workers.is_responsive, calls.values())):
                worker = unasked.pop(0)
                calls[asyncio.ensure_future(call(worker))] = worker.id
            ended, _ = await asyncio.wait(calls, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for calling in ended:
                del calls[calling]
                with suppress(UnavailableError):  # it died since its last heartbeat
                    return calling.result()
    finally:
        for calling in calls:
            calling.cancel()
    raise UnavailableError("no worker is there to score the rows")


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
