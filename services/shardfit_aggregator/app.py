"""Builds the aggregator: makes its services, and mounts their routes."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from shardfit.messages.codec import Message
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.streams import ExampleRows
from shardfit.stats.statistic import declared_statistics
from shardfit_aggregator import dashboard
from shardfit_aggregator.cluster import routes as cluster_routes
from shardfit_aggregator.cluster.datasplit_pool import connect_datasplits
from shardfit_aggregator.cluster.dispatch import WorkerClient
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs import routes as job_routes
from shardfit_aggregator.jobs.context import JobContext
from shardfit_aggregator.jobs.pins import keep_pinned
from shardfit_aggregator.jobs.service import Jobs
from shardfit_aggregator.models import alias_routes
from shardfit_aggregator.models import routes as model_routes
from shardfit_aggregator.models.registry import Models
from shardfit_aggregator.proxy import ToDatasplit, ToWorker
from shardfit_aggregator.scoring.service import ScoringJobs
from shardfit_aggregator.stores import routes as store_routes
from shardfit_aggregator.stores.service import Stores
from shardfit_aggregator.streams import routes as stream_routes
from shardfit_aggregator.streams.hosts import StreamHosts
from shardfit_aggregator.streams.service import Streams
from shardfit_aggregator.training import routes as training_routes
from shardfit_aggregator.training.service import TrainingJobs
from shardfit_service.app import make_app
from shardfit_service.model_cache import ScorerCache
from shardfit_service.routes.datasets import dataset_routes
from shardfit_service.routes.predict import scoring_routes
from shardfit_service.routes.scoring_parts import part_routes
from shardfit_service.settings import AggregatorSettings
from shardfit_service.storage.documents import Records
from shardfit_service.storage.snapshot_log import LogFolder


def create_app(settings: AggregatorSettings) -> FastAPI:
    datasplit = connect_datasplits(settings)
    records = Records(settings.state, "aggregator")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        workers = Workers(settings.lease_seconds)
        worker_client = WorkerClient(workers, datasplit.http)  # that client carries the cluster's token
        models = Models(settings.state / "models", records)
        context = JobContext(records, datasplit, workers, models, settings.checkpoint_seconds)
        training = TrainingJobs(context, settings.max_running_jobs)
        jobs = Jobs(records, {"training": training, "scoring": ScoringJobs(context, worker_client)})
        stores = Stores(LogFolder("store", settings.state, records), settings.max_store_bytes)
        hosts = StreamHosts(workers, worker_client)
        streams = Streams(LogFolder("stream", settings.state, records), hosts, models, settings.stream_log_bytes)

        app.state.datasplit = datasplit
        app.state.workers = workers
        app.state.models = models
        app.state.scorers = ScorerCache(lambda model: models.path(model).read_bytes())
        app.state.job_context = context
        app.state.training = training
        app.state.jobs = jobs
        app.state.stores = stores
        app.state.streams = streams
        app.state.metrics.gauge("workers", "Live workers", lambda: len(workers.live()))
        app.state.metrics.gauge("jobs", "Jobs", lambda: Counter(job.state for job in jobs.all()), "state")
        app.state.metrics.gauge("stores", "Parameter stores", lambda: len(stores.all()))
        app.state.metrics.gauge("streams", "Live learners", lambda: len(streams.all()))

        loops = [datasplit.watch(), keep_pinned(jobs, context), workers.keep_time()]
        background = [asyncio.create_task(loop) for loop in loops]
        yield
        for task in background:
            task.cancel()
        await jobs.close()
        await datasplit.close()
        await asyncio.to_thread(records.close)

    routers = [
        training_routes.router,
        cluster_routes.internal,
        store_routes.router,
        stream_routes.router,
        cluster_routes.public,
        dataset_routes(ToDatasplit),
        job_routes.router,
        model_routes.router,
        scoring_routes(ToWorker),
        alias_routes.router,
        *part_routes(ToDatasplit),
        dashboard.router,
    ]
    unrouted_schemas: list[type[Message]] = [DatasetRequest, ExampleRows, *declared_statistics()]
    return make_app("aggregator", settings, lifespan, routers, unrouted_schemas, shortcut=training_routes.rounds)
