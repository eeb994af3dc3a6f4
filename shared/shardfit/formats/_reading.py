"""The one way in for files: picks each file's reader, and parses parts in parallel, in order."""

import os
import zipfile
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from shardfit._errors import InvalidInputError, ShardfitError, error_for_status, quoted
from shardfit.formats._base import Chunk, Part, Reader, ReadSettings
from shardfit.formats._delimited import read_delimited
from shardfit.formats._parquet import read_parquet
from shardfit.formats._sources import SourceFile
from shardfit.formats._splitting import LineError
from shardfit.formats._streams import open_stream
from shardfit.messages._datasets import Format

_READERS: dict[Format, Reader] = {"csv": read_delimited, "parquet": read_parquet}
_MAX_THREADS = 8  # one thread cuts the parts, and cannot feed more


@dataclass(frozen=True)
class Parsed:
    position: int  # of its file
    part: Part
    chunk: Chunk


def parse_files(files: Sequence[SourceFile], settings: ReadSettings) -> Generator[Parsed, None, None]:
    """At least one chunk of each file. Only a few parts are read ahead, so memory is flat."""
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    ahead: deque[tuple[int, Part, Future[Chunk]]] = deque()

    def oldest() -> Parsed:
        position, part, parsing = ahead.popleft()
        with _naming(files[position], settings):
            return Parsed(position, part, parsing.result())

    with ThreadPoolExecutor(threads, "parse") as pool:
        for position, file in enumerate(files):
            for part in _parts(file, settings):
                ahead.append((position, part, pool.submit(part.parse)))
                if len(ahead) > 2 * threads:
                    yield oldest()
        while ahead:
            yield oldest()


def files_with_content(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Spark leaves empty files among the others."""
    if not any(file.size for file in files):
        raise InvalidInputError(f"{quoted(files[0].name, 200)} is empty")
    return [file for file in files if file.size]


def _parts(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    with _naming(file, settings):
        yield from _READERS[settings.options.format or _recognise(file)](file, settings)


def _recognise(file: SourceFile) -> Format:
    with open_stream(file) as stream:
        head = stream.read(5)
    if head.startswith(b"PAR1") and (head[4:] == b"\x15" or stream.name.endswith(".parquet")):
        if stream.compression:
            raise InvalidInputError("Parquet cannot be read from inside an archive: unpack it first")
        return "parquet"
    return "csv"


@contextmanager
def _naming(file: SourceFile, settings: ReadSettings) -> Iterator[None]:
    """Every failure to read becomes one line that names the file."""
    name, encoding = quoted(file.name, 200), settings.options.encoding
    try:
        yield
    except LineError as error:
        raise error_for_status(error.status)(f"{name}, line {error.line_in(file, encoding)}: {error}") from None
    except ShardfitError as error:
        raise error_for_status(error.status)(f"{name}: {error}") from None
    except UnicodeError:
        raise InvalidInputError(f"{name}: the text is not {encoding}: give its encoding with --encoding") from None
    except (OSError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InvalidInputError(f"{name} cannot be read: {reason}") from None
