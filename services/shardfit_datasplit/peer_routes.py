"""The routes that are called only where there are several datasplits: by the aggregator, the lead and the workers."""

from fastapi import Request, Response

from shardfit.messages.common import Id
from shardfit.messages.datasets import BatchRequest, Overlap
from shardfit.messages.datasplits import DatasplitStatus, RecordCopy, RecordVersions, Roster, RowMap
from shardfit.messages.rows import SampleBatch
from shardfit.scoring.protocol import ScoringChunk
from shardfit_datasplit.ingest import FileReports, Holdings
from shardfit_datasplit.internal_routes import CatalogDependency, ScoringsDependency
from shardfit_datasplit.ledger import Collection
from shardfit_datasplit.peers import FilesRequest
from shardfit_service.http.routing import ARROW_CONTENT, Position, make_router, respond

router = make_router("/internal", "internal")


@router.put("/roster")
async def follow_roster(catalog: CatalogDependency, roster: Roster) -> DatasplitStatus:
    """Say which datasplits are alive."""
    catalog.follow(roster)
    return catalog.ledger.status()


@router.get("/records")
def list_record_versions(catalog: CatalogDependency) -> RecordVersions:
    """Return the version of each record in the catalog."""
    return RecordVersions(versions=catalog.ledger.versions())


@router.get("/records/{collection}/{record}")
def get_record(catalog: CatalogDependency, collection: Collection, record: Id) -> RecordCopy:
    """Return one record of the catalog."""
    return catalog.ledger.copy(collection, record)


@router.put("/records/{collection}/{record}", status_code=204)
async def adopt_record(
    catalog: CatalogDependency, scorings: ScoringsDependency, collection: Collection, record: Id, copy: RecordCopy
) -> None:
    """Store another datasplit's record, if it is newer."""
    await (catalog if collection == "datasets" else scorings).adopt(record, copy)


@router.get("/datasets/{dataset}/holdings")
def get_holdings(catalog: CatalogDependency, dataset: str) -> Holdings:
    """Return which of a data set's files this datasplit has."""
    return catalog.find_holdings(dataset)


@router.post("/datasets/{dataset}/files")
def read_files(catalog: CatalogDependency, dataset: str, files: FilesRequest) -> FileReports:
    """Read some of a data set's files into this datasplit's cache, and return what they hold."""
    return catalog.find_copy(dataset).read_share(files)


@router.post("/datasets/{dataset}/overlap")
def count_files_overlap(catalog: CatalogDependency, dataset: str, other: str, files: FilesRequest) -> Overlap:
    """Count the rows that two data sets share, in some of the first one's files."""
    return Overlap(rows=catalog.count_share_of_overlap(dataset, files.positions, other))


@router.get("/datasets/{dataset}/row-map")
def get_row_map(catalog: CatalogDependency, dataset: str) -> RowMap:
    """Return which datasplit serves which of a data set's rows."""
    return catalog.find_copy(dataset).row_map()


@router.post("/datasets/{dataset}/rows", response_model=SampleBatch, responses={200: ARROW_CONTENT})
def serve_rows(request: Request, catalog: CatalogDependency, dataset: str, digest: str, rows: BatchRequest) -> Response:
    """Return rows from this datasplit's own cache. It parses the files that it lacks."""
    _, table = catalog.find_copy(dataset).own_rows(digest)
    return respond(request, table.read(rows))


@router.get("/datasets/{dataset}/chunks/{chunk}", response_model=ScoringChunk, responses={200: ARROW_CONTENT})
def serve_chunk(request: Request, catalog: CatalogDependency, dataset: str, chunk: Position, digest: str) -> Response:
    """Return a whole chunk from this datasplit's own cache. It parses the file if it lacks it."""
    chunks, _ = catalog.find_copy(dataset).own_rows(digest)
    return respond(request, chunks.pack(chunk))
