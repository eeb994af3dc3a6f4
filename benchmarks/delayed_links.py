"""Relays on loopback that delay every byte, as a long link does."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from shardfit_cli.launchers.local import LOOPBACK


@contextmanager
def delayed_links(seconds: float) -> Iterator[Callable[[int], str]]:
    """Yield a function that takes a port, and returns a URL that leads there with this delay each way."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    servers: list[asyncio.Server] = []

    def open_link(port: int) -> str:
        opening = asyncio.start_server(partial(_relay, port, seconds), LOOPBACK, 0)
        servers.append(asyncio.run_coroutine_threadsafe(opening, loop).result())
        return f"http://{LOOPBACK}:{servers[-1].sockets[0].getsockname()[1]}"

    yield open_link
    for server in servers:
        loop.call_soon_threadsafe(server.close)


async def _relay(port: int, seconds: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
        await asyncio.gather(_copy(reader, far_writer, seconds), _copy(far_reader, writer, seconds))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    with closing(writer):
        while content := await reader.read(1 << 20):
            loop.call_later(seconds, lambda late: writer.is_closing() or writer.write(late), content)
