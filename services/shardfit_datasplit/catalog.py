"""Keeps the data sets that datasplit knows, from registering to deleting."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import PurePath

from shardfit.errors import InvalidInputError, NotFoundError, ShardfitError, quoted
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import HEADER_FILE, SourceFile, list_files, with_headers
from shardfit.formats.reading import files_with_content
from shardfit.formats.table import Table
from shardfit.formats.where.filter import read_where, skip_folders
from shardfit.messages.codec import decode, validate
from shardfit.messages.datasets import DATASET_SCHEME, Dataset, DatasetRequest, ReadOptions, Upload
from shardfit.messages.datasplits import RecordCopy, Roster
from shardfit.messages.jobs import ScoringRequest
from shardfit.scoring.inputs import InputSchema
from shardfit_datasplit.access import Access
from shardfit_datasplit.cache import CACHE_VERSION, Cache
from shardfit_datasplit.entry import CatalogEntry, DatasetRecord
from shardfit_datasplit.ingest import Contents, Holdings, Ingester
from shardfit_datasplit.ledger import Ledger, Stage
from shardfit_datasplit.peers import Peers
from shardfit_datasplit.upgrade import upgrade_dataset
from shardfit_datasplit.uploads import SCHEME, Uploads
from shardfit_service.settings import DatasplitSettings
from shardfit_service.storage.documents import Records, new_id

_READ_AT_ONCE = 2  # data sets; each one's parts already use every core


class Catalog:
    """All data sets by id. Each is read in a background thread, and again after a restart that cut that short.

    Among several datasplits, each has the whole catalog, and the lead has the others read their shares of the files.
    """

    def __init__(self, settings: DatasplitSettings, records: Records) -> None:
        self.max_upload_bytes = settings.max_upload_bytes
        self.ledger = Ledger(records)
        self._access = Access(settings.allow)
        self._uploads = Uploads(settings.state / "uploads", records)
        self._cache = Cache(settings.state / "cache", settings.max_cache_bytes)
        self._ingester = Ingester(self._cache, self._uploads, self._access, self._pinned_keys)
        self._peers = Peers(self.ledger.id, settings.bearer, self._ingester)
        self._pins: set[str] = set()
        self._readers = ThreadPoolExecutor(_READ_AT_ONCE, "ingest")
        stored = self.ledger.load("datasets", DatasetRecord, lambda record: record.dataset.id)
        self._entries = {record.dataset.id: self._make_entry(record) for record in stored}
        for entry in self._entries.values():
            entry.record.dataset.sources = entry.record.request.sources  # the earliest records have them only there
            upgrade_dataset(entry.record.dataset, entry.record.contents)
            if not entry.record.is_shared:
                self._start_reading(entry)

    async def close(self) -> None:
        for entry in self._entries.values():
            entry.stopped = True
        self._peers.close()
        await asyncio.to_thread(self._readers.shutdown)

    def follow(self, roster: Roster | None) -> None:
        """Take note of which datasplits are alive. The lead goes on reading what a lost one had begun."""
        self._peers.roster = roster
        self._peers.is_alone = roster is None
        if self._peers.is_lead:
            for entry in self._entries.values():
                self._start_reading(entry)

    async def adopt(self, dataset: str, copy: RecordCopy) -> None:
        """Take another datasplit's record of a data set, if it is newer than this one's."""
        if copy.version <= self.ledger.version("datasets", dataset):
            return
        record = None if copy.document is None else decode(DatasetRecord, copy.document.encode())
        earlier = self._entries.get(dataset)
        if earlier:
            earlier.stopped = True
        if not await asyncio.to_thread(self.ledger.adopt, "datasets", dataset, record, copy.version):
            return
        if record:
            if record.request.refresh and record.placement:
                await asyncio.to_thread(self._ingester.drop_outdated, record.contents, record.placement.files)
            self._entries[dataset] = self._make_entry(record)
        elif earlier:
            self._entries.pop(dataset, None)
            await self._release(earlier)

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
            record = self.find(request.like).record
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
        base = self.find(request.sources[0].removeprefix(DATASET_SCHEME)).record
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
        is_shared = self._peers.roster is not None
        entry = self._make_entry(DatasetRecord(dataset=added, request=request, contents=contents, is_shared=is_shared))
        await asyncio.to_thread(self.ledger.change, "datasets", dataset, entry.record, Stage.ADDED)
        self._entries[dataset] = entry
        self._start_reading(entry)
        return added

    async def register_and_read(self, request: DatasetRequest) -> Dataset:
        """Add a data set, and return it once it is read. If that fails, nothing is kept, not even its uploads."""
        try:
            entry = self.find((await self.register(request)).id)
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
        entry = self.find(dataset)
        self._start_reading(entry)  # another datasplit may have begun it
        if entry.reading:
            await asyncio.wait([entry.reading], timeout=seconds)
        return self._entries.get(dataset, entry).record.dataset

    async def delete(self, dataset: str) -> None:
        entry = self.find(dataset)
        del self._entries[dataset]
        entry.stopped = True
        if entry.reading:
            await asyncio.wait([entry.reading])
        await asyncio.to_thread(self.ledger.change, "datasets", dataset, None, Stage.DELETED)
        await self._release(entry)

    async def _release(self, entry: CatalogEntry) -> None:
        """Remove a deleted data set's cached rows and uploads, unless another data set uses them."""
        shared = {key for other in self._entries.values() for key in other.record.contents.keys}
        await asyncio.to_thread(self._cache.remove, set(entry.record.contents.keys) - shared)
        await asyncio.to_thread(self._uploads.sweep, self._sources_in_use(), entry.record.request.sources)

    def all(self) -> list[Dataset]:
        """Return the data sets, newest first."""
        datasets = [entry.record.dataset for entry in self._entries.values()]
        return sorted(datasets, key=lambda dataset: dataset.created_at)[::-1]  # copies may have come in any order

    def ready(self, dataset: str) -> Dataset:
        return self.find(dataset).ready()

    def table(self, dataset: str) -> Table:
        return self.find(dataset).table()

    def count_shared_rows(self, dataset: str, other: str) -> int:
        return self.find(dataset).count_shared_rows(self.find(other).record)

    def find_holdings(self, dataset: str) -> Holdings:
        return self._ingester.find_holdings(self.find_copy(dataset).record.contents)

    def count_share_of_overlap(self, dataset: str, positions: list[int], other: str) -> int:
        """Do as `count_shared_rows` does, in the first data set's files at these positions."""
        contents = self.find_copy(dataset).record.contents.subset(positions)
        return self._ingester.count_shared_rows(contents, self.find_copy(other).record.contents)

    def count_parsed_bytes(self) -> int:
        return self._ingester.parsed_bytes

    def count_cached_bytes(self) -> int:
        return self._cache.count_bytes()

    def pin(self, datasets: list[str]) -> None:
        """Keep these data sets' cached rows from being evicted, in place of those that were pinned before."""
        self._pins = set(datasets)

    def check_reachable(self, datasets: list[str]) -> None:
        """Raise UnavailableError if one of these data sets needs a datasplit that is away."""
        for dataset in datasets if self._peers.roster else ():
            if not self.ledger.is_deleted("datasets", dataset) and (entry := self.find_copy(dataset)).record.placement:
                self._peers.check_reachable(entry.row_map())

    def find(self, dataset: str) -> CatalogEntry:
        entry = self._entries.get(dataset)
        if entry is None:
            raise NotFoundError(f"no such data set as {quoted(dataset)}")
        return entry

    def find_copy(self, dataset: str) -> CatalogEntry:
        """Return a data set that another service knows of. Raise UnavailableError if its record has yet to come."""
        if dataset not in self._entries:
            raise self._peers.refuse_early_call(f"data set {quoted(dataset)} is known only to another datasplit")
        return self._entries[dataset]

    def _pinned_keys(self) -> set[str]:
        records = [entry.record for entry in list(self._entries.values())]
        in_use = [one for one in records if one.dataset.id in self._pins or one.dataset.state == "reading"]
        return {key for record in in_use for key in record.contents.keys}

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

    def _make_entry(self, record: DatasetRecord) -> CatalogEntry:
        return CatalogEntry(record, self.ledger, self._ingester, self._peers)

    def _start_reading(self, entry: CatalogEntry) -> None:
        """Start to read a data set in a reader thread, unless that has begun or is done."""
        if entry.record.dataset.state == "reading" and not entry.reading:
            entry.reading = asyncio.get_running_loop().run_in_executor(self._readers, entry.read)
