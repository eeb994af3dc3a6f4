"""Builds a worker: starts its heartbeats, and mounts its routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import gettempdir
from urllib.parse import quote

from fastapi import FastAPI

from shardfit.learners.demand import MODEL_CACHE_SHARE
from shardfit.transport.connection import Connection
from shardfit_service.app import make_app
from shardfit_service.http.routing import TurnTakingRoute
from shardfit_service.model_cache import ScorerCache
from shardfit_service.routes.predict import scoring_routes
from shardfit_service.settings import WorkerSettings
from shardfit_worker import combining, scoring
from shardfit_worker import streams as stream_routes
from shardfit_worker.context import WorkerContext
from shardfit_worker.heartbeat import HeartbeatLoop
from shardfit_worker.shard_storage import SpillBuffer
from shardfit_worker.streams import HostedStreams


def create_app(settings: WorkerSettings) -> FastAPI:
    spill_buffer = SpillBuffer(settings.memory_bytes, settings.scratch)
    streams = HostedStreams()
    context = WorkerContext(settings, spill_buffer, fail=lambda error: app.state.fail(error))
    heartbeats = HeartbeatLoop(context, streams)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        aggregator = Connection(settings.aggregator, settings.bearer)
        app.state.scorers = ScorerCache(
            lambda model: aggregator.send("GET", f"/v1/models/{quote(model, safe='')}/file").content,
            lambda: spill_buffer.memory_bytes * MODEL_CACHE_SHARE,
        )
        app.state.part_scorer = scoring.PartScorer(context, app.state.scorers)
        app.state.metrics.gauge("worker_jobs", "Jobs that the worker takes part in", heartbeats.count_jobs)
        app.state.metrics.gauge("worker_shard_bytes", "Binned rows", lambda: dict(spill_buffer.bytes_by_place), "place")
        app.state.metrics.gauge("model_cache_bytes", "Of loaded models", lambda: app.state.scorers.size)
        app.state.metrics.watch_disk(settings.scratch or Path(gettempdir()))
        app.state.list_faults = heartbeats.list_faults
        app.state.worker_id = context.id
        app.state.peers = context.peers
        app.state.streams = streams
        app.state.metrics.gauge("worker_streams", "Live learners that it hosts", lambda: len(streams.leases()))
        beating = asyncio.create_task(heartbeats.run())
        yield
        await heartbeats.leave(beating)
        aggregator.close()

    routers = [stream_routes.router, scoring.router, scoring_routes(TurnTakingRoute)]
    app = make_app("worker", settings, lifespan, routers, shortcuts=[combining.rounds])
    return app
