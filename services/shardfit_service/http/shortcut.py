"""Answers the calls that every round waits for, without the cost of FastAPI's routing and dependencies."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from shardfit_service.http.problems import EXPECTED_ERRORS, translate_error
from shardfit_service.http.routing import read_message


class ShortcutMiddleware:
    """Calls the endpoints of some routes itself, and passes every other request on.

    Such an endpoint has no dependencies. It takes the `request`, path parameters that are plain strings, and a message,
    and returns a Response.
    """

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._routes = [route for route in routes if isinstance(route, APIRoute)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self._routes:
            if scope.get("method") in (route.methods or ()) and (found := route.path_regex.fullmatch(scope["path"])):
                scope["route"] = route  # which names the request in the metrics
                response = await _call_endpoint(route, Request(scope, receive), found.groupdict())
                return await response(scope, receive, send)
        await self._app(scope, receive, send)


async def _call_endpoint(route: APIRoute, request: Request, arguments: dict[str, Any]) -> Response:
    assert route.body_field is not None
    kind: Any = route.body_field.field_info.annotation
    try:
        arguments[route.body_field.name] = await read_message(request, kind)
        response: Response = await route.endpoint(request=request, **arguments)
    except EXPECTED_ERRORS as error:
        return await translate_error(request, error)
    return response
