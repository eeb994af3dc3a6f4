"""The streams that a worker hosts, and the routes by which the aggregator gives each one batch at a time."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from fastapi import Request, Response

from shardfit.errors import NotFoundError, quoted
from shardfit.learners.registry import load_model
from shardfit.messages.codec import JSON, encode
from shardfit.messages.limits import MAX_BULK_BYTES, MAX_MESSAGE_BYTES
from shardfit.messages.streams import Answers, Batch, Form
from shardfit_service.http.routing import FILE_CONTENT, from_state, make_router, read_body

if TYPE_CHECKING:
    from shardfit.streams.host import StreamHost


class HostedStreams:
    """The live learners in this worker, by the id of their lease."""

    def __init__(self) -> None:
        self._hosts: dict[str, StreamHost] = {}

    def leases(self) -> list[str]:
        return list(self._hosts)

    def add(self, lease: str, model: bytes, weight: str | None) -> None:
        """Host a learner that starts from this model file. `weight` names the column of row weights."""
        from shardfit.streams.host import StreamHost  # loads numba

        self._hosts[lease] = StreamHost(load_model(model), weight)

    def find(self, lease: str) -> "StreamHost":
        host = self._hosts.get(lease)
        if host is None:
            raise NotFoundError(f"no such lease as {quoted(lease)}")
        return host

    def drop(self, leases: Iterable[str]) -> None:
        for lease in leases:
            self._hosts.pop(lease, None)


router = make_router("/internal/streams", "internal")

Hosted = Annotated[HostedStreams, from_state("streams")]


@router.post("/{lease}/batches", response_model=Answers, openapi_extra={"requestBody": FILE_CONTENT})
async def answer_batch(
    request: Request,
    streams: Hosted,
    lease: str,
    form: Form,
    learn: bool,
    partial: bool,
    replayed: bool = False,
    staged: str | None = None,
) -> Response:
    """Predict a batch, and learn it if `learn`. With `staged`, the batch is the one sent earlier under that key."""
    host = streams.find(lease)
    batch = Batch(form, await read_body(request, MAX_MESSAGE_BYTES), learn, partial, replayed)
    return Response(encode(await asyncio.to_thread(host.answer, batch, staged)), media_type=JSON)


@router.put("/{lease}/batches/{key}", status_code=204, openapi_extra={"requestBody": FILE_CONTENT})
async def stage_batch(request: Request, streams: Hosted, lease: str, key: str, form: Form) -> None:
    """Parse a batch ahead of its turn."""
    await asyncio.to_thread(streams.find(lease).stage, key, Batch(form, await read_body(request, MAX_MESSAGE_BYTES)))


@router.put("/{lease}", status_code=204, openapi_extra={"requestBody": FILE_CONTENT})
async def host_stream(request: Request, streams: Hosted, lease: str, weight: str = "") -> None:
    """Begin to host a stream. The body is the file of the model to start from."""
    await asyncio.to_thread(streams.add, lease, await read_body(request, MAX_BULK_BYTES), weight or None)


@router.get("/{lease}/model", response_class=Response, responses={200: FILE_CONTENT})
def save_stream(streams: Hosted, lease: str) -> Response:
    return Response(streams.find(lease).model().to_bytes(), media_type="application/octet-stream")
