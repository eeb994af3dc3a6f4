"""Builds datasplit's FastAPI app."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from shardfit.messages.datasets import DatasetRequest
from shardfit_datasplit import internal_routes
from shardfit_datasplit.catalog import Catalog
from shardfit_datasplit.scoring_io import ScoringIO
from shardfit_service.app import make_app
from shardfit_service.http.routing import MessageRoute
from shardfit_service.routes.datasets import dataset_routes
from shardfit_service.routes.scoring_parts import part_routes
from shardfit_service.settings import DatasplitSettings
from shardfit_service.storage.documents import Records


def create_app(settings: DatasplitSettings) -> FastAPI:
    records = Records(settings.state, "datasplit")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        catalog = Catalog(settings, records)
        app.state.datasets = catalog
        app.state.scorings = ScoringIO(settings, records, catalog)
        app.state.metrics.gauge("datasets", "Data sets", lambda: Counter(one.state for one in catalog.all()), "state")
        app.state.metrics.gauge("cache_bytes", "Size of the cache", catalog.count_cached_bytes)
        yield
        await catalog.close()
        records.close()

    routers = [dataset_routes(MessageRoute), *part_routes(MessageRoute), internal_routes.router]
    return make_app("datasplit", settings, lifespan, routers, [DatasetRequest])
