"""Routes that the aggregator declares, and streams on to the service that answers them."""

import asyncio
import random
import sys
from collections.abc import AsyncIterator, Mapping
from functools import partial

import httpx
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from shardfit.errors import UnavailableError
from shardfit.messages.codec import JSON, decode, encode
from shardfit.messages.models import ModelInfo, PredictRequest
from shardfit.transport.connection import map_transport_errors
from shardfit_service.http.routing import MAX_MESSAGE_BYTES, Handler, media_type_of, read_body, stream_body

_PASSED_HEADERS = ("accept", "content-type", "content-length", "content-disposition")
_WORKER_TIMEOUT = httpx.Timeout(60, connect=2)
_SMALL_BODY_BYTES = 16 << 10
_SMALL_MODEL_BYTES = 16 << 20  # times the rows, which keeps the event loop for a few milliseconds at most


class ToDatasplit(APIRoute):
    def get_route_handler(self) -> Handler:
        return _ask_datasplit


class ToWorker(APIRoute):
    def get_route_handler(self) -> Handler:
        return _predict


async def _ask_datasplit(request: Request) -> Response:
    state = request.app.state
    if request.method == "DELETE":
        state.jobs.check_dataset_unused(request.path_params.get("dataset"))
    body = stream_body(request, sys.maxsize) if request.method in ("POST", "PUT") else b""
    return await _forward(request, state.datasplit.url, body, httpx.Timeout(None, connect=5))  # an upload is read first


async def _predict(request: Request) -> Response:
    body = await read_body(request, MAX_MESSAGE_BYTES)
    with request.app.state.models.answering(request.path_params["model"]) as model:
        return await _score(request, model, body)


async def _score(request: Request, model: ModelInfo, body: bytes) -> Response:
    """A few rows for a small model are scored here, in less time than it would take to pass them on."""
    state = request.app.state
    if len(body) <= _SMALL_BODY_BYTES and model.bytes <= _SMALL_MODEL_BYTES:
        rows = decode(PredictRequest, body, media_type_of(request))
        if len(rows.rows) * model.bytes <= _SMALL_MODEL_BYTES and not rows.explain:
            score = partial(state.scorers.predict, model.id, rows)
            reply = score() if state.scorers.is_ready(model.id) else await asyncio.to_thread(score)
            return Response(encode(reply), media_type=JSON)
    workers = state.workers.live()
    for worker in random.sample(workers, len(workers)):
        try:
            return await _forward(request, worker.url, body, _WORKER_TIMEOUT, f"/v1/models/{model.id}/predict")
        except UnavailableError:
            continue  # it died since its last heartbeat
    raise UnavailableError("no worker is there to score the rows")


async def _forward(
    request: Request, service: str, body: bytes | AsyncIterator[bytes], timeout: httpx.Timeout, path: str | None = None
) -> Response:
    client: httpx.AsyncClient = request.app.state.datasplit.http  # it carries the cluster's token
    query = request.scope["query_string"]
    path = path or (request.scope["raw_path"] + (b"?" + query if query else b"")).decode(errors="replace")
    url = service.rstrip("/") + path
    outgoing = client.build_request(
        request.method, url, content=body, headers=_passed(request.headers), timeout=timeout
    )
    with map_transport_errors(service):
        answer = await client.send(outgoing, stream=True)

    async def content() -> AsyncIterator[bytes]:
        try:
            async for piece in answer.aiter_raw():
                yield piece
        finally:
            await answer.aclose()

    return StreamingResponse(content(), answer.status_code, _passed(answer.headers))


def _passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _PASSED_HEADERS if name in headers}
