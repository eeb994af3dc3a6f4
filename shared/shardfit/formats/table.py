"""Presents a data set as numbered rows, whatever files and chunks they came from."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, TooLargeError, quoted, suggestion
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.schema.unify import summarize
from shardfit.formats.schema.value_counts import ValueCounter
from shardfit.formats.where.filter import Where
from shardfit.messages.datasets import CELL_CHARACTERS, TEXT_KINDS, BatchRequest, Schema, ValueCounts
from shardfit.messages.rows import Column, Rows, SampleBatch, TextColumn, as_text, join_columns
from shardfit.messages.sparse import FEATURES, SparseColumn

MAX_BATCH_CELLS = 1 << 27

_LEAST_SHARD_ROWS = 5000  # with fewer, what is done once for each column would take most of the time


def max_shard_rows(row_cells: int) -> int:
    """Return the most rows that a shard may have, when each row holds `row_cells` cells."""
    row_cells = max(row_cells, 1)  # a model with no split reads no column
    least = min(_LEAST_SHARD_ROWS, (1 << 25) // row_cells)
    return max(1, least, min(1 << 18, (1 << 23) // row_cells))


def default_shard_rows(schema: Schema) -> int:
    """Return the rows of a shard for a data set that does not say.

    Large data is cut into a multiple of 24 shards, which 2, 3, 4, 6, 8 or 12 workers share evenly.
    """
    row_cells = len(schema.columns) + sum(column.entries or 0 for column in schema.columns) // max(schema.rows, 1)
    most = max_shard_rows(row_cells + int(schema.count_document_cells()))
    shards = 24 * max(math.ceil(schema.rows / (24 * most)), 1)
    return max(math.ceil(schema.rows / shards), min(1 << 15, most))


class Table:
    """A data set's rows, numbered from 0. `chunk_rows` counts the rows of each chunk, and `load` fetches one."""

    def __init__(self, schema: Schema, chunk_rows: Sequence[int], load: Callable[[int], Rows]) -> None:
        self.schema = schema
        self._kinds = {column.name: column.kind for column in schema.columns}
        self._documents = {column.name for column in schema.columns if column.characters}
        self._starts = [0, *accumulate(chunk_rows)]
        self._load = load

    @classmethod
    def in_memory(cls, files: Sequence[SourceFile], settings: ReadSettings, where: Where | None = None) -> "Table":
        """Parse the files, and return a table that holds all their chunks in memory."""
        chunks: list[Rows] = []
        schema = summarize(files, settings, lambda parsed: chunks.append(parsed.chunk.rows), where)
        return cls(schema, [chunk.count for chunk in chunks], chunks.__getitem__)

    def read(self, request: BatchRequest) -> SampleBatch:
        """Return the requested rows and columns as one batch."""
        names = list(self._kinds) if request.columns is None else request.columns
        for name in names:
            self._check_name(name)
        if request.stop > self.schema.rows:
            raise InvalidInputError(f"stop={request.stop}: the data set has {self.schema.rows} rows")
        count = request.stop - request.start if request.row_ids is None else len(request.row_ids)
        cells = count * (len(names) + 1)
        _check_size(cells)

        pieces: dict[str, list[Column]] = {name: [] for name in names}
        for chunk, rows in self._locate(request):
            for name, column in pieces.items():
                piece = chunk.column(name) if rows is None else chunk.column(name).take(rows)
                column.append(piece)
                if isinstance(piece, SparseColumn):
                    cells += len(piece.indices)
                elif name in self._documents and isinstance(piece, TextColumn):
                    cells += sum(map(len, piece.present_levels())) // CELL_CHARACTERS
            _check_size(cells)
        row_ids = np.arange(request.start, request.stop) if request.row_ids is None else request.row_ids
        columns = {name: self._join(name, pieces[name]) for name in names}
        sparse = columns.get(FEATURES)
        if isinstance(sparse, SparseColumn) and not request.names:
            columns[FEATURES] = sparse.model_copy(update={"names": []})
        return SampleBatch(count=count, columns=columns, row_ids=row_ids)

    def chunks(self, columns: list[str]) -> Iterator[tuple[int, Rows]]:
        """Yield the id of each chunk's first row, and the chunk with at least these columns."""
        return ((start, self._load(number)) for number, start in enumerate(self._starts[:-1]))

    def count_values(self, name: str) -> ValueCounts:
        self._check_name(name)
        counter = ValueCounter()
        for _, chunk in self.chunks([name]):
            counter.add(chunk.column(name))
            if counter.overflowed:
                break
        return counter.result(self._kinds[name])

    def _locate(self, request: BatchRequest) -> Iterator[tuple[Rows, Array | slice | None]]:
        """Yield each chunk that holds requested rows, and which of its rows those are, or None for all."""
        for number in range(bisect_right(self._starts, request.start) - 1, len(self._starts) - 1):
            first, after = self._starts[number : number + 2]
            if first >= request.stop:
                return
            if request.row_ids is None:
                whole = request.start <= first and after <= request.stop
                yield self._load(number), None if whole else slice(max(request.start - first, 0), request.stop - first)
            else:
                low, high = np.searchsorted(request.row_ids, [first, after])
                if low < high:
                    yield self._load(number), request.row_ids[low:high] - first

    def _join(self, name: str, pieces: list[Column]) -> Column:
        """Join a column's pieces. A text column stays text even if these rows have no value in it."""
        joined = join_columns(pieces or [self._load(0).column(name).take(slice(0))])
        return as_text(joined) if self._kinds[name] in TEXT_KINDS else joined

    def _check_name(self, name: str) -> None:
        if name not in self._kinds:
            raise InvalidInputError(f"{quoted(name)} is not a column: {suggestion(name, self._kinds)}")


def _check_size(cells: int) -> None:
    if cells > MAX_BATCH_CELLS:
        raise TooLargeError(f"a batch holds at most {MAX_BATCH_CELLS:,} cells: ask for fewer rows at a time")
