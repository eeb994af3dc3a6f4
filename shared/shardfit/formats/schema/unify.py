"""One schema from many chunks and files, unified by column name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from shardfit.errors import InvalidInputError, TooLargeError, listing, quoted
from shardfit.formats.cells.casting import marker_numbers
from shardfit.formats.cells.names import find_column
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.reading import ParsedPart, files_with_content, parse_files
from shardfit.formats.schema.rules import FileRules, combine_rules
from shardfit.formats.where.filter import Where, skip_folders
from shardfit.messages.codec import Message, omitted
from shardfit.messages.datasets import (
    LONG_TEXT,
    MAX_COLUMNS,
    SPARSE_KINDS,
    TEXT_KINDS,
    ColumnInfo,
    IndexRange,
    Kind,
    Reading,
    Schema,
)
from shardfit.messages.rows import TextColumn
from shardfit.messages.sparse import FEATURES, SparseColumn

_MAX_NOTES = 50


class FileSummary(Message):
    """What one file's chunks hold, from which the schema is made without reading them again."""

    reading: Reading
    chunk_rows: list[int] = []
    kinds: dict[str, Kind | None] = {}
    names: list[str] = []
    """Of all its columns, read or not."""
    kept: list[str] = []
    present: dict[str, int] = {}
    """Values that are not missing, by column."""
    characters: dict[str, int] = omitted({})
    """Of the long texts, by column."""
    notes: list[str] = []
    entries: int = 0
    """Of its sparse column, as are the next two."""
    lowest_index: int = 1
    highest_index: int = 0
    rules: FileRules = Field(default_factory=FileRules)

    def without_rows(self) -> "FileSummary":
        """Return a summary to which a selection of the file's rows can be added."""
        return FileSummary(reading=self.reading, names=self.names, notes=self.notes, rules=self.rules.without_rows())

    def add(self, chunk: Chunk, file: SourceFile) -> None:
        """Count a chunk in. Refuse a column whose kind differs from that of the chunks before."""
        rows = chunk.rows
        self.names = [*dict.fromkeys([*self.names, *chunk.names])]
        self.kept = [*dict.fromkeys([*self.kept, *chunk.kept])]
        for name, kind in chunk.kinds.items():
            earlier = self.kinds.get(name)
            if _conflict(earlier, kind):
                raise InvalidInputError(
                    f"{quoted(file.name, 200)}: column {quoted(name)} is {earlier} at first but {kind} after row "
                    f"{sum(self.chunk_rows):,}: {_override(name)}"
                )
            self.kinds[name] = earlier or kind
            self.present[name] = self.present.get(name, 0) + rows.count - rows.columns[name].count_missing()
            if isinstance(text := rows.columns[name], TextColumn) and (characters := text.count_characters(LONG_TEXT)):
                self.characters[name] = self.characters.get(name, 0) + characters
        if len(self.kinds) > MAX_COLUMNS:
            raise TooLargeError(f"{quoted(file.name, 200)} has over {MAX_COLUMNS:,} columns, which is the limit")
        if isinstance(sparse := rows.columns.get(FEATURES), SparseColumn):
            self.entries += len(sparse.indices)
            self.lowest_index = int(sparse.indices.min(initial=self.lowest_index))
            self.highest_index = max(self.highest_index, int(sparse.indices.max(initial=0)))
        self.chunk_rows.append(rows.count)
        self.rules.add(chunk)
        self.notes += [note for note in chunk.notes if note not in self.notes]


class Kinds(dict[str, Kind | None]):
    """The kind of each column in the files so far. A column with no value yet has None."""

    def __init__(self) -> None:
        self._decided_by: dict[str, SourceFile] = {}

    def add(self, file: SourceFile, summary: FileSummary) -> None:
        """Add a file's columns. Refuse one whose kind conflicts with an earlier file's."""
        for name, kind in summary.kinds.items():
            if _conflict(self.get(name), kind):
                raise InvalidInputError(
                    f"column {quoted(name)} is {kind} in {quoted(file.name, 200)} but {self[name]} in "
                    f"{quoted(self._decided_by[name].name, 200)}: {_override(name)}"
                )
            if not self.get(name):
                self[name] = kind
                self._decided_by[name] = file


def unify(
    files: Sequence[SourceFile],
    summaries: Sequence[FileSummary],
    settings: ReadSettings,
    where: Where | None = None,
    may_be_empty: bool = False,
) -> Schema:
    """Return the schema of all the files together. A column that a file lacks is missing in its rows."""
    kinds = _join_kinds(files, summaries)
    readings = list({summary.reading.model_dump_json(): summary.reading for summary in summaries}.values())
    names = list(kinds)
    if settings.only_expected:  # a flag may also name a column that was not read
        names = [*dict.fromkeys([*names, *(name for summary in summaries for name in summary.names)])]
    sparse = kinds.get(FEATURES) in SPARSE_KINDS
    if where:
        for name in where.columns:
            find_column(name, names, "the condition's", readings)
    if not sparse:
        for name in settings.also:
            find_column(name, names, "the name", readings)
    rows = sum(sum(summary.chunk_rows) for summary in summaries)
    if not rows and (where or not may_be_empty):
        raise where.finds_nothing() if where else InvalidInputError(f"{quoted(files[0].name, 200)} has no rows")
    if not names:
        raise InvalidInputError(f"{quoted(files[0].name, 200)} has no column of numbers or text")
    for name, stated in settings.options.kinds.items():
        if not sparse:
            find_column(name, names, "the name", readings)
        elif stated not in ("text", kinds.get(name)):  # text is how a column to ignore is read
            advice = "" if name in names else ", nor can a model of a table's columns go on learning from it"
            raise InvalidInputError(
                f"the kind of {quoted(name)} cannot be changed in {readings[0].format} data{advice}"
            )
    columns = [
        ColumnInfo(name=name, kind=kind or "numeric", missing=rows - sum(one.present.get(name, 0) for one in summaries))
        for name, kind in kinds.items()
    ]
    for column in columns:
        column.characters = sum(one.characters.get(column.name, 0) for one in summaries) or None
    if sparse:
        _describe_entries(columns[list(kinds).index(FEATURES)], summaries)
    rules = combine_rules([summary.rules for summary in summaries], settings)
    return Schema(
        rows=rows,
        columns=columns,
        files=len(files),
        missing_numbers=marker_numbers(tuple(rules.missing), rules.decimal or "."),
        rules=rules,
        doubtful_number=_find_doubt(files, summaries),
        readings=readings,
        notes=_gather_notes(files, summaries, kinds),
    )


def _join_kinds(files: Sequence[SourceFile], summaries: Sequence[FileSummary]) -> Kinds:
    """Return the kinds of all the files' columns. Refuse files that cannot be parts of one table."""
    kinds = Kinds()
    for file, summary in zip(files, summaries, strict=True):
        formats = summary.reading.format, summaries[0].reading.format
        if formats[0] != formats[1] and {"libsvm", "vw"} & set(formats):
            raise InvalidInputError(
                f"{quoted(file.name, 200)} reads as {formats[0]} but {quoted(files[0].name, 200)} as {formats[1]}: "
                "leave one out, or give --format"
            )
        if kinds and summary.kinds and not kinds.keys() & summary.kinds.keys():
            raise InvalidInputError(
                f"{quoted(file.name, 200)} has no column in common with {quoted(files[0].name, 200)}: "
                f"it has {listing(summary.kinds, 4)}; if only some files have a header, give --names"
            )
        kinds.add(file, summary)
    if len(kinds) > MAX_COLUMNS:
        raise TooLargeError(f"the files have {len(kinds):,} columns between them, over the limit of {MAX_COLUMNS:,}")
    return kinds


def _gather_notes(files: Sequence[SourceFile], summaries: Sequence[FileSummary], kinds: Kinds) -> list[str]:
    """Return the files' own notes, and notes on how the files differ."""
    notes = [note for summary in summaries for note in summary.notes]
    for file, summary in zip(files, summaries, strict=True):
        if lacking := [name for name in kinds if name not in summary.kinds]:
            notes.append(f"{quoted(file.name, 200)} has no {listing(lacking, 4)}, which is missing in its rows.")
            break
    if len({summary.reading.date_order for summary in summaries} - {None}) > 1:
        notes.append("Some files are read with the day first and others with the month first, as their dates show.")
    return list(dict.fromkeys(notes))[:_MAX_NOTES]


def _find_doubt(files: Sequence[SourceFile], summaries: Sequence[FileSummary]) -> str | None:
    """Return a number that was assumed to have a decimal point. Refuse one if another file has decimal commas."""
    pairs = list(zip(files, summaries, strict=True))
    with_commas = next((file for file, summary in pairs if summary.rules.decided.decimal == ","), None)
    for file, summary in pairs:
        if (doubt := summary.rules.doubtful_number) and with_commas:
            raise InvalidInputError(
                f"{quoted(file.name, 200)}: {doubt}, whose mark may be decimal or for thousands, and "
                f"{quoted(with_commas.name, 200)} has decimal commas: give --decimal '.' or ','"
            )
        if doubt:
            return doubt
    return None


def _describe_entries(column: ColumnInfo, summaries: Sequence[FileSummary]) -> None:
    """Fill in a sparse column's number of entries and range of indices."""
    column.entries = sum(summary.entries for summary in summaries)
    if column.kind == "sparse":
        base: Literal[0, 1] = 1 if all(summary.lowest_index for summary in summaries) else 0
        column.indices = IndexRange(base=base, width=max(summary.highest_index for summary in summaries) + 1 - base)


def summarize(
    files: Sequence[SourceFile], settings: ReadSettings, seen: Callable[[ParsedPart], None], where: Where | None = None
) -> Schema:
    """Read the files once and return their schema. Each chunk is passed to `seen`, and none is kept."""
    files = skip_folders(files_with_content(files), settings.options, where)
    summaries: dict[int, FileSummary] = {}
    for parsed in parse_files(files, settings):
        chunk = where.select(parsed.chunk) if where else parsed.chunk
        summaries.setdefault(parsed.position, FileSummary(reading=parsed.part.reading)).add(
            chunk, files[parsed.position]
        )
        seen(replace(parsed, chunk=chunk))
    return unify(files, list(summaries.values()), settings, where)


def _conflict(one: Kind | None, other: Kind | None) -> bool:
    return bool(one and other and one != other and not {one, other} <= set(TEXT_KINDS))


def _override(name: str) -> str:
    return f"settle it with --kind, such as --kind {quoted(name + '=categorical')}"
