import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from shardfit_service._app import make_app
from shardfit_service._routing import MessageRoute
from shardfit_service._scoring_routes import scoring_routes
from shardfit_service._settings import WorkerSettings
from shardfit_worker import _hosting
from shardfit_worker._membership import Membership
from shardfit_worker._scorers import ScorerCache
from shardfit_worker._shelf import Shelf


def create_app(settings: WorkerSettings) -> FastAPI:
    shelf = Shelf(settings.memory_bytes, settings.scratch)
    streams = _hosting.HostedStreams()
    membership = Membership(settings, shelf.keep, streams)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        scorers = app.state.scorers = ScorerCache(settings)
        app.state.metrics.gauge("worker_jobs", "Jobs that the worker takes part in", membership.count_jobs)
        app.state.metrics.gauge("worker_shard_bytes", "Binned rows", lambda: dict(shelf.bytes_by_place), "place")
        app.state.streams = streams
        app.state.metrics.gauge("worker_streams", "Live learners that it hosts", lambda: len(streams.leases()))
        beating = asyncio.create_task(membership.keep_up())
        yield
        await membership.leave(beating)
        scorers.close()

    return make_app("worker", settings, lifespan, [_hosting.router, scoring_routes(MessageRoute)])
