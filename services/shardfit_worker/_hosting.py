"""The streams that a worker hosts, by lease. The aggregator alone calls them, and one call at a time."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from fastapi import Response

from shardfit._errors import NotFoundError, quoted
from shardfit.learners._model import Model
from shardfit.messages._codec import JSON, encode
from shardfit.messages._streams import Answers, Batch, Hosting
from shardfit_service._routing import FILE_CONTENT, from_state, make_router

if TYPE_CHECKING:
    from shardfit.streams._host import Host


class HostedStreams:
    def __init__(self) -> None:
        self._hosts: dict[str, Host] = {}

    def leases(self) -> list[str]:
        return list(self._hosts)

    def add(self, lease: str, hosting: Hosting) -> None:
        from shardfit.streams._host import Host  # loads numba

        self._hosts[lease] = Host(Model.from_bytes(hosting.model.tobytes()), hosting.weight)

    def find(self, lease: str) -> "Host":
        if (host := self._hosts.get(lease)) is None:
            raise NotFoundError(f"no such lease as {quoted(lease)}")
        return host

    def drop(self, leases: Iterable[str]) -> None:
        for lease in leases:
            self._hosts.pop(lease, None)


router = make_router("/internal/streams", "internal")

Hosted = Annotated[HostedStreams, from_state("streams")]


@router.post("/{lease}/batches", response_model=Answers)
def answer_batch(streams: Hosted, lease: str, batch: Batch) -> Response:
    return Response(encode(streams.find(lease).answer(batch)), media_type=JSON)


@router.put("/{lease}", status_code=204)
def host_stream(streams: Hosted, lease: str, hosting: Hosting) -> None:
    streams.add(lease, hosting)


@router.get("/{lease}/model", response_class=Response, responses={200: FILE_CONTENT})
def save_stream(streams: Hosted, lease: str) -> Response:
    return Response(streams.find(lease).model().to_bytes(), media_type="application/octet-stream")
