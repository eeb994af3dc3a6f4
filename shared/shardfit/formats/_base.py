"""What every reader is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from shardfit._errors import listing, quoted
from shardfit.formats._inference import choose_date_order, guess_kind, present_cells
from shardfit.formats._kinds import BadValueError, Spelling, convert_cells
from shardfit.formats._names import match_names
from shardfit.messages._arrays import Array, UInt8s
from shardfit.messages._codec import Message
from shardfit.messages._datasets import Kind, Reading, ReadOptions
from shardfit.messages._rows import Column, Rows, missing_column


class ReadSettings(Message):
    options: ReadOptions
    expected: dict[str, Kind] = {}
    """The columns of a model or of another data set. A file's columns take their names and kinds."""
    only_expected: bool = False
    verbatim: list[str] = []
    """Columns in which NA is a category. A model treats those that it does not know as missing anyway."""
    also: list[str] = []
    """Columns that are read in spite of `only_expected`."""
    keep: list[str] = []
    """Columns whose cells are wanted as the file has them."""


@dataclass(frozen=True)
class ColumnPlan:
    source: str  # its name in the file
    name: str
    kind: Kind | None  # None until there is a value to go by
    spelling: Spelling
    expected: bool = False

    def convert(self, cells: pa.Array, notes: list[str]) -> tuple[Column, Kind | None]:
        plan = self.decide(present_cells(cells, self.spelling.missing), notes) if self.kind is None else self
        if plan.kind is None:
            return missing_column(len(cells)), None
        try:
            return convert_cells(cells, plan.kind, plan.spelling), plan.kind
        except BadValueError as error:
            raise BadValueError(
                f"column {quoted(self.source)}: {error}; {self._advice(error)}", error.row, None
            ) from None

    def decide(self, present: pa.Array, notes: list[str]) -> "ColumnPlan":
        """With the kind and the order of dates that a sample of its cells shows, unless they are known."""
        kind, spelling = self.kind, self.spelling
        if kind is None:
            guess = guess_kind(self.name, present, spelling)
            kind = guess.kind
            notes += [guess.note] if guess.note else []
        if kind == "timestamp" and spelling.date_order is None:
            spelling = replace(spelling, date_order=choose_date_order({self.name: present}))
        return replace(self, kind=kind, spelling=spelling)

    def _advice(self, error: BadValueError) -> str:
        if error.flag:
            return f"give {error.flag}"
        if self.expected:
            return "correct it, or list it with --missing"
        return f"correct it, list it with --missing, or give --kind {quoted(self.source + '=categorical')}"


def plan_columns(names: Sequence[str], settings: ReadSettings, spelling: Spelling) -> list[ColumnPlan]:
    options = settings.options
    stated = {column: options.kinds[name] for name, column in match_names(options.kinds, names).items()}
    expected = {column: name for name, column in match_names(settings.expected, names).items()}
    wanted = {*expected, *(column for name in settings.also for column in match_names([name], names).values())}
    verbatim = set(settings.verbatim) if options.missing is None else set()
    return [
        ColumnPlan(
            source=column,
            name=(name := expected.get(column, column)),
            kind=settings.expected[name] if column in expected else stated.get(column),
            spelling=replace(spelling, verbatim=True) if name in verbatim else spelling,
            expected=column in expected,
        )
        for column in names
        if column in wanted or not settings.only_expected
    ]


@dataclass
class Chunk:
    """The rows of one part of a file."""

    rows: Rows
    names: Sequence[str]  # all of the part's columns, read or not
    kinds: dict[str, Kind | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    kept: dict[str, pa.Array] = field(default_factory=dict)  # by the names in `keep`

    @classmethod
    def begin(cls, count: int, names: Sequence[str], notes: Sequence[str] = ()) -> "Chunk":
        return cls(Rows(count=count, columns={}), names, notes=list(notes))

    def put(self, name: str, column: Column, kind: Kind | None) -> None:
        self.rows.columns[name], self.kinds[name] = column, kind

    def take(self, rows: Array) -> "Chunk":
        kept = {name: cells.take(rows) for name, cells in self.kept.items()}
        return replace(self, rows=self.rows.take(rows), kept=kept)

    def pack(self) -> "PackedChunk":
        if not self.kept:
            return PackedChunk.unchecked(count=self.rows.count, columns=self.rows.columns)
        batch, sink = pa.record_batch(self.kept), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        kept = np.frombuffer(sink.getvalue(), np.uint8)
        return PackedChunk.unchecked(count=self.rows.count, columns=self.rows.columns, kept=kept)


class PackedChunk(Rows):
    """For the cache and the wire."""

    kept: UInt8s | None = None
    """An Arrow IPC stream."""

    def unpack(self, kinds: Mapping[str, Kind | None]) -> Chunk:
        chunk = Chunk(self, list(self.columns), {name: kinds.get(name) for name in self.columns})
        if self.kept is not None:
            batch = pa.ipc.open_stream(pa.py_buffer(self.kept)).read_next_batch()
            chunk.kept = dict(zip(batch.schema.names, batch.columns, strict=True))
        return chunk


@dataclass(frozen=True)
class Part:
    parse: Callable[[], Chunk]  # runs in any thread
    reading: Reading
    consumed: int  # bytes of the file up to its end


def left_out(names: Sequence[str]) -> list[str]:
    """The note about columns of lists and the like, if there are any."""
    return [f"Left out, being neither numbers nor text: {listing(names)}."] if names else []
