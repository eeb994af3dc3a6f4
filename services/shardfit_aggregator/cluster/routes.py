"""The routes by which workers join and leave, and the one that lists them for users."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import Request

from shardfit.messages.cluster import Assignments, Cluster, Heartbeat
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs.context import JobContext
from shardfit_aggregator.streams.service import Streams
from shardfit_aggregator.training.service import TrainingJobs
from shardfit_service.http.routing import from_state, make_router

public = make_router("/v1", "cluster")
internal = make_router("/internal", "internal")

AllWorkers = Annotated[Workers, from_state("workers")]


@public.get("/cluster")
async def get_cluster(context: Annotated[JobContext, from_state("job_context")]) -> Cluster:
    return Cluster(
        workers=context.workers.live(), lost=context.workers.list_lost(), datasplits=context.datasplit.describe()
    )


@internal.post("/heartbeats")
async def send_heartbeat(
    request: Request,
    context: Annotated[JobContext, from_state("job_context")],
    training: Annotated[TrainingJobs, from_state("training")],
    streams: Annotated[Streams, from_state("streams")],
    heartbeat: Heartbeat,
) -> Assignments:
    """Renew a worker's lease. The answer comes as soon as its jobs change, or else when the next heartbeat is due."""
    workers = context.workers
    workers.on_heartbeat(heartbeat.worker, heartbeat.machine)
    watching = asyncio.create_task(_watch_for_hang_up(request, workers, heartbeat.worker.id))
    assigned = partial(training.assigned_to, heartbeat.worker.id)
    try:
        await context.assignments_changed.wait(lambda: assigned() != sorted(heartbeat.jobs), workers.beat_seconds)
    finally:
        watching.cancel()
    fenced = streams.hosts.fenced(heartbeat.streams)
    share = workers.share_of(heartbeat.worker)
    datasplit = context.datasplit
    return Assignments(
        jobs=assigned(),
        share=share,
        resident_bytes=context.memory.count_resident_bytes(heartbeat.worker.id),
        datasplit=datasplit.url,
        roster=datasplit.roster(),
        fenced=fenced,
    )


@internal.delete("/workers/{worker}", status_code=204)
async def leave_cluster(workers: AllWorkers, worker: str) -> None:
    workers.on_leave(worker)


async def _watch_for_hang_up(request: Request, workers: Workers, worker: str) -> None:
    """Remove the worker if its socket closes. For a killed worker, that is long before its lease ends."""
    await request.receive()
    workers.on_hang_up(worker)
