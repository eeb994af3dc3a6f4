"""`shardfit serve`: a cluster's predict route, answered from one model's file."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from shardfit_cli.service_flags import Certificate, CertificateKey, Host, port_option, read_settings
from shardfit_service.settings import ServeSettings

if TYPE_CHECKING:
    from fastapi import FastAPI

    from shardfit.messages.models import PredictReply, PredictRequest
    from shardfit_service.model_cache import LoadedModel


def serve_model(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model file.")],
    port: Annotated[int | None, port_option("8700")] = None,
    host: Host = None,
    tls_cert: Certificate = None,
    tls_key: CertificateKey = None,
) -> None:
    """Answer POST /v1/models/NAME/predict from a model's file, with no cluster."""
    from shardfit_service.server import serve

    settings = read_settings(ServeSettings, host=host, port=port, tls_cert=tls_cert, tls_key=tls_key)
    serve(partial(create_app, model), settings)


class _OnlyModel:
    """Answers to any model's name, so an application that calls an alias needs only another URL."""

    def __init__(self, loaded: "LoadedModel") -> None:
        self._loaded = loaded

    def predict(self, model: str, request: "PredictRequest") -> "PredictReply":
        return self._loaded.predict(request)


def create_app(path: Path, settings: ServeSettings) -> "FastAPI":
    """Load the model and its kernels, and return an app with the routes for predictions and for the schema."""
    from shardfit.messages.models import ModelSchema, PredictRequest
    from shardfit.scoring.inputs import describe_schema
    from shardfit_cli.model_files import open_file
    from shardfit_service.app import make_app
    from shardfit_service.http.routing import TurnTakingRoute
    from shardfit_service.model_cache import LoadedModel
    from shardfit_service.routes.predict import scoring_routes

    model, content, _ = open_file(path)
    loaded = LoadedModel.of(path.stem.encode(errors="replace").decode(), content)
    blank = {column.name: 1.0 if column in model.task.offset_columns else None for column in model.inputs()}
    loaded.predict(PredictRequest.model_validate({"rows": [blank]}))  # which loads its kernels
    schema = describe_schema(model, loaded.name, loaded.sha256)
    router = scoring_routes(TurnTakingRoute)

    @router.get("/{model}/schema")
    async def get_model_schema(model: str) -> ModelSchema:
        return schema

    @asynccontextmanager
    async def lifespan(app: "FastAPI") -> AsyncIterator[None]:
        app.state.scorers = _OnlyModel(loaded)
        yield

    return make_app("serve", settings, lifespan, [router])
