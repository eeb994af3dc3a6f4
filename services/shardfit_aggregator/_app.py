import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from shardfit.client._connection import AsyncConnection
from shardfit.messages._datasets import DatasetRequest
from shardfit.messages._streams import ExampleRows
from shardfit_aggregator import (
    _alias_routes,
    _cluster_routes,
    _dashboard,
    _job_routes,
    _model_routes,
    _store_routes,
    _stream_routes,
)
from shardfit_aggregator._forwarding import ToDatasplit, ToWorker
from shardfit_aggregator._jobs import Jobs
from shardfit_aggregator._models import Models
from shardfit_aggregator._pins import keep_pinned
from shardfit_aggregator._snapshot_log import Place
from shardfit_aggregator._stores import Stores
from shardfit_aggregator._stream_hosts import Hosts
from shardfit_aggregator._streams import Streams
from shardfit_aggregator._workers import Workers
from shardfit_service._app import make_app
from shardfit_service._dataset_routes import dataset_routes
from shardfit_service._part_routes import part_routes
from shardfit_service._records import Records
from shardfit_service._scorers import ScorerCache
from shardfit_service._scoring_routes import scoring_routes
from shardfit_service._settings import AggregatorSettings


def create_app(settings: AggregatorSettings) -> FastAPI:
    datasplit = AsyncConnection(settings.datasplit, settings.bearer)
    records = Records(settings.state, "aggregator")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.datasplit = datasplit
        workers = app.state.workers = Workers(settings.lease_seconds)
        models = app.state.models = Models(settings.state / "models", records)
        app.state.scorers = ScorerCache(lambda model: models.path(model).read_bytes())
        jobs = app.state.jobs = Jobs(records, datasplit, workers, models, settings)
        app.state.stores = Stores(Place("store", settings.state, records), settings.max_store_bytes)
        hosts = Hosts(workers, datasplit.http)  # that client carries the cluster's token
        app.state.streams = Streams(Place("stream", settings.state, records), hosts, models, settings.stream_log_bytes)
        app.state.metrics.gauge("workers", "Live workers", lambda: len(workers.live()))
        app.state.metrics.gauge("jobs", "Jobs", lambda: Counter(job.state for job in jobs.all()), "state")
        app.state.metrics.gauge("stores", "Parameter stores", lambda: len(app.state.stores.all()))
        app.state.metrics.gauge("streams", "Live learners", lambda: len(app.state.streams.all()))
        chores = [asyncio.create_task(keep_pinned(jobs, datasplit)), asyncio.create_task(workers.keep_time())]
        yield
        for chore in chores:
            chore.cancel()
        await jobs.close()
        await datasplit.close()
        await asyncio.to_thread(records.close)

    routers = [
        _cluster_routes.internal,  # first, since routes are tried in order and rounds are the commonest call
        _store_routes.router,
        _stream_routes.router,
        _cluster_routes.public,
        dataset_routes(ToDatasplit),
        _job_routes.router,
        _model_routes.router,
        scoring_routes(ToWorker),
        _alias_routes.router,
        *part_routes(ToDatasplit),
        _dashboard.router,
    ]
    return make_app("aggregator", settings, lifespan, routers, [DatasetRequest, ExampleRows])
