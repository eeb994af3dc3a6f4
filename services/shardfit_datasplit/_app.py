from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI

from shardfit.messages._cluster import Pins
from shardfit.messages._datasets import DatasetRequest
from shardfit_datasplit._catalog import Catalog
from shardfit_service._app import make_app
from shardfit_service._dataset_routes import dataset_routes
from shardfit_service._records import Records
from shardfit_service._routing import MessageRoute, from_state, make_router
from shardfit_service._settings import DatasplitSettings

_internal = make_router("/internal", "internal")


@_internal.put("/pins", status_code=204)
async def pin_datasets(catalog: Annotated[Catalog, from_state("datasets")], pins: Pins) -> None:
    catalog.pin(pins.datasets)


def create_app(settings: DatasplitSettings) -> FastAPI:
    records = Records(settings.state, "datasplit")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        catalog = app.state.datasets = Catalog(settings, records)
        app.state.metrics.gauge("datasets", "Data sets", lambda: Counter(one.state for one in catalog.all()), "state")
        app.state.metrics.gauge("cache_bytes", "Size of the cache", catalog.count_cached_bytes)
        yield
        await catalog.close()
        records.close()

    return make_app("datasplit", settings, lifespan, [dataset_routes(MessageRoute), _internal], [DatasetRequest])
