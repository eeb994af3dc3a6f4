"""Reads a data set's files into the cache, and serves its rows from there."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from shardfit._errors import ConflictError, quoted
from shardfit.formats._base import ReadSettings
from shardfit.formats._reading import Parsed, parse_files
from shardfit.formats._schema import FileSummary
from shardfit.formats._sources import SourceFile
from shardfit.formats._table import Table
from shardfit.messages._codec import Message
from shardfit.messages._datasets import Schema
from shardfit.messages._rows import Rows
from shardfit_datasplit._access import Access
from shardfit_datasplit._cache import Cache, DamagedCacheError, Spared, cache_key
from shardfit_datasplit._uploads import SCHEME, Uploads

Progress = Callable[[float], None]  # may raise, to stop the reading

_STOP_SECONDS = 0.2  # between chances to stop while waiting


class Contents(Message):
    """The files of a data set as they were when it was made, and how they are read."""

    files: list[SourceFile]
    settings: ReadSettings

    @cached_property
    def keys(self) -> list[str]:
        return [cache_key(file, self.settings) for file in self.files]


@dataclass(frozen=True)
class Ingested:
    summaries: list[FileSummary]
    parsed_files: int


class Ingester:
    def __init__(self, cache: Cache, uploads: Uploads, access: Access, pinned: Spared) -> None:
        self._cache = cache
        self._uploads = uploads
        self._access = access
        self._pinned = pinned
        self._claimed: set[str] = set()
        self._released = threading.Condition()

    def ingest(self, contents: Contents, progress: Progress = lambda share: None, refresh: bool = False) -> Ingested:
        """Parses only the files that the cache lacks."""
        summaries = {} if refresh else self._cached(contents.keys)
        with self._claiming(set(contents.keys) - summaries.keys(), progress) as claimed:
            summaries |= {} if refresh else self._cached(claimed)  # another reader may have just parsed them
            lacking = [key for key in dict.fromkeys(contents.keys) if key not in summaries]
            summaries |= self._parse(contents, lacking, progress)
        return Ingested([summaries[key] for key in contents.keys], len(lacking))

    def table(self, schema: Schema, contents: Contents) -> Table:
        summaries = self.ingest(contents).summaries
        chunk_rows = [rows for summary in summaries for rows in summary.chunk_rows]
        places = [
            (key, number)
            for key, summary in zip(contents.keys, summaries, strict=True)
            for number in range(len(summary.chunk_rows))
        ]
        changed = ConflictError("the data set's files no longer hold the rows that they did: make it again")
        if sum(chunk_rows) != schema.rows:
            raise changed

        def load(chunk: int) -> Rows:
            with suppress(DamagedCacheError):
                if (rows := self._load(contents, *places[chunk])).count == chunk_rows[chunk]:
                    return rows
            raise changed

        return Table(schema, chunk_rows, load)

    def _cached(self, keys: Iterable[str]) -> dict[str, FileSummary]:
        return {key: manifest.summary for key in keys if (manifest := self._cache.manifest(key))}

    @contextmanager
    def _claiming(self, keys: set[str], progress: Progress = lambda share: None) -> Iterator[set[str]]:
        """Waits for whoever is parsing the same files, so that each is parsed once."""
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

    def _load(self, contents: Contents, key: str, number: int) -> Rows:
        with suppress(DamagedCacheError):
            return self._cache.load(key, number)
        with self._claiming({key}):
            with suppress(DamagedCacheError):
                return self._cache.load(key, number)  # another reader may have just repaired it
            self._parse(contents, [key], lambda share: None)
            return self._cache.load(key, number)

    def _parse(self, contents: Contents, keys: list[str], progress: Progress) -> dict[str, FileSummary]:
        files = dict(zip(contents.keys, contents.files, strict=True))
        readable = [self._open(files[key]) for key in keys]
        summaries = {}

        def watched(chunks: Iterable[Parsed], key: str) -> Iterator[Parsed]:
            for parsed in chunks:
                progress(parsed.progress)
                yield parsed
            self._open(files[key])  # a file that changed meanwhile must not be committed

        def spared() -> set[str]:
            return self._pinned() | files.keys() | self._claimed

        with closing(parse_files(readable, contents.settings)) as parsing:
            for position, chunks in groupby(parsing, lambda parsed: parsed.position):
                key, file = keys[position], readable[position]
                summaries[key] = self._cache.write(key, file, watched(chunks, key), spared).summary
        return summaries

    def _open(self, file: SourceFile) -> SourceFile:
        if file.location.startswith(SCHEME):
            return self._uploads.locate(file)
        self._access.permit(file.location)
        if not file.is_unchanged():
            raise ConflictError(f"{quoted(file.name, 200)} has changed since the data set was made: make it again")
        return file
