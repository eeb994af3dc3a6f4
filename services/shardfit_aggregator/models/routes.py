"""The routes under `/v1/models`, apart from prediction."""

import json
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import FileResponse

from shardfit.messages.common import Page, Renaming
from shardfit.messages.models import ExportFormat, ModelInfo, ModelSchema, ModelUpload
from shardfit_aggregator.jobs.service import Jobs
from shardfit_aggregator.models.registry import MAX_MODEL_BYTES, Models
from shardfit_service.http.routing import FILE_CONTENT, Paging, from_state, make_router, read_body

router = make_router("/v1/models", "models")

AllModels = Annotated[Models, from_state("models")]


@router.post("", status_code=201, openapi_extra={"requestBody": FILE_CONTENT})
async def upload_model(models: AllModels, request: Request, upload: Annotated[ModelUpload, Query()]) -> ModelInfo:
    """Store a model's file. XGBoost's JSON and UBJSON and LightGBM's text are converted, with `notes` on that."""
    return await models.add(await read_body(request, MAX_MODEL_BYTES), upload=upload)


@router.get("", response_model=Page[ModelInfo])
async def list_models(models: AllModels, paging: Paging) -> Response:
    """List the models, newest first."""
    return await paging.respond(models.ids(), models.describe)


@router.get("/{model}")
async def get_model(models: AllModels, model: str) -> ModelInfo:
    """Describe a model. Here and in every other route, an alias stands for the id of its model."""
    return models.describe(model)


@router.get("/{model}/schema")
async def get_model_schema(models: AllModels, model: str) -> ModelSchema:
    """Get the columns that a model takes, and the classes that it answers with."""
    return await models.describe_schema(model)


@router.get("/{model}/file", response_class=FileResponse, responses={200: FILE_CONTENT})
async def download_model(models: AllModels, model: str) -> FileResponse:
    path = models.path(model)
    return FileResponse(path, media_type="application/octet-stream", filename=path.name)


@router.get("/{model}/export", response_class=Response, responses={200: FILE_CONTENT})
async def export_model(models: AllModels, model: str, to: ExportFormat) -> Response:
    """Export a model for XGBoost, ONNX or LIBSVM, with `coding` to say what input they take; or as `text` to read.

    What the format cannot hold is said in the header `Shardfit-Notes`, as a JSON list.
    """
    export = await models.export(model, to)
    headers = {"Shardfit-Notes": json.dumps(export.notes)} if export.notes else None
    return Response(export.content, headers=headers, media_type="application/octet-stream")


@router.patch("/{model}")
async def rename_model(models: AllModels, model: str, renaming: Renaming) -> ModelInfo:
    """Change what lists call a model. Calls find a model by its id or an alias, and never by this name."""
    return await models.rename(model, renaming.name)


@router.delete("/{model}", status_code=204)
async def delete_model(models: AllModels, jobs: Annotated[Jobs, from_state("jobs")], model: str) -> None:
    """Delete a model. This is refused while an alias points at it, or an unfinished job needs it."""
    jobs.check_model_unused(models.find(model).id)
    await models.delete(model)
