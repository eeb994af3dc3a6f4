"""The routes of data sets. datasplit answers them, and the aggregator declares the same ones to pass them on."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any, Protocol

from fastapi import APIRouter, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import Field

from shardfit.errors import InvalidInputError, NotFoundError
from shardfit.formats.row_views import read_part, read_row
from shardfit.formats.table import Table
from shardfit.formats.where.filter import read_where
from shardfit.messages.codec import JSON, validate
from shardfit.messages.common import Page
from shardfit.messages.datasets import (
    BatchRequest,
    ConditionText,
    Dataset,
    DatasetRequest,
    FileOptions,
    Names,
    PartRequest,
    Row,
    ShardRows,
    Upload,
    ValueCounts,
    parse_kinds,
)
from shardfit.messages.limits import BoundedQuery
from shardfit.messages.rows import PartBatch, SampleBatch
from shardfit_service.http.routing import (
    ARROW_CONTENT,
    FILE_CONTENT,
    Paging,
    Position,
    Wait,
    from_state,
    make_router,
    media_type_of,
    read_message,
    respond,
    stream_body,
)


class DatasetCatalog(Protocol):
    """What these routes need of datasplit's catalog."""

    max_upload_bytes: int

    async def upload(self, name: str, content: AsyncIterator[bytes], folder_kinds: Sequence[str] = ()) -> Upload: ...
    async def register(self, request: DatasetRequest) -> Dataset: ...
    async def register_and_read(self, request: DatasetRequest) -> Dataset: ...
    async def wait(self, dataset: str, seconds: float) -> Dataset: ...
    async def delete(self, dataset: str) -> None: ...
    def all(self) -> list[Dataset]: ...
    def ready(self, dataset: str) -> Dataset: ...
    def table(self, dataset: str) -> Table: ...


CatalogDependency = Annotated[DatasetCatalog, from_state("datasets")]
ColumnNames = Annotated[
    Names | None, Query(alias="column", description="A column to return; repeat it for more. By default, all.")
]
FolderKinds = Annotated[Names | None, Query(description="COLUMN=KIND, for a `key=value` folder in the name.")]


class UploadQuery(FileOptions, BoundedQuery):
    """The options of a data set whose file is the request's body. They mean what they do in a JSON body."""

    name: str = Field("upload", max_length=255)
    kind: Names = []
    """A column's kind, as COLUMN=KIND. Repeat it for several columns."""
    where: ConditionText | None = None
    like: str | None = None
    shard_rows: ShardRows | None = None


_UPLOAD_OR_REGISTER = {
    "requestBody": {
        "required": True,
        "content": FILE_CONTENT["content"] | {JSON: {"schema": {"$ref": "#/components/schemas/DatasetRequest"}}},
    }
}


def dataset_routes(route_class: type[APIRoute]) -> APIRouter:
    router = make_router("/v1", "datasets", route_class)
    router.post("/uploads", status_code=201, openapi_extra={"requestBody": FILE_CONTENT})(upload_file)
    router.post("/datasets", status_code=201, openapi_extra=_UPLOAD_OR_REGISTER)(create_dataset)
    router.get("/datasets", response_model=Page[Dataset])(list_datasets)
    router.get("/datasets/{dataset}")(get_dataset)
    router.delete("/datasets/{dataset}", status_code=204)(delete_dataset)
    router.get("/datasets/{dataset}/values")(count_values)
    batches: dict[int | str, dict[str, Any]] = {200: ARROW_CONTENT}
    router.get("/datasets/{dataset}/shards/{shard}", response_model=SampleBatch, responses=batches)(get_shard)
    router.get("/datasets/{dataset}/parts/{part}", response_model=PartBatch, responses=batches)(get_part)
    router.post("/datasets/{dataset}/rows", response_model=SampleBatch, responses=batches)(select_rows)
    router.get("/datasets/{dataset}/rows/{row}")(get_row)
    return router


def _file_body(request: Request, catalog: DatasetCatalog) -> AsyncIterator[bytes]:
    if media_type_of(request).startswith("multipart/"):
        raise InvalidInputError("send the file itself as the body, not a form: with curl, use --data-binary @FILE")
    return stream_body(request, catalog.max_upload_bytes)


async def upload_file(
    request: Request,
    catalog: CatalogDependency,
    name: Annotated[str, Query(max_length=1000)] = "upload",
    folder_kind: FolderKinds = None,
) -> Upload:
    """Store one file, to be named among the `sources` of a data set.

    The file is deleted with the last data set that uses it.
    """
    return await catalog.upload(name, _file_body(request, catalog), folder_kind or ())


async def create_dataset(
    request: Request, catalog: CatalogDependency, query: Annotated[UploadQuery, Query()]
) -> Dataset:
    """Make a data set from the file in the body, or from the sources that a JSON body names.

    With a file, the answer comes once the file has been read. With JSON it comes at once, and reading goes on.
    """
    if media_type_of(request) == JSON:
        if request.query_params:
            raise InvalidInputError("with a JSON body, give the options in the body and not in the query string")
        return await catalog.register(await read_message(request, DatasetRequest))
    options = query.model_dump(include=set(FileOptions.model_fields)) | {"kinds": parse_kinds(query.kind)}
    fields = query.model_dump(include={"name", "where", "like", "shard_rows"})
    # The request and its condition are checked before the upload, which may be long.
    registration = validate(DatasetRequest, fields | {"options": options, "sources": ["pending"]})
    read_where(registration.where)
    upload = await catalog.upload(query.name, _file_body(request, catalog))
    registration.sources = [upload.source]
    return await catalog.register_and_read(registration)


async def list_datasets(catalog: CatalogDependency, paging: Paging) -> Response:
    """List the data sets, newest first."""
    return await paging.respond(catalog.all())


async def get_dataset(catalog: CatalogDependency, dataset: str, wait: Wait = 0) -> Dataset:
    """Describe a data set. Give `wait` to wait until it has been read."""
    return await catalog.wait(dataset, wait)


async def delete_dataset(catalog: CatalogDependency, dataset: str) -> None:
    """Delete a data set, with the cached rows and the uploads that no other data set uses."""
    await catalog.delete(dataset)


def count_values(catalog: CatalogDependency, dataset: str, column: str) -> ValueCounts:
    """Count the rows that hold each value of a column."""
    return catalog.table(dataset).count_values(column)


def get_shard(
    request: Request, catalog: CatalogDependency, dataset: str, shard: Position, columns: ColumnNames = None
) -> Response:
    """Return the rows of one shard. Shard k holds the rows from k * shard_rows up to (k + 1) * shard_rows."""
    found = catalog.ready(dataset)
    if shard >= found.shards:
        raise NotFoundError(f"shard={shard}: the data set has shards 0 to {found.shards - 1}")
    start = shard * found.shard_rows
    rows = BatchRequest(start=start, stop=min(start + found.shard_rows, found.rows), columns=columns)
    return respond(request, catalog.table(dataset).read(rows))


def get_part(
    request: Request, catalog: CatalogDependency, dataset: str, part: Position, query: Annotated[PartRequest, Query()]
) -> Response:
    """Divide the data set into `of` parts, and return a batch of rows from one of them."""
    return respond(request, read_part(catalog.table(dataset), part, query, catalog.ready(dataset).shard_rows))


def get_row(catalog: CatalogDependency, dataset: str, row: Position, label: str | None = None) -> Row:
    """Return one row by its position in the data set. Without `label`, a column called label is the label."""
    return read_row(catalog.table(dataset), row, label)


def select_rows(request: Request, catalog: CatalogDependency, dataset: str, rows: BatchRequest) -> Response:
    """Return a range or a list of rows, with the chosen columns."""
    return respond(request, catalog.table(dataset).read(rows))
