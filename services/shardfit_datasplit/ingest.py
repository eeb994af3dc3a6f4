"""Reads a data set's files into the cache, and serves its rows from there."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import ConflictError, NotFoundError, UnavailableError, quoted
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.reading import ParsedPart, parse_files
from shardfit.formats.schema.unify import FileSummary, unify
from shardfit.formats.where.filter import Where
from shardfit.messages.codec import Message
from shardfit.messages.datasets import ReadOptions, Schema
from shardfit.scoring.inputs import InputSchema
from shardfit.scoring.protocol import ScoringChunk
from shardfit_datasplit.access import Access
from shardfit_datasplit.cache import CACHE_VERSION, Cache, DamagedCacheError, Manifest, PinnedKeys, cache_key
from shardfit_datasplit.crashes import ReadAttempts
from shardfit_datasplit.uploads import SCHEME, Uploads
from shardfit_service.datasplit_client import UPLOAD_IS_AWAY

Progress = Callable[[float], None]  # may raise, to stop the reading

_STOP_SECONDS = 0.2  # between chances to stop while waiting
_SUSPECTS = "suspects"  # claimed as if it were a file's key
_CHANGED = "the data set's files no longer hold the rows that they did: make it again"


class Contents(Message):
    """The files of a data set as they were when it was made, and how they are read."""

    files: list[SourceFile]
    settings: ReadSettings
    where: str | None = None
    """The condition on rows. It is no part of the settings, since the cache holds whole files."""
    intake: InputSchema | None = None
    """For a scoring job's rows, the input that its model needs."""

    cache_version: int = 2
    """The `CACHE_VERSION` that the data set was made with. Records that do not say are of version 2."""
    settled: ReadOptions | None = None
    """For a data set of an earlier version: the options with which this release parses the rows that it had."""

    @property
    def parse_settings(self) -> ReadSettings:
        """The settings to parse the files with. The cache's keys always follow from `settings`."""
        if not self.settled:
            return self.settings
        return self.settings.model_copy(update={"options": self.settled, "is_of_version_2": True})

    @cached_property
    def condition(self) -> Where | None:
        """The parsed `where`. In a scoring job it matches categories as the model does."""
        return None if self.where is None else Where(self.where, rules=self.intake.task.rules if self.intake else None)

    @cached_property
    def keys(self) -> list[str]:
        """The cache key of each file."""
        return [cache_key(file, self.settings, self.cache_version) for file in self.files]

    def subset(self, positions: Sequence[int]) -> "Contents":
        """Return the same contents with only the files at these positions."""
        if max(positions, default=0) >= len(self.files):
            raise NotFoundError(f"the data set has no file {max(positions)}")
        fields = {name: getattr(self, name) for name in Contents.model_fields}
        fields["files"] = [self.files[position] for position in positions]
        return Contents.model_construct(**fields)

    def unify(self, reports: "FileReports") -> Schema:
        """Return the schema of the selected rows, given a report on each file."""
        summaries = [report.summary for report in reports.files]
        return unify(self.files, summaries, self.settings, self.condition, may_be_empty=bool(self.intake))


class FileChunks(Message):
    """For each chunk of a file: its rows, those that the data set's condition selects, and its CRC-32."""

    rows: list[int]
    selected: list[int]
    checksums: list[int]


class FileReport(Message):
    """What one file holds. The summary is of the selected rows."""

    summary: FileSummary
    chunks: FileChunks


class FileReports(Message):
    files: list[FileReport]
    parsed_files: int
    """The number that were not in the cache."""


class Holdings(Message):
    """Which of a data set's files a datasplit has, by their positions."""

    cached: set[int]
    uploads: set[int]


@dataclass(frozen=True)
class Chunks:
    """The chunks of a data set, with only the rows that its condition selects: their row counts, and a loader."""

    counts: list[int]
    load: Callable[[int], Chunk]

    def pack(self, number: int) -> ScoringChunk:
        """Return a chunk as a message, with the id of its first row."""
        if number >= len(self.counts):
            raise NotFoundError(f"the job has no chunk {number}")
        return ScoringChunk.unchecked(first_row=sum(self.counts[:number]), chunk=self.load(number).pack())


class _ChunkAddress(NamedTuple):
    """Chunk `number` of the file at position `file`, with the rows and the checksum that it must have."""

    file: int
    number: int
    rows: int
    checksum: int | None


def _list_chunks(file: int, rows: list[int], checksums: list[int] | None = None) -> list[_ChunkAddress]:
    return [_ChunkAddress(file, at, count, checksums[at] if checksums else None) for at, count in enumerate(rows)]


def check_row_count(schema: Schema, rows: int) -> None:
    """Raise ConflictError unless a data set's files still hold as many rows as its schema says."""
    if rows != schema.rows:
        raise ConflictError(_CHANGED)


class Ingester:
    """Parses files into the cache, each only once, and again if its entry is evicted or damaged."""

    def __init__(self, cache: Cache, uploads: Uploads, access: Access, pinned: PinnedKeys) -> None:
        self._cache = cache
        self._uploads = uploads
        self._access = access
        self._pinned = pinned
        self.parsed_bytes = 0  # of source files, since the start
        self._claimed: set[str] = set()
        self._released = threading.Condition()

    def ingest(
        self, contents: Contents, progress: Progress = lambda share: None, refresh: bool = False
    ) -> tuple[list[Manifest], int]:
        """Bring all the files into the cache. Return their manifests, and the number that had to be parsed.

        Only those that the cache lacks are parsed, unless `refresh` is set.
        """
        manifests = {} if refresh else self._cached(contents.keys)
        with self._claiming(set(contents.keys) - manifests.keys(), progress) as claimed:
            if not refresh:
                manifests |= self._cached(claimed)  # another reader may have just parsed them
            lacking = [key for key in dict.fromkeys(contents.keys) if key not in manifests]
            manifests |= self._parse(contents, lacking, progress) if lacking else {}
        return [manifests[key] for key in contents.keys], len(lacking)

    def report(self, contents: Contents, progress: Progress, refresh: bool) -> FileReports:
        """Ingest the files, and return what each one holds."""
        manifests, parsed_files = self.ingest(contents, progress, refresh)
        where = contents.condition
        reports = []
        for position, (file, manifest) in enumerate(zip(contents.files, manifests, strict=True)):
            summary = manifest.summary
            rows = summary.chunk_rows
            if contents.intake:
                contents.intake.check(file, summary)
            if where:
                summary = summary.without_rows()
                for address in _list_chunks(position, rows):
                    progress(1.0)
                    summary.add(where.select(self._unpack(contents, address)), file)
            chunks = FileChunks(rows=rows, selected=summary.chunk_rows, checksums=manifest.checksums)
            reports.append(FileReport(summary=summary, chunks=chunks))
        return FileReports(files=reports, parsed_files=parsed_files)

    def chunks(self, schema: Schema, contents: Contents) -> Chunks:
        """Return a data set's chunks. Raise ConflictError if they do not hold as many rows as `schema` says."""
        addresses = [address for file in self._list_files_chunks(contents) for address in file]
        where = contents.condition
        counts = [int(where.meets(self._unpack(contents, one)).sum()) if where else one.rows for one in addresses]
        check_row_count(schema, sum(counts))
        return self._make_chunks(contents, addresses, counts)

    def recorded_chunks(self, contents: Contents, files: Sequence[FileChunks]) -> Chunks:
        """Return the chunks that `files` describes. A file is parsed only once it is needed, and must then match."""
        # Equal rows may have other bytes in another version, and in the slots of kept cells that are null.
        has_checksums = contents.cache_version == CACHE_VERSION and not contents.settings.keep
        addresses = [
            address
            for position, file in enumerate(files)
            for address in _list_chunks(position, file.rows, file.checksums if has_checksums else None)
        ]
        return self._make_chunks(contents, addresses, [count for file in files for count in file.selected])

    def check_allowed(self, contents: Contents) -> None:
        for file in contents.files:
            if not file.location.startswith(SCHEME):
                self._access.permit(file.location)

    def find_holdings(self, contents: Contents) -> Holdings:
        cached = {position for position, key in enumerate(contents.keys) if self._cache.has(key)}
        uploads = {position for position, file in enumerate(contents.files) if self._uploads.has(file.location)}
        return Holdings(cached=cached, uploads=uploads)

    def drop_outdated(self, contents: Contents, files: Sequence[FileChunks]) -> None:
        """Remove the cache's entries that differ from these, as they do once another datasplit has refreshed them."""
        checksums = {key: file.checksums for key, file in zip(contents.keys, files, strict=True)}
        self._cache.remove([key for key, one in self._cached(checksums).items() if one.checksums != checksums[key]])

    def count_shared_rows(self, one: Contents, other: Contents) -> int:
        """Return how many rows two data sets both select from the same files."""
        ours = {(file.location, file.stamp): position for position, file in enumerate(one.files)}
        theirs = {(file.location, file.stamp): position for position, file in enumerate(other.files)}
        shared = 0
        for file in ours.keys() & theirs.keys():
            first = self._selected_rows(one.subset([ours[file]]))
            second = self._selected_rows(other.subset([theirs[file]]))
            shared += int(np.count_nonzero(first[: len(second)] & second[: len(first)]))
        return shared

    def _list_files_chunks(self, contents: Contents) -> list[list[_ChunkAddress]]:
        """Ingest the files, and return the chunks of each."""
        manifests, _ = self.ingest(contents)
        return [_list_chunks(position, one.summary.chunk_rows) for position, one in enumerate(manifests)]

    def _make_chunks(self, contents: Contents, addresses: list[_ChunkAddress], counts: list[int]) -> Chunks:
        where = contents.condition

        def load(number: int) -> Chunk:
            chunk = self._unpack(contents, addresses[number])
            return where.select(chunk) if where and counts[number] < addresses[number].rows else chunk

        return Chunks(counts, load)

    def _selected_rows(self, contents: Contents) -> Array:
        """Return bool[rows]: whether the condition selects each row of the contents' only file."""
        where = contents.condition
        (addresses,) = self._list_files_chunks(contents)
        return np.concatenate(
            [where.meets(self._unpack(contents, one)) if where else np.ones(one.rows, np.bool_) for one in addresses]
        )

    def _unpack(self, contents: Contents, address: _ChunkAddress) -> Chunk:
        """Return a chunk from the cache, parsing its file again if the entry is gone, damaged or not as recorded."""
        key = contents.keys[address.file]
        with suppress(DamagedCacheError):
            return self._load(key, address)
        with self._claiming({key}):
            with suppress(DamagedCacheError):
                return self._load(key, address)  # another reader may have just repaired it
            self._parse(contents.subset([address.file]), [key], lambda share: None)
            with suppress(DamagedCacheError):
                return self._load(key, address)
        raise ConflictError(_CHANGED)

    def _cached(self, keys: Iterable[str]) -> dict[str, Manifest]:
        return {key: manifest for key in keys if (manifest := self._cache.manifest(key))}

    @contextmanager
    def _claiming(self, keys: set[str], progress: Progress = lambda share: None) -> Iterator[set[str]]:
        """Wait until nobody else is parsing these files, and keep others from parsing them meanwhile."""
        with self._released:
            while not self._released.wait_for(lambda: self._claimed.isdisjoint(keys), _STOP_SECONDS):
                progress(0.0)
            self._claimed |= keys
        try:
            yield keys
        finally:
            with self._released:
                self._claimed -= keys
                self._released.notify_all()

    def _load(self, key: str, address: _ChunkAddress) -> Chunk:
        packed, manifest = self._cache.load(key, address.number)
        if packed.count != address.rows or address.checksum not in (None, manifest.checksums[address.number]):
            raise DamagedCacheError
        return packed.unpack(manifest.summary.kinds)

    def _parse(self, contents: Contents, keys: list[str], progress: Progress) -> dict[str, Manifest]:
        """Parse the files with these keys into the cache, and return their manifests by key.

        Of the data sets that were being read when datasplit died, one is read at a time, so that only the cause fails.
        """
        attempts = ReadAttempts(self._cache.folder, contents.keys)
        with self._claiming({_SUSPECTS} if attempts.count_crashes() else set(), progress), attempts.attempting():
            return self._parse_into_cache(contents, keys, progress)

    def _parse_into_cache(self, contents: Contents, keys: list[str], progress: Progress) -> dict[str, Manifest]:
        files = dict(zip(contents.keys, contents.files, strict=True))
        readable = [self._readable(files[key]) for key in keys]
        manifests = {}

        def watched(chunks: Iterable[ParsedPart], key: str) -> Iterator[ParsedPart]:
            for parsed in chunks:
                progress(parsed.progress)
                yield parsed
            self._readable(files[key])  # a file that changed meanwhile must not be committed

        def pinned() -> set[str]:
            return self._pinned() | files.keys() | self._claimed

        with closing(parse_files(readable, contents.parse_settings)) as parsing:
            for position, chunks in groupby(parsing, lambda parsed: parsed.position):
                key = keys[position]
                file = readable[position]
                manifests[key] = self._cache.write(key, file, watched(chunks, key), pinned)
                self.parsed_bytes += file.size
        return manifests

    def _readable(self, file: SourceFile) -> SourceFile:
        """Return a file that can be opened, after checking that it is still allowed and has not changed."""
        if file.location.startswith(SCHEME):
            if not self._uploads.has(file.location):
                raise UnavailableError(UPLOAD_IS_AWAY)
            return self._uploads.locate(file)
        self._access.permit(file.location)
        if not file.is_unchanged():
            raise ConflictError(f"{quoted(file.name, 200)} has changed since the data set was made: make it again")
        return file
