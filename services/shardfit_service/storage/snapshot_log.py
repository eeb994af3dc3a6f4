"""Keeps something that changes often, such as a store or a stream, as a snapshot file and a log of later changes.

A snapshot and its log are one generation, whose id names both the file and the log's collection in SQLite. A
`LogRecord` names the current generation. It is written after the new snapshot, so a crash leaves one generation or the
other.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from shardfit.errors import DiskFullError
from shardfit.messages.codec import ARROW, M, Message
from shardfit.util.files import replacing
from shardfit_service.storage.documents import Records, new_id

_CHANGE_OVERHEAD = 4096  # bytes, so that many small changes also lead to a snapshot


class LogRecord(Message):
    """Names the current generation of the store or stream called `name`."""

    name: str
    generation: str = ""


Record = TypeVar("Record", bound=LogRecord)


@dataclass(frozen=True)
class LogFolder:
    """The folder and the collection that hold all the logs of one kind, such as "store"."""

    kind: str
    state: Path
    records: Records

    @property
    def collection(self) -> str:
        return f"{self.kind}s"

    @property
    def folder(self) -> Path:
        return self.state / self.collection

    def find_records(self, kind: type[Record]) -> list[Record]:
        """Return the record of every log, and delete what a crash left of other generations."""
        self.folder.mkdir(exist_ok=True)
        kept = self.records.all(self.collection, kind)
        generations = {record.generation for record in kept}
        for path in list(self.folder.iterdir()):
            if path.stem not in generations and (path.name.startswith(f"{self.kind}-") or path.suffix == ".draft"):
                self.records.delete(path.stem)
                path.unlink()
        return kept


class SnapshotLog(Generic[Record]):
    """The base of a store's and a stream's log. Calls block on the disk."""

    def __init__(self, place: LogFolder, record: Record) -> None:
        self.record = record
        self._place = place
        self._changes = self._bytes = 0

    def erase(self) -> None:
        self._place.records.delete(self._place.collection, self.record.name)
        self._drop(self.record)

    def _read(self, kind: type[M]) -> tuple[bytes, list[M]]:
        """Return the snapshot and the changes since. Call `_resume` before appending more."""
        snapshot = (self._place.folder / self.record.generation).read_bytes()
        return snapshot, self._place.records.all(self.record.generation, kind, ARROW)

    def _resume(self, sizes: list[int]) -> None:
        """Continue the log after changes of these sizes in bytes."""
        self._changes = len(sizes)
        self._bytes = sum(sizes) + len(sizes) * _CHANGE_OVERHEAD

    def _begin(self, snapshot: bytes | memoryview | None, **fields: Any) -> None:
        """Replace the current generation with this snapshot and an empty log, and set `fields` in the record."""
        place = self._place
        old = self.record
        new = old.model_copy(update=fields | {"generation": new_id(place.kind)})
        try:
            if snapshot is not None:
                with replacing(place.folder / new.generation) as file:
                    file.write(snapshot)
            place.records.put([(place.collection, new.name, new)])
        except BaseException:
            self._drop(new)
            raise
        self.record = new
        self._changes = self._bytes = 0
        self._drop(old)

    def _append(self, change: Message, size: int) -> None:
        self._place.records.put([(self.record.generation, str(self._changes), change)], ARROW)
        self._changes += 1
        self._bytes += size + _CHANGE_OVERHEAD

    def _drop(self, record: Record) -> None:
        """Delete the log and the files of a record's generation."""
        if record.generation:
            with suppress(DiskFullError):  # the file stays, so that the next start sweeps both
                self._place.records.delete(record.generation)
                for path in list(self._place.folder.glob(f"{record.generation}*")):
                    path.unlink()
