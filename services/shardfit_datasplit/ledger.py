"""Stores the records of data sets and scoring jobs with versions, so that several datasplits can hold the same ones.

A record only moves forward: it is added, it fails or is completed, and it is deleted. Each of those raises its version,
and the aggregator copies the highest version to every datasplit. So copies agree without a vote, and a datasplit that
was away cannot bring back what was deleted.
"""

import threading
from collections.abc import Callable
from enum import IntEnum
from typing import Literal, TypeVar

from shardfit._version import __version__
from shardfit.errors import DiskFullError
from shardfit.messages.codec import Message, encode
from shardfit.messages.datasplits import DatasplitStatus, RecordCopy
from shardfit_service.storage.documents import Entry, Records, new_id

M = TypeVar("M", bound=Message)
Collection = Literal["datasets", "scorings"]


class Stage(IntEnum):
    """How far a record has come. If two datasplits change it at once, the later stage wins."""

    ADDED = 1
    FAILED = 2
    COMPLETED = 3
    PLACED = 4
    DELETED = 10  # a record that is added again counts on from here


class _Identity(Message):
    id: str
    format: Literal[1] = 1
    """Of the versions, and of the data sets' placements."""


class _Version(Message):
    key: str
    number: int
    is_deleted: bool


class Ledger:
    """A datasplit's copy of the catalog. Calls that change it block on the disk, and any thread may make them."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._lock = threading.Lock()
        self._documents: dict[str, Message] = {}  # by `COLLECTION/ID`, as are the versions
        self._versions = {version.key: version for version in records.all("versions", _Version)}
        self._last_change = new_id("change")
        stored = records.all("identity", _Identity)
        self.id = stored[0].id if stored else new_id("datasplit")
        if not stored:
            records.put([("identity", "", _Identity(id=self.id))])

    def load(self, collection: Collection, kind: type[M], id_of: Callable[[M], str]) -> list[M]:
        """Return a collection's stored records, in the order in which they came."""
        found = []
        for document in self._records.all(collection, kind):
            key = f"{collection}/{id_of(document)}"
            version = self._versions.setdefault(key, _Version(key=key, number=Stage.ADDED, is_deleted=False))
            if not version.is_deleted:  # a crash may have left the record behind
                self._documents[key] = document
                found.append(document)
        return found

    def change(self, collection: Collection, id: str, document: Message | None, stage: Stage) -> None:
        """Store a record that this datasplit has brought to a stage, unless it has come further. None deletes it."""
        with self._lock:
            number = self.version(collection, id)
            reached = number % Stage.DELETED  # 0 if there is no such record now
            if reached < stage and (reached or stage == Stage.ADDED):
                self._store(collection, id, document, number - reached + stage)

    def adopt(self, collection: Collection, id: str, document: Message | None, version: int) -> bool:
        """Store another datasplit's record if its version is higher. Return whether it was."""
        with self._lock:
            is_newer = version > self.version(collection, id)
            if is_newer:
                self._store(collection, id, document, version)
            return is_newer

    def copy(self, collection: Collection, id: str) -> RecordCopy:
        with self._lock:
            document = self._documents.get(f"{collection}/{id}")
            version = self.version(collection, id)
        return RecordCopy(version=version, document=None if document is None else str(encode(document), "utf-8"))

    def version(self, collection: Collection, id: str) -> int:
        """Return a record's version, or 0 if this datasplit has never had it."""
        version = self._versions.get(f"{collection}/{id}")
        return version.number if version else 0

    def is_deleted(self, collection: Collection, id: str) -> bool:
        version = self._versions.get(f"{collection}/{id}")
        return version is not None and version.is_deleted

    def versions(self) -> dict[str, int]:
        with self._lock:
            return {key: version.number for key, version in self._versions.items()}

    def status(self) -> DatasplitStatus:
        return DatasplitStatus(id=self.id, release=__version__, last_change=self._last_change)

    def _store(self, collection: Collection, id: str, document: Message | None, number: int) -> None:
        key = f"{collection}/{id}"
        version = _Version(key=key, number=number, is_deleted=document is None)
        entries: list[Entry] = [("versions", key, version)]
        if document is None:
            try:
                self._records.put(entries)
            except DiskFullError:
                self._records.delete("versions", key)  # so that other datasplits' word on it holds after a restart
            self._records.delete(collection, id)
            self._documents.pop(key, None)
        else:
            self._records.put([*entries, (collection, id, document)])
            self._documents[key] = document
        self._versions[key] = version
        self._last_change = new_id("change")
