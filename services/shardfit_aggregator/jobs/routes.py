"""The routes under `/v1/jobs`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from shardfit.messages.analysis import Curves
from shardfit.messages.common import Page, Renaming
from shardfit.messages.jobs import Job, JobEvent, JobRequest, ScoringRequest, TableFormat
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.jobs.service import Jobs
from shardfit_aggregator.training.service import TrainingJobs
from shardfit_service.http.routing import Paging, Wait, from_state, make_router

router = make_router("/v1/jobs", "jobs")

AllJobs = Annotated[Jobs, from_state("jobs")]
IdempotencyKey = Annotated[str | None, Header(max_length=255)]

_JSON_LINES = "application/x-ndjson"
_TABLE_TYPES = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}


@router.post("", status_code=201)
async def submit_job(jobs: AllJobs, request: JobRequest, idempotency_key: IdempotencyKey = None) -> Job:
    """Start a training job. If a job already has this Idempotency-Key, the answer is that job."""
    return await jobs.submit("training", request, idempotency_key)


@router.post("/scoring", status_code=201)
async def submit_scoring_job(jobs: AllJobs, request: ScoringRequest, idempotency_key: IdempotencyKey = None) -> Job:
    """Start a job that scores a table over the workers, into part files in the order of its rows."""
    return await jobs.submit("scoring", request, idempotency_key)


@router.get("", response_model=Page[Job])
async def list_jobs(jobs: AllJobs, paging: Paging) -> Response:
    """List the jobs, newest first."""
    return await paging.respond(jobs.all(), jobs.describe)


@router.get("/{job}")
async def get_job(jobs: AllJobs, job: str, wait: Wait = 0) -> Job:
    journal = jobs.find(job)
    await journal.changed.wait(lambda: journal.job.ended, wait)
    return jobs.describe(journal.job)


@router.get("/{job}/events", response_model=Page[JobEvent])
async def list_events(jobs: AllJobs, job: str, paging: Paging) -> Response:
    """List a job's events, oldest first. An event's offset is its number."""
    return await paging.respond_from_offset(await jobs.find(job).events(paging.offset, paging.limit + 1))


@router.get(
    "/{job}/follow",
    response_class=StreamingResponse,
    responses={200: {"content": {kind: {"schema": {"type": "string"}} for kind in ("text/plain", _JSON_LINES)}}},
)
async def follow_job(
    request: Request, jobs: AllJobs, job: str, offset: Annotated[int, Query(ge=0)] = 0
) -> StreamingResponse:
    """Stream a job's events as they happen, one JSON object a line, until it ends."""
    as_text = request.headers.get("accept", "").startswith("text/plain")
    return StreamingResponse(_lines(jobs.find(job), offset), media_type="text/plain" if as_text else _JSON_LINES)


@router.get(
    "/{job}/held-out-predictions",
    response_class=Response,
    responses={
        200: {"content": {kind: {"schema": {"type": "string", "format": "binary"}} for kind in _TABLE_TYPES.values()}}
    },
)
async def download_predictions(
    jobs: AllJobs, training: Annotated[TrainingJobs, from_state("training")], job: str, format: TableFormat = "csv"
) -> Response:
    """Download each held-out row's number, fold, label and prediction, if the job was asked to keep them."""
    content = await asyncio.to_thread(training.held_out.write, jobs.find(job).job.id, format)
    return Response(content, media_type=_TABLE_TYPES[format])


@router.get("/{job}/curves")
async def get_curves(jobs: AllJobs, training: Annotated[TrainingJobs, from_state("training")], job: str) -> Curves:
    """Get the ROC curve, the calibration or the residuals of the held-out rows, if the job kept their predictions."""
    return await asyncio.to_thread(training.held_out.trace_curves, jobs.find(job).job.id)


@router.post("/{job}/cancel")
async def cancel_job(jobs: AllJobs, job: str, keep_best: bool = False) -> Job:
    """Stop a job. With `keep_best`, a search succeeds with a model of the trials that have finished."""
    return await jobs.cancel(job, keep_best)


@router.patch("/{job}")
async def rename_job(jobs: AllJobs, job: str, renaming: Renaming) -> Job:
    """Change what lists call a job. A model that it has already made keeps its own name."""
    return await jobs.rename(job, renaming.name)


@router.delete("/{job}", status_code=204)
async def delete_job(jobs: AllJobs, job: str) -> None:
    """Delete a job, cancelling it if need be. Its model stays, as do parts written under `out`."""
    await jobs.delete(job)


async def _lines(journal: Journal, offset: int) -> AsyncIterator[str]:
    async for event in journal.follow(offset):
        yield event.model_dump_json(exclude_none=True) + "\n"
