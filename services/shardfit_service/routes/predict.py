"""The route that scores rows. A worker answers it, and the aggregator has its own way of answering it."""

from typing import Annotated, Protocol

from fastapi import APIRouter, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json

from shardfit.messages.codec import JSON
from shardfit.messages.models import PredictReply, PredictRequest
from shardfit_service.http.routing import from_state, make_router


class Scorers(Protocol):
    def predict(self, model: str, request: PredictRequest) -> PredictReply: ...


def scoring_routes(route_class: type[APIRoute]) -> APIRouter:
    router = make_router("/v1/models", "models", route_class)
    router.post("/{model}/predict", response_model=PredictReply)(predict)
    return router


def predict(scorers: Annotated[Scorers, from_state("scorers")], model: str, rows: PredictRequest) -> Response:
    """Score rows with a model.

    Columns are matched by name. A category that the model has not seen counts as missing.
    """
    return Response(to_json(scorers.predict(model, rows)), media_type=JSON)
