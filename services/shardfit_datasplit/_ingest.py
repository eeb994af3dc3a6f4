"""Reads a data set's files into the cache, and serves its rows from there."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

from shardfit._errors import ConflictError, quoted
from shardfit.formats._base import ReadSettings
from shardfit.formats._reading import Parsed, parse_files
from shardfit.formats._schema import FileSummary
from shardfit.formats._sources import SourceFile, describe_file
from shardfit.formats._table import Table
from shardfit.messages._codec import Message
from shardfit.messages._datasets import Schema
from shardfit.messages._rows import Rows
from shardfit_datasplit._access import Access
from shardfit_datasplit._cache import Cache, DamagedCacheError, cache_key
from shardfit_datasplit._uploads import SCHEME, Uploads

Progress = Callable[[float], None]  # may raise, to stop the reading


class Contents(Message):
    """The files of a data set as they were when it was made, and how they are read."""

    files: list[SourceFile]
    settings: ReadSettings

    def keys(self) -> list[str]:
        return [cache_key(file, self.settings) for file in self.files]


class Ingester:
    def __init__(self, cache: Cache, uploads: Uploads, access: Access) -> None:
        self._cache = cache
        self._uploads = uploads
        self._access = access
        self._repairing = threading.Lock()

    def summarize(self, contents: Contents, progress: Progress = lambda share: None) -> list[FileSummary]:
        """Parses only the files that the cache lacks."""
        keys = contents.keys()
        manifests = {key: manifest for key in keys if (manifest := self._cache.manifest(key))}
        lacking = {key: file for key, file in zip(keys, contents.files, strict=True) if key not in manifests}
        summaries = {key: manifest.summary for key, manifest in manifests.items()}
        summaries |= self._parse(lacking, contents.settings, progress)
        return [summaries[key] for key in keys]

    def table(self, schema: Schema, contents: Contents) -> Table:
        summaries, keys = self.summarize(contents), contents.keys()
        if sum(sum(summary.chunk_rows) for summary in summaries) != schema.rows:
            raise ConflictError("the data set's files no longer hold the rows that they did: make it again")
        places = [(file, number) for file, summary in enumerate(summaries) for number in range(len(summary.chunk_rows))]

        def load(chunk: int) -> Rows:
            file, number = places[chunk]
            return self._load(keys[file], number, contents.files[file], contents.settings)

        return Table(schema, [rows for summary in summaries for rows in summary.chunk_rows], load)

    def _load(self, key: str, number: int, file: SourceFile, settings: ReadSettings) -> Rows:
        try:
            return self._cache.load(key, number)
        except DamagedCacheError:
            pass
        with self._repairing:
            try:
                return self._cache.load(key, number)  # another reader may have just repaired it
            except DamagedCacheError:
                self._parse({key: file}, settings, lambda share: None)
                return self._cache.load(key, number)

    def _parse(
        self, files: dict[str, SourceFile], settings: ReadSettings, progress: Progress
    ) -> dict[str, FileSummary]:
        keys, readable = list(files), [self._open(file) for file in files.values()]
        total, done, summaries = sum(file.size for file in readable), 0, {}

        def watched(chunks: Iterable[Parsed], position: int) -> Iterator[Parsed]:
            for parsed in chunks:
                progress(min(1.0, (done + parsed.part.consumed) / total))
                yield parsed
            self._open(files[keys[position]])  # a file that changed meanwhile must not be committed

        with closing(parse_files(readable, settings)) as parsing:
            for position, chunks in groupby(parsing, lambda parsed: parsed.position):
                key, file = keys[position], readable[position]
                summaries[key] = self._cache.write(key, file, watched(chunks, position)).summary
                done += file.size
        return summaries

    def _open(self, file: SourceFile) -> SourceFile:
        if file.location.startswith(SCHEME):
            return self._uploads.locate(file)
        self._access.permit(file.location)
        path = Path(file.location)
        if not path.is_file() or describe_file(path, file.name) != file:
            raise ConflictError(f"{quoted(file.name, 200)} has changed since the data set was made: make it again")
        return file
