"""The route that scores rows. A worker answers it, and the aggregator has its own way of answering it."""

from typing import Annotated, Protocol

from fastapi import APIRouter, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json

from shardfit.messages.codec import JSON
from shardfit.messages.models import PredictReply, PredictRequest
from shardfit_service.http.routing import from_state, make_router

_ENCODED_ROWS = 1000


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
    return Response(_encode(scorers.predict(model, rows)), media_type=JSON)


def _encode(reply: PredictReply) -> bytes:
    """Return the reply's JSON. Many predictions are encoded and freed a slice at a time, which halves their memory."""
    predictions = reply.predictions
    if len(predictions) <= _ENCODED_ROWS:
        return to_json(reply)
    pieces = []
    while predictions:
        pieces += [to_json(predictions[:_ENCODED_ROWS])[1:-1], b","]
        del predictions[:_ENCODED_ROWS]
    before, start, after = to_json(reply).rpartition(b'"predictions":[')
    return b"".join([before, start, *pieces[:-1], after])
