from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from shardfit.messages._datasets import DatasetRequest
from shardfit_datasplit._catalog import Catalog
from shardfit_service._app import make_app
from shardfit_service._dataset_routes import dataset_routes
from shardfit_service._records import Records
from shardfit_service._routing import MessageRoute
from shardfit_service._settings import DatasplitSettings


def create_app(settings: DatasplitSettings) -> FastAPI:
    records = Records(settings.state, "datasplit")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        catalog = app.state.datasets = Catalog(settings, records)
        yield
        await catalog.close()
        records.close()

    return make_app("datasplit", settings, lifespan, [dataset_routes(MessageRoute)], [DatasetRequest])
