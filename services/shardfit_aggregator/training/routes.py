"""The routes that workers call during a training job. They can change in any release, since a cluster runs only one."""

from typing import Annotated

from fastapi import Request, Response

from shardfit.training.protocol import (
    Failure,
    JobSpec,
    ProgressReply,
    ProgressReport,
    ResumeState,
    RoundReply,
    RoundRequest,
)
from shardfit_aggregator.training.placements import SingleTraining, SpreadTraining
from shardfit_aggregator.training.service import TrainingJobs
from shardfit_service.http.routing import ARROW_CONTENT, accepted_media_type, from_state, make_router, respond

rounds = make_router("/internal/jobs", "internal")  # for ShortcutMiddleware
router = make_router("/internal/jobs", "internal")

Training = Annotated[TrainingJobs, from_state("training")]


@rounds.post(
    "/{job}/pushpull",
    response_model=RoundReply,
    responses={200: ARROW_CONTENT},
    openapi_extra={"requestBody": ARROW_CONTENT},
)
async def pushpull_round(request: Request, job: str, push: RoundRequest) -> Response:
    """Push the statistics of some shards, and pull the step that follows from those of all shards."""
    training: TrainingJobs = request.app.state.training
    media_type = accepted_media_type(request)
    return Response(await training.find_run_as(job, SpreadTraining).pushpull(push, media_type), media_type=media_type)


@router.post("/{job}/progress", openapi_extra={"requestBody": ARROW_CONTENT})
async def report_progress(training: Training, job: str, progress: ProgressReport) -> ProgressReply:
    """Report how far a job that runs inside one worker has come, with any new checkpoint."""
    return training.find_run_as(job, SingleTraining).on_progress(progress)


@router.get("/{job}/resume-state", response_model=ResumeState, responses={200: ARROW_CONTENT})
async def get_resume_state(request: Request, training: Training, job: str, worker: str, epoch: int) -> Response:
    """Get the checkpoint and steps from which a worker takes over a job that it is to run alone."""
    return respond(request, training.find_run_as(job, SingleTraining).resume_state(worker, epoch))


@router.get("/{job}")
async def get_job_spec(training: Training, job: str) -> JobSpec:
    return training.find_run(job).spec()


@router.post("/{job}/failure", status_code=204)
async def report_failure(training: Training, job: str, failure: Failure) -> None:
    training.find_run(job).on_failure(failure)
