"""Every error leaves a service as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from shardfit.errors import InvalidInputError, ShardfitError, as_user_error
from shardfit.formats.remedies import find_remedies
from shardfit.messages.codec import describe_errors
from shardfit.messages.common import Problem
from shardfit.transport.endpoint import PROBLEM

_log = logging.getLogger("shardfit")

# Any other is answered too, but is then raised again for the server to log.
EXPECTED_ERRORS = (ShardfitError, RequestValidationError, HTTPException, ClientDisconnect, OSError)

_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.REQUEST_TIMEOUT: {"Connection": "close"},
}


def problem_response(
    status: int, code: str, detail: str, wanted: list[int] | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    detail = detail.encode(errors="replace").decode()  # a file's name may not be valid Unicode
    title = HTTPStatus(status).phrase
    problem = Problem(type=f"urn:shardfit:{code}", title=title, status=status, detail=detail, wanted=wanted)
    problem.remedies = find_remedies(detail) or None
    return Response(problem.model_dump_json(exclude_none=True), status, headers, PROBLEM)


def error_response(error: ShardfitError) -> Response:
    return problem_response(error.status, error.code, str(error), error.wanted, _HEADERS.get(error.status))


def handle_errors(app: FastAPI) -> None:
    for kind in (*EXPECTED_ERRORS, Exception):
        app.add_exception_handler(kind, translate_error)


async def translate_error(request: Request, error: Exception) -> Response:
    """Return the response to any exception. The details of an unexpected one go only to the log."""
    if known := as_user_error(error):
        return error_response(known)
    if isinstance(error, RequestValidationError):
        errors = [{**one, "loc": one["loc"][1:]} for one in error.errors()]
        return error_response(InvalidInputError(describe_errors(errors)))
    if isinstance(error, HTTPException):
        detail = f"{request.method} {request.url.path}: {error.detail.lower()}"
        return problem_response(error.status_code, "no-such-route", detail, headers=error.headers)
    if isinstance(error, ClientDisconnect):
        return problem_response(HTTPStatus.BAD_REQUEST, "disconnected", "the request was cut short")
    if isinstance(error, OSError):  # which the server does not log, since it has a handler
        _log.error("%s %s failed", request.method, request.url.path, exc_info=error)
    return error_response(ShardfitError("the server failed unexpectedly: its log has the cause"))
