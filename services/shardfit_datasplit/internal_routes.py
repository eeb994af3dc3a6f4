"""The routes that the aggregator calls."""

from typing import Annotated

from shardfit.formats.schema.profile import profile_columns
from shardfit.messages.cluster import Pins
from shardfit.messages.common import Id
from shardfit.messages.datasets import Overlap, Profile
from shardfit.scoring.protocol import ScoringRows, ScoringSpec
from shardfit_datasplit.catalog import Catalog
from shardfit_datasplit.scoring_io import ScoringIO
from shardfit_service.http.routing import Wait, from_state, make_router

router = make_router("/internal", "internal")

CatalogDependency = Annotated[Catalog, from_state("datasets")]
ScoringsDependency = Annotated[ScoringIO, from_state("scorings")]


@router.put("/pins", status_code=204)
async def pin_datasets(catalog: CatalogDependency, pins: Pins) -> None:
    catalog.pin(pins.datasets)


@router.get("/datasets/{dataset}/profile")
def get_profile(catalog: CatalogDependency, dataset: str, label: str) -> Profile:
    return profile_columns(catalog.table(dataset), label)


@router.get("/datasets/{dataset}/overlap")
def get_overlap(catalog: CatalogDependency, dataset: str, other: str) -> Overlap:
    return Overlap(rows=catalog.count_shared_rows(dataset, other))


@router.put("/scorings/{job}", status_code=204)
async def open_scoring(scorings: ScoringsDependency, job: Id, spec: ScoringSpec) -> None:
    await scorings.open(job, spec)


@router.get("/scorings/{job}")
async def get_scoring(scorings: ScoringsDependency, job: str, wait: Wait = 0) -> ScoringRows:
    return await scorings.await_rows(job, wait)


@router.post("/scorings/{job}/finish", status_code=204)
async def finish_scoring(scorings: ScoringsDependency, job: str) -> None:
    await scorings.finish(job)


@router.delete("/scorings/{job}", status_code=204)
async def delete_scoring(scorings: ScoringsDependency, job: str) -> None:
    await scorings.delete(job)
