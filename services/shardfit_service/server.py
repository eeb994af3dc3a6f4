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

from shardfit.errors import ShardfitError, UnavailableError
from shardfit_service.addresses import http_url, listen
from shardfit_service.http.problems import error_response
from shardfit_service.http.protocol import make_protocol
from shardfit_service.logs import start_logging
from shardfit_service.settings import ServiceSettings

SettingsT = TypeVar("SettingsT", bound=ServiceSettings)

_GRACE_SECONDS = 1


class Server:
    """A service under uvicorn. Its port is bound as soon as it is made, and `run` answers requests until `stop`.

    An app that cannot go on calls `app.state.fail` with the cause, which `run` then raises.
    """

    def __init__(self, create_app: Callable[[SettingsT], FastAPI], settings: SettingsT) -> None:
        start_logging(settings.log_level)
        self._listener = listen(settings.host, settings.port)
        settings = settings.model_copy(update={"port": self._listener.getsockname()[1]})
        app = create_app(settings)
        app.state.fail = self._fail
        self._failure: ShardfitError | None = None
        config = uvicorn.Config(
            _with_quiet_shutdown(app),
            log_config=None,
            access_log=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            http=make_protocol(settings.stall_seconds),
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients keep theirs, so that they close first
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        url = http_url(settings.host, settings.port, bool(settings.tls_cert))
        logging.getLogger("shardfit").info("%s listens on %s", app.title, url)

    def run(self) -> None:
        with self._listener:
            self._server.run([self._listener])
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._server.should_exit = True

    def _fail(self, error: ShardfitError) -> None:
        self._failure = error
        self.stop()


def serve(create_app: Callable[[SettingsT], FastAPI], settings: SettingsT) -> None:
    """Run a service in this thread until it is stopped."""
    server = Server(create_app, settings)
    if settings.exit_with_stdin:
        threading.Thread(target=_stop_at_end_of_input, args=[server], daemon=True).start()
    server.run()


def _with_quiet_shutdown(app: ASGIApp) -> ASGIApp:
    """Return the app, answering 503 to the calls that uvicorn cancels at shutdown, and logging nothing of them.

    Calls that still wait are routine here, and their callers retry.
    """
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


def _stop_at_end_of_input(server: Server) -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    server.stop()
    time.sleep(4 * _GRACE_SECONDS)
    os._exit(1)  # a thread is still inside a kernel or the compiler, and nobody is left to kill it
