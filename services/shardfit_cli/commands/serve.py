"""`shardfit serve`: a cluster's predict route, answered from one model's file."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fastapi import FastAPI

from shardfit.messages.models import ModelSchema, PredictReply, PredictRequest
from shardfit.scoring.inputs import describe_schema
from shardfit_cli.commands.describe_export import parse_model
from shardfit_service.app import make_app
from shardfit_service.http.routing import MessageRoute
from shardfit_service.model_cache import Loaded
from shardfit_service.routes.predict import scoring_routes
from shardfit_service.settings import ServeSettings


@dataclass(frozen=True)
class _OnlyModel:
    """It answers to any name, so an application that calls an alias needs only another URL."""

    loaded: Loaded

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        return self.loaded.predict(request)


def create_app(path: Path, settings: ServeSettings) -> FastAPI:
    model = parse_model(path, content := path.read_bytes())
    loaded = Loaded.of(path.stem.encode(errors="replace").decode(), content)
    loaded.predict(PredictRequest(rows=[{column.name: None for column in model.inputs()}]))  # which loads its kernels
    schema, router = describe_schema(model, loaded.name, loaded.sha256), scoring_routes(MessageRoute)

    @router.get("/{model}/schema")
    async def get_model_schema(model: str) -> ModelSchema:
        return schema

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.scorers = _OnlyModel(loaded)
        yield

    return make_app("serve", settings, lifespan, [router])
