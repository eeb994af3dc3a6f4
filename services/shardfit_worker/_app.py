import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

from fastapi import FastAPI

from shardfit.client._connection import Connection
from shardfit_service._app import make_app
from shardfit_service._routing import MessageRoute
from shardfit_service._scorers import ScorerCache
from shardfit_service._scoring_routes import scoring_routes
from shardfit_service._settings import WorkerSettings
from shardfit_worker import _hosting, _scoring
from shardfit_worker._membership import Membership
from shardfit_worker._shelf import Shelf


def create_app(settings: WorkerSettings) -> FastAPI:
    shelf = Shelf(settings.memory_bytes, settings.scratch)
    streams = _hosting.HostedStreams()
    membership = Membership(settings, shelf.keep, streams)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        aggregator = Connection(settings.aggregator, settings.bearer)
        app.state.scorers = ScorerCache(
            lambda model: aggregator.send("GET", f"/v1/models/{quote(model, safe='')}/file").content
        )
        app.state.part_scorer = _scoring.PartScorer(settings, membership, app.state.scorers)
        app.state.metrics.gauge("worker_jobs", "Jobs that the worker takes part in", membership.count_jobs)
        app.state.metrics.gauge("worker_shard_bytes", "Binned rows", lambda: dict(shelf.bytes_by_place), "place")
        app.state.streams = streams
        app.state.metrics.gauge("worker_streams", "Live learners that it hosts", lambda: len(streams.leases()))
        beating = asyncio.create_task(membership.keep_up())
        yield
        await membership.leave(beating)
        aggregator.close()

    return make_app("worker", settings, lifespan, [_hosting.router, _scoring.router, scoring_routes(MessageRoute)])
