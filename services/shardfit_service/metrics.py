"""A service's Prometheus metrics."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BUCKETS = (0.001, 0.01, 0.1, 1, 10, 60)


@dataclass(eq=False)
class _Reading(Collector):
    name: str
    description: str
    read: Callable[[], float | Mapping[Any, float]]
    label: str | None
    family: type[GaugeMetricFamily | CounterMetricFamily]

    def collect(self) -> Iterator[GaugeMetricFamily | CounterMetricFamily]:
        family = self.family(self.name, self.description, labels=[self.label] if self.label else [])
        values = self.read()
        by_label = values if isinstance(values, Mapping) else {None: values}
        for key, value in list(by_label.items()):
            family.add_metric([] if key is None else [key], value)
        yield family


class ServiceMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Histogram(
            "shardfit_request_seconds",
            "Time to answer",
            ["operation", "status"],
            registry=self.registry,
            buckets=_BUCKETS,
        )

    def gauge(
        self, name: str, description: str, read: Callable[[], float | Mapping[Any, float]], label: str | None = None
    ) -> None:
        """Add a gauge that calls `read` at each scrape. With a `label`, `read` maps the label's values to numbers."""
        self.registry.register(_Reading(f"shardfit_{name}", description, read, label, GaugeMetricFamily))

    def counter(
        self, name: str, description: str, read: Callable[[], float | Mapping[Any, float]], label: str | None = None
    ) -> None:
        """Do as `gauge` does, for a number that only rises. Its name gets the ending `_total`."""
        self.registry.register(_Reading(f"shardfit_{name}", description, read, label, CounterMetricFamily))

    def histogram(self, name: str, description: str, buckets: Sequence[float]) -> Histogram:
        return Histogram(f"shardfit_{name}", description, registry=self.registry, buckets=buckets)

    def watch_disk(self, folder: Path) -> None:
        self.gauge("disk_free_bytes", "Of the service's folder", lambda: shutil.disk_usage(folder).free)


class ServedBytesMiddleware:
    """Counts the bytes of every response's body, as the gauge `served_bytes`."""

    def __init__(self, app: ASGIApp, metrics: ServiceMetrics) -> None:
        self._app = app
        self._bytes = 0
        metrics.gauge("served_bytes", "Of responses, since the start", lambda: self._bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            self._bytes += len(message.get("body", b""))
            await send(message)

        await self._app(scope, receive, counting)


class TimingMiddleware:
    """Times every request. It labels them by operation id and not by path, so no user's text becomes a label."""

    def __init__(self, app: ASGIApp, metrics: ServiceMetrics) -> None:
        self._app = app
        self._requests = metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        status = 500  # unless a response begins

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            operation = getattr(scope.get("route"), "name", "none")
            self._requests.labels(operation, status).observe(time.perf_counter() - started)
