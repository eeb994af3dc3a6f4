"""`shardfit inspect`, which needs no cluster and keeps no rows."""

from typing import TYPE_CHECKING

from shardfit.errors import quoted
from shardfit.messages.datasets import TEXT_KINDS, ColumnInfo, Reading, ReadOptions, Schema
from shardfit.util.progress import progress_bar
from shardfit_cli.flags import AsJson, Condition, Data, Label
from shardfit_cli.output import print_json, print_table
from shardfit_cli.read_flags import with_read_flags

if TYPE_CHECKING:
    from shardfit.formats.schema.value_counts import ValueCounter

_MAX_NUMBERED_CLASSES = 100


@with_read_flags
def inspect(
    data: Data, label: Label = None, where: Condition = None, as_json: AsJson = False, *, options: ReadOptions
) -> None:
    """Show how data is read: its columns, their kinds, what is missing, and the label's classes."""
    from shardfit.formats.cells.names import find_label_name, match_names
    from shardfit.formats.chunks import ReadSettings
    from shardfit.formats.io.sources import list_files
    from shardfit.formats.reading import ParsedPart
    from shardfit.formats.schema.unify import summarize
    from shardfit.formats.schema.value_counts import ValueCounter
    from shardfit.formats.where.filter import read_where

    condition = read_where(where, "--where")
    files = list_files([data])
    counter = ValueCounter()
    with progress_bar("reading", transient=True) as show:

        def count_labels(parsed: ParsedPart) -> None:
            columns = parsed.chunk.rows.columns
            for name in match_names([label or "label"], list(columns)).values():
                counter.add(columns[name])
            show(parsed.progress, "")

        schema = summarize(files, ReadSettings(options=options), count_labels, condition)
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


def _classes(counter: "ValueCounter", label: ColumnInfo) -> dict[str, int]:
    """Return the rows in each class. A numeric label has classes only if it has two values, or a few whole ones."""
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
    facts: list[str] = [column.kind]
    if column.entries is not None:
        facts.append(f"{column.entries:,} entries")
    if column.indices:
        facts.append(f"indices {column.indices.base} to {column.indices.base + column.indices.width - 1}")
    return ", ".join(facts)
