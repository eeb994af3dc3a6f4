"""Call a service with httpx, which also handles proxies and streamed bodies."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any
from urllib.request import getproxies

import httpx
from pydantic import BaseModel

from shardfit.messages.codec import JSON, M, decode
from shardfit.transport.address import is_loopback, parse_url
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
from shardfit.transport.keepalive import KeepAliveClient

_TIMEOUT_SECONDS = 300  # every long poll answers 'not yet' well within this

_parse_url = lru_cache(256)(httpx.URL)


class Connection:
    """A pool of connections to one service. Several threads may call it at once."""

    def __init__(self, url: str, token: str | None, media_type: str = JSON) -> None:
        self.url = url
        self._endpoint = Endpoint(url, token, media_type)
        is_tls = self._endpoint.base.scheme == "https"  # plain HTTP need not wait for certificates to load
        self._http = httpx.Client(**_client_options(self._endpoint), verify=default_ssl_context() if is_tls else False)
        self._extensions = {"timeout": self._http.timeout.as_dict()}

    def send(self, method: str, path: str, message: Body = None, **options: Any) -> httpx.Response:
        """Send a request, and return the response or raise its error. `options` are httpx's, such as `params`."""
        request = self._build(method, path, message, options)
        with map_transport_errors(self.url):
            return check(self._http.send(request))

    def call(self, reply: type[M], method: str, path: str, message: BaseModel | None = None, **options: Any) -> M:
        """Do as `send` does, and decode the response as a `reply`."""
        return read_reply(reply, self.send(method, path, message, **options))

    def request(self, method: str, path: str, message: Body = None) -> Reply:
        """Do as `KeepAliveClient.request` does."""
        response = self.send(method, path, message)
        return Reply(response.status_code, response.content, response.headers.get("content-type", JSON))

    def download(self, path: str, file: IO[bytes]) -> None:
        """Stream a response into `file`. What the file held is dropped first, so the call can be retried."""
        file.seek(0)
        file.truncate()
        with map_transport_errors(self.url), self._http.stream("GET", self._endpoint.url_of(path)) as response:
            if not response.is_success:
                response.read()
            file.writelines(check(response).iter_bytes())

    def close(self) -> None:
        self._http.close()

    def _build(self, method: str, path: str, message: Body, options: dict[str, Any]) -> httpx.Request:
        """Build a request directly, since merging in the client's defaults takes a third of a small call's time."""
        url = _parse_url(self._endpoint.url_of(path))
        options = _request_options(self._endpoint, message, options)
        return httpx.Request(method, url, extensions=self._extensions, **options)


class AsyncConnection:
    """`Connection` for asyncio. Its client, `http`, carries the token, and may be used to call workers too."""

    def __init__(self, url: str, token: str | None, media_type: str = JSON) -> None:
        self.url = url
        self._endpoint = Endpoint(url, token, media_type)
        # Certificates are loaded even for plain HTTP, since a worker's scheme may differ.
        self.http = httpx.AsyncClient(**_client_options(self._endpoint), verify=default_ssl_context())

    async def send(self, method: str, path: str, message: BaseModel | None = None, **options: Any) -> httpx.Response:
        options = _request_options(self._endpoint, message, options)
        with map_transport_errors(self.url):
            return check(await self.http.request(method, path, **options))

    async def call(self, reply: type[M], method: str, path: str, message: BaseModel | None = None, **options: Any) -> M:
        return read_reply(reply, await self.send(method, path, message, **options))

    async def close(self) -> None:
        await self.http.aclose()


def connect_quickest(url: str, token: str | None, media_type: str) -> Connection | KeepAliveClient:
    """Return a `KeepAliveClient`, unless a proxy may apply or the URL holds a password, which only httpx handles."""
    base = parse_url(url)
    may_have_proxy = not is_loopback(base.host) and not getproxies().keys().isdisjoint({base.scheme, "all"})
    if may_have_proxy or base.userinfo:
        return Connection(url, token, media_type)
    return KeepAliveClient(url, token, media_type, _TIMEOUT_SECONDS)


@contextmanager
def map_transport_errors(url: object) -> Iterator[None]:
    """Raise UnavailableError in place of httpx's errors for a connection that was refused, broke or timed out."""
    try:
        yield
    except httpx.TransportError as error:
        raise no_answer_error(url, error) from None


def check(response: httpx.Response) -> httpx.Response:
    """Return a successful response, and raise the error that any other stands for."""
    if response.is_success:
        return response
    url = response.url.copy_with(query=None)
    media_type = response.headers.get("content-type")
    raise reply_error(url, response.status_code, response.reason_phrase, media_type, response.content)


def read_reply(kind: type[M], response: httpx.Response) -> M:
    """Check a response, and decode its body as a message of this kind."""
    return decode(kind, check(response).content, response.headers.get("content-type", JSON))


def _client_options(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "base_url": endpoint.base,
        "headers": endpoint.authorization,
        "timeout": httpx.Timeout(_TIMEOUT_SECONDS, connect=CONNECT_SECONDS),
        "limits": httpx.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
        "trust_env": not is_loopback(endpoint.base.host),  # a proxy cannot reach this machine's loopback
    }


def _request_options(endpoint: Endpoint, message: Body, options: dict[str, Any]) -> dict[str, Any]:
    """Add the endpoint's headers and the encoded message to a caller's options for httpx."""
    headers, body = endpoint.prepare(message)
    options = options | {"headers": {**headers, **options.get("headers", {})}}
    if body:
        options["content"] = b"".join(body)
    return options
