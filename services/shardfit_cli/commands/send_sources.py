"""What `shardfit send` reads: Vowpal Wabbit's text as it is, and any other format as rows."""

import codecs
import io
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import orjson

from shardfit.client.streams.sender import row_block
from shardfit.client.streams.window import BATCH_BYTES, ExampleBlock
from shardfit.errors import InvalidInputError, TooLargeError, quoted
from shardfit.formats.cells.categories import SpellingCollector
from shardfit.formats.cells.names import find_column, find_label_name
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.byte_ranges import MAX_RECORD_BYTES, lines_end
from shardfit.formats.io.decompress import open_stream
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.reading import Parsed, naming
from shardfit.formats.schema.unify import summarize
from shardfit.formats.schema.value_counts import ValueCounter
from shardfit.messages.codec import ARROW, encode
from shardfit.messages.datasets import TEXT_KINDS, ReadOptions
from shardfit.messages.jobs import TrainingSpec
from shardfit.messages.models import NamedColumn
from shardfit.messages.rows import Rows, as_text
from shardfit.messages.streams import StreamInfo, StreamSettings
from shardfit.scoring.inputs import InputSchema
from shardfit.training.planning.plan import find_label, read_settings
from shardfit.training.planning.rules import choose_rules
from shardfit.util.progress import tell


def read_pipe(path: str, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    """Each line as soon as it is whole."""
    with io.FileIO(sys.stdin.fileno(), closefd=False) if path == "-" else io.FileIO(path) as pipe:
        yield from _read_lines(pipe.read, f"{'standard input' if path == '-' else quoted(path)}, line", options, batch)


def _read_lines(read: Callable[[int], bytes], source: str, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    """Each is one of Vowpal Wabbit's, or a JSON object."""
    for block in _cut_lines(read, source, options, batch):
        if options.format == "vw" or b"{" not in block.content:
            yield block
            continue
        for number, line in enumerate(block.content.splitlines(keepends=True), block.first):
            if not line.lstrip().startswith(b"{"):
                yield from [ExampleBlock("vw", line, 1, source, number)] if line.strip() else []
                continue
            try:
                yield row_block(orjson.loads(line), source, number)
            except orjson.JSONDecodeError as error:
                raise InvalidInputError(f"{source} {number}: not valid JSON: {error.msg}") from None


def read_text(file: SourceFile, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    source = f"{quoted(file.name, 200)}, line"
    with open_stream(file, options.encoding) as stream:

        def read(size: int) -> bytes:
            with naming(file, options.encoding):
                return stream.read(size)

        yield from _read_lines(read, source, options, batch)


def _cut_lines(read: Callable[[int], bytes], source: str, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    """Runs of whole lines, each ending in LF. `read` may give less than it is asked for."""
    rest, number, has_ended = b"", 1, False
    while not has_ended:
        block = read(BATCH_BYTES)
        text, has_ended = rest + (block or b"\n" * bool(rest)), not block
        text = text.removeprefix(codecs.BOM_UTF8) if number == 1 else text
        end = lines_end(text)
        rest = text[end:]
        if b"\r" in text:
            text = text[:end].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        starts = [0, *(np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1).tolist()]
        for line in range(max(0, (options.skip_lines or 0) + 1 - number), len(starts) - 1, batch):
            count = min(batch, len(starts) - 1 - line)
            yield ExampleBlock("vw", text[starts[line] : starts[line + count]], count, source, number + line)
        number += len(starts) - 1
        if len(rest) > MAX_RECORD_BYTES:
            raise TooLargeError(f"{source} {number}: it is over {MAX_RECORD_BYTES >> 20} MiB long")


def read_rows(
    file: SourceFile, options: ReadOptions, stream: StreamInfo, learn: bool, batch: int
) -> Iterator[ExampleBlock]:
    task, source = stream.task, f"{quoted(file.name, 200)}, row"
    beside = [task.label, *([NamedColumn(name=stream.weight, kind="numeric")] if stream.weight else [])]
    told: set[str] = set()
    input_schema = InputSchema(task=task, inputs=task.features, also=beside if learn else [], optional=beside)
    for rows, notes in input_schema.batches([file], options):
        for note in sorted(set(notes) - told):
            tell(f"note: {note}")
        told.update(notes)
        step = min(batch, max(1, rows.count // 4))  # a part of a file can make more bytes than a batch takes
        for start in range(0, rows.count, step):
            some = Rows.take(rows, slice(start, start + step))
            yield ExampleBlock("arrow", bytes(encode(some, ARROW)), some.count, source, int(rows.row_ids[start]) + 1)


def describe_table(
    files: list[SourceFile], options: ReadOptions, asked: StreamSettings, ignore: Sequence[str]
) -> dict[str, object]:
    """The settings of a new stream for these rows. They are all read first, so that no kind or class comes late."""
    counter = ValueCounter()
    collectors = defaultdict[str, SpellingCollector](SpellingCollector)

    def see(parsed: Parsed) -> None:
        if label := find_label_name(asked.label, parsed.chunk.names, [parsed.part.reading]):
            counter.add(parsed.chunk.rows.column(label))
        for name, kind in parsed.chunk.kinds.items():
            if kind == "categorical":
                collectors[name].add(as_text(parsed.chunk.rows.columns[name]))

    kinds = dict.fromkeys(ignore, "text") | options.kinds
    schema = summarize(files, ReadSettings(options=options.model_copy(update={"kinds": kinds})), see)
    label, names = find_label(asked.label, schema), [column.name for column in schema.columns]
    weight = asked.weight and find_column(asked.weight, names, "weight", schema.readings)
    left_out = {label.name, weight, *(find_column(name, names, "ignored column") for name in ignore)}
    counts, classes = counter.result(label.kind).counts, asked.classes
    wanted = read_settings(TrainingSpec(learner=asked.learner, params=asked.params)).asked_task()
    is_plain = counts is not None and (counts.keys() <= {"0", "1"} or counts.keys() <= {"-1", "1"})
    has_classes = label.kind in (*TEXT_KINDS, "boolean") or (
        wanted and wanted.kind == "classification" and not is_plain
    )
    if classes is None and has_classes:
        if counts is None or len(counts) < 2:
            raise InvalidInputError(f"label {quoted(label.name)} has too few or too many values: give --classes")
        classes = list(counts)
    columns = {column.name: column.kind for column in schema.columns if column.name not in left_out}
    if not columns:
        raise InvalidInputError(f"nothing to learn from: no column is left beside the label {quoted(label.name)}")
    for note in schema.notes:
        tell(f"note: {note}")
    spellings = {name: found for name, collector in collectors.items() if (found := collector.result()) is not None}
    features = [NamedColumn(name=name, kind=kind) for name, kind in columns.items()]
    rules = choose_rules(features, label.name, list(counts or ()), schema, spellings)
    return {"label": label.name, "weight": weight, "classes": classes, "columns": columns, "rules": rules}
