"""Builds the aggregator: makes its services, and mounts their routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from fastapi import FastAPI

from shardfit.errors import DiskFullError
from shardfit.messages.codec import Message
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.streams import ExampleRows
from shardfit.stats.statistic import declared_statistics
from shardfit_aggregator import dashboard
from shardfit_aggregator.cluster import routes as cluster_routes
from shardfit_aggregator.cluster.datasplit_pool import connect_datasplits
from shardfit_aggregator.cluster.dispatch import WorkerClient
from shardfit_aggregator.cluster.memory import WorkerMemory
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs import routes as job_routes
from shardfit_aggregator.jobs.context import JobContext
from shardfit_aggregator.jobs.pins import keep_pinned
from shardfit_aggregator.jobs.service import Jobs
from shardfit_aggregator.models import alias_routes
from shardfit_aggregator.models import routes as model_routes
from shardfit_aggregator.models.registry import Models
from shardfit_aggregator.operations import backup
from shardfit_aggregator.operations.monitoring import QUEUE_WAIT_BUCKETS, add_metrics, list_faults
from shardfit_aggregator.operations.retention import Retention
from shardfit_aggregator.proxy import ToDatasplit, ToWorker
from shardfit_aggregator.scoring.service import ScoringJobs
from shardfit_aggregator.stores import routes as store_routes
from shardfit_aggregator.stores.service import Stores
from shardfit_aggregator.streams import daemon_routes
from shardfit_aggregator.streams import routes as stream_routes
from shardfit_aggregator.streams.daemons import Daemons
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
    state = backup.find_state_folder(settings.state)
    records = Records(state, "aggregator")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        workers = Workers(settings.lease_seconds)
        worker_client = WorkerClient(workers, datasplit.http)  # that client carries the cluster's token
        memory = WorkerMemory(workers)
        models = Models(state / "models", records)
        metrics = app.state.metrics
        queue_wait = metrics.histogram("queue_wait_seconds", "From submitting to starting", QUEUE_WAIT_BUCKETS)
        context = JobContext(records, datasplit, workers, memory, models, settings.checkpoint_seconds, queue_wait)
        training = TrainingJobs(context, settings.max_running_jobs)
        jobs = Jobs(records, {"training": training, "scoring": ScoringJobs(context, worker_client)})
        stores = Stores(LogFolder("store", state, records), settings.max_store_bytes)
        hosts = StreamHosts(workers, memory, worker_client)
        daemons = Daemons(records, settings.daemon_host, settings.stall_seconds)
        streams = Streams(LogFolder("stream", state, records), hosts, daemons, models, settings.stream_log_bytes)
        retention = Retention(settings, jobs, context)
        scorers = ScorerCache(lambda model: models.path(model).read_bytes(), lambda: settings.model_cache_bytes)

        app.state.datasplit = datasplit
        app.state.workers = workers
        app.state.models = models
        app.state.scorers = scorers
        app.state.job_context = context
        app.state.training = training
        app.state.jobs = jobs
        app.state.stores = stores
        app.state.streams = streams
        app.state.retention = retention
        app.state.backups = backup.Backups(state, records, stores)
        app.state.list_faults = partial(list_faults, context)
        add_metrics(metrics, context, jobs, stores, streams)
        metrics.gauge("model_cache_bytes", "Of loaded models", lambda: scorers.size)
        metrics.watch_disk(state)

        await daemons.resume(streams.find)
        loops = [datasplit.watch(), keep_pinned(jobs, context), workers.keep_time(), retention.run()]
        background = [asyncio.create_task(loop) for loop in loops]
        yield
        for task in background:
            task.cancel()
        await daemons.close()
        await jobs.close()
        with suppress(DiskFullError):
            await retention.save()
        await datasplit.close()
        await asyncio.to_thread(records.close)

    routers = [
        training_routes.router,
        cluster_routes.internal,
        store_routes.router,
        stream_routes.router,
        daemon_routes.router,
        cluster_routes.public,
        backup.router,
        dataset_routes(ToDatasplit),
        job_routes.router,
        model_routes.router,
        scoring_routes(ToWorker),
        alias_routes.router,
        *part_routes(ToDatasplit),
        dashboard.router,
    ]
    unrouted_schemas: list[type[Message]] = [DatasetRequest, ExampleRows, *declared_statistics()]
    shortcuts = [training_routes.rounds, store_routes.rounds]
    return make_app("aggregator", settings, lifespan, routers, unrouted_schemas, shortcuts)
