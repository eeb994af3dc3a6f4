"""Decides who may call a service."""

import hmac
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from shardfit.errors import ForbiddenError, ShardfitError, UnauthorizedError
from shardfit.transport.address import is_loopback
from shardfit_service.http.problems import error_response

# The pages hold no data, and ask for the token.
_OPEN_PATH = re.compile(r"/|/healthz|/readyz|/docs|/static/(\w+/)?\w+\.\w+")
_PREDICT_PATH = re.compile(r"/v1/models/[^/]+/predict")


class AuthMiddleware:
    """Admits the requests that bear the token.

    A service with no token admits programs on this machine, but not the web pages that a user has open.
    """

    def __init__(self, app: ASGIApp, token: str | None, predict_token: str | None) -> None:
        self._app = app
        self._token = token
        self._predict_token = predict_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and not _OPEN_PATH.fullmatch(scope["path"])
        refusal = self._refusal(scope) if is_guarded else None
        answer = self._app if refusal is None else error_response(refusal)
        await answer(scope, receive, send)

    def _refusal(self, scope: Scope) -> ShardfitError | None:
        """Return the error to answer a request with, or None to let it through."""
        headers = Headers(scope=scope)
        if self._token:
            scheme, _, offered = headers.get("authorization", "").partition(" ")
            if _is_token(scheme, offered, self._token):
                return None
            if self._predict_token and _is_token(scheme, offered, self._predict_token):
                scores = scope["method"] == "POST" and _PREDICT_PATH.fullmatch(scope["path"])
                return None if scores else ForbiddenError("this token may only POST to /v1/models/MODEL/predict")
            fault = "the token is wrong" if offered else "a token is needed"
            return UnauthorizedError(f"{fault}: set SHARDFIT_TOKEN, or send 'Authorization: Bearer TOKEN'")
        host = headers.get("host", "localhost")
        if not is_loopback(_host_name(host)):
            return ForbiddenError("without a token, this service answers only to localhost: set SHARDFIT_TOKEN")
        if headers.get("origin", f"//{host}").partition("//")[2] != host:
            return ForbiddenError("without a token, this service does not answer other sites' web pages")
        return None


def _is_token(scheme: str, offered: str, token: str) -> bool:
    return scheme.lower() == "bearer" and hmac.compare_digest(offered.strip().encode(), token.encode())


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
