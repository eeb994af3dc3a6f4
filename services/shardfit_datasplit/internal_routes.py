"""The routes that the aggregator calls."""

from typing import Annotated

from shardfit.formats.schema.profile import profile_columns
from shardfit.messages.cluster import Pins
from shardfit.messages.common import Id
from shardfit.messages.datasets import Overlap, Profile
from shardfit.scoring.protocol import ScoringRows, ScoringSpec
from shardfit.training.planning.survey import Survey, SurveyRequest
from shardfit_datasplit.catalog import Catalog
from shardfit_datasplit.scoring_io import ScoringIO
from shardfit_service.http.routing import Wait, from_state, make_router

router = make_router("/internal", "internal")

CatalogDependency = Annotated[Catalog, from_state("datasets")]
ScoringsDependency = Annotated[ScoringIO, from_state("scorings")]


@router.put("/pins", status_code=204)
async def pin_datasets(catalog: CatalogDependency, pins: Pins) -> None:
    """Keep these data sets' rows in the cache, in place of those that were pinned before.

    The answer is a 503 if one of them needs another datasplit that is away.
    """
    if pins.is_alone:
        catalog.follow(None)
    catalog.pin(pins.datasets)
    catalog.check_reachable(pins.datasets)


@router.get("/datasets/{dataset}/profile")
def get_profile(catalog: CatalogDependency, dataset: str, label: str, weight: str | None = None) -> Profile:
    """Return what planning needs to know of a data set's columns and its label."""
    return profile_columns(catalog.table(dataset), label, weight)


@router.post("/datasets/{dataset}/survey")
def survey_dataset(catalog: CatalogDependency, dataset: str, request: SurveyRequest) -> Survey:
    """Choose a job's folds, and check its queries and its times."""
    from shardfit.training.planning.splits import survey_rows  # loads numba

    return survey_rows(catalog.table(dataset), request)


@router.get("/datasets/{dataset}/overlap")
def get_overlap(catalog: CatalogDependency, dataset: str, other: str) -> Overlap:
    """Count the rows that two data sets share."""
    return Overlap(rows=catalog.count_shared_rows(dataset, other))


@router.put("/scorings/{job}", status_code=204)
async def open_scoring(scorings: ScoringsDependency, job: Id, spec: ScoringSpec) -> None:
    """Claim a scoring job's output folder, and start reading its rows."""
    await scorings.open(job, spec)


@router.get("/scorings/{job}")
async def get_scoring(scorings: ScoringsDependency, job: str, wait: Wait = 0) -> ScoringRows:
    """Return a scoring job's data set, and the rows of each chunk once it has been read."""
    return await scorings.await_rows(job, wait)


@router.post("/scorings/{job}/finish", status_code=204)
async def finish_scoring(scorings: ScoringsDependency, job: str) -> None:
    """Mark a scoring job's result as whole."""
    await scorings.finish(job)


@router.delete("/scorings/{job}", status_code=204)
async def delete_scoring(scorings: ScoringsDependency, job: str) -> None:
    """Forget a scoring job, and delete its result unless that is whole and in a user's folder."""
    await scorings.delete(job)
