"""The routes of a scoring job's rows and results. datasplit answers them, and the aggregator passes them on."""

import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Protocol

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute

from shardfit.scoring.protocol import ScoringChunk
from shardfit_service.http.routing import (
    ARROW_CONTENT,
    FILE_CONTENT,
    Position,
    from_state,
    make_router,
    respond,
    stream_body,
)


class PartStorage(Protocol):
    """What these routes need of datasplit's `ScoringIO`."""

    def read(self, job: str, chunk: int) -> ScoringChunk: ...
    async def write(self, job: str, part: int, content: AsyncIterator[bytes]) -> None: ...
    def locate(self, job: str, name: str) -> Path: ...


PartsDependency = Annotated[PartStorage, from_state("scorings")]


def part_routes(route_class: type[APIRoute]) -> list[APIRouter]:
    public = make_router("/v1/jobs", "jobs", route_class)
    public.get("/{job}/parts/{name}", response_class=FileResponse, responses={200: FILE_CONTENT})(download_part)
    internal = make_router("/internal/scorings", "internal", route_class)
    internal.get("/{job}/chunks/{chunk}", response_model=ScoringChunk, responses={200: ARROW_CONTENT})(get_chunk)
    internal.put("/{job}/parts/{part}", status_code=204, openapi_extra={"requestBody": FILE_CONTENT})(put_part)
    return [public, internal]


async def download_part(scorings: PartsDependency, job: str, name: str) -> FileResponse:
    """Download one of the `output.parts` of a scoring job that has no `out`. They stay until the job is deleted."""
    return FileResponse(scorings.locate(job, name), media_type="application/octet-stream", filename=name)


def get_chunk(request: Request, scorings: PartsDependency, job: str, chunk: Position) -> Response:
    """Return one chunk of the rows that a job scores."""
    return respond(request, scorings.read(job, chunk))


async def put_part(request: Request, scorings: PartsDependency, job: str, part: Position) -> None:
    """Store one part of a job's result."""
    await scorings.write(job, part, stream_body(request, sys.maxsize))
