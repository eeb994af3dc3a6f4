"""Reads a data set's files into the cache, and serves its rows from there."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import ConflictError, quoted
from shardfit.formats.chunks import Chunk, PackedChunk, ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.reading import ParsedPart, parse_files
from shardfit.formats.schema.unify import FileSummary, unify
from shardfit.formats.where.filter import Where
from shardfit.messages.codec import Message
from shardfit.messages.datasets import Kind, ReadOptions, Schema
from shardfit.scoring.inputs import InputSchema
from shardfit_datasplit.access import Access
from shardfit_datasplit.cache import Cache, DamagedCacheError, PinnedKeys, cache_key
from shardfit_datasplit.uploads import SCHEME, Uploads

Progress = Callable[[float], None]  # may raise, to stop the reading

_STOP_SECONDS = 0.2  # between chances to stop while waiting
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


@dataclass(frozen=True)
class Ingested:
    """A summary of each file, and the number of files that were not in the cache."""

    summaries: list[FileSummary]
    parsed_files: int


@dataclass(frozen=True)
class Chunks:
    """The chunks of a data set, with only the rows that its condition selects: their row counts, and a loader."""

    counts: list[int]
    load: Callable[[int], Chunk]


class _ChunkAddress(NamedTuple):
    """Chunk `number` of the file at position `file`, with its rows before any condition."""

    file: int
    number: int
    rows: int
    kinds: dict[str, Kind | None]


def _list_chunks(summaries: list[FileSummary]) -> list[_ChunkAddress]:
    return [
        _ChunkAddress(file, number, rows, summary.kinds)
        for file, summary in enumerate(summaries)
        for number, rows in enumerate(summary.chunk_rows)
    ]


class Ingester:
    """Parses files into the cache, each only once, and again if its entry is evicted or damaged."""

    def __init__(self, cache: Cache, uploads: Uploads, access: Access, pinned: PinnedKeys) -> None:
        self._cache = cache
        self._uploads = uploads
        self._access = access
        self._pinned = pinned
        self._claimed: set[str] = set()
        self._released = threading.Condition()

    def ingest(self, contents: Contents, progress: Progress = lambda share: None, refresh: bool = False) -> Ingested:
        """Bring all the files into the cache. Only those that it lacks are parsed, unless `refresh` is set."""
        summaries = {} if refresh else self._cached(contents.keys)
        with self._claiming(set(contents.keys) - summaries.keys(), progress) as claimed:
            if not refresh:
                summaries |= self._cached(claimed)  # another reader may have just parsed them
            lacking = [key for key in dict.fromkeys(contents.keys) if key not in summaries]
            summaries |= self._parse(contents, lacking, progress)
        return Ingested([summaries[key] for key in contents.keys], len(lacking))

    def summarize(self, contents: Contents, progress: Progress, refresh: bool) -> tuple[Schema, int]:
        """Ingest the files. Return the schema of the selected rows, and the number of files that had to be parsed."""
        ingested = self.ingest(contents, progress, refresh)
        where = contents.condition
        summaries = ingested.summaries
        if contents.intake:
            for file, summary in zip(contents.files, summaries, strict=True):
                contents.intake.check(file, summary)
        if where:
            summaries = [summary.without_rows() for summary in summaries]
            for address in _list_chunks(ingested.summaries):
                progress(1.0)
                summaries[address.file].add(where.select(self._unpack(contents, address)), contents.files[address.file])
        schema = unify(contents.files, summaries, contents.settings, where, may_be_empty=bool(contents.intake))
        return schema, ingested.parsed_files

    def chunks(self, schema: Schema, contents: Contents) -> Chunks:
        """Return a data set's chunks. Raise ConflictError if they do not hold as many rows as `schema` says."""
        addresses = _list_chunks(self.ingest(contents).summaries)
        where = contents.condition
        counts = [int(where.meets(self._unpack(contents, one)).sum()) if where else one.rows for one in addresses]
        if sum(counts) != schema.rows:
            raise ConflictError(_CHANGED)

        def load(number: int) -> Chunk:
            chunk = self._unpack(contents, addresses[number])
            return where.select(chunk) if where and counts[number] < addresses[number].rows else chunk

        return Chunks(counts, load)

    def count_shared_rows(self, one: Contents, other: Contents) -> int:
        """Return how many rows two data sets both select from the same files."""
        ours = self._chunks_by_file(one)
        theirs = self._chunks_by_file(other)
        shared = 0
        for file in ours.keys() & theirs.keys():
            first = self._selected_rows(one, ours[file])
            second = self._selected_rows(other, theirs[file])
            shared += int(np.count_nonzero(first[: len(second)] & second[: len(first)]))
        return shared

    def _chunks_by_file(self, contents: Contents) -> dict[tuple[str, str], list[_ChunkAddress]]:
        """Return each file's chunks, by the file's location and stamp."""
        by_position = groupby(_list_chunks(self.ingest(contents).summaries), lambda address: address.file)
        files = contents.files
        return {(files[at].location, files[at].stamp): list(addresses) for at, addresses in by_position}

    def _selected_rows(self, contents: Contents, addresses: list[_ChunkAddress]) -> Array:
        """Return bool[rows]: whether the data set's condition selects each row of these chunks."""
        where = contents.condition
        return np.concatenate(
            [where.meets(self._unpack(contents, one)) if where else np.ones(one.rows, np.bool_) for one in addresses]
        )

    def _unpack(self, contents: Contents, address: _ChunkAddress) -> Chunk:
        with suppress(DamagedCacheError):
            packed = self._load(contents, contents.keys[address.file], address.number)
            if packed.count == address.rows:
                return packed.unpack(address.kinds)
        raise ConflictError(_CHANGED)

    def _cached(self, keys: Iterable[str]) -> dict[str, FileSummary]:
        return {key: manifest.summary for key in keys if (manifest := self._cache.manifest(key))}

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

    def _load(self, contents: Contents, key: str, number: int) -> PackedChunk:
        """Return a chunk from the cache, parsing its file again if the entry is gone or damaged."""
        with suppress(DamagedCacheError):
            return self._cache.load(key, number)
        with self._claiming({key}):
            with suppress(DamagedCacheError):
                return self._cache.load(key, number)  # another reader may have just repaired it
            self._parse(contents, [key], lambda share: None)
            return self._cache.load(key, number)

    def _parse(self, contents: Contents, keys: list[str], progress: Progress) -> dict[str, FileSummary]:
        """Parse the files with these keys into the cache, and return their summaries by key."""
        files = dict(zip(contents.keys, contents.files, strict=True))
        readable = [self._readable(files[key]) for key in keys]
        summaries = {}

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
                summaries[key] = self._cache.write(key, file, watched(chunks, key), pinned).summary
        return summaries

    def _readable(self, file: SourceFile) -> SourceFile:
        """Return a file that can be opened, after checking that it is still allowed and has not changed."""
        if file.location.startswith(SCHEME):
            return self._uploads.locate(file)
        self._access.permit(file.location)
        if not file.is_unchanged():
            raise ConflictError(f"{quoted(file.name, 200)} has changed since the data set was made: make it again")
        return file
