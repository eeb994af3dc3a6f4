"""Keeps messages by collection and id in a state folder's SQLite file, whose lock also keeps a second process out."""

import secrets
import shutil
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from shardfit.errors import ConflictError, DiskFullError, InvalidInputError, TooLargeError
from shardfit.messages.codec import JSON, M, Message, decode, encode
from shardfit_service.storage.full_disk import RESERVE_BYTES, PendingDeletions, Reserve

STATE_VERSION = 4  # earlier versions lack only fields that have defaults, such as reading rules and groups
_LEAST_WRITTEN_VERSION = 3  # a folder gets a later one only once it holds something that needs it

_KEPT_JOURNAL_BYTES = 16 << 20
_DELETE = "DELETE FROM records WHERE collection = ? AND id = coalesce(?, id)"

Entry = tuple[str, str, Message]  # collection, id, document


class FolderInUseError(ConflictError):
    """Another process has the state folder open."""


def new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(6)}"


class Records:
    """One service's stored messages. Calls block on the disk, so make them off the event loop."""

    def __init__(self, folder: Path, service: str) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._last_write_failed = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(folder / f"{service}.sqlite", timeout=1, check_same_thread=False)
            self._open(folder)
            self._reserve = Reserve(folder)
            self._pending = PendingDeletions(folder)
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise FolderInUseError(f"another {service} is using the state folder {str(folder)!r}") from None
            raise InvalidInputError(f"cannot use the state folder {str(folder)!r}: {error}") from None

    def _open(self, folder: Path) -> None:
        self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if not version:
            self._database.execute("PRAGMA auto_vacuum = FULL")
        self._database.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {_KEPT_JOURNAL_BYTES}; BEGIN EXCLUSIVE; COMMIT;"
        )
        if version > STATE_VERSION:
            self._database.close()
            raise ConflictError(
                f"the state folder {str(folder)!r} has format version {version}, and this release reads up to "
                f"{STATE_VERSION}: upgrade shardfit"
            )
        if version < _LEAST_WRITTEN_VERSION:  # or else nothing is written, so that a service starts on a full disk
            self._database.executescript(
                "CREATE TABLE IF NOT EXISTS records (collection TEXT, id TEXT, document BLOB, UNIQUE (collection, id));"
                f"PRAGMA user_version = {_LEAST_WRITTEN_VERSION};"
            )
        self._version: int = max(version, _LEAST_WRITTEN_VERSION)

    def raise_version(self, version: int) -> None:
        """Mark the folder as of at least this format version, so that earlier releases refuse it with the reason."""
        with self._lock:
            if version > self._version:
                with self._writing():
                    self._database.execute(f"PRAGMA user_version = {version}")
                self._version = version

    def put(self, entries: Iterable[Entry], media_type: str = JSON) -> None:
        """Insert or replace the entries in one transaction."""
        rows = [(collection, key, encode(document, media_type)) for collection, key, document in entries]
        with self._lock:
            self._catch_up()
            with self._writing():
                self._database.executemany(
                    "INSERT INTO records VALUES (?, ?, ?) "
                    "ON CONFLICT (collection, id) DO UPDATE SET document = excluded.document",  # 3.34 needs the target
                    rows,
                )
            self._reserve.hold()

    def all(self, collection: str, kind: type[M], media_type: str = JSON) -> list[M]:
        """Return a collection's messages, in the order in which they were first put."""
        return [decode(kind, document, media_type) for document in self._select(collection, "ORDER BY rowid")]

    def numbered(self, collection: str, kind: type[M], first: int, count: int) -> list[M]:
        """Return those of a collection's messages whose ids are the `count` numbers from `first` on."""
        ids = ",".join(f"'{number}'" for number in range(first, first + count))
        return [decode(kind, document) for document in self._select(collection, f"AND id IN ({ids}) ORDER BY rowid")]

    def delete(self, collection: str, key: str | None = None) -> None:
        """Delete one message, or without `key` the whole collection. This works on a full disk too."""
        with self._lock:
            for _ in range(2):
                with suppress(DiskFullError):
                    self._catch_up()
                    with self._writing():
                        self._database.execute(_DELETE, [collection, key])
                    return
                self._make_room()
            if self._select(collection, "AND id = coalesce(?, id) LIMIT 1", key):
                self._pending.add((collection, key))

    @contextmanager
    def copying(self, target: Path) -> Iterator[None]:
        """Copy the database to a file. No record changes until the block ends."""
        with self._lock:
            with closing(sqlite3.connect(target)) as copy, _naming_a_full_disk():
                self._database.backup(copy)
                with copy:
                    copy.executemany(_DELETE, self._pending.all())
            yield

    def list_faults(self) -> list[str]:
        """Return why nothing new can be stored, if that is so."""
        if self._last_write_failed:
            with suppress(DiskFullError), self._lock, self._writing():  # to see whether there is room again
                self._database.execute(f"PRAGMA user_version = {self._version}")
        is_full = self._last_write_failed or shutil.disk_usage(self._folder).free < RESERVE_BYTES
        return ["the disk is full"] if is_full else []

    def _select(self, collection: str, clauses: str, *parameters: str | None) -> list[bytes]:
        with self._lock:
            query = f"SELECT id, document FROM records WHERE collection = ? {clauses}"
            rows = self._database.execute(query, [collection, *parameters]).fetchall()
            return [document for key, document in rows if not self._pending.covers(collection, key)]

    def _catch_up(self) -> None:
        """Make the pending deletions. They come before any write, which could otherwise be deleted by one of them."""
        for deletion in self._pending.all():
            with self._writing():
                self._database.execute(_DELETE, deletion)
            self._pending.remove(deletion)

    def _make_room(self) -> None:
        """Free the reserve, and have SQLite's journal written again from its start."""
        self._reserve.give_up()
        with suppress(DiskFullError), _naming_a_full_disk():
            self._database.execute("PRAGMA wal_checkpoint(RESTART)")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Run a transaction. The caller holds the lock."""
        try:
            with _naming_a_full_disk(), self._database:
                yield
        except sqlite3.DataError:
            raise TooLargeError("one change can store at most 1,000,000,000 bytes") from None
        except DiskFullError:
            self._last_write_failed = True
            raise
        self._last_write_failed = False

    def close(self) -> None:
        with self._lock:
            self._database.close()


@contextmanager
def _naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            raise DiskFullError from None
        raise
