"""Choose the settings of a new stream from the table that it will learn."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.cells.categories import SpellingCollector
from shardfit.formats.cells.names import find_column, find_label_name
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.reading import ParsedPart
from shardfit.formats.schema.unify import summarize
from shardfit.formats.schema.value_counts import ValueCounter
from shardfit.messages.datasets import TEXT_KINDS, ColumnInfo, ReadOptions
from shardfit.messages.jobs import TrainingSpec
from shardfit.messages.models import NamedColumn
from shardfit.messages.rows import as_text
from shardfit.messages.streams import StreamSettings
from shardfit.training.planning.plan import find_label, read_settings
from shardfit.training.planning.rules import choose_rules
from shardfit.util.progress import tell


def describe_table(
    files: list[SourceFile], options: ReadOptions, asked: StreamSettings, ignore: Sequence[str]
) -> dict[str, object]:
    """Return the fields of `StreamSettings` that a table decides. It reads all rows, so no kind or class comes late."""
    counter = ValueCounter()
    collectors = defaultdict[str, SpellingCollector](SpellingCollector)

    def count_values(parsed: ParsedPart) -> None:
        if label := find_label_name(asked.label, parsed.chunk.names, [parsed.part.reading]):
            counter.add(parsed.chunk.rows.column(label))
        for name, kind in parsed.chunk.kinds.items():
            if kind == "categorical":
                collectors[name].add(as_text(parsed.chunk.rows.columns[name]))

    kinds = dict.fromkeys(ignore, "text") | options.kinds
    schema = summarize(files, ReadSettings(options=options.model_copy(update={"kinds": kinds})), count_values)
    label = find_label(asked.label, schema)
    names = [column.name for column in schema.columns]
    weight = asked.weight and find_column(asked.weight, names, "weight", schema.readings)
    left_out = {label.name, weight, *(find_column(name, names, "ignored column") for name in ignore)}
    counts = counter.result(label.kind).counts
    classes = _choose_classes(asked, label, counts)
    columns = {column.name: column.kind for column in schema.columns if column.name not in left_out}
    if not columns:
        raise InvalidInputError(f"nothing to learn from: no column is left beside the label {quoted(label.name)}")
    for note in schema.notes:
        tell(f"note: {note}")
    collected = {name: collector.result() for name, collector in collectors.items()}
    spellings = {name: found for name, found in collected.items() if found is not None}
    features = [NamedColumn(name=name, kind=kind) for name, kind in columns.items()]
    rules = choose_rules(features, label.name, list(counts or ()), schema, spellings)
    return {"label": label.name, "weight": weight, "classes": classes, "columns": columns, "rules": rules}


def _choose_classes(
    asked: StreamSettings, label: ColumnInfo, counts: Mapping[str, int] | None
) -> int | list[str] | None:
    """Return the stream's classes, or None for a numeric label. `counts` is None if the label has too many values."""
    task = read_settings(TrainingSpec(learner=asked.learner, params=asked.params)).asked_task()
    if asked.classes is not None:
        return asked.classes
    is_named = label.kind in (*TEXT_KINDS, "boolean")
    is_classification = task is not None and task.kind == "classification"
    is_plain_binary = counts is not None and (counts.keys() <= {"0", "1"} or counts.keys() <= {"-1", "1"})
    if not (is_named or (is_classification and not is_plain_binary)):
        return None
    if counts is None or len(counts) < 2:
        raise InvalidInputError(f"label {quoted(label.name)} has too few or too many values: give --classes")
    return list(counts)
