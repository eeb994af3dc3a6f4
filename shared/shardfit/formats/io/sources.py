"""Turns the sources that a user names (files, folders, globs and URIs) into a list of files."""

import glob
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import quote

from shardfit.errors import InvalidInputError, ShardfitError, TooLargeError, quoted
from shardfit.formats.io.delta import DeltaLayout, read_snapshot
from shardfit.formats.io.expansion_limit import READING_ERRORS
from shardfit.formats.io.lake_tables import (
    TableFormat,
    find_remote_tables,
    local_table_format,
    tables_among,
    unsupported_table,
)
from shardfit.formats.io.locations import (
    ArchiveMember,
    FileStatus,
    as_path_or_uri,
    cannot_read,
    fixed_prefix,
    is_http,
    is_uri,
    parse_member,
    stored_at,
)
from shardfit.formats.io.remote import find_remote
from shardfit.formats.io.storage import DIGEST_PREFIX, describe, list_members, measure, open_location
from shardfit.messages.codec import Message
from shardfit.messages.datasets import Kind

MAX_FILES = 100_000
HEADER_FILE = ".pig_header"  # where Pig and Shifu keep the names of a folder's columns
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"  # the value of a `key=value` folder whose rows have none
REVISION = 1  # of the rules that a newly listed file is read by

_MAX_HEADER_BYTES = 1 << 20
# What copying tools, browsers, editors and file managers leave beside data. Dask's `0.part` is data.
_TEMPORARY = re.compile(
    r"(\._COPYING_|_\$folder\$|~|\.[a-z]\w*\.part|(^|/)(~\$[^/]*|Thumbs\.db|desktop\.ini)"
    r"|\.(crc|tmp|gstmp|partial|filepart|inprogress|pending|crdownload|opdownload|aria2)"
    r"|(^|/)[^/=]*\.download(/[^/]*)?)$",
    re.IGNORECASE,
)

Permit = Callable[[str], None]  # raises unless a path or a URI may be read


class SourceFile(Message):
    """One file of a data set, as it was when it was listed."""

    location: str
    name: str
    """The name that messages use. Its ending hints at the format, and its folders may be columns."""
    size: int
    stamp: str
    """Changes whenever the file is written."""
    header: str | None = None
    """The text of the header file beside it."""
    revision: int = 0
    """The revision of the reading rules. A stored data set keeps its own, so its files give the same rows again."""
    folder_kinds: dict[str, Kind] = {}
    """The kinds of the columns that its `key=value` folders make, as decided over all of the data set's files."""
    delta: DeltaLayout | None = None
    nonce: str = ""
    """Keeps a file whose storage does not tell its versions apart from being found in the cache."""

    @property
    def header_name(self) -> str:
        """The name that a header file beside this file would have."""
        return self.name[: max(self.name.rfind("/"), self.name.rfind("\\")) + 1] + HEADER_FILE

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_location(self.location, self.size)

    def is_unchanged(self) -> bool:
        """Return whether the file is as it was when it was listed. Raise an error if its storage cannot say."""
        try:
            status = describe(self.location)
            if status is None:
                return False
            if self.stamp.startswith(DIGEST_PREFIX):
                _, stamp = measure(stored_at(self.location), status.size)
                return stamp == self.stamp
        except OSError as error:
            raise cannot_read(self.name, error.strerror or error) from None
        is_member = parse_member(self.location) is not None  # whose status has the size of its archive
        return status.stamp == self.stamp and (is_member or status.size == self.size)

    def identify_reading(self) -> list[object]:
        """Return what else its rows depend on, beside its bytes, name and header. For revision 0 that is nothing."""
        if not self.revision:
            return []
        return [self.revision, self.folder_kinds, self.delta and self.delta.columns, self.nonce]


def list_files(sources: Iterable[str], permit: Permit = lambda location: None) -> list[SourceFile]:
    """Return each source's files in name order, without hidden and temporary ones. A table gives its live files."""
    files: list[SourceFile] = []
    for source in sources:
        before = len(files)
        try:
            files += islice(_find(source, permit), MAX_FILES + 1 - before)
        except OSError as error:
            raise cannot_read(error.filename or source, error.strerror or error) from None
        if len(files) > MAX_FILES:
            raise TooLargeError(f"a data set can have at most {MAX_FILES:,} files")
        if len(files) == before:
            raise InvalidInputError(f"no data file found at {quoted(source, 200)}")
    headers: list[SourceFile] = []
    for name in {file.header_name for file in files if not (is_http(file.name) or file.delta)}:
        with suppress(ShardfitError, OSError):  # it is seldom there
            if is_uri(name) or os.path.lexists(name):
                headers += _find(name, permit)
    return with_headers(files, headers)


def with_headers(files: Sequence[SourceFile], headers: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the files, each with the text of the header file that is in its folder, if one of `headers` is."""
    texts = {}
    for header in headers:
        try:
            with header.open() as content:
                texts[header.name] = content.read(_MAX_HEADER_BYTES).decode("utf-8-sig")
        except UnicodeError:
            raise InvalidInputError(f"{quoted(header.name, 200)} is not UTF-8 text") from None
        except READING_ERRORS as error:
            raise cannot_read(header.name, getattr(error, "strerror", None) or error) from None
    return [file.model_copy(update={"header": texts.get(file.header_name, file.header)}) for file in files]


def fixed_part(source: str) -> str:
    """Return the folder or file that a source stays within, whatever its wildcards match."""
    if parse_member(source):
        return stored_at(source)
    source = as_path_or_uri(source)
    if is_uri(source):
        return fixed_prefix(source)
    if os.path.lexists(source) or not glob.has_magic(source):
        return source
    path = Path(source)
    return str(next(parent for parent in path.parents if not glob.has_magic(str(parent)) or parent.exists()))


def _find(source: str, permit: Permit) -> Iterator[SourceFile]:
    """Return the files of one source. Nothing is listed until `permit` has allowed the source's fixed part."""
    if not source or "\0" in source:
        raise InvalidInputError(f"{quoted(source)} is not a path")
    source = as_path_or_uri(source)
    base = fixed_part(source)
    permit(base)
    if member := parse_member(source):
        return _find_members(member)
    if is_uri(source):
        permit(source)
        return _find_remote(source, base, permit)
    return _find_local(source, base, permit)


def _describe(place: str, status: FileStatus | None = None) -> SourceFile:
    """Return the file at a path or a URI. `status` saves asking its storage again."""
    status = status or describe(place)
    if status is None:
        raise cannot_read(place, "No such file or directory")
    size, stamp = status
    if size is None or not stamp:
        size, stamp = measure(place, size)
    return SourceFile(
        location=place if is_uri(place) else str(Path(place).resolve()),
        name=place,
        size=size,
        stamp=stamp,
        revision=REVISION,
        nonce="" if status.stamp else secrets.token_hex(8),
    )


def _find_local(source: str, base: str, permit: Permit) -> Iterator[SourceFile]:
    """Yield the files that a path or a glob names on this machine. `base` is the source's fixed part."""
    paths = [Path(source)]
    if base != source:
        found = Path(base).glob(str(Path(source).relative_to(base)))
        paths = sorted(path for path in found if not _is_skipped(_relative_name(path, Path(base)), source))
    elif paths[0].is_file():  # a file that is named alone is read as it is, even inside a table
        yield _describe(str(paths[0]))
        return
    matches, tables = _group_by_table(paths, permit)
    walked = None
    for path, within in matches.items():
        if walked and path.is_relative_to(walked):  # ** matches a folder, and then what is in it
            continue
        if path in tables:
            yield from _find_in_table(str(path), tables[path], within, permit, {})
        elif path.is_dir():
            walked = path
            yield from _walk(path, permit)
        elif path.is_file() or not path.exists():
            yield _describe(str(path))
        else:
            raise InvalidInputError(f"{quoted(source, 200)} is a pipe or a device: save the data to a file first")


def _group_by_table(paths: list[Path], permit: Permit) -> tuple[dict[Path, set[str]], dict[Path, TableFormat]]:
    """Return the paths with those inside a table gathered under its top folder, and the format of each such table.

    A table maps to the paths within it, relative to its top. Any other path maps to an empty set.
    """
    table_format = cache(local_table_format)
    tables: dict[Path, TableFormat] = {}
    matches: dict[Path, set[str]] = {}
    for path in paths:
        permit(str(path))
        real = Path(os.path.realpath(path))
        top = next((folder for folder in (real, *real.parents) if table_format(folder)), None)
        if top and (format := table_format(top)):
            # The user's own spelling is kept, since its `key=value` folders are columns.
            table = next((folder for folder in (path, *path.parents) if os.path.realpath(folder) == str(top)), top)
            tables[table] = format
            matches.setdefault(table, set()).add(real.relative_to(top).as_posix())
        else:
            matches[path] = set()
    return matches, tables


def _walk(folder: Path, permit: Permit) -> Iterator[SourceFile]:
    """Yield the files in a local folder at any depth, in name order."""
    if format := local_table_format(folder):
        yield from _find_in_table(str(folder), format, {"."}, permit, {})
        return
    for path in sorted(folder.iterdir()):
        if _is_skipped(_relative_name(path, folder)):
            continue
        permit(str(path))
        if path.is_file() or not path.exists():
            yield _describe(str(path))
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            if path.is_symlink():  # it may lead into a table
                yield from _find_local(str(path), str(path), permit)
            else:
                yield from _walk(path, permit)


def _relative_name(path: Path, folder: Path) -> str:
    """Return a path relative to a folder above it, with a final slash if it is a folder too."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path's test raises for a link that may not be followed)
    return path.relative_to(folder).as_posix() + ("/" if is_folder else "")


def _find_remote(source: str, base: str, permit: Permit) -> Iterator[SourceFile]:
    """Yield the files that a URI names. `base` is the source's fixed part."""
    is_glob = base != source
    if is_http(source) and not is_glob:
        yield _describe(source)
        return
    found = find_remote(source)
    if found.keys() == {source}:  # a file that is named alone is read as it is, even inside a table
        yield _describe(source, found[source])
        return
    uris = sorted(
        (uri for uri in found if not _is_skipped(uri.removeprefix(base), source)), key=lambda uri: uri.split("/")
    )
    for uri in uris:
        permit(uri)
    base = base.rstrip("/")
    # A folder's listing shows the tables in it. Only the folders above it, or those of a glob, need a request each.
    unlisted = {folder for uri in (uris if is_glob else [base]) for folder in _folders_above(uri)}
    tables = tables_among(found) | find_remote_tables(unlisted)
    matches: dict[str, set[str]] = {}  # by table, the paths within it; any other file stands for itself
    for uri in uris if is_glob else [*uris, f"{base}/"]:
        table = next((folder for folder in _folders_above(uri) if folder in tables), None)
        if table is not None:
            chosen = uri if is_glob else max(base, table, key=len)
            matches.setdefault(table, set()).add(chosen.removeprefix(table).lstrip("/") or ".")
        elif uri in found:
            matches[uri] = set()
    for uri, within in matches.items():
        if within:
            yield from _find_in_table(uri, tables[uri], within, permit, found)
        else:
            yield _describe(uri, None if is_http(uri) else found[uri])  # an index page gives only names


def _folders_above(uri: str) -> Iterator[str]:
    """Yield the URI of each folder that holds this one, from the nearest up to the bucket or host."""
    protocol, separator, path = uri.partition("://")
    while path := path.rpartition("/")[0]:
        yield protocol + separator + path


def _find_in_table(
    table: str, format: TableFormat, chosen: Collection[str], permit: Permit, listed: Mapping[str, FileStatus]
) -> Iterator[SourceFile]:
    """Yield the live files at or under the chosen paths, which are relative to the table. "." chooses all."""
    if format != "Delta":
        raise unsupported_table(table, format)
    snapshot = read_snapshot(table, permit)
    is_empty = True
    for live in snapshot.files:
        # The log, not the path, says which partition a file is in. Its name shows that as folders would.
        folders = [f"{quote(key, '')}={quote(value, ': ') or NULL_FOLDER}" for key, value in live.partition.items()]
        logical = PurePosixPath(*folders, live.location.rpartition("/")[2])
        physical = PurePosixPath(live.location.removeprefix(f"{table}/"))
        if any(str(path) in chosen for path in (logical, *logical.parents, physical, *physical.parents)):
            permit(live.location)
            file = _describe(live.location, listed.get(live.location))
            about = {"name": f"{table}/{logical}", "folder_kinds": snapshot.partition_kinds, "delta": snapshot.layout}
            is_empty = False
            yield file.model_copy(update=about)
    if is_empty and snapshot.files:
        raise InvalidInputError(f"the Delta table {quoted(table, 200)} has no live file at {quoted(min(chosen), 200)}")


def _find_members(source: ArchiveMember) -> Iterator[SourceFile]:
    """Yield the files in an archive that a member's path names, as a file, a folder or a glob."""
    from fsspec.utils import glob_translate

    if inner := parse_member(source.archive):
        archives = list(_find_members(inner))
        if len(archives) != 1:
            raise cannot_read(source.archive, f"it names {len(archives)} archives, and must name one")
        archive = archives[0]
    else:
        archive = _describe(source.archive)
    folder = archive.name.partition("?")[0] if is_http(archive.name) else archive.name
    sizes = dict(list_members(source.protocol, archive.location))
    tables = tables_among(f"{folder}/{path}" for path in sizes)
    pattern = re.compile(glob_translate(source.path or "*"))
    fixed = fixed_prefix(source.path)

    def describe_member(path: str) -> SourceFile:
        if "::" in path:  # its location would name another archive
            raise cannot_read(archive.name, f"it holds {quoted(path, 200)}, whose name has '::' in it")
        location = str(ArchiveMember(source.protocol, path, archive.location))
        return archive.model_copy(update={"location": location, "name": f"{folder}/{path}", "size": sizes[path]})

    if source.path in sizes:
        paths = [source.path]
    else:
        paths = [
            path for path in sizes if any(pattern.match(str(one)) for one in (path, *PurePosixPath(path).parents[:-1]))
        ]
        paths = sorted(
            (path for path in paths if not _is_skipped(path.removeprefix(fixed), source.path)), key=PurePosixPath
        )
        for table, format in tables.items():
            if any(f"{folder}/{path}".startswith(f"{table}/") for path in paths):
                raise InvalidInputError(f"{quoted(table, 200)} is a {format} table inside an archive: unpack it first")
    headers = [describe_member(path) for path in sizes if PurePosixPath(path).name == HEADER_FILE]
    yield from with_headers([describe_member(path) for path in paths], headers)


def _is_skipped(relative: str, source: str = "") -> bool:
    """Return whether a path below a source is hidden or temporary. A glob such as `*.tmp` asks for the latter."""
    # As in Spark, a folder such as `_day=1` is a partition.
    is_hidden = any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in relative.split("/") if part)
    is_asked_for = glob.has_magic(source) and _TEMPORARY.search(source)
    return is_hidden or bool(_TEMPORARY.search(relative) and not is_asked_for)
