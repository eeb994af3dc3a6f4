"""What every reader takes (ReadSettings) and gives back (Parts, each of which parses to a Chunk)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import Array, UInt8s
from shardfit.messages.codec import Message
from shardfit.messages.datasets import Kind, Reading, ReadOptions, ReadRules
from shardfit.messages.rows import Column, Rows

_USUAL_COLUMNS = 500  # at most
_LARGEST_SCALE = 10


class ReadSettings(Message):
    """How to read a data set's files: the user's options, and what a model or another data set expects of them."""

    options: ReadOptions
    expected: dict[str, Kind] = {}
    """The columns of a model or of another data set. A file's columns take their names and kinds."""
    only_expected: bool = False
    verbatim: list[str] = []
    """For a model without rules: the columns in which NA is a category. One that it does not know counts as missing."""
    also: list[str] = []
    """Columns that are read in spite of `only_expected`."""
    keep: list[str] = []
    """Columns whose cells are wanted as the file has them."""
    rules: ReadRules | None = None
    """How that model's or data set's cells were read."""
    known_numbers: list[str] = []
    """Its numeric columns. Even those that are not read can show a file's decimal mark."""
    is_of_version_2: bool = False
    """Whether the rows must come out as they did for a data set of cache version 2."""
    trusts_cells: bool = True
    """Whether a source's cells may show another decimal mark or order of dates than the rules have. A stream's may
    not, since a row would then mean different things in different batches."""
    is_scored: bool = False
    """Whether a user expects a result for each row."""


@dataclass
class Chunk:
    """The parsed rows of one part of a file, with each column's kind and the reader's notes."""

    rows: Rows
    names: Sequence[str]  # all of the part's columns, read or not
    kinds: dict[str, Kind | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    kept: dict[str, pa.Array] = field(default_factory=dict)  # by the names in `keep`
    rules: ReadRules = field(default_factory=ReadRules)
    doubtful_number: str | None = None  # as in Schema

    @classmethod
    def begin(cls, count: int, names: Sequence[str], notes: Sequence[str] = ()) -> "Chunk":
        """Return a chunk of `count` rows that has no columns yet."""
        return cls(Rows(count=count, columns={}), names, notes=list(notes))

    def put(self, name: str, column: Column, kind: Kind | None) -> None:
        self.rows.columns[name] = column
        self.kinds[name] = kind

    def take(self, rows: Array) -> "Chunk":
        """Return the chunk of the rows at these positions."""
        kept = {name: cells.take(rows) for name, cells in self.kept.items()}
        return replace(self, rows=self.rows.take(rows), kept=kept)

    def pack(self) -> "PackedChunk":
        """Return the rows and the kept cells as a message."""
        if not self.kept:
            return PackedChunk.unchecked(count=self.rows.count, columns=self.rows.columns)
        batch = pa.record_batch(self.kept)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        kept = np.frombuffer(sink.getvalue(), np.uint8)
        return PackedChunk.unchecked(count=self.rows.count, columns=self.rows.columns, kept=kept)


class PackedChunk(Rows):
    """A chunk as a message, for the cache and the wire."""

    kept: UInt8s | None = None
    """An Arrow IPC stream."""

    def unpack(self, kinds: Mapping[str, Kind | None]) -> Chunk:
        """Return the chunk, with the kinds that its file's summary records."""
        chunk = Chunk(self, list(self.columns), {name: kinds.get(name) for name in self.columns})
        if self.kept is not None:
            batch = pa.ipc.open_stream(pa.py_buffer(self.kept)).read_next_batch()
            chunk.kept = dict(zip(batch.schema.names, batch.columns, strict=True))
        return chunk


@dataclass(frozen=True)
class Part:
    """A piece of a file that can be parsed by itself, so that pieces can be parsed in parallel."""

    parse: Callable[[], Chunk]  # runs in any thread
    reading: Reading
    consumed: int  # bytes of the file up to its end
    scale: int = 1  # its size, over that of a usual part


def scale_for(columns: int, settings: ReadSettings) -> int:
    """Return how many times the usual size a table's parts have. A part takes its time for each column."""
    return 1 if settings.is_of_version_2 else min(max(columns // _USUAL_COLUMNS, 1), _LARGEST_SCALE)
