"""Opens, describes and lists any location, by handing it to the storage that its form calls for."""

import hashlib
import io
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from shardfit.errors import TooLargeError, quoted
from shardfit.formats.io.expansion_limit import READING_ERRORS, check_expansion
from shardfit.formats.io.locations import ArchiveMember, FileStatus, cannot_read, is_http, is_uri, parse_member
from shardfit.formats.io.remote import describe_remote, list_remote, open_remote

DIGEST_PREFIX = "sha256:"  # begins a stamp that is made from the content

_MAX_MEASURED_BYTES = 64 << 30
_BUFFER_BYTES = 1 << 16


def open_location(location: str, size: int | None = None) -> AbstractContextManager[BinaryIO]:
    """Open a file for reading and seeking. `size` is its length, if that is known."""
    if member := parse_member(location):
        return _open_member(member)
    if is_http(location):
        from shardfit.formats.io.http import HttpFile

        return io.BufferedReader(HttpFile(location, size), _BUFFER_BYTES)
    return open_remote(location) if is_uri(location) else Path(location).open("rb")


def describe(location: str) -> FileStatus | None:
    """Return what a file's storage says of it, or None if there is no such file. A member has its archive's status."""
    if member := parse_member(location):
        return describe(member.archive)
    if is_http(location):
        from shardfit.formats.io.http import HttpFile

        with HttpFile(location) as file:
            return file.status
    if is_uri(location):
        return describe_remote(location)
    with suppress(FileNotFoundError, NotADirectoryError):
        status = Path(location).stat()
        # ctime, because copying tools restore mtime.
        return FileStatus(status.st_size, f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}")
    return None


def list_folder(folder: str) -> list[str]:
    """Return the names of what is directly in a folder."""
    return list_remote(folder) if is_uri(folder) else [path.name for path in Path(folder).iterdir()]


def measure(location: str, size: int | None) -> tuple[int, str]:
    """Read a whole file, and return its size and a stamp made from its content."""
    digest = hashlib.sha256()
    with open_location(location, size) as file:
        while piece := file.read(_BUFFER_BYTES):
            digest.update(piece)
            if size is None and file.tell() > _MAX_MEASURED_BYTES:
                raise TooLargeError(
                    f"{quoted(location, 200)} has no stated size, and goes on past {_MAX_MEASURED_BYTES >> 30} GiB"
                )
        return file.tell(), DIGEST_PREFIX + digest.hexdigest()


def list_members(protocol: str, archive: str) -> Iterator[tuple[str, int]]:
    """Yield the path and the unpacked size of each file in a zip or a tar archive."""
    with open_location(archive) as raw, _unpacking(archive):
        packed = raw.seek(0, io.SEEK_END)
        raw.seek(0)
        unpacked = 0
        with _open_archive(protocol, raw) as opened:
            for path, size, _ in _members(opened):
                unpacked += size
                check_expansion(unpacked, packed)
                yield path, size


@contextmanager
def _open_member(member: ArchiveMember) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        raw = stack.enter_context(open_location(member.archive))
        with _unpacking(member.archive):
            opened = _open_archive(member.protocol, raw)
            stack.callback(opened.close)
            stored_as = next((name for path, _, name in _members(opened) if path == member.path), None)
            if stored_as is None:
                raise cannot_read(member.archive, f"it holds no {quoted(member.path, 200)}")
            content = opened.open(stored_as) if isinstance(opened, zipfile.ZipFile) else opened.extractfile(stored_as)
        yield stack.enter_context(cast(BinaryIO, content))


def _open_archive(protocol: str, raw: BinaryIO) -> zipfile.ZipFile | tarfile.TarFile:
    return zipfile.ZipFile(raw) if protocol == "zip" else tarfile.open(fileobj=raw)


def _members(archive: zipfile.ZipFile | tarfile.TarFile) -> Iterator[tuple[str, int, str]]:
    """Yield each file's path, its size, and the name that the archive stores it under."""
    if isinstance(archive, zipfile.ZipFile):
        files = ((one.filename, one.file_size) for one in archive.infolist() if not one.is_dir())
    else:
        files = ((one.name, one.size) for one in archive if one.isfile())
    for name, size in files:
        yield name.removeprefix("./").lstrip("/"), size, name


@contextmanager
def _unpacking(archive: str) -> Iterator[None]:
    """Turn the errors of reading an archive into ones that name it."""
    try:
        yield
    except TooLargeError as error:
        raise TooLargeError(f"{quoted(archive, 200)}: {error}") from None
    except RuntimeError as error:  # zipfile's word for a missing password or an unknown method
        raise cannot_read(archive, "it is encrypted" if "encrypted" in str(error) else error) from None
    except READING_ERRORS as error:
        raise cannot_read(archive, error) from None
