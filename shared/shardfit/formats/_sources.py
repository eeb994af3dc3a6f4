"""From files, folders, globs and URIs to a list of files."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

from shardfit._errors import InvalidInputError, ShardfitError, TooLargeError, quoted
from shardfit.formats._remote import describe_remote, find_remote, fixed_prefix, is_uri, open_remote, stamp_of
from shardfit.messages._codec import Message

MAX_FILES = 100_000
HEADER_FILE = ".pig_header"  # where Pig and Shifu keep the names of a folder's columns

_MAX_HEADER_BYTES = 1 << 20

Permit = Callable[[str], None]  # raises unless a path or a URI may be read


class SourceFile(Message):
    location: str
    name: str
    """What messages call it. Its ending hints at its format, and its folders may be columns."""
    size: int
    stamp: str
    """Changes whenever the file is written."""
    header: str | None = None
    """The text of the header file beside it."""

    @property
    def header_name(self) -> str:
        return self.name[: max(self.name.rfind("/"), self.name.rfind("\\")) + 1] + HEADER_FILE

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_remote(self.location) if is_uri(self.location) else Path(self.location).open("rb")

    def is_unchanged(self) -> bool:
        with suppress(InvalidInputError, OSError):
            if is_uri(self.location):
                details = describe_remote(self.location)
                return (details["size"], stamp_of(details)) == (self.size, self.stamp)
            now = _describe(Path(self.location))
            return (now.size, now.stamp) == (self.size, self.stamp)
        return False


def list_files(sources: Iterable[str], permit: Permit = lambda location: None) -> list[SourceFile]:
    """Each source's files in name order, without the markers and checksums that Hadoop and Spark leave."""
    files: list[SourceFile] = []
    for source in sources:
        before = len(files)
        try:
            for file in _find(source, permit):
                files.append(file)
                if len(files) > MAX_FILES:
                    raise TooLargeError(f"a data set can have at most {MAX_FILES:,} files")
        except OSError as error:
            raise InvalidInputError(f"cannot read {quoted(error.filename or source, 200)}: {error.strerror}") from None
        if len(files) == before:
            raise InvalidInputError(f"no data file found at {quoted(source, 200)}")
    headers: list[SourceFile] = []
    for name in {file.header_name for file in files if not file.name.startswith(("http:", "https:"))}:
        with suppress(ShardfitError, OSError):  # it is seldom there
            headers += _find(name, permit) if is_uri(name) or os.path.lexists(name) else []
    return with_headers(files, headers)


def with_headers(files: Sequence[SourceFile], headers: Sequence[SourceFile]) -> list[SourceFile]:
    texts = {}
    for header in headers:
        with header.open() as content:
            try:
                texts[header.name] = content.read(_MAX_HEADER_BYTES).decode("utf-8-sig")
            except UnicodeError:
                raise InvalidInputError(f"{quoted(header.name, 200)} is not UTF-8 text") from None
    return [file.model_copy(update={"header": texts.get(file.header_name, file.header)}) for file in files]


def as_path_or_uri(source: str) -> str:
    return url2pathname(urlsplit(source).path) if source.startswith("file://") else source


def fixed_part(source: str) -> str:
    """The folder or file that a source stays within, whatever its wildcards match."""
    if is_uri(source := as_path_or_uri(source)):
        return fixed_prefix(source)
    if os.path.lexists(source) or not glob.has_magic(source):
        return source
    path = Path(source)
    return str(next(parent for parent in path.parents if not glob.has_magic(str(parent)) or parent.exists()))


def _find(source: str, permit: Permit) -> Iterator[SourceFile]:
    if not source or "\0" in source:
        raise InvalidInputError(f"{quoted(source)} is not a path")
    source = as_path_or_uri(source)
    base = fixed_part(source)
    permit(base)
    if not is_uri(source):
        yield from map(_describe, _expand(source, base, permit))
        return
    permit(source)
    for uri, details in sorted(find_remote(source).items(), key=lambda found: found[0].split("/")):
        if not _is_hidden(uri.removeprefix(base)):
            permit(uri)
            if details["size"] is None:
                raise InvalidInputError(f"the server of {quoted(uri, 200)} does not give its size: download it first")
            yield SourceFile(location=uri, name=uri, size=details["size"], stamp=stamp_of(details))


def _describe(path: Path) -> SourceFile:
    status = path.stat()
    # ctime, because copying tools restore mtime.
    stamp = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return SourceFile(location=str(path.resolve()), name=str(path), size=status.st_size, stamp=stamp)


def _expand(source: str, base: str, permit: Permit) -> Iterator[Path]:
    paths = [Path(source)]
    if base != source:
        found = Path(base).glob(str(Path(source).relative_to(base)))
        paths = sorted(path for path in found if not _is_hidden(path.relative_to(base).as_posix()))
    walked = None
    for path in paths:
        permit(str(path))
        if walked and path.is_relative_to(walked):  # ** matches a folder, and then what is in it
            continue
        if path.is_dir():
            yield from _walk(walked := path, permit)
        elif path.is_file() or not path.exists():
            yield path
        else:
            raise InvalidInputError(f"{quoted(source, 200)} is a pipe or a device: save the data to a file first")


def _walk(folder: Path, permit: Permit) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _is_hidden(path.name):
            continue
        permit(str(path))
        if path.is_file() or not path.exists():
            yield path
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            yield from _walk(path, permit)


def _is_hidden(relative: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in PurePosixPath(relative).parts)
