"""Read files and pipes as blocks of at most `batch` examples: lines of text as they are, and tables as Arrow rows."""

import codecs
import io
import sys
from collections.abc import Callable, Iterator

import numpy as np
import orjson

from shardfit.client.streams.rows import row_block
from shardfit.client.streams.window import BATCH_BYTES, ExampleBlock
from shardfit.errors import InvalidInputError, TooLargeError, quoted
from shardfit.formats.io.byte_ranges import MAX_RECORD_BYTES, count_line_ends, lines_end
from shardfit.formats.io.decompress import compression_of, open_stream
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.reading import find_format, naming_errors
from shardfit.messages.codec import ARROW, encode
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.models import NamedColumn
from shardfit.messages.rows import Rows
from shardfit.messages.streams import StreamInfo
from shardfit.util.progress import tell


def read_files(
    files: list[SourceFile], options: ReadOptions, stream: StreamInfo, learn: bool, batch: int
) -> Iterator[ExampleBlock]:
    """Yield the examples in each file. JSON Lines is read as a table only if the stream has fixed columns."""
    for file in files:
        format = find_format(file, options)
        if format == "vw" or (format == "jsonl" and not stream.task.is_table):
            yield from _read_text(file, options.model_copy(update={"format": format}), batch)
        else:
            yield from _read_rows(file, options, stream, learn, batch)


def read_pipe(path: str, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    """Yield the examples in a named pipe, or for "-" in standard input, each as soon as its line is whole."""
    name = "standard input" if path == "-" else quoted(path)
    with io.FileIO(sys.stdin.fileno(), closefd=False) if path == "-" else io.FileIO(path) as pipe:
        first = [pipe.read(BATCH_BYTES)]
        if compression := compression_of(first[0] or b""):
            raise InvalidInputError(f"{name} is compressed with {compression}: unpack it, or give it as a file")
        yield from _read_lines(lambda size: first.pop() if first else pipe.read(size), f"{name}, line", options, batch)


def _read_lines(read: Callable[[int], bytes], source: str, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    """Yield the examples in a text, each of whose lines is in Vowpal Wabbit's format or is a JSON object."""
    for block in _cut_lines(read, source, options, batch):
        if options.format == "vw" or b"{" not in block.content:
            yield block
            continue
        for number, line in enumerate(block.content.splitlines(keepends=True), block.first):
            if not line.lstrip().startswith(b"{"):
                if line.strip():
                    yield ExampleBlock("vw", line, 1, source, number)
                continue
            try:
                yield row_block(orjson.loads(line), source, number)
            except orjson.JSONDecodeError as error:
                raise InvalidInputError(f"{source} {number}: not valid JSON: {error.msg}") from None


def _read_text(file: SourceFile, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    source = f"{quoted(file.name, 200)}, line"
    with open_stream(file, options.encoding) as stream:

        def read(size: int) -> bytes:
            with naming_errors(file, options.encoding):
                return stream.read(size)

        yield from _read_lines(read, source, options, batch)


def _cut_lines(read: Callable[[int], bytes], source: str, options: ReadOptions, batch: int) -> Iterator[ExampleBlock]:
    """Yield runs of whole lines, each line ending in LF. `read` may return fewer bytes than it is asked for."""
    rest = b""  # a line that is not whole yet
    number = 1  # of that line
    has_ended = False
    while not has_ended:
        received = read(BATCH_BYTES)
        has_ended = not received
        if has_ended and rest:
            received = b"\n"
        text, rest = _take_lines(rest, received or b"")
        if number == 1:
            text = text.removeprefix(codecs.BOM_UTF8)
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = count_line_ends(text)
        skipped = max(0, (options.skip_lines or 0) + 1 - number)
        if 0 < lines <= batch and not skipped:
            yield ExampleBlock("vw", text, lines, source, number)
        else:
            starts = [0, *(np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1).tolist()]
            for line in range(skipped, lines, batch):
                count = min(batch, lines - line)
                yield ExampleBlock("vw", text[starts[line] : starts[line + count]], count, source, number + line)
        number += lines
        if len(rest) > MAX_RECORD_BYTES:
            raise TooLargeError(f"{source} {number}: it is over {MAX_RECORD_BYTES >> 20} MiB long")


def _take_lines(rest: bytes, received: bytes) -> tuple[bytes, bytes]:
    """Return the whole lines that the two make together, and what follows those."""
    if end := lines_end(received):
        return b"".join([rest, memoryview(received)[:end]]), received[end:]  # with only one copy
    text = rest + received
    end = lines_end(text)
    return text[:end], text[end:]


def _read_rows(
    file: SourceFile, options: ReadOptions, stream: StreamInfo, learn: bool, batch: int
) -> Iterator[ExampleBlock]:
    """Yield a table's rows as Arrow, with the stream's columns. The label and the weight are needed only to learn."""
    from shardfit.scoring.inputs import InputSchema  # slow to import, and text does not need it

    task = stream.task
    source = f"{quoted(file.name, 200)}, row"
    targets = [task.label]
    if stream.weight:
        targets.append(NamedColumn(name=stream.weight, kind="numeric"))
    told: set[str] = set()
    input_schema = InputSchema(task=task, inputs=task.features, also=targets if learn else [], optional=targets)
    for rows, notes in input_schema.batches([file], options):
        for note in sorted(set(notes) - told):
            tell(f"note: {note}")
        told.update(notes)
        step = min(batch, max(1, rows.count // 4))  # a part of a file can make more bytes than a batch takes
        for start in range(0, rows.count, step):
            some = Rows.take(rows, slice(start, start + step))
            yield ExampleBlock("arrow", bytes(encode(some, ARROW)), some.count, source, int(rows.row_ids[start]) + 1)
