"""What the aggregator tells monitoring: its metrics, and whether it can take on new work."""

import asyncio
from collections import Counter

from shardfit.errors import ShardfitError
from shardfit_aggregator.jobs.context import JobContext
from shardfit_aggregator.jobs.service import Jobs
from shardfit_aggregator.stores.service import Stores
from shardfit_aggregator.streams.service import Streams
from shardfit_service.metrics import ServiceMetrics

QUEUE_WAIT_BUCKETS = (0.1, 1, 10, 60, 600, 3600, 6 * 3600)

_PROBE_SECONDS = 2


def add_metrics(metrics: ServiceMetrics, context: JobContext, jobs: Jobs, stores: Stores, streams: Streams) -> None:
    """Add the metrics that are read at each scrape, which happens outside the event loop."""
    workers = context.workers
    metrics.gauge("workers", "Live workers", workers.count)
    metrics.counter("workers_lost", "Workers that died, froze or were cut off", lambda: workers.lost_count)
    metrics.gauge("jobs", "Jobs", lambda: Counter(job.state for job in jobs.copy_all()), "state")
    metrics.gauge("stores", "Parameter stores", lambda: len(stores.all()))
    metrics.gauge("streams", "Live learners", lambda: len(streams.all()))
    metrics.counter("predictions", "Calls to predict", lambda: context.models.predictions, "model")


async def list_faults(context: JobContext) -> list[str]:
    """Return why a new job could not run. The reasons name no address, since reading them needs no token."""
    faults = await asyncio.to_thread(context.records.list_faults)
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await context.datasplit.send("GET", "/readyz")
    except (ShardfitError, TimeoutError):
        faults.append("datasplit is away, or its disk is full")
    if not context.workers.live():
        faults.append("no worker has joined")
    return faults
