"""The actors that Ray runs. Every node needs the same release of shardfit installed."""

import os
import threading
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from shardfit_service.malloc import reuse_freed_memory
from shardfit_service.server import Server
from shardfit_service.settings import AggregatorSettings, DatasplitSettings, ServiceSettings, WorkerSettings

_SETTINGS: dict[str, type[ServiceSettings]] = {
    "aggregator": AggregatorSettings,
    "datasplit": DatasplitSettings,
    "worker": WorkerSettings,
}
_STOP_SECONDS = 5


class ServiceActor:
    """One service. It runs in the actor's own process, so that Ray restarts it if either dies."""

    def __init__(self, name: str, fields: dict[str, Any], environment: Mapping[str, str]) -> None:
        reuse_freed_memory()
        os.environ.update(environment)
        self._server = Server(import_module(f"shardfit_{name}.app").create_app, _SETTINGS[name](**fields))
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Do nothing. Ray answers this call only once the service listens."""

    def stop(self) -> None:
        """Stop the service in good order, so that a worker hands its shards over."""
        self._is_stopping = True
        self._server.stop()
        self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        try:
            self._server.run()
        finally:
            if not self._is_stopping:
                os._exit(1)


class WorkerCountActor:
    """Holds how many workers there should be. `shardfit scale` finds it by name."""

    def __init__(self) -> None:
        self._workers: int | None = None

    def put(self, workers: int) -> None:
        self._workers = workers

    def get(self) -> int | None:
        return self._workers
