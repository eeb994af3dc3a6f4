"""Who may call a service."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from shardfit._errors import ForbiddenError, ShardfitError, UnauthorizedError
from shardfit.client._connection import is_loopback
from shardfit_service._problems import error_response

_OPEN_PATHS = {"/healthz"}


class Guard:
    """With a token, its bearers. Without one, programs on this machine, but no web page that a user has open."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        checked = scope["type"] == "http" and scope["path"] not in _OPEN_PATHS
        refusal = self._refusal(Headers(scope=scope)) if checked else None
        await (self._app if refusal is None else error_response(refusal))(scope, receive, send)

    def _refusal(self, headers: Headers) -> ShardfitError | None:
        if self._token:
            scheme, _, offered = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(offered.strip().encode(), self._token.encode()):
                return None
            fault = "the token is wrong" if offered else "a token is needed"
            return UnauthorizedError(f"{fault}: set SHARDFIT_TOKEN, or send 'Authorization: Bearer TOKEN'")
        host = headers.get("host", "localhost")
        if not is_loopback(_host_name(host)):
            return ForbiddenError("without a token, this service answers only to localhost: set SHARDFIT_TOKEN")
        if headers.get("origin", f"//{host}").partition("//")[2] != host:
            return ForbiddenError("without a token, this service does not answer other sites' web pages")
        return None


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
