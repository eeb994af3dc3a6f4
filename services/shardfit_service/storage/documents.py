"""Keeps messages by collection and id in a state folder's SQLite file, whose lock also keeps a second process out."""

import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shardfit.errors import ConflictError, DiskFullError, InvalidInputError, TooLargeError
from shardfit.messages.codec import JSON, M, Message, decode, encode

STATE_VERSION = 3  # earlier versions lack only fields that have defaults, such as reading rules and groups

_KEPT_JOURNAL_BYTES = 16 << 20

Entry = tuple[str, str, Message]  # collection, id, document


class FolderInUseError(ConflictError):
    """Another process has the state folder open."""


def new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(6)}"


class Records:
    """One service's stored messages. Calls block on the disk, so make them off the event loop."""

    def __init__(self, folder: Path, service: str) -> None:
        self._lock = threading.Lock()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(folder / f"{service}.sqlite", timeout=1, check_same_thread=False)
            self._open(folder)
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise FolderInUseError(f"another {service} is using the state folder {str(folder)!r}") from None
            raise InvalidInputError(f"cannot use the state folder {str(folder)!r}: {error}") from None

    def _open(self, folder: Path) -> None:
        self._database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
            f"PRAGMA journal_size_limit = {_KEPT_JOURNAL_BYTES};"
        )
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > STATE_VERSION:
            self._database.close()
            raise ConflictError(
                f"the state folder {str(folder)!r} has format version {version}, and this release reads up to "
                f"{STATE_VERSION}: upgrade shardfit"
            )
        self._database.executescript(
            "CREATE TABLE IF NOT EXISTS records (collection TEXT, id TEXT, document BLOB, UNIQUE (collection, id));"
            f"PRAGMA user_version = {STATE_VERSION};"
        )

    def put(self, entries: Iterable[Entry], media_type: str = JSON) -> None:
        """Insert or replace the entries in one transaction."""
        rows = [(collection, key, encode(document, media_type)) for collection, key, document in entries]
        with self._writing():
            self._database.executemany(
                "INSERT INTO records VALUES (?, ?, ?) "
                "ON CONFLICT (collection, id) DO UPDATE SET document = excluded.document",  # SQLite 3.34 needs a target
                rows,
            )

    def all(self, collection: str, kind: type[M], media_type: str = JSON) -> list[M]:
        """Return a collection's messages, in the order in which they were first put."""
        with self._lock:
            query = "SELECT document FROM records WHERE collection = ? ORDER BY rowid"
            rows = self._database.execute(query, [collection]).fetchall()
        return [decode(kind, document, media_type) for (document,) in rows]

    def delete(self, collection: str, key: str | None = None) -> None:
        """Delete one message, or without `key` the whole collection."""
        with self._writing():
            self._database.execute(
                "DELETE FROM records WHERE collection = ? AND id = coalesce(?, id)", [collection, key]
            )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._lock, self._database:
                yield
        except sqlite3.DataError:
            raise TooLargeError("one change can store at most 1,000,000,000 bytes") from None
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
                raise DiskFullError from None
            raise

    def close(self) -> None:
        with self._lock:
            self._database.close()
