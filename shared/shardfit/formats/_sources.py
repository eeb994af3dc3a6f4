"""From files, folders, globs and URIs to a list of files."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from shardfit._errors import InvalidInputError, TooLargeError, quoted
from shardfit.messages._codec import Message

MAX_FILES = 100_000

Permit = Callable[[str], None]  # raises unless a path may be read


class SourceFile(Message):
    location: str
    name: str
    """What messages call it. Its ending hints at its format."""
    size: int
    stamp: str
    """Changes whenever the file is written."""

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with Path(self.location).open("rb") as file:
            yield file


def describe_file(path: Path, name: str) -> SourceFile:
    status = path.stat()
    # ctime, because copying tools restore mtime.
    stamp = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return SourceFile(location=str(path.resolve()), name=name, size=status.st_size, stamp=stamp)


def list_files(sources: Iterable[str], permit: Permit = lambda location: None) -> list[SourceFile]:
    """Each source's files in name order, without the markers and checksums that Hadoop and Spark leave."""
    files: list[SourceFile] = []
    for source in sources:
        before = len(files)
        try:
            for path in _expand(source, permit):
                permit(str(path))
                files.append(describe_file(path, str(path)))
                if len(files) > MAX_FILES:
                    raise TooLargeError(f"a data set can have at most {MAX_FILES:,} files")
        except OSError as error:
            raise InvalidInputError(f"cannot read {quoted(error.filename or source, 200)}: {error.strerror}") from None
        if len(files) == before:
            raise InvalidInputError(f"no data file found at {quoted(source, 200)}")
    return files


def fixed_part(source: str) -> str:
    """The folder or file that a source stays within, whatever its wildcards match."""
    if os.path.lexists(source) or not glob.has_magic(source):
        return source
    path = Path(source)
    return str(next(parent for parent in path.parents if not glob.has_magic(str(parent)) or parent.exists()))


def _expand(source: str, permit: Permit) -> Iterator[Path]:
    if not source or "\0" in source:
        raise InvalidInputError(f"{quoted(source)} is not a path")
    base = fixed_part(source)
    permit(base)
    paths = [Path(source)]
    if base != source:
        found = Path(base).glob(str(Path(source).relative_to(base)))
        paths = sorted(path for path in found if not _is_hidden(path.relative_to(base).as_posix()))
    for path in paths:
        permit(str(path))
        if path.is_dir():
            yield from _walk(path, permit)
        elif path.is_file() or not path.exists():
            yield path
        else:
            raise InvalidInputError(f"{quoted(source, 200)} is a pipe or a device: save the data to a file first")


def _walk(folder: Path, permit: Permit) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _is_hidden(path.name):
            continue
        permit(str(path))
        if not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            yield from _walk(path, permit)


def _is_hidden(relative: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in PurePosixPath(relative).parts)
