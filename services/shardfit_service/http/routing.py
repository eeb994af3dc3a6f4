"""Routes whose bodies go through the codec, and the parameters that many routes share."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from shardfit.errors import RoundTimeoutError, TooLargeError
from shardfit.messages.codec import ARROW, JSON, PACKED, Message, encode
from shardfit.messages.common import Item
from shardfit.messages.limits import MAX_BULK_BYTES, MAX_MESSAGE_BYTES, MAX_VALUES, decode_request, most_values
from shardfit_service.malloc import return_freed_memory

_MAX_INLINE_BYTES = 1 << 15  # below this, decoding in a thread would cost more than it saves
_LARGE_BYTES = 1 << 20
_HUGE_BYTES = 8 << 20
_LARGE_DECODER = ThreadPoolExecutor(1, "decode")  # one at a time, since each takes several times its size

# An ASGI extension, whose `receive(content_length)` returns the request's whole body. `protocol.py` provides it.
RECEIVE_WHOLE = "shardfit.receive_whole"

M = TypeVar("M", bound=Message)
Handler = Callable[[Request], Coroutine[Any, Any, Response]]

# For the OpenAPI entry of a route that also speaks Arrow.
ARROW_CONTENT = {"content": {ARROW: {"schema": {"type": "string", "format": "binary"}}}}
TEXT_CONTENT = {"content": {"text/plain": {"schema": {"type": "string"}}}}
FILE_CONTENT = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}

Position = Annotated[int, Path(ge=0)]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the work to end before answering.")]


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"the request's body is over the limit of {limit:,} bytes")


def _stalled(request: Request) -> RoundTimeoutError:
    return RoundTimeoutError(f"no more of the request came for {request.app.state.stall_seconds:g} seconds")


async def stream_body(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Yield a request's body in pieces. Refuse one that is over `limit` bytes, or whose sender stalls."""
    refusal = _too_large(limit)
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    pieces = request.stream()
    seconds = request.app.state.stall_seconds
    while True:
        try:
            async with asyncio.timeout(seconds):
                piece = await anext(pieces, None)
        except TimeoutError:
            raise _stalled(request) from None
        if piece is None:
            return
        limit -= len(piece)
        if limit < 0:
            raise refusal
        yield piece


async def read_body(request: Request, limit: int) -> bytes:
    # Reading in place leaves the body's last event unread, which the route of heartbeats would take for a hang-up.
    is_large = int(request.headers.get("content-length", 0)) >= _LARGE_BYTES
    body = bytes(await (_read_in_place if is_large else _join_pieces)(request, limit))
    if len(body) >= _HUGE_BYTES:
        await asyncio.to_thread(_make_room)
    return body


async def _join_pieces(request: Request, limit: int) -> bytes:
    return b"".join([piece async for piece in stream_body(request, limit)])


async def _read_in_place(request: Request, limit: int) -> bytes | memoryview:
    """Return a request's whole body. Where the server can, the socket writes straight into it."""
    extension = request.scope.get("extensions", {}).get(RECEIVE_WHOLE)
    length = int(request.headers.get("content-length", 0))
    if not extension or not 0 < length <= limit:
        return await _join_pieces(request, limit)
    try:
        body: memoryview = await extension["receive"](length)
    except TimeoutError:
        raise _stalled(request) from None
    return body


async def read_message(request: Request, kind: type[M]) -> M:
    """Read and validate a request's body. An unknown media type is read as JSON, since curl labels JSON a form."""
    path = request.scope["path"]
    media_type = media_type_of(request)
    is_internal = path.startswith("/internal/")
    has_long_body = (is_internal and kind.is_bulky) or (media_type == ARROW and path.startswith("/v1/stores/"))
    limit = MAX_BULK_BYTES if has_long_body else MAX_MESSAGE_BYTES
    values = most_values(limit if is_internal else MAX_MESSAGE_BYTES) if kind.is_bulky else MAX_VALUES
    if media_type == PACKED and is_internal:  # a round, whose arrays are not copied
        return decode_request(kind, await _read_in_place(request, limit), PACKED, values)
    media_type = ARROW if media_type == ARROW else JSON
    body = await (_read_in_place if media_type == ARROW else read_body)(request, limit)
    decoding = partial(decode_request, kind, body, media_type, values)
    if len(body) < _MAX_INLINE_BYTES:
        return decoding()
    if len(body) < _LARGE_BYTES:
        return await asyncio.to_thread(decoding)
    return await asyncio.get_running_loop().run_in_executor(_LARGE_DECODER, decoding)


def _make_room() -> None:
    """Free what is left of earlier large bodies, so that the memory of several requests does not add up.

    Errors and httpx's responses hold them in cycles, and the collector counts objects rather than bytes. It is spared
    the oldest generation, which grows with the registry.
    """
    gc.collect(1)
    return_freed_memory()


def accepted_media_type(request: Request) -> str:
    """Return the form in which to answer: Arrow, or on an internal route packed, if that is accepted, or else JSON."""
    accepted = request.headers.get("accept", "")
    if PACKED in accepted and request.scope["path"].startswith("/internal/"):
        return PACKED
    return ARROW if ARROW in accepted else JSON


def respond(request: Request, message: BaseModel, status: int = 200) -> Response:
    """Return a message in the form that the request accepts."""
    media_type = accepted_media_type(request)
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


class TurnTakingRoute(MessageRoute):
    """A route that handles one large request at a time, so that its memory does not grow with their number."""

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()

        async def take_turn(request: Request) -> Response:
            if int(request.headers.get("content-length", _LARGE_BYTES)) < _LARGE_BYTES:
                return await handler(request)
            async with request.app.state.large_request_turn:
                await asyncio.to_thread(_make_room)
                try:
                    return await handler(request)
                finally:
                    await asyncio.to_thread(return_freed_memory)

        return take_turn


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

    async def respond(self, items: Iterable[Item], describe: Callable[[Item], BaseModel] | None = None) -> Response:
        """Return a page of these items, or of their descriptions. No later item is looked at."""
        following: list[Any] = list(islice(items, self.offset, self.offset + self.limit + 1))
        return await self.respond_from_offset([*map(describe, following)] if describe else following)

    async def respond_from_offset(self, items: Sequence[BaseModel]) -> Response:
        """Return a page, given its items and then any one more."""
        next_offset = self.offset + self.limit if len(items) > self.limit else None

        def encode_page() -> bytes:
            # Item by item, since one call for all would keep the event loop from the interpreter's lock.
            encoded = ",".join(item.model_dump_json() for item in items[: self.limit])
            return b'{"items":[%b],"next_offset":%b}' % (encoded.encode(), orjson.dumps(next_offset))

        return Response(await asyncio.to_thread(encode_page), media_type=JSON)


async def _read_paging(
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> _Paging:
    return _Paging(offset, limit)


Paging = Annotated[_Paging, Depends(_read_paging)]
