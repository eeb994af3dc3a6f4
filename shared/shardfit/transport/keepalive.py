"""Call a service with http.client, for the calls that every round waits for. httpx takes a millisecond longer."""

from http.client import HTTPConnection, HTTPException, HTTPSConnection

from shardfit.messages.codec import JSON, M, Message, decode
from shardfit.transport.endpoint import CONNECT_SECONDS, Endpoint, default_ssl_context, no_answer_error, reply_error


class KeepAliveClient:
    """A pool of connections to one service, for whole messages and with no proxy. Threads may call it at once."""

    def __init__(self, url: str, token: str | None, media_type: str, timeout: float) -> None:
        """`timeout` is the seconds for which an open connection may stay silent."""
        self._endpoint = Endpoint(url, token, media_type)
        self._prefix = self._endpoint.base.raw_path.decode().rstrip("/")
        self._timeout = timeout
        self._idle: list[HTTPConnection] = []

    def call(self, reply: type[M], method: str, path: str, message: Message | None = None) -> M:
        """Do as `send` does, and decode the response as a `reply`."""
        return decode(reply, *self.send(method, path, message))

    def send(self, method: str, path: str, message: Message | None = None) -> tuple[bytes, str]:
        """Send a request, and return the response's body and media type, or raise its error."""
        headers, body = self._endpoint.prepare(message)
        http = self._take_connection()
        try:
            if http.sock is None:
                http.connect()
                http.sock.settimeout(self._timeout)  # type: ignore[attr-defined]
            http.request(method, self._prefix + path, body, headers)
            response = http.getresponse()
            content = response.read()
        except (OSError, HTTPException) as error:
            http.close()
            raise no_answer_error(self._endpoint.url_of(""), error) from None
        self._idle.append(http)
        media_type = response.getheader("content-type", JSON)
        if response.status >= 300:
            raise reply_error(self._endpoint.url_of(path), response.status, response.reason, media_type, content)
        return content, media_type

    def close(self) -> None:
        for http in self._idle:
            http.close()

    def _take_connection(self) -> HTTPConnection:
        """Return an idle connection, or else a new one that has yet to connect."""
        try:
            return self._idle.pop()
        except IndexError:
            address = self._endpoint.base.netloc.decode()
            if self._endpoint.base.scheme == "https":
                return HTTPSConnection(address, timeout=CONNECT_SECONDS, context=default_ssl_context())
            return HTTPConnection(address, timeout=CONNECT_SECONDS)
