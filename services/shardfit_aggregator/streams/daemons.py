"""The TCP ports on which streams answer as Vowpal Wabbit's daemon does. They open again when the aggregator starts."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Literal

from shardfit.errors import ConflictError, InvalidInputError, NotFoundError, ShardfitError, TooLargeError, quoted
from shardfit.messages.codec import Message
from shardfit.messages.streams import Answers, Batch, DaemonInfo, DaemonSettings, check_takes_lines
from shardfit_aggregator.streams.daemon_clients import READ_BYTES, DaemonClients
from shardfit_aggregator.streams.stream import LiveStream
from shardfit_service.addresses import listen
from shardfit_service.storage.documents import Records

_log = logging.getLogger("shardfit.aggregator")

MAX_DAEMONS = 100  # so that they and their clients leave most of a usual 1,024 file descriptors

_COLLECTION = "daemons"
_DEFAULT_PORT = 26542  # as in Vowpal Wabbit


class _DaemonRecord(Message):
    """It holds no address, so a restored backup listens only where its new aggregator allows."""

    version: Literal[1] = 1
    stream: str
    stream_created_at: datetime
    """A release that knows no daemons could delete the stream, and make another of its name."""
    port: int
    learn: bool


@dataclass
class _Daemon:
    record: _DaemonRecord
    server: asyncio.Server | None = None
    error: str | None = None  # why there is no server


class Daemons:
    """The daemons, by their streams' names. `Streams` makes one change to them at a time."""

    def __init__(self, records: Records, host: str, stall_seconds: float) -> None:
        self._records = records
        self._host = host
        self._clients = DaemonClients(stall_seconds)
        self._daemons: dict[str, _Daemon] = {}

    async def resume(self, find_stream: Callable[[str], LiveStream]) -> None:
        """Open the stored ports. One that cannot be opened keeps the cause, and does not stop the aggregator."""
        for record in await asyncio.to_thread(self._records.all, _COLLECTION, _DaemonRecord):
            daemon = self._daemons[record.stream] = _Daemon(record)
            try:
                stream = find_stream(record.stream)
                if stream.record.info.created_at == record.stream_created_at:
                    daemon.server = await self._open(stream, record.port)
                    await daemon.server.start_serving()
                else:
                    await self.stop(record.stream)
            except NotFoundError:
                await self.stop(record.stream)
            except ShardfitError as error:
                _log.warning("the daemon of stream %s is not listening: %s", record.stream, error)
                daemon.error = str(error)

    def names(self) -> list[str]:
        """Return the streams that have a daemon, the newest daemon's first."""
        return list(reversed(self._daemons))

    def describe(self, name: str) -> DaemonInfo:
        if name not in self._daemons:
            raise NotFoundError(f"no daemon runs for a stream called {quoted(name)}")
        daemon = self._daemons[name]
        return DaemonInfo(
            stream=name,
            host=self._host,
            port=daemon.record.port,
            learn=daemon.record.learn,
            clients=self._clients.count(name),
            error=daemon.error,
        )

    async def start(self, stream: LiveStream, asked: DaemonSettings) -> DaemonInfo:
        """Give the stream a daemon, or change the one that it has. After an error, that one is as it was."""
        info = stream.record.info
        check_takes_lines(info.task)
        old = self._daemons.get(info.name)
        if not old and len(self._daemons) >= MAX_DAEMONS:
            raise TooLargeError(f"an aggregator runs at most {MAX_DAEMONS} daemons: stop one")
        port, learn = (old.record.port, old.record.learn) if old else (_DEFAULT_PORT, True)
        port = port if asked.port is None else asked.port
        learn = learn if asked.learn is None else asked.learn
        kept = old.server if old and port in (0, old.record.port) else None
        server = kept or await self._open(stream, port)
        port = server.sockets[0].getsockname()[1]
        record = _DaemonRecord(stream=info.name, stream_created_at=info.created_at, port=port, learn=learn)
        try:
            await asyncio.to_thread(self._records.put, [(_COLLECTION, info.name, record)])
        except BaseException:
            if not kept:
                server.close()
            raise
        if old and not kept:
            self._close(old)
        self._daemons[info.name] = _Daemon(record, server)
        await server.start_serving()
        return self.describe(info.name)

    async def stop(self, name: str) -> None:
        """Close the stream's port for good, if it has one, and disconnect its clients."""
        if name in self._daemons:
            await asyncio.to_thread(self._records.delete, _COLLECTION, name)
            self._close(self._daemons.pop(name))

    async def close(self) -> None:
        """Close every port until the aggregator starts again."""
        for daemon in self._daemons.values():
            self._close(daemon)
        await self._clients.close()

    async def _open(self, stream: LiveStream, port: int) -> asyncio.Server:
        """Return a server that has the port, and accepts no client yet."""
        name = stream.record.name
        for other, daemon in self._daemons.items():
            if other != name and daemon.record.port == port:
                raise ConflictError(f"port {port} belongs to the daemon of stream {quoted(other)}: choose another")
        try:
            listener = listen(self._host, port)
        except InvalidInputError as error:
            raise ConflictError(str(error)) from None
        accept = partial(self._accept, stream, listener.getsockname()[1])
        return await asyncio.start_server(accept, sock=listener, limit=READ_BYTES // 2, start_serving=False)

    def _accept(
        self, stream: LiveStream, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        name = stream.record.name
        if name in self._daemons and self._daemons[name].record.port == port:
            self._clients.accept(name, partial(self._send, stream), reader, writer)
        else:  # it connected just as the port was closed
            writer.close()

    async def _send(self, stream: LiveStream, lines: bytes) -> Answers:
        learn = self._daemons[stream.record.name].record.learn
        return await stream.send(Batch(form="vw", content=lines, learn=learn, partial=True), None)

    def _close(self, daemon: _Daemon) -> None:
        if daemon.server:
            daemon.server.close()
        self._clients.disconnect(daemon.record.stream)
