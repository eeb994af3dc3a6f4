"""The FastAPI app that each service starts from."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from pydantic.json_schema import models_json_schema

from shardfit._version import __version__
from shardfit.client._connection import PROBLEM
from shardfit.messages._codec import Message
from shardfit.messages._common import Health, Problem
from shardfit_service._guard import Guard
from shardfit_service._metrics import Metrics, Timing
from shardfit_service._problems import handle_errors
from shardfit_service._routing import TEXT_CONTENT
from shardfit_service._settings import ServiceSettings

Lifespan = Callable[[FastAPI], AbstractAsyncContextManager[None]]

_NOT_HTTP = "Not a whole HTTP request, or one whose URL is over 64 KiB"
_REFERENCE = "#/components/schemas/{model}"


class _Service(FastAPI):
    unrouted_schemas: Sequence[type[Message]] = ()

    def openapi(self) -> dict[str, Any]:
        """FastAPI's own, with errors as they really are, and the bearer token."""
        spec = get_openapi(
            title=self.title, version=self.version, routes=self.routes, separate_input_output_schemas=False
        )
        components = spec.setdefault("components", {})
        extra = [(kind, "validation") for kind in (Problem, *self.unrouted_schemas)]
        schemas = models_json_schema(extra, ref_template=_REFERENCE)[1]["$defs"] | components["schemas"]  # type: ignore[arg-type]
        components["schemas"] = {name: schemas[name] for name in sorted(schemas) if "ValidationError" not in name}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"token": []}, {}]
        content = {PROBLEM: {"schema": {"$ref": _REFERENCE.format(model="Problem")}}}
        for path in spec["paths"].values():
            for operation in path.values():
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = {"description": "An error", "content": content}
                operation["responses"]["400"] = {"description": _NOT_HTTP, "content": content | TEXT_CONTENT["content"]}
        return spec


def make_app(
    name: str,
    settings: ServiceSettings,
    lifespan: Lifespan,
    routers: Sequence[APIRouter],
    unrouted_schemas: Sequence[type[Message]] = (),
) -> FastAPI:
    """`unrouted_schemas` are bodies that a route reads by itself, where FastAPI cannot see them."""
    app = _Service(
        title=f"shardfit {name}",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.unrouted_schemas = unrouted_schemas
    app.state.stall_seconds = settings.stall_seconds
    app.add_middleware(Guard, token=settings.bearer, predict_token=settings.predict_bearer)
    metrics = app.state.metrics = Metrics()
    app.add_middleware(Timing, metrics=metrics)
    handle_errors(app)
    for router in routers:
        app.include_router(router)

    @app.get("/healthz", tags=["health"])
    async def check_health() -> Health:
        """Needs no token."""
        return Health(service=name, release=__version__)

    @app.get("/metrics", tags=["health"], response_class=PlainTextResponse)
    async def get_metrics() -> PlainTextResponse:
        """For Prometheus."""
        return PlainTextResponse(generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    return app
