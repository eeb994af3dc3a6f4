"""Lists, reads and writes the files behind `s3://` and the other URIs that fsspec knows."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from shardfit.errors import ShardfitError, quoted
from shardfit.formats.io.locations import FileStatus, StorageError, fixed_prefix

_Details = dict[str, Any]  # what fsspec says of a file

_BLOCK_BYTES = 4 << 20
# Each file system has its own words for what changes when a file is written.
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "last_modified", "mtime", "modify", "created")


class _RemoteFile(io.RawIOBase):
    """Turns the errors of reading into ours. Other errors, of whoever holds the file open, stay as they are."""

    def __init__(self, uri: str, file: Any) -> None:
        self._uri = uri
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        with _translating_errors(self._uri):
            return bytes(self._file.read(size))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _translating_errors(self._uri):
            self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._file.tell())


def find_remote(uri: str) -> dict[str, FileStatus]:
    """Return the files that a URI names, by their own URIs. A folder's are found at any depth."""
    base = fixed_prefix(uri)
    with _translating_errors(uri):
        system, path = _connect(uri)
        try:
            matched = system.glob(path, detail=True) if base != uri else {path: _look_up(system, path)}
        except FileNotFoundError:
            return {}
        found: dict[str, _Details] = {}
        for name, details in matched.items():
            # In an object store, an empty object may stand for the folder of the same name.
            may_be_folder = details["type"] == "directory" or details["size"] == 0
            inside = system.find(name, detail=True) if may_be_folder else {}
            found |= inside or ({} if details["type"] == "directory" else {name: details})
        base_path = _connect(base)[1].rstrip("/")
    return {
        _as_uri(name, base, base_path): _status_of(details) for name, details in found.items() if not name.endswith("/")
    }


def list_remote(folder: str) -> list[str]:
    """Return the names of what is directly in a folder."""
    with _translating_errors(folder):
        system, path = _connect(folder)
        inside = [name.rstrip("/") for name in system.ls(path, detail=False)]
    return [name.rpartition("/")[2] for name in inside if name != path.rstrip("/")]


def describe_remote(uri: str) -> FileStatus | None:
    """Return a file's size and stamp, or None if there is no such file."""
    with _translating_errors(uri), suppress(FileNotFoundError):
        return _status_of(_look_up(*_connect(uri)))
    return None


@contextmanager
def open_remote(uri: str) -> Iterator[BinaryIO]:
    with _translating_errors(uri):
        system, path = _connect(uri)
        file = system.open(path, "rb", block_size=_BLOCK_BYTES)
    with file:
        yield cast(BinaryIO, _RemoteFile(uri, file))


@contextmanager
def create_remote(uri: str) -> Iterator[BinaryIO]:
    """Yield a file to write, which appears once it is whole."""
    with _translating_errors(uri, "write"):
        system, path = _connect(uri)
        file = system.open(path, "wb", autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            with suppress(Exception):
                file.discard()
            raise
        file.commit()


def remove_remote(uris: Iterable[str]) -> None:
    for uri in uris:
        with _translating_errors(uri, "delete"), suppress(FileNotFoundError):
            system, path = _connect(uri)
            system.rm_file(path)


def _connect(uri: str) -> tuple[Any, str]:
    """Return a URI's file system, without any listings that it has cached, and the URI's path in it."""
    import fsspec

    system, path = fsspec.url_to_fs(uri)
    system.invalidate_cache()
    return system, path


def _look_up(system: Any, path: str) -> _Details:
    try:
        return cast(_Details, system.info(path))
    except FileNotFoundError:
        raise
    except OSError:
        # S3 answers HEAD with a bare status. Its answer to GET gives the cause, such as an expired token.
        system.cat_file(path, start=0, end=1)
        raise


def _status_of(details: _Details) -> FileStatus:
    return FileStatus(details["size"], next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), ""))


def _as_uri(path: str, base: str, base_path: str) -> str:
    """Return the URI of a path at or under `base`. fsspec's paths lack the protocol, and often a host or account."""
    below = path.removeprefix(base_path).lstrip("/")
    return f"{base.removesuffix('/')}/{below}" if below else base.rstrip("/")


@contextmanager
def _translating_errors(uri: str, verb: str = "read") -> Iterator[None]:
    """Turn whatever a file system raises into a StorageError that names the URI."""
    try:
        yield
    except ShardfitError:
        raise
    except Exception as error:  # each file system raises its own client's errors
        lacks_s3 = isinstance(error, ImportError) and uri.startswith("s3")
        reason = "install shardfit[s3]" if lacks_s3 else str(error) or type(error).__name__
        raise StorageError(f"cannot {verb} {quoted(uri, 200)}: {reason}") from None
