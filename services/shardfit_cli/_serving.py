"""`shardfit serve`: a cluster's predict route, answered from one model's file."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fastapi import FastAPI

from shardfit.messages._models import ModelSchema, PredictReply, PredictRequest
from shardfit.scoring._inputs import describe_schema
from shardfit_cli._model_files import parse_model
from shardfit_service._app import make_app
from shardfit_service._routing import MessageRoute
from shardfit_service._scorers import Loaded
from shardfit_service._scoring_routes import scoring_routes
from shardfit_service._settings import ServeSettings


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
