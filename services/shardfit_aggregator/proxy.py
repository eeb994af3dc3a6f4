"""Routes that the aggregator declares, and streams on to the service that answers them."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial

import httpx
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from shardfit.errors import NotFoundError, UnavailableError
from shardfit.learners.demand import loading_demand, usable_bytes
from shardfit.messages.codec import JSON, encode
from shardfit.messages.limits import MAX_MESSAGE_BYTES, decode_request
from shardfit.messages.models import ModelInfo, PredictRequest
from shardfit.transport.connection import map_transport_errors
from shardfit_aggregator.cluster.datasplits import Datasplits
from shardfit_aggregator.cluster.dispatch import ask_any
from shardfit_service.http.routing import Handler, media_type_of, read_body, stream_body

_PASSED_HEADERS = ("accept", "content-type", "content-length", "content-disposition")
_DATASPLIT_TIMEOUT = httpx.Timeout(None, connect=5)  # datasplit reads a whole upload before it answers
_DOWNLOAD_TIMEOUT = httpx.Timeout(60, connect=5)
_WORKER_TIMEOUT = httpx.Timeout(60, connect=2)
_SMALL_BODY_BYTES = 16 << 10
_SMALL_MODEL_BYTES = 16 << 20  # the model's size times the rows: this holds the event loop for milliseconds at most
_SMALL_REPLY_NUMBERS = 2000


class ToDatasplit(APIRoute):
    """A route that datasplit answers."""

    def get_route_handler(self) -> Handler:
        return _forward_to_datasplit


class ToWorker(APIRoute):
    """A prediction route, which any live worker may answer."""

    def get_route_handler(self) -> Handler:
        return _predict


async def _forward_to_datasplit(request: Request) -> Response:
    state = request.app.state
    dataset = request.path_params.get("dataset")
    if request.method == "DELETE":
        state.jobs.check_dataset_unused(dataset)
    datasplits: Datasplits = state.datasplit
    operation = request.scope["route"].name
    if operation == "download_part":
        return await _download(request, datasplits)
    if dataset and operation != "get_dataset":
        state.retention.note_use(dataset)
    is_file = operation in ("upload_file", "put_part") or (
        operation == "create_dataset" and media_type_of(request) != JSON
    )
    # Another datasplit can take a call over only if both its body and its answer are held whole.
    is_held = datasplits.roster() is not None and not is_file
    body: bytes | AsyncIterator[bytes] = b""
    if request.method in ("POST", "PUT"):
        body = await read_body(request, MAX_MESSAGE_BYTES) if is_held else stream_body(request, sys.maxsize)
    forward = partial(_forward, request, body=body, timeout=_DATASPLIT_TIMEOUT, is_held=is_held)
    return await datasplits.call_lead(forward, can_repeat=is_held)


async def _download(request: Request, datasplits: Datasplits) -> Response:
    """Return a scoring job's part from the datasplit that has it, which need not be the lead any more."""
    *others, last = await datasplits.live_urls()
    for url in others:
        with suppress(UnavailableError):
            response = await _forward(request, url, b"", _DOWNLOAD_TIMEOUT)
            if response.status_code != NotFoundError.status:
                return response
    return await _forward(request, last, b"", _DOWNLOAD_TIMEOUT)


async def _predict(request: Request) -> Response:
    body = await read_body(request, MAX_MESSAGE_BYTES)
    models = request.app.state.models
    with models.in_use(request.path_params["model"]) as model:
        models.predictions[model.id] += 1
        request.app.state.retention.note_use(model.id)
        return await _score(request, model, body)


async def _score(request: Request, model: ModelInfo, body: bytes) -> Response:
    """Pass the rows to a worker. A few rows for a small model are scored here, which is quicker than that."""
    state = request.app.state
    if len(body) <= _SMALL_BODY_BYTES and model.bytes <= _SMALL_MODEL_BYTES:
        rows = decode_request(PredictRequest, body, media_type_of(request))
        is_small = len(rows.rows) * model.bytes <= _SMALL_MODEL_BYTES
        if is_small and len(rows.rows) * model.task.margins <= _SMALL_REPLY_NUMBERS and not rows.explain:
            score = partial(state.scorers.predict, model.id, rows)
            reply = score() if state.scorers.is_ready(model.id) else await asyncio.to_thread(score)
            return Response(encode(reply), media_type=JSON)
    demand = loading_demand(model.bytes)
    state.job_context.memory.check_possible("the model", demand, is_spread=False, may_spread=False)
    able = [worker for worker in state.workers.live() if usable_bytes(worker.memory_bytes) >= demand.thread_bytes]
    path = f"/v1/models/{model.id}/predict"
    return await ask_any(
        state.workers, able, lambda worker: _forward(request, worker.url, body, _WORKER_TIMEOUT, path, is_held=True)
    )


async def _forward(
    request: Request,
    service: str,
    body: bytes | AsyncIterator[bytes],
    timeout: httpx.Timeout,
    path: str | None = None,
    is_held: bool = False,
) -> Response:
    """Send the request on to the service at this URL, by default to the same path, and return its answer.

    That is streamed, unless it `is_held` until it is whole, or is an error.
    """
    client: httpx.AsyncClient = request.app.state.datasplit.http  # it carries the cluster's token
    if path is None:
        query = request.scope["query_string"]
        path = (request.scope["raw_path"] + (b"?" + query if query else b"")).decode(errors="replace")
    url = service.rstrip("/") + path
    outgoing = client.build_request(
        request.method, url, content=body, headers=_headers_to_pass(request.headers), timeout=timeout
    )
    with map_transport_errors(service):
        response = await client.send(outgoing, stream=not is_held)
        if is_held or response.is_error:
            return Response(await response.aread(), response.status_code, _headers_to_pass(response.headers))

    async def content() -> AsyncIterator[bytes]:
        try:
            async for piece in response.aiter_raw():
                yield piece
        finally:
            await response.aclose()

    return StreamingResponse(content(), response.status_code, _headers_to_pass(response.headers))


def _headers_to_pass(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _PASSED_HEADERS if name in headers}
