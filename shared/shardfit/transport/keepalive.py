"""Call a service over plain sockets, for the calls that every round of a job or of a store waits for.

httpx takes a millisecond longer a call. http.client only opens the connections here, since it parses headers with the
email package, and needs a system call for each piece of a body.
"""

import select
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple

from shardfit.messages.codec import JSON, M, Message, Piece, decode
from shardfit.transport.endpoint import (
    CONNECT_SECONDS,
    KEEP_ALIVE_SECONDS,
    Body,
    Endpoint,
    Reply,
    default_ssl_context,
    no_answer_error,
    reply_error,
)

_MAX_LINE_BYTES = 1 << 16
_MAX_PIECES = 512  # in one system call: Linux and macOS take up to 1,024


class _Response(NamedTuple):
    status: int
    reason: str
    media_type: str
    body: bytes
    keeps_alive: bool


class KeepAliveClient:
    """A pool of connections to one service, for whole messages and with no proxy. Threads may call it at once."""

    def __init__(self, url: str, token: str | None, media_type: str, timeout: float) -> None:
        """`timeout` is the seconds for which an open connection may stay silent."""
        self._endpoint = Endpoint(url, token, media_type)
        self._prefix = self._endpoint.base.raw_path.decode().rstrip("/")
        self._host = self._endpoint.base.netloc.decode()
        self._timeout = timeout
        self._idle: list[_HttpSocket] = []

    def call(self, reply: type[M], method: str, path: str, message: Message | None = None) -> M:
        """Do as `send` does, and decode the response as a `reply`."""
        return decode(reply, *self.send(method, path, message))

    def send(self, method: str, path: str, message: Message | None = None) -> tuple[bytes, str]:
        """Do as `request` does, and return only the response's body and media type."""
        return self.request(method, path, message)[1:]

    def request(self, method: str, path: str, message: Body = None) -> Reply:
        """Send a request, and return the response, or raise its error.

        `path` must be percent-encoded.
        """
        headers, body = self._endpoint.prepare(message)
        lines = [f"{method} {self._prefix}{path} HTTP/1.1", f"Host: {self._host}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        lines.append(f"Content-Length: {sum(map(len, body))}\r\n\r\n")
        head = "\r\n".join(lines).encode("ascii")
        try:
            response = self._exchange([head, *body])
        except (OSError, ValueError) as error:  # ValueError: the answer is not HTTP
            raise no_answer_error(self._endpoint.url_of(""), error) from None
        if response.status >= 300:
            url = self._endpoint.url_of(path)
            raise reply_error(url, response.status, response.reason, response.media_type, response.body)
        return Reply(response.status, response.body, response.media_type)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _exchange(self, request: list[Piece]) -> _Response:
        connection = self._take_connection()
        try:
            with suppress(ConnectionError):  # a server may answer, say with a 413, and close before it has read all
                connection.write(request)
            response = connection.read_response()
        except BaseException:
            connection.close()
            raise
        if response.keeps_alive:
            connection.used_at = time.monotonic()
            self._idle.append(connection)
        else:
            connection.close()
        return response

    def _take_connection(self) -> "_HttpSocket":
        """Return an idle connection that is still open, or else a new one."""
        with suppress(IndexError):
            while not (idle := self._idle.pop()).is_reusable():
                idle.close()
            return idle
        seconds = min(CONNECT_SECONDS, self._timeout)
        opener: HTTPConnection
        if self._endpoint.base.scheme == "https":
            opener = HTTPSConnection(self._host, timeout=seconds, context=default_ssl_context())
        else:
            opener = HTTPConnection(self._host, timeout=seconds)
        try:
            opener.connect()
        except OSError:
            opener.close()
            raise
        opener.sock.settimeout(self._timeout)
        return _HttpSocket(opener.sock)


class _HttpSocket:
    """An open connection that speaks HTTP/1.1. Its methods raise OSError, or ValueError for a malformed response."""

    def __init__(self, opened: socket.socket) -> None:
        self.used_at = time.monotonic()
        self._socket = opened
        self._reader = opened.makefile("rb")
        self._can_gather = hasattr(opened, "sendmsg") and not isinstance(opened, ssl.SSLSocket)

    def is_reusable(self) -> bool:
        """Return whether this idle connection is recent and silent. One that the server has closed can be read."""
        if self.used_at < time.monotonic() - KEEP_ALIVE_SECONDS:
            return False
        if not hasattr(select, "poll"):  # as on Windows. Elsewhere, select() refuses descriptors over 1,023.
            return not select.select([self._socket], [], [], 0)[0]
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return not poller.poll(0)

    def write(self, pieces: list[Piece]) -> None:
        """Send the pieces in order, without copying them. Where it can, it uses one system call for all."""
        sent = self._socket.sendmsg(pieces[:_MAX_PIECES]) if self._can_gather else 0
        for piece in pieces:
            while sent < len(piece):  # not sendall(), whose timeout would bound the whole of a long upload
                sent += self._socket.send(memoryview(piece)[sent:])
            sent -= len(piece)

    def read_response(self) -> _Response:
        """Read the next response, after any interim ones."""
        status = 100
        while status < 200:
            version, _, status_text = self._read_line().partition(" ")
            if not version.startswith("HTTP/1."):
                raise ValueError("the answer is not HTTP")
            status = int(status_text[:3])
            headers = self._read_headers()
        keeps_alive = version == "HTTP/1.1" and "close" not in headers.get("connection", "").lower()
        if status in (204, 304):
            body = b""
        elif "chunked" in headers.get("transfer-encoding", "").lower():
            body = b"".join(self._read_chunks())
        elif "content-length" in headers:
            body = self._read_exactly(int(headers["content-length"]))
        else:
            body = self._reader.read()
            keeps_alive = False
        return _Response(status, status_text[4:], headers.get("content-type", JSON), body, keeps_alive)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read_headers(self) -> dict[str, str]:
        """Read up to an empty line, and return the headers by their names in lower case."""
        headers = {}
        while line := self._read_line():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        return headers

    def _read_chunks(self) -> Iterator[bytes]:
        while size := int(self._read_line().partition(";")[0], 16):
            yield self._read_exactly(size)
            self._read_line()
        self._read_headers()  # the trailer

    def _read_line(self) -> str:
        line = self._reader.readline(_MAX_LINE_BYTES)
        if not line.endswith(b"\n"):
            raise ConnectionError("the answer was cut short" if line else "the connection was closed")
        return line.decode("latin-1").rstrip("\r\n")

    def _read_exactly(self, size: int) -> bytes:
        content = self._reader.read(max(size, 0))
        if len(content) != size:
            raise ConnectionError("the answer was cut short")
        return content
