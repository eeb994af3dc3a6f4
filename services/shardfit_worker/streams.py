"""The streams that a worker hosts, by lease. The aggregator has each answer one batch at a time."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from fastapi import Request, Response

from shardfit.errors import NotFoundError, quoted
from shardfit.learners.registry import load_model
from shardfit.messages.codec import JSON, encode
from shardfit.messages.streams import Answers, Batch, Form
from shardfit_service.http.routing import (
    FILE_CONTENT,
    MAX_BULK_BYTES,
    MAX_MESSAGE_BYTES,
    from_state,
    make_router,
    read_body,
)

if TYPE_CHECKING:
    from shardfit.streams.host import Host


class HostedStreams:
    def __init__(self) -> None:
        self._hosts: dict[str, Host] = {}

    def leases(self) -> list[str]:
        return list(self._hosts)

    def add(self, lease: str, model: bytes, weight: str | None) -> None:
        from shardfit.streams.host import Host  # loads numba

        self._hosts[lease] = Host(load_model(model), weight)

    def find(self, lease: str) -> "Host":
        if (host := self._hosts.get(lease)) is None:
            raise NotFoundError(f"no such lease as {quoted(lease)}")
        return host

    def drop(self, leases: Iterable[str]) -> None:
        for lease in leases:
            self._hosts.pop(lease, None)


router = make_router("/internal/streams", "internal")

Hosted = Annotated[HostedStreams, from_state("streams")]


@router.post("/{lease}/batches", response_model=Answers, openapi_extra={"requestBody": FILE_CONTENT})
async def answer_batch(
    request: Request, streams: Hosted, lease: str, form: Form, learn: bool, partial: bool, staged: str | None = None
) -> Response:
    host, batch = streams.find(lease), Batch(form, await read_body(request, MAX_MESSAGE_BYTES), learn, partial)
    return Response(encode(await asyncio.to_thread(host.answer, batch, staged)), media_type=JSON)


@router.put("/{lease}/batches/{key}", status_code=204, openapi_extra={"requestBody": FILE_CONTENT})
async def stage_batch(request: Request, streams: Hosted, lease: str, key: str, form: Form) -> None:
    await asyncio.to_thread(streams.find(lease).stage, key, Batch(form, await read_body(request, MAX_MESSAGE_BYTES)))


@router.put("/{lease}", status_code=204, openapi_extra={"requestBody": FILE_CONTENT})
async def host_stream(request: Request, streams: Hosted, lease: str, weight: str = "") -> None:
    """The body is the model to begin with."""
    await asyncio.to_thread(streams.add, lease, await read_body(request, MAX_BULK_BYTES), weight or None)


@router.get("/{lease}/model", response_class=Response, responses={200: FILE_CONTENT})
def save_stream(streams: Hosted, lease: str) -> Response:
    return Response(streams.find(lease).model().to_bytes(), media_type="application/octet-stream")
