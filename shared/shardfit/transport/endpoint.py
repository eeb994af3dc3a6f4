"""Turn messages into HTTP requests, and failures into errors, whichever library sends them."""

import ssl
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from pydantic import BaseModel

from shardfit.errors import ForbiddenError, ShardfitError, UnavailableError, error_for_status
from shardfit.messages.codec import JSON, M, Piece, decode, encode_pieces
from shardfit.messages.common import Problem
from shardfit.transport.address import check_token, parse_url

PROBLEM = "application/problem+json"
CONNECT_SECONDS = 5
KEEP_ALIVE_SECONDS = 30  # for which an idle connection is used again. Services keep theirs open for longer.

# A proxy would answer the same again. Its 404 is not among them, since some give that while their service is away.
_LASTING_STATUSES = {301, 302, 303, 307, 308, 400, 401, 403, 405, 407, 411, 413, 414, 415, 431}


class ProxyRefusalError(ForbiddenError):
    """Something in front of a service has refused a call, for a reason that repeating it will not change."""


class Encoded(NamedTuple):
    """A request's body that is sent as it is."""

    content: bytes
    media_type: str = "application/octet-stream"


Body = BaseModel | Encoded | None


class Reply(NamedTuple):
    """A successful response, read whole."""

    status: int
    body: bytes
    media_type: str

    def read(self, kind: type[M]) -> M:
        """Decode the body as a message of this kind."""
        return decode(kind, self.body, self.media_type)


class Endpoint:
    """One service's URL, the token that it takes, and the media type in which messages go both ways."""

    def __init__(self, url: str, token: str | None, media_type: str = JSON) -> None:
        self.base = parse_url(url)
        check_token(token)
        self.authorization = {"Authorization": f"Bearer {token}"} if token else {}
        self._root = url.rstrip("/")
        self._media_type = media_type
        self._headers = self.authorization | {"Accept": media_type}
        self._headers_with_body = self._headers | {"Content-Type": media_type}

    def url_of(self, path: str) -> str:
        return self._root + path

    def prepare(self, message: Body) -> tuple[Mapping[str, str], list[Piece]]:
        """Return the headers and the pieces of the body of a request that carries `message`, or that carries none."""
        if message is None:
            return self._headers, []
        if isinstance(message, Encoded):
            return self._headers | {"Content-Type": message.media_type}, [message.content]
        return self._headers_with_body, encode_pieces(message, self._media_type)


@cache
def default_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts the system's certificate authorities, or those in SSL_CERT_FILE."""
    return ssl.create_default_context()


def no_answer_error(url: object, cause: Exception) -> UnavailableError:
    """Return the error for a connection that was refused, broke or timed out."""
    return UnavailableError(f"no answer from {url}: {str(cause) or type(cause).__name__}")  # a timeout has no text


def reply_error(url: object, status: int, reason: str, media_type: str | None, body: bytes) -> ShardfitError:
    """Return the error that the service raised, from a reply whose status is not 2xx.

    A reply that is no problem document comes from something else, such as a proxy whose service is away.
    """
    if media_type != PROBLEM and status in _LASTING_STATUSES:
        return ProxyRefusalError(f"{url} answered {status} {reason}, not as shardfit does: check any proxy before it")
    if media_type != PROBLEM:
        return UnavailableError(f"{url} answered {status} {reason}, not as shardfit does")
    problem = decode(Problem, body)
    return error_for_status(problem.status)(problem.detail, wanted=problem.wanted)
