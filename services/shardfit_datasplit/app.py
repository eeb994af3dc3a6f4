"""Builds datasplit's FastAPI app."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from fastapi import FastAPI

from shardfit.messages.datasets import DatasetRequest
from shardfit_datasplit import internal_routes, peer_routes
from shardfit_datasplit.catalog import Catalog
from shardfit_datasplit.scoring_io import ScoringIO
from shardfit_service.app import make_app
from shardfit_service.http.routing import MessageRoute
from shardfit_service.metrics import ServedBytesMiddleware
from shardfit_service.routes.datasets import dataset_routes
from shardfit_service.routes.scoring_parts import part_routes
from shardfit_service.settings import DatasplitSettings
from shardfit_service.storage.documents import FolderInUseError, Records


def create_app(settings: DatasplitSettings) -> FastAPI:
    folder, records = _claim_state_folder(settings)
    settings = settings.model_copy(update={"state": folder})

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        catalog = Catalog(settings, records)
        app.state.datasets = catalog
        app.state.scorings = ScoringIO(settings, catalog)
        app.state.metrics.gauge("datasets", "Data sets", lambda: Counter(one.state for one in catalog.all()), "state")
        app.state.metrics.gauge("cache_bytes", "Size of the cache", catalog.count_cached_bytes)
        app.state.metrics.gauge("parsed_bytes", "Of source files, since the start", catalog.count_parsed_bytes)
        app.state.metrics.watch_disk(folder)
        app.state.list_faults = partial(asyncio.to_thread, records.list_faults)
        yield
        await catalog.close()
        records.close()

    routers = [dataset_routes(MessageRoute), *part_routes(MessageRoute), internal_routes.router, peer_routes.router]
    app = make_app("datasplit", settings, lifespan, routers, [DatasetRequest])
    app.add_middleware(ServedBytesMiddleware, metrics=app.state.metrics)
    return app


def _claim_state_folder(settings: DatasplitSettings) -> tuple[Path, Records]:
    """Return the state folder and its records. Replicas on one volume each take the first folder that is free."""
    folder = settings.state
    replica = 1
    while True:
        try:
            return folder, Records(folder, "datasplit")
        except FolderInUseError:
            if not settings.share_state:
                raise
        replica += 1
        folder = settings.state / f"replica-{replica}"
