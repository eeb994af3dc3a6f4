"""Routes whose bodies go through the codec, and the parameters that many routes share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from shardfit.errors import RoundTimeoutError, TooLargeError
from shardfit.messages.codec import ARROW, JSON, M, decode, encode
from shardfit.messages.common import Item, Page

MAX_MESSAGE_BYTES = 32 << 20
MAX_BULK_BYTES = 2 << 30
_MAX_INLINE_JSON_BYTES = 1 << 18  # below this, decoding in a thread would cost more than it saves

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

# For the OpenAPI entry of a route that also speaks Arrow.
ARROW_CONTENT = {"content": {ARROW: {"schema": {"type": "string", "format": "binary"}}}}
TEXT_CONTENT = {"content": {"text/plain": {"schema": {"type": "string"}}}}
FILE_CONTENT = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}

Position = Annotated[int, Path(ge=0)]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the work to end before answering.")]


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def stream_body(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Yield a request's body in pieces. Refuse one that is over `limit` bytes, or whose sender stalls."""
    refusal = TooLargeError(f"the request's body is over the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    pieces = request.stream()
    seconds = request.app.state.stall_seconds
    while True:
        try:
            async with asyncio.timeout(seconds):
                piece = await anext(pieces, None)
        except TimeoutError:
            raise RoundTimeoutError(f"no more of the request came for {seconds:g} seconds") from None
        if piece is None:
            return
        limit -= len(piece)
        if limit < 0:
            raise refusal
        yield piece


async def read_body(request: Request, limit: int) -> bytes:
    return b"".join([piece async for piece in stream_body(request, limit)])


async def read_message(request: Request, kind: type[M]) -> M:
    """Read and validate a request's body. Anything but Arrow is read as JSON, since curl labels its bodies as forms."""
    path = request.scope["path"]
    is_arrow = media_type_of(request) == ARROW
    bulky = path.startswith("/internal/") or (is_arrow and path.startswith("/v1/stores/"))
    body = await read_body(request, MAX_BULK_BYTES if bulky else MAX_MESSAGE_BYTES)
    if is_arrow:
        return decode(kind, body, ARROW)
    return decode(kind, body) if len(body) < _MAX_INLINE_JSON_BYTES else await asyncio.to_thread(decode, kind, body)


def respond(request: Request, message: BaseModel, status: int = 200) -> Response:
    """Return a message in Arrow form if the request accepts that, and otherwise as JSON."""
    media_type = ARROW if ARROW in request.headers.get("accept", "") else JSON
    return Response(encode(message, media_type), status, media_type=media_type)


class _DecodedRequest(Request):
    """Hands FastAPI a finished message where it expects parsed JSON."""

    def __init__(self, request: Request, message: BaseModel) -> None:
        headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
        super().__init__({**request.scope, "headers": [*headers, (b"content-type", JSON.encode())]}, request.receive)
        self._body = b"decoded"  # FastAPI asks for the JSON only if the body is not empty
        self._json = message


class MessageRoute(APIRoute):
    """A route whose body is read by the codec instead of FastAPI, so that it may be Arrow and its size is limited."""

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()
        if self.body_field is None:
            return handler
        kind: Any = self.body_field.field_info.annotation

        async def decode_then_handle(request: Request) -> Response:
            return await handler(_DecodedRequest(request, await read_message(request, kind)))

        return decode_then_handle


def make_router(prefix: str, tag: str, route_class: type[APIRoute] = MessageRoute) -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=route_class)


def from_state(name: str) -> Any:
    """Return a FastAPI dependency that gives `app.state.<name>`, which the app's lifespan has set."""

    async def find(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(find)


@dataclass(frozen=True)
class _Paging:
    offset: int
    limit: int

    def page(self, items: Sequence[Item]) -> Page[Item]:
        end = self.offset + self.limit
        return Page(items=list(items[self.offset : end]), next_offset=end if end < len(items) else None)


async def _read_paging(
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> _Paging:
    return _Paging(offset, limit)


Paging = Annotated[_Paging, Depends(_read_paging)]
