"""One schema from many chunks and files, unified by column name."""

from collections.abc import Sequence

from shardfit._errors import InvalidInputError, TooLargeError, listing, quoted
from shardfit.formats._names import find_column
from shardfit.formats._reading import Parsed
from shardfit.formats._sources import SourceFile
from shardfit.messages._codec import Message
from shardfit.messages._datasets import MAX_COLUMNS, TEXT_KINDS, ColumnInfo, Kind, Reading, ReadOptions, Schema


class FileSummary(Message):
    reading: Reading
    chunk_rows: list[int] = []
    kinds: dict[str, Kind | None] = {}
    present: dict[str, int] = {}
    """Values that are not missing, by column."""
    notes: list[str] = []

    def add(self, parsed: Parsed, file: SourceFile) -> None:
        rows = parsed.chunk.rows
        for name, kind in parsed.chunk.kinds.items():
            earlier = self.kinds.get(name)
            if _conflict(earlier, kind):
                raise InvalidInputError(
                    f"{quoted(file.name, 200)}: column {quoted(name)} is {earlier} at first but {kind} after row "
                    f"{sum(self.chunk_rows):,}: {_override(name)}"
                )
            self.kinds[name] = earlier or kind
            self.present[name] = self.present.get(name, 0) + rows.count - rows.columns[name].count_missing()
        self.chunk_rows.append(rows.count)
        self.notes += [note for note in parsed.chunk.notes if note not in self.notes]


def unify(files: Sequence[SourceFile], summaries: Sequence[FileSummary], options: ReadOptions) -> Schema:
    """A column that a file lacks is missing in its rows."""
    kinds: dict[str, Kind | None] = {}
    decided_by: dict[str, SourceFile] = {}
    notes = [note for summary in summaries for note in summary.notes]
    for file, summary in zip(files, summaries, strict=True):
        if kinds and not kinds.keys() & summary.kinds.keys():
            raise InvalidInputError(
                f"{quoted(file.name, 200)} has no column in common with {quoted(files[0].name, 200)}: "
                f"it has {listing(summary.kinds, 4)}"
            )
        for name, kind in summary.kinds.items():
            if _conflict(kinds.get(name), kind):
                raise InvalidInputError(
                    f"column {quoted(name)} is {kind} in {quoted(file.name, 200)} but {kinds[name]} in "
                    f"{quoted(decided_by[name].name, 200)}: {_override(name)}"
                )
            if not kinds.get(name):
                kinds[name], decided_by[name] = kind, file
    if len(kinds) > MAX_COLUMNS:
        raise TooLargeError(f"the files have {len(kinds):,} columns between them, over the limit of {MAX_COLUMNS:,}")
    for file, summary in zip(files, summaries, strict=True):
        if lacking := [name for name in kinds if name not in summary.kinds]:
            notes.append(f"{quoted(file.name, 200)} has no {listing(lacking, 4)}, which is missing in its rows.")
            break

    rows = sum(sum(summary.chunk_rows) for summary in summaries)
    if not rows:
        raise InvalidInputError(f"{quoted(files[0].name, 200)} has a header but no rows")
    readings = list({summary.reading.model_dump_json(): summary.reading for summary in summaries}.values())
    for name in options.kinds:
        find_column(name, list(kinds), "the name", readings)
    columns = [
        ColumnInfo(name=name, kind=kind or "numeric", missing=rows - sum(one.present.get(name, 0) for one in summaries))
        for name, kind in kinds.items()
    ]
    return Schema(
        rows=rows, columns=columns, files=len(files), readings=readings, notes=list(dict.fromkeys(notes))[:50]
    )


def _conflict(one: Kind | None, other: Kind | None) -> bool:
    return bool(one and other and one != other and not {one, other} <= set(TEXT_KINDS))


def _override(name: str) -> str:
    return f"settle it with --kind, such as --kind {quoted(name + '=categorical')}"
