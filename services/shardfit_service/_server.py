"""Runs an app until it is told to stop, or its launcher dies."""

import asyncio
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from shardfit._errors import UnavailableError
from shardfit_service._addresses import http_url, listen
from shardfit_service._logging import start_logging
from shardfit_service._problems import error_response
from shardfit_service._settings import ServiceSettings

Settings = TypeVar("Settings", bound=ServiceSettings)

_GRACE_SECONDS = 1


def serve(create_app: Callable[[Settings], FastAPI], settings: Settings) -> None:
    start_logging(settings.log_level)
    with listen(settings.host, settings.port) as listener:
        settings = settings.model_copy(update={"port": listener.getsockname()[1]})
        app = create_app(settings)
        config = uvicorn.Config(
            _ending_quietly(app),
            log_config=None,
            access_log=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients keep theirs, so that they close first
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        if settings.exit_with_stdin:
            threading.Thread(target=_stop_at_end_of_input, args=[server], daemon=True).start()
        url = http_url(settings.host, settings.port, bool(settings.tls_cert))
        logging.getLogger("shardfit").info("%s listens on %s", app.title, url)
        server.run([listener])


def _ending_quietly(app: ASGIApp) -> ASGIApp:
    """At shutdown uvicorn cancels the calls that still wait. That is routine here, and their callers retry."""
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: not str(record.msg).startswith(("Cancel ", "ASGI callable returned"))
    )

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # the response has begun
                await error_response(UnavailableError("the service is stopping"))(scope, receive, send)

    return call


def _stop_at_end_of_input(server: uvicorn.Server) -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    server.should_exit = True
    time.sleep(4 * _GRACE_SECONDS)
    os._exit(1)  # a thread is still inside a kernel or the compiler, and nobody is left to kill it
