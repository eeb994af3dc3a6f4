"""`shardfit inspect`, which needs no cluster and keeps no rows."""

from shardfit.errors import quoted
from shardfit.formats.cells.names import find_label_name, match_names
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import list_files
from shardfit.formats.reading import Parsed
from shardfit.formats.schema.unify import summarize
from shardfit.formats.schema.value_counts import ValueCounter
from shardfit.formats.where.filter import Where
from shardfit.messages.datasets import TEXT_KINDS, ColumnInfo, Reading, ReadOptions, Schema
from shardfit.util.progress import progress_bar
from shardfit_cli.output import print_json, print_table

_MAX_NUMBERED_CLASSES = 100


def print_inspection(data: str, label: str | None, options: ReadOptions, where: Where | None, as_json: bool) -> None:
    files, counter = list_files([data]), ValueCounter()
    with progress_bar("reading", transient=True) as show:

        def seen(parsed: Parsed) -> None:
            columns = parsed.chunk.rows.columns
            for name in match_names([label or "label"], list(columns)).values():
                counter.add(columns[name])
            show(parsed.progress, "")

        schema = summarize(files, ReadSettings(options=options), seen, where)
    columns = {column.name: column for column in schema.columns}
    label = find_label_name(label, list(columns), schema.readings)
    classes = _classes(counter, columns[label]) if label else {}
    if as_json:
        print_json(schema.model_dump(exclude_none=True) | {"label": label, "classes": classes})
        return
    _print_schema(schema)
    if classes:
        labelled = sum(classes.values())
        print(f"\nClasses of {quoted(label)}:")
        print_table([[name, f"{rows:,}", f"{rows / labelled:.1%}"] for name, rows in classes.items()])
    elif label:
        print(f"\n{quoted(label)} has too many different values, or none, to be classes.")


def _classes(counter: ValueCounter, label: ColumnInfo) -> dict[str, int]:
    """Numbers are classes if they are two, or a few whole ones."""
    counts = counter.result(label.kind).counts or {}
    numbered = len(counts) <= _MAX_NUMBERED_CLASSES and all(name.lstrip("-").isdigit() for name in counts)
    return counts if label.kind in TEXT_KINDS or len(counts) <= 2 or numbered else {}


def _print_schema(schema: Schema) -> None:
    print(f"{schema.rows:,} rows and {len(schema.columns):,} columns in {schema.files:,} file(s)")
    for reading in schema.readings:
        print(f"Read as {_describe_reading(reading)}")
    for note in schema.notes:
        print(note)
    print()
    rows = [[column.name, _describe_kind(column), f"{column.missing:,}"] for column in schema.columns]
    print_table([["column", "kind", "missing"], *rows])


def _describe_reading(reading: Reading) -> str:
    facts = [reading.format, reading.compression, reading.encoding]
    if reading.format == "csv":
        facts += [f"separator {reading.separator!r}", f"decimal mark {reading.decimal!r}"]
        facts.append("with a header" if reading.header else "with no header")
    return ", ".join(fact for fact in facts if fact)


def _describe_kind(column: ColumnInfo) -> str:
    entries = "" if column.entries is None else f", {column.entries:,} entries"
    indices = column.indices
    return (
        column.kind + entries + (f", indices {indices.base} to {indices.base + indices.width - 1}" if indices else "")
    )
