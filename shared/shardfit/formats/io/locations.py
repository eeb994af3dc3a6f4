"""Parses the forms that a source's location takes: a path, a URI, or a member of an archive."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from shardfit.errors import InvalidInputError, quoted


class FileStatus(NamedTuple):
    """What a file's storage says about it, without its being read."""

    size: int | None  # None if the server does not say
    stamp: str  # changes whenever the file is written; empty if the storage has nothing that does


class ArchiveMember(NamedTuple):
    """A file inside an archive. It is written as fsspec writes it: `zip://a.csv::two.zip`."""

    protocol: str
    path: str
    archive: str

    def __str__(self) -> str:
        return f"{self.protocol}://{self.path}::{self.archive}"


class StorageError(InvalidInputError):
    """A file's storage fails or refuses. The message already names the file."""

    def __init__(self, detail: str) -> None:
        super().__init__(" ".join(detail.split()))


def cannot_read(location: str, reason: object) -> StorageError:
    return StorageError(f"cannot read {quoted(location, 200)}: {reason}")


def as_path_or_uri(source: str) -> str:
    """Return the path that a `file://` URI names, and any other source as it is."""
    return url2pathname(urlsplit(source).path) if source.startswith("file://") else source


def parse_member(location: str) -> ArchiveMember | None:
    """Return the parts of a location inside an archive, or None for any other location."""
    found = re.fullmatch(r"(zip|tar)(?:://(.*?))?::(.+)", location, re.DOTALL)
    return ArchiveMember(found[1], (found[2] or "").strip("/"), as_path_or_uri(found[3])) if found else None


def stored_at(location: str) -> str:
    """Return the path or URI that holds a location's bytes. For a member, that is its outermost archive."""
    while member := parse_member(location):
        location = member.archive
    return location


def is_uri(source: str) -> bool:
    """Return whether a source is behind a URI. A member of an archive on this machine is not."""
    return re.match(r"[A-Za-z][\w+.:-]+://", stored_at(source)) is not None


def is_http(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def fixed_prefix(uri: str) -> str:
    """Return the folder or file that a URI stays within, whatever its wildcards match."""
    # In HTTP, brackets also enclose an IPv6 address, and a question mark begins the query.
    before_wildcard = re.match(r"\w+://[^/?]*/[^?*\[]*(?=[*\[])" if is_http(uri) else r"[^*\[?]*(?=[*\[?])", uri)
    return uri[: before_wildcard[0].rfind("/") + 1] if before_wildcard else uri
