"""Reads files of any format: picks each file's reader, and parses the parts in parallel."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import pyarrow as pa

from shardfit.errors import InvalidInputError, ShardfitError, error_for_status, quoted
from shardfit.formats.cells.names import match_names
from shardfit.formats.chunks import Chunk, Part, ReadSettings
from shardfit.formats.detect import detect_format
from shardfit.formats.io.byte_ranges import LineError
from shardfit.formats.io.expansion_limit import READING_ERRORS
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.locations import StorageError
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.arrow import read_arrow, read_orc
from shardfit.formats.readers.csv import read_delimited
from shardfit.formats.readers.hive_partitions import add_folder_columns
from shardfit.formats.readers.json_lines import JsonParser
from shardfit.formats.readers.lines import read_lines
from shardfit.formats.readers.parquet import read_parquet
from shardfit.formats.readers.xlsx import read_xlsx
from shardfit.messages.datasets import FileOptions, Format
from shardfit.messages.rows import NumberColumn, TextColumn
from shardfit.util.resources import count_cores

_MAX_THREADS = 8  # one thread cuts the parts, and cannot feed more


@dataclass(frozen=True)
class ParsedPart:
    """A part of a file, and the chunk of rows that was parsed from it."""

    position: int  # of its file among those that are read
    part: Part
    chunk: Chunk
    progress: float  # the share of all the files' bytes up to its end


def parse_files(files: Sequence[SourceFile], settings: ReadSettings) -> Generator[ParsedPart, None, None]:
    """Yield the files' chunks in order, at least one for each file.

    Only a few parts are read ahead, so memory does not grow with the data.
    """
    threads = min(count_cores(), _MAX_THREADS)
    bytes_before = [0, *accumulate(file.size for file in files)]
    ahead: deque[tuple[int, Part, Future[Chunk]]] = deque()

    def oldest() -> ParsedPart:
        position, part, parsing = ahead.popleft()
        with naming_errors(files[position], settings.options.encoding):
            chunk = parsing.result()
        return ParsedPart(position, part, chunk, min(1.0, (bytes_before[position] + part.consumed) / bytes_before[-1]))

    with ThreadPoolExecutor(threads, "parse") as pool:
        for position, file in enumerate(files):
            for part in _parts(file, settings):
                ahead.append((position, part, pool.submit(_parse, part, file, settings)))
                while sum(one.scale for _, one, _ in ahead) > 2 * threads:
                    yield oldest()
        while ahead:
            yield oldest()


def files_with_content(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the files that are not empty, since Spark leaves empty ones among the others. One must be left."""
    if not any(file.size for file in files):
        raise InvalidInputError(f"{quoted(files[0].name, 200)} is empty")
    return [file for file in files if file.size]


def find_format(file: SourceFile, options: FileOptions) -> Format:
    with naming_errors(file, options.encoding):
        return "parquet" if isinstance(file, InMemoryTable) else detect_format(file, options)


def _parts(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    """Yield a file's parts, not yet parsed, from the reader of its format."""
    format = find_format(file, settings.options)
    with naming_errors(file, settings.options.encoding):
        match format:
            case "csv":
                yield from read_delimited(file, settings)
            case "parquet":
                yield from read_parquet(file, settings)
            case "arrow":
                yield from read_arrow(file, settings)
            case "orc":
                yield from read_orc(file, settings)
            case "xlsx":
                yield from read_xlsx(file, settings)
            case "jsonl":
                yield from read_lines(file, settings, "jsonl", partial(JsonParser, settings))
            case "libsvm":
                from shardfit.formats.readers.libsvm import parse_libsvm

                yield from read_lines(file, settings, "libsvm", lambda head: parse_libsvm)
            case "vw":
                from shardfit.formats.readers.vw import parse_vw

                yield from read_lines(file, settings, "vw", lambda head: parse_vw)


def _parse(part: Part, file: SourceFile, settings: ReadSettings) -> Chunk:
    """Parse a part, and add what its reader leaves out: a sparse format's kept columns, and folder columns."""
    chunk = part.parse()
    if part.reading.format in ("libsvm", "vw"):
        for name, own in match_names(settings.keep, list(chunk.kinds)).items():
            if isinstance(column := chunk.rows.columns[own], TextColumn):
                chunk.kept[name] = pa.array(["", *column.levels]).take(column.codes + 1)
            elif isinstance(column, NumberColumn):
                chunk.kept[name] = pa.array(column.values, pa.float64(), from_pandas=True)
    if settings.options.names and part.reading.format in ("parquet", "arrow", "orc"):
        chunk.notes.append(
            f"--names does not apply to {part.reading.format} files, whose columns keep their own names."
        )
    return add_folder_columns(chunk, file, settings)


@contextmanager
def naming_errors(file: SourceFile, encoding: str) -> Iterator[None]:
    """Turn every failure to read into a one-line error that names the file, and the line where that is known."""
    name = quoted(file.name, 200)
    try:
        yield
    except StorageError:
        raise
    except LineError as error:
        raise error_for_status(error.status)(f"{name}, line {error.line_in(file, encoding)}: {error}") from None
    except ShardfitError as error:
        raise error_for_status(error.status)(f"{name}: {error}") from None
    except UnicodeError:
        raise InvalidInputError(f"{name}: the text is not {encoding}: give its encoding with --encoding") from None
    except READING_ERRORS as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InvalidInputError(f"{name} cannot be read: {reason}") from None
