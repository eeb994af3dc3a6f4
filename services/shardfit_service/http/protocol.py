"""uvicorn's HTTP protocol, with a time limit on headers and a way to receive a large body without copying it."""

import asyncio
import weakref
from functools import partial

import numpy as np
from httptools import HttpRequestParser
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from shardfit_service.http.routing import RECEIVE_WHOLE

MAX_HEAD_BYTES = 128 << 10  # of the request line and the headers


def make_protocol(stall_seconds: float) -> type[HttpToolsProtocol]:
    """Return the protocol of a service that waits this long for a request's headers, or for more of its body."""
    return type("Protocol", (_Protocol,), {"stall_seconds": stall_seconds})


class _Protocol(HttpToolsProtocol):
    """Closes a connection whose request's headers stall or never end, and offers the ASGI extension `RECEIVE_WHOLE`.

    uvicorn itself would take headers for ever, and copies a body four times on its way to the app.
    """

    stall_seconds: float
    _expiry: asyncio.TimerHandle | None = None  # set while a head is awaited
    _head_bytes: int | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._expiry and not self.transport.is_closing():
            # The piece in which a head began is not counted, since most of it may be the last request's body.
            self._head_bytes = 0 if self._head_bytes is None else self._head_bytes + len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too long.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = None
        self._start_timer()

    def on_headers_complete(self) -> None:
        self._stop_timer()
        super().on_headers_complete()  # which makes the cycle, and schedules the app
        if not self.expect_100_continue:
            cycle = weakref.proxy(self.cycle)  # it refers to the scope, and a loop would wait for a garbage collection
            self.scope["extensions"] = {RECEIVE_WHOLE: {"receive": partial(self._receive_whole, cycle)}}

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        self._stop_timer()
        self._expiry = self.loop.call_later(self.stall_seconds, self.transport.close)

    def _stop_timer(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._expiry = None

    async def _receive_whole(self, cycle: RequestResponseCycle, length: int) -> memoryview:
        """Return a body whose Content-Length is `length`. Raise TimeoutError if it stalls, or ClientDisconnect."""
        if cycle.disconnected:
            raise ClientDisconnect
        start = cycle.body
        cycle.body = bytearray()
        if not cycle.more_body:
            self.flow.resume_reading()
            return memoryview(start)
        body = np.empty(length, np.uint8).data  # unlike a bytearray, it is not filled with zeros first
        body[: len(start)] = start
        try:
            await _BodyReceiver(self, body[len(start) :]).wait()
        finally:
            if cycle.more_body:  # the parser has missed some of it, and so cannot find the next request
                cycle.keep_alive = False
        return body

    def end_body(self) -> None:
        """Get ready for the next request, after a body whose end the parser has not seen."""
        self.on_message_complete()
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own


class _BodyReceiver(asyncio.BufferedProtocol):
    """Takes a connection over from the HTTP protocol, until the socket has filled a buffer."""

    def __init__(self, http: _Protocol, unfilled: memoryview) -> None:
        self._http = http
        self._unfilled = unfilled
        self._ended: asyncio.Future[None] = http.loop.create_future()
        self._heard_at = http.loop.time()
        self._timer = http.loop.call_later(http.stall_seconds, self._watch)

    async def wait(self) -> None:
        """Return once the buffer is full. Raise TimeoutError if the sender stalls, or ClientDisconnect."""
        http = self._http
        http.transport.set_protocol(self)
        http.flow.resume_reading()
        try:
            await self._ended
        finally:
            self._timer.cancel()
            if self._unfilled and not http.transport.is_closing():
                http.transport.set_protocol(http)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._unfilled

    def buffer_updated(self, nbytes: int) -> None:
        self._unfilled = self._unfilled[nbytes:]
        self._heard_at = self._http.loop.time()
        if not self._unfilled:
            self._http.end_body()
            self._http.transport.set_protocol(self._http)  # at once, since another request may follow
            self._end(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)
        self._end(ClientDisconnect())

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()  # an earlier response may still have been on its way

    def _watch(self) -> None:
        """End the wait if nothing has come for too long, and otherwise look again when that could next be so."""
        remaining = self._heard_at + self._http.stall_seconds - self._http.loop.time()
        if remaining > 0:
            self._timer = self._http.loop.call_later(remaining, self._watch)
        else:
            self._end(TimeoutError())

    def _end(self, error: Exception | None) -> None:
        if self._ended.done():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
