"""One job's calls to one service. Every round waits for them, and httpx takes a millisecond longer over each."""

from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from shardfit.errors import UnavailableError
from shardfit.messages.codec import JSON, M, Message, decode, encode
from shardfit.transport.connection import client_options, default_ssl_context, error_in

_CONNECT_SECONDS = 5


class KeepAliveClient:
    def __init__(self, url: str, token: str | None, media_type: str, timeout: float) -> None:
        options = client_options(url, token)
        base = options["base_url"]
        self._url, self._prefix = url.rstrip("/"), base.raw_path.decode().rstrip("/")
        self._media_type, self._timeout = media_type, timeout
        self._headers = options["headers"] | {"Accept": media_type, "Content-Type": media_type}
        kind = partial(HTTPSConnection, context=default_ssl_context()) if base.scheme == "https" else HTTPConnection
        self._open = partial(kind, base.netloc.decode(), timeout=_CONNECT_SECONDS)
        self._idle: list[HTTPConnection] = []  # a job's threads may call at once

    def call(self, reply: type[M], method: str, path: str, message: Message | None = None) -> M:
        return decode(reply, *self.send(method, path, message))

    def send(self, method: str, path: str, message: Message | None = None) -> tuple[bytes, str]:
        """Returns the reply's body and media type."""
        body = None if message is None else encode(message, self._media_type)
        try:
            http = self._idle.pop()
        except IndexError:
            http = self._open()
        try:
            if http.sock is None:
                http.connect()
                http.sock.settimeout(self._timeout)  # type: ignore[attr-defined]
            http.request(method, self._prefix + path, body, self._headers)
            response = http.getresponse()
            content, media_type = response.read(), response.getheader("content-type", JSON)
        except (OSError, HTTPException) as error:
            http.close()
            raise UnavailableError(f"no answer from {self._url}: {error or type(error).__name__}") from None
        self._idle.append(http)
        if response.status >= 300:
            raise error_in(content, media_type, f"{response.status} {response.reason}", self._url + path)
        return content, media_type

    def close(self) -> None:
        for http in self._idle:
            http.close()
