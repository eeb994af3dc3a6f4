"""The FastAPI app that each service starts from."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from shardfit._version import __version__
from shardfit.errors import UnavailableError
from shardfit.messages.codec import Message
from shardfit.messages.common import Health
from shardfit_service.http.auth import AuthMiddleware
from shardfit_service.http.problems import handle_errors
from shardfit_service.http.shortcut import ShortcutMiddleware
from shardfit_service.metrics import ServiceMetrics, TimingMiddleware
from shardfit_service.settings import ServiceSettings

Lifespan = Callable[[FastAPI], AbstractAsyncContextManager[None]]


class _ServiceApp(FastAPI):
    unrouted_schemas: Sequence[type[Message]] = ()

    def openapi(self) -> dict[str, Any]:
        from shardfit_service.http.openapi import write_spec

        self.openapi_schema = self.openapi_schema or write_spec(self, self.unrouted_schemas)
        return self.openapi_schema


async def _no_faults() -> list[str]:
    return []


def make_app(
    name: str,
    settings: ServiceSettings,
    lifespan: Lifespan,
    routers: Sequence[APIRouter],
    unrouted_schemas: Sequence[type[Message]] = (),
    shortcuts: Sequence[APIRouter] = (),
) -> FastAPI:
    """Return an app with these routers, and with authentication, error handling, metrics and health checks.

    `unrouted_schemas` are bodies that a route reads by itself, which FastAPI would leave out of the spec.
    `shortcuts` are more routers, whose routes `ShortcutMiddleware` answers. The lifespan may set
    `app.state.list_faults` to a coroutine function that returns why the service is not ready.
    """
    app = _ServiceApp(
        title=f"shardfit {name}",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.unrouted_schemas = unrouted_schemas
    app.state.list_faults = _no_faults
    app.state.large_request_turn = asyncio.Lock()
    app.state.stall_seconds = settings.stall_seconds
    if shortcuts:
        routes = [route for router in shortcuts for route in router.routes]
        app.add_middleware(ShortcutMiddleware, routes=routes)  # added first, so it runs after the others
    app.add_middleware(AuthMiddleware, token=settings.bearer, predict_token=settings.predict_bearer)
    metrics = ServiceMetrics()
    app.state.metrics = metrics
    app.add_middleware(TimingMiddleware, metrics=metrics)
    handle_errors(app)
    for router in (*shortcuts, *routers):
        app.include_router(router)

    @app.get("/healthz", tags=["health"])
    async def check_health() -> Health:
        """Check that the service is up. This needs no token."""
        return Health(service=name, release=__version__)

    @app.get("/readyz", tags=["health"])
    async def check_readiness() -> Health:
        """Check that the service can take on new work. If not, the answer is a 503 that says why. It needs no token."""
        if faults := await app.state.list_faults():
            raise UnavailableError("; ".join(faults))
        return Health(service=name, release=__version__)

    @app.get("/metrics", tags=["health"], response_class=PlainTextResponse)
    def get_metrics() -> PlainTextResponse:
        """Return the service's metrics in Prometheus's text format."""
        return PlainTextResponse(generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    return app
