"""Files behind `s3://` and the other URIs that fsspec knows."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from shardfit._errors import InvalidInputError, ShardfitError, quoted

Details = dict[str, Any]  # what fsspec says of a file

_BLOCK_BYTES = 4 << 20
# Each file system has its own words for what changes when a file is written.
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "last_modified", "mtime", "modify", "created")


def is_uri(source: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", source) is not None


def fixed_prefix(uri: str) -> str:
    """The folder or file that a URI stays within, whatever its wildcards match."""
    wildcard = re.search(r"[*\[]" if uri.startswith("http") else r"[*\[?]", uri)
    return uri[: uri.rfind("/", 0, wildcard.start()) + 1] if wildcard else uri


def stamp_of(details: Details) -> str:
    return next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), "")


def find_remote(uri: str) -> dict[str, Details]:
    """The files that a URI names, by their own URIs. A folder's are found at any depth."""
    with _reaching(uri):
        system, path = _connect(uri)
        try:
            matched = system.glob(path, detail=True) if fixed_prefix(uri) != uri else {path: system.info(path)}
        except FileNotFoundError:
            return {}
        found: dict[str, Details] = {}
        for name, details in matched.items():
            found |= system.find(name, detail=True) if details["type"] == "directory" else {name: details}
    # fsspec's paths lack the protocol, and for some protocols the host.
    origin = uri.rstrip("/").removesuffix(path.rstrip("/"))
    return {origin + name: details for name, details in found.items() if not name.endswith("/")}


def describe_remote(uri: str) -> Details:
    with _reaching(uri):
        system, path = _connect(uri)
        details: Details = system.info(path)
    return details


@contextmanager
def open_remote(uri: str) -> Iterator[BinaryIO]:
    with _reaching(uri):
        system, path = _connect(uri)
        file = system.open(path, "rb", block_size=_BLOCK_BYTES)
    with file:
        yield file


@contextmanager
def create_remote(uri: str) -> Iterator[BinaryIO]:
    """It appears once it is whole."""
    with _reaching(uri, "write"):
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
        with _reaching(uri, "delete"), suppress(FileNotFoundError):
            system, path = _connect(uri)
            system.rm_file(path)


def _connect(uri: str) -> tuple[Any, str]:
    import fsspec

    system, path = fsspec.url_to_fs(uri)
    system.invalidate_cache()
    return system, path


@contextmanager
def _reaching(uri: str, verb: str = "read") -> Iterator[None]:
    try:
        yield
    except ShardfitError:
        raise
    except Exception as error:  # each file system raises its own client's errors
        lacks_s3 = isinstance(error, ImportError) and uri.startswith("s3")
        reason = "install shardfit[s3]" if lacks_s3 else " ".join(str(error).split()) or type(error).__name__
        raise InvalidInputError(f"cannot {verb} {quoted(uri, 200)}: {reason}") from None
