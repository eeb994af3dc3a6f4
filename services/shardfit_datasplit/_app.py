from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from shardfit.messages._datasets import DatasetRequest
from shardfit_datasplit import _internal_routes
from shardfit_datasplit._catalog import Catalog
from shardfit_datasplit._scorings import Scorings
from shardfit_service._app import make_app
from shardfit_service._dataset_routes import dataset_routes
from shardfit_service._part_routes import part_routes
from shardfit_service._records import Records
from shardfit_service._routing import MessageRoute
from shardfit_service._settings import DatasplitSettings


def create_app(settings: DatasplitSettings) -> FastAPI:
    records = Records(settings.state, "datasplit")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        catalog = app.state.datasets = Catalog(settings, records)
        app.state.scorings = Scorings(settings, records, catalog)
        app.state.metrics.gauge("datasets", "Data sets", lambda: Counter(one.state for one in catalog.all()), "state")
        app.state.metrics.gauge("cache_bytes", "Size of the cache", catalog.count_cached_bytes)
        yield
        await catalog.close()
        records.close()

    routers = [dataset_routes(MessageRoute), *part_routes(MessageRoute), _internal_routes.router]
    return make_app("datasplit", settings, lifespan, routers, [DatasetRequest])
