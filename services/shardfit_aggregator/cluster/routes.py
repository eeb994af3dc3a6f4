"""The routes that workers call. They can change in any release, since a cluster runs only one."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import Request, Response

from shardfit.messages.cluster import Assignments, Cluster, Heartbeat
from shardfit.training.protocol import (
    Failure,
    JobSpec,
    ProgressReply,
    ProgressReport,
    ResumeState,
    RoundReply,
    RoundRequest,
)
from shardfit.transport.connection import AsyncConnection
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs.service import Jobs
from shardfit_aggregator.streams.service import Streams
from shardfit_aggregator.training.placements import SingleTraining, SpreadTraining
from shardfit_aggregator.training.run import Training
from shardfit_service.http.routing import ARROW_CONTENT, from_state, make_router, respond

public = make_router("/v1", "cluster")
internal = make_router("/internal", "internal")

AllJobs = Annotated[Jobs, from_state("jobs")]
AllWorkers = Annotated[Workers, from_state("workers")]


@public.get("/cluster")
async def get_cluster(workers: AllWorkers) -> Cluster:
    return Cluster(workers=workers.live())


@internal.post(
    "/jobs/{job}/pushpull",
    response_model=RoundReply,
    responses={200: ARROW_CONTENT},
    openapi_extra={"requestBody": ARROW_CONTENT},
)
async def pushpull_round(request: Request, jobs: AllJobs, job: str, push: RoundRequest) -> Response:
    """Push the statistics of some shards, and pull the step that follows from those of all shards."""
    return respond(request, await jobs.training(job, SpreadTraining).pushpull(push))


@internal.post("/jobs/{job}/progress", openapi_extra={"requestBody": ARROW_CONTENT})
async def report_progress(jobs: AllJobs, job: str, progress: ProgressReport) -> ProgressReply:
    return jobs.training(job, SingleTraining).on_progress(progress)


@internal.get("/jobs/{job}/resume-state", response_model=ResumeState, responses={200: ARROW_CONTENT})
async def get_resume_state(request: Request, jobs: AllJobs, job: str, worker: str, epoch: int) -> Response:
    return respond(request, jobs.training(job, SingleTraining).resume_state(worker, epoch))


@internal.get("/jobs/{job}")
async def get_job_spec(jobs: AllJobs, job: str) -> JobSpec:
    return jobs.training(job, Training).spec()


@internal.post("/jobs/{job}/failure", status_code=204)
async def report_failure(jobs: AllJobs, job: str, failure: Failure) -> None:
    jobs.training(job, Training).fail(failure)


@internal.post("/heartbeats")
async def send_heartbeat(
    request: Request,
    jobs: AllJobs,
    workers: AllWorkers,
    datasplit: Annotated[AsyncConnection, from_state("datasplit")],
    streams: Annotated[Streams, from_state("streams")],
    heartbeat: Heartbeat,
) -> Assignments:
    workers.hear(heartbeat.worker)
    watching = asyncio.create_task(_forget_on_hang_up(request, workers, heartbeat.worker.id))
    assigned = partial(jobs.assigned, heartbeat.worker.id)
    try:
        await jobs.context.assignments_changed.wait(lambda: assigned() != sorted(heartbeat.jobs), workers.beat_seconds)
    finally:
        watching.cancel()
    return Assignments(jobs=assigned(), datasplit=datasplit.url, fenced=streams.hosts.fenced(heartbeat.streams))


@internal.delete("/workers/{worker}", status_code=204)
async def leave_cluster(workers: AllWorkers, worker: str) -> None:
    workers.forget(worker, for_good=True)


async def _forget_on_hang_up(request: Request, workers: Workers, worker: str) -> None:
    """A killed worker's socket closes long before its lease ends."""
    await request.receive()
    workers.forget(worker, for_good=False)
