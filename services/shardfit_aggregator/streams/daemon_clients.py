"""The TCP connections of all daemons. Each has a task, which reads no more until its answers have been taken.

A client may pause for as long as it likes, as with Vowpal Wabbit. It holds no lock meanwhile, and little memory, and
it is disconnected only if another client needs its place.
"""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable
from typing import TypeVar

from shardfit.errors import InvalidInputError
from shardfit.messages.streams import Answers
from shardfit.streams.daemon_protocol import DaemonSession, SendLines
from shardfit.transport.retry import retry_async

_log = logging.getLogger("shardfit.aggregator")

T = TypeVar("T")

MAX_CLIENTS = 256
READ_BYTES = 1 << 19

_RETRY_SECONDS = 600  # for a worker to come, as in `shardfit send`


class _Client:
    def __init__(self, stream: str, send: SendLines, writer: asyncio.StreamWriter) -> None:
        self.stream = stream
        self._writer = writer
        self._send = send
        self._stalled_since: float | None = None

    @property
    def stalled_seconds(self) -> float:
        """How long it has kept the aggregator waiting for its next bytes, or for room to write its answers."""
        return 0 if self._stalled_since is None else time.monotonic() - self._stalled_since

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """Answer every line until the client's input ends, and then close the connection."""
        session = DaemonSession(lambda lines: retry_async(lambda: self._send_if_open(lines), _RETRY_SECONDS))
        try:
            self._check_open()  # it may have gone before this task began
            self._writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._writer.transport.set_write_buffer_limits(0)  # so that after `drain`, disconnecting loses no answer
            has_ended = False
            while not has_ended:
                received = await self._wait_for(reader.read(READ_BYTES))
                has_ended = not received
                async for reply in session.answer(received):
                    self._check_open()
                    self._writer.write(reply)
                    await self._wait_for(self._writer.drain())
                    await asyncio.sleep(0)  # lines that need no worker would otherwise keep the event loop
        except InvalidInputError as error:  # it is told nothing, since a binary client would read that as numbers
            _log.warning("a client of stream %s is disconnected: %s", self.stream, error)
        except OSError as error:
            _log.info("a client of stream %s is lost: %s", self.stream, error)
        finally:
            self.disconnect()

    def disconnect(self) -> None:
        self._stalled_since = None  # so that its place is given away only once
        self._writer.transport.abort()

    async def _send_if_open(self, lines: bytes) -> Answers:
        self._check_open()
        return await self._send(lines)

    def _check_open(self) -> None:
        """Raise if the connection was aborted. To its reader that looks like the end of the input, even amid a line."""
        if self._writer.is_closing():
            raise ConnectionAbortedError("its connection was closed")

    async def _wait_for(self, client: Awaitable[T]) -> T:
        self._stalled_since = time.monotonic()
        try:
            return await client
        finally:
            self._stalled_since = None


class DaemonClients:
    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._clients: dict[asyncio.Task[None], _Client] = {}

    def count(self, stream: str) -> int:
        return sum(client.stream == stream for client in self._clients.values())

    def accept(self, stream: str, send: SendLines, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a new connection. At the limit, it replaces the client that has stalled longest, or is refused."""
        if len(self._clients) >= MAX_CLIENTS and not self._disconnect_stalled():
            _log.warning("a client of stream %s is refused, since %d are connected", stream, MAX_CLIENTS)
            writer.write(f"error: an aggregator's daemons serve at most {MAX_CLIENTS} clients at a time\n".encode())
            writer.close()
            return
        client = _Client(stream, send, writer)
        task = asyncio.create_task(client.serve(reader))
        self._clients[task] = client
        task.add_done_callback(self._clients.pop)

    def disconnect(self, stream: str) -> None:
        """Abort a stream's connections. Their tasks are not cancelled, so a batch under way is logged whole."""
        for client in self._clients.values():
            if client.stream == stream:
                client.disconnect()

    async def close(self) -> None:
        """End every task, as the aggregator stops."""
        for task in self._clients:
            task.cancel()
        await asyncio.gather(*self._clients, return_exceptions=True)

    def _disconnect_stalled(self) -> bool:
        """Disconnect the client that has stalled longest, if that is long enough. Return whether there was one."""
        client = max(self._clients.values(), key=lambda one: one.stalled_seconds)
        if client.stalled_seconds <= self._stall_seconds:
            return False
        _log.warning("a stalled client of stream %s gives its place to a new one", client.stream)
        client.disconnect()
        return True
