"""Messages over HTTP, with problem documents turned back into errors."""

import ipaddress
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import IO, Any, TypeVar

import httpx
from pydantic import BaseModel

from shardfit.errors import InvalidInputError, ShardfitError, UnavailableError, error_for_status, quoted
from shardfit.messages.codec import JSON, M, decode, encode
from shardfit.messages.common import Problem

DEFAULT_PORT = 8700
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
PROBLEM = "application/problem+json"

T = TypeVar("T")

_RETRY_SECONDS = 0.2
_TIMEOUT_SECONDS = 300  # every wait on the server answers 'not yet' well within this


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def client_options(url: str, token: str | None, timeout: float = _TIMEOUT_SECONDS) -> dict[str, Any]:
    """For an httpx client of one shardfit service."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InvalidInputError(f"{quoted(url)} is not a URL: write it like http://127.0.0.1:8700")
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise InvalidInputError("SHARDFIT_TOKEN: use printable ASCII, with no space at either end")
    return {
        "base_url": parsed,
        "headers": {"Authorization": f"Bearer {token}"} if token else {},
        "timeout": httpx.Timeout(timeout, connect=5),
        "limits": httpx.Limits(max_connections=None, keepalive_expiry=30),
        "trust_env": not is_loopback(parsed.host),  # a proxy cannot reach this machine's loopback
        "verify": parsed.scheme == "https"
        and default_ssl_context(),  # plain HTTP need not wait for certificates to load
    }


@cache
def default_ssl_context() -> ssl.SSLContext:
    """The system's authorities, or those in SSL_CERT_FILE."""
    return ssl.create_default_context()


@contextmanager
def map_transport_errors(url: object) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        raise UnavailableError(f"no answer from {url}: {error or type(error).__name__}") from None


def retry(call: Callable[[], T], patience: float, pause: Callable[[float], object] = time.sleep) -> T:
    """Repeats a harmless call until the service answers, or has been away for `patience` seconds."""
    deadline = None
    while True:
        try:
            return call()
        except UnavailableError:
            deadline = deadline or time.monotonic() + patience
            if time.monotonic() >= deadline:
                raise
        pause(_RETRY_SECONDS)


def check(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    status = f"{response.status_code} {response.reason_phrase}"
    raise error_in(response.content, response.headers.get("content-type"), status, response.url.copy_with(query=None))


def error_in(body: bytes, media_type: str | None, status: str, url: object) -> ShardfitError:
    if media_type != PROBLEM:
        return UnavailableError(f"{url} answered {status}, not as shardfit does")
    problem = decode(Problem, body)
    return error_for_status(problem.status)(problem.detail, wanted=problem.wanted)


def read_reply(kind: type[M], response: httpx.Response) -> M:
    return decode(kind, check(response).content, response.headers.get("content-type", JSON))


def _request_options(message: BaseModel | None, media_type: str, options: dict[str, Any]) -> dict[str, Any]:
    headers = {"Accept": media_type} | options.get("headers", {})
    if message is None:
        return options | {"headers": headers}
    return options | {"headers": headers | {"Content-Type": media_type}, "content": bytes(encode(message, media_type))}


def _locate(base: str, path: str) -> httpx.URL:
    return httpx.URL(base.rstrip("/") + path)


class Connection:
    def __init__(self, url: str, token: str | None, media_type: str = JSON, timeout: float = _TIMEOUT_SECONDS) -> None:
        self.url = url
        options = client_options(url, token, timeout)
        self.http = httpx.Client(**options)
        self._media_type = media_type
        # Merging these into each request would take httpx a third of a small call's time.
        self._headers, self._extensions = options["headers"], {"timeout": self.http.timeout.as_dict()}
        self._locate = lru_cache(64)(partial(_locate, url))

    def send(self, method: str, path: str, message: BaseModel | None = None, **options: Any) -> httpx.Response:
        options = _request_options(message, self._media_type, options)
        options["headers"] = self._headers | options["headers"]
        request = httpx.Request(method, self._locate(path), extensions=self._extensions, **options)
        with map_transport_errors(self.url):
            return check(self.http.send(request))

    def call(self, reply: type[M], method: str, path: str, message: BaseModel | None = None, **options: Any) -> M:
        return read_reply(reply, self.send(method, path, message, **options))

    def download(self, path: str, file: IO[bytes]) -> None:
        """In place of what the file holds."""
        file.seek(0)
        file.truncate()
        with map_transport_errors(self.url), self.http.stream("GET", self._locate(path)) as response:
            if not response.is_success:
                response.read()
            file.writelines(check(response).iter_bytes())

    def close(self) -> None:
        self.http.close()


class AsyncConnection:
    def __init__(self, url: str, token: str | None, media_type: str = JSON) -> None:
        self.url = url
        options = client_options(url, token)
        options["verify"] = default_ssl_context()  # it also calls workers, whose scheme may differ
        self.http = httpx.AsyncClient(**options)
        self._media_type = media_type

    async def send(self, method: str, path: str, message: BaseModel | None = None, **options: Any) -> httpx.Response:
        with map_transport_errors(self.url):
            request = _request_options(message, self._media_type, options)
            return check(await self.http.request(method, path, **request))

    async def call(self, reply: type[M], method: str, path: str, message: BaseModel | None = None, **options: Any) -> M:
        return read_reply(reply, await self.send(method, path, message, **options))

    async def close(self) -> None:
        await self.http.aclose()
