"""Keeps the data sets that datasplit knows, from registering to deleting."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePath

from shardfit.errors import (
    ConflictError,
    DiskFullError,
    InvalidInputError,
    NotFoundError,
    ShardfitError,
    as_user_error,
    quoted,
)
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import HEADER_FILE, SourceFile, list_files, with_headers
from shardfit.formats.reading import files_with_content
from shardfit.formats.table import Table, default_shard_rows
from shardfit.formats.where.filter import read_where, skip_folders
from shardfit.messages.codec import Message, validate
from shardfit.messages.datasets import DATASET_SCHEME, Dataset, DatasetRequest, ReadOptions, Upload
from shardfit.messages.jobs import ScoringRequest
from shardfit.scoring.inputs import InputSchema
from shardfit_datasplit.access import Access
from shardfit_datasplit.cache import CACHE_VERSION, Cache
from shardfit_datasplit.ingest import Chunks, Contents, Ingester
from shardfit_datasplit.upgrade import upgrade_dataset
from shardfit_datasplit.uploads import SCHEME, Uploads
from shardfit_service.settings import DatasplitSettings
from shardfit_service.storage.documents import Records, new_id

_log = logging.getLogger("shardfit.datasplit")

_READ_AT_ONCE = 2  # data sets; each one's parts already use every core


class _DatasetRecord(Message):
    """What is stored of a data set."""

    dataset: Dataset
    request: DatasetRequest
    contents: Contents


@dataclass
class _CatalogEntry:
    """A data set's record, and what is kept of it only in memory."""

    record: _DatasetRecord
    reading: asyncio.Future[None] | None = None
    stopped: bool = False
    error: ShardfitError | None = None
    chunks: Chunks | None = None
    table: Table | None = None


class _ReadingStoppedError(Exception):
    """Ends the reading of a data set that is deleted, or whose service stops."""

    pass


class Catalog:
    """All data sets by id. Each is read in a background thread, and again after a restart that cut that short."""

    def __init__(self, settings: DatasplitSettings, records: Records) -> None:
        self.max_upload_bytes = settings.max_upload_bytes
        self._records = records
        self._access = Access(settings.allow)
        self._uploads = Uploads(settings.state / "uploads", records)
        self._cache = Cache(settings.state / "cache", settings.max_cache_bytes)
        self._ingester = Ingester(self._cache, self._uploads, self._access, self._pinned_keys)
        self._pins: set[str] = set()
        self._readers = ThreadPoolExecutor(_READ_AT_ONCE, "ingest")
        self._entries = {record.dataset.id: _CatalogEntry(record) for record in records.all("datasets", _DatasetRecord)}
        for entry in self._entries.values():
            entry.record.dataset.sources = entry.record.request.sources  # the earliest records have them only there
            upgrade_dataset(entry.record.dataset, entry.record.contents)
            if entry.record.dataset.state == "reading":
                self._start_reading(entry)

    async def close(self) -> None:
        for entry in self._entries.values():
            entry.stopped = True
        await asyncio.to_thread(self._readers.shutdown)

    async def upload(self, name: str, content: AsyncIterator[bytes], folder_kinds: Sequence[str] = ()) -> Upload:
        await asyncio.to_thread(self._uploads.sweep, self._sources_in_use(), ())
        return await self._uploads.receive(name, content, folder_kinds)

    async def register(self, request: DatasetRequest) -> Dataset:
        """Add a data set and start reading it. Return it at once, in the state `reading`."""
        request, files = await self._resolve(request)
        where = read_where(request.where)
        settings = ReadSettings(options=request.options, rules=request.rules)
        if request.columns:
            settings.only_expected = True
            settings.also = sorted({*request.columns, *(where.columns if where else ())})
        if request.like is not None:
            other = self.ready(request.like)
            record = self._find(request.like).record
            # Other rows of the same files share their cache, so a day is not parsed again when it changes sides.
            made_as = record.request.sources, record.contents.settings, record.contents.cache_version
            if (request.sources, settings, CACHE_VERSION) != made_as:
                settings.expected = other.known_kinds()
                settings.rules = other.rules
        return await self._add(new_id("data"), request, files, settings)

    async def register_for_scoring(self, dataset: str, asked: ScoringRequest, intake: InputSchema) -> None:
        """Add the rows of a scoring job under the id `dataset`, read as its model needs them. It is safe to repeat."""
        if dataset in self._entries:
            return
        sources = asked.sources or [f"{DATASET_SCHEME}{asked.dataset}"]
        request, files = await self._resolve(
            DatasetRequest(sources=sources, options=asked.options or ReadOptions(), where=asked.where)
        )
        await self._add(dataset, request, files, intake.settings(request.options, read_where(request.where)), intake)

    async def _resolve(self, request: DatasetRequest) -> tuple[DatasetRequest, list[SourceFile]]:
        """Return the request and its files. One that names a data set is added to that data set's own request."""
        if not any(source.startswith(DATASET_SCHEME) for source in request.sources):
            return request, await asyncio.to_thread(self._list_files, request.sources)
        if len(request.sources) > 1:
            raise InvalidInputError(f"a source of the form {DATASET_SCHEME}ID must be the only one")
        base = self._find(request.sources[0].removeprefix(DATASET_SCHEME)).record
        conditions = [where.text for where in map(read_where, (base.request.where, request.where)) if where]
        options = base.request.options.model_copy(update=request.options.model_dump(exclude_defaults=True))
        options.kinds = base.request.options.kinds | request.options.kinds
        inherited = base.request.model_dump(include={"name", "columns", "shard_rows"})
        settings = base.contents.settings
        combined = (
            inherited
            | request.model_dump(exclude_none=True)
            | {
                "sources": base.request.sources,
                "where": " and ".join(f"({text})" if len(conditions) > 1 else text for text in conditions) or None,
                "options": options,
                "rules": request.rules or settings.rules,
            }
        )
        if not request.like and base.request.like:  # that data set may be gone, but the kinds that it gave hold
            options.kinds = base.dataset.cell_kinds() | request.options.kinds
        return validate(DatasetRequest, combined), base.contents.files

    async def _add(
        self,
        dataset: str,
        request: DatasetRequest,
        files: list[SourceFile],
        settings: ReadSettings,
        intake: InputSchema | None = None,
    ) -> Dataset:
        """Store a new data set and start reading it, without the partition folders that its condition rules out."""
        first = files[0].name if request.sources[0].startswith(SCHEME) else request.sources[0]
        files = await asyncio.to_thread(skip_folders, files, request.options, read_where(request.where))
        contents = Contents(
            files=files, settings=settings, where=request.where, intake=intake, cache_version=CACHE_VERSION
        )
        about = {"name": request.name or PurePath(first).name, "sources": request.sources, "where": request.where}
        added = Dataset.model_validate(
            about | {"id": dataset, "created_at": datetime.now(UTC), "state": "reading", "rows": 0, "columns": []}
        )
        entry = _CatalogEntry(_DatasetRecord(dataset=added, request=request, contents=contents))
        await asyncio.to_thread(self._save, entry.record)
        self._entries[dataset] = entry
        self._start_reading(entry)
        return added

    async def register_and_read(self, request: DatasetRequest) -> Dataset:
        """Add a data set, and return it once it is read. If that fails, nothing is kept, not even its uploads."""
        try:
            entry = self._find((await self.register(request)).id)
            dataset = await self.wait(entry.record.dataset.id, None)
            if entry.error:
                await self.delete(dataset.id)
                raise entry.error
        except ShardfitError:
            await asyncio.to_thread(self._uploads.sweep, self._sources_in_use(), request.sources)
            raise
        return dataset

    async def wait(self, dataset: str, seconds: float | None) -> Dataset:
        """Return a data set once its reading has ended, or as it is after `seconds`."""
        entry = self._find(dataset)
        if entry.reading:
            await asyncio.wait([entry.reading], timeout=seconds)
        return entry.record.dataset

    async def delete(self, dataset: str) -> None:
        entry = self._find(dataset)
        del self._entries[dataset]
        entry.stopped = True
        if entry.reading:
            await asyncio.wait([entry.reading])
        await asyncio.to_thread(self._records.delete, "datasets", dataset)
        shared = {key for other in self._entries.values() for key in other.record.contents.keys}
        await asyncio.to_thread(self._cache.remove, set(entry.record.contents.keys) - shared)
        await asyncio.to_thread(self._uploads.sweep, self._sources_in_use(), entry.record.request.sources)

    def all(self) -> list[Dataset]:
        """Return the data sets, newest first."""
        return [entry.record.dataset for entry in reversed(self._entries.values())]

    def ready(self, dataset: str) -> Dataset:
        """Return a data set that has been read. Raise ConflictError if it has failed or is still being read."""
        found = self._find(dataset).record.dataset
        if found.state != "ready":
            raise ConflictError(
                f"data set {dataset} " + (f"failed: {found.detail}" if found.detail else "is still being read")
            )
        return found

    def table(self, dataset: str) -> Table:
        entry = self._find(dataset)
        chunks = self.chunks(dataset)
        entry.table = entry.table or Table(self.ready(dataset), chunks.counts, lambda number: chunks.load(number).rows)
        return entry.table

    def chunks(self, dataset: str) -> Chunks:
        entry = self._find(dataset)
        entry.chunks = entry.chunks or self._ingester.chunks(self.ready(dataset), entry.record.contents)
        return entry.chunks

    def count_shared_rows(self, dataset: str, other: str) -> int:
        return self._ingester.count_shared_rows(self._find(dataset).record.contents, self._find(other).record.contents)

    def count_cached_bytes(self) -> int:
        return self._cache.count_bytes()

    def pin(self, datasets: list[str]) -> None:
        """Keep these data sets' cached rows from being evicted, in place of those that were pinned before."""
        self._pins = set(datasets)

    def _pinned_keys(self) -> set[str]:
        records = [entry.record for entry in list(self._entries.values())]
        in_use = [one for one in records if one.dataset.id in self._pins or one.dataset.state == "reading"]
        return {key for record in in_use for key in record.contents.keys}

    def _find(self, dataset: str) -> _CatalogEntry:
        entry = self._entries.get(dataset)
        if entry is None:
            raise NotFoundError(f"no such data set as {quoted(dataset)}")
        return entry

    def _sources_in_use(self) -> set[str]:
        return {source for entry in self._entries.values() for source in entry.record.request.sources}

    def _list_files(self, sources: list[str]) -> list[SourceFile]:
        files = []
        headers = []
        for source in sources:
            if not source.startswith(SCHEME):
                files += list_files([source], self._access.permit)
                continue
            upload = self._uploads.find(source)
            if upload.name == upload.header_name:
                headers.append(self._uploads.locate(upload))
            else:
                files.append(upload)
        if not files:
            raise InvalidInputError(f"{HEADER_FILE} holds only the names of columns: add the files of rows")
        return files_with_content(with_headers(files, headers))

    def _save(self, record: _DatasetRecord) -> None:
        self._records.put([("datasets", record.dataset.id, record)])

    def _start_reading(self, entry: _CatalogEntry) -> None:
        entry.reading = asyncio.get_running_loop().run_in_executor(self._readers, self._read, entry)

    def _read(self, entry: _CatalogEntry) -> None:
        """Parse a data set's files, and store it as ready or failed. This runs in a reader thread."""
        record = entry.record

        def progress(share: float) -> None:
            if entry.stopped:
                raise _ReadingStoppedError
            record.dataset.progress = share

        try:
            schema, parsed_files = self._ingester.summarize(record.contents, progress, record.request.refresh)
            shard_rows = record.request.shard_rows or default_shard_rows(schema)
            shards = math.ceil(schema.rows / shard_rows)
            outcome = dict(schema) | {"state": "ready", "progress": 1.0, "shard_rows": shard_rows, "shards": shards}
            outcome["parsed_files"] = parsed_files
        except _ReadingStoppedError:
            return
        except Exception as error:
            if (known := as_user_error(error)) is None:
                _log.exception("reading failed", extra={"dataset": record.dataset.id})
            entry.error = known or ShardfitError(f"reading failed: {error}")
            outcome = {"state": "failed", "detail": str(entry.error)}
        ended = record.model_copy(update={"dataset": record.dataset.model_copy(update=outcome)})
        try:
            with suppress(DiskFullError):  # the next start reads it again
                self._save(ended)
        finally:
            entry.record = ended
