"""The route that scores rows. A worker answers it, and the aggregator has its own way of answering it."""

from typing import Annotated, Protocol

from fastapi import APIRouter, Response
from fastapi.routing import APIRoute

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
    return Response(scorers.predict(model, rows).model_dump_json(), media_type=JSON)
