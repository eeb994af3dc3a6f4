import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from shardfit_service._app import make_app
from shardfit_service._routing import MessageRoute
from shardfit_service._scoring_routes import scoring_routes
from shardfit_service._settings import WorkerSettings
from shardfit_worker._membership import Membership
from shardfit_worker._scorers import ScorerCache


def create_app(settings: WorkerSettings) -> FastAPI:
    membership = Membership(settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        scorers = app.state.scorers = ScorerCache(settings)
        app.state.metrics.gauge("worker_jobs", "Jobs that the worker takes part in", membership.count_jobs)
        beating = asyncio.create_task(membership.keep_up())
        yield
        await membership.leave(beating)
        scorers.close()

    return make_app("worker", settings, lifespan, [scoring_routes(MessageRoute)])
