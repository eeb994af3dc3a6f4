"""Something on disk that changes often: a snapshot file, and the changes since, which are records.

Its own record names the generation of both. Writing a new generation and then that record is atomic.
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
    name: str
    generation: str = ""


Record = TypeVar("Record", bound=LogRecord)


@dataclass(frozen=True)
class Place:
    """Where the things of one kind are kept."""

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
        """Also sweeps away what a crash left of other generations."""
        self.folder.mkdir(exist_ok=True)
        kept = self.records.all(self.collection, kind)
        generations = {record.generation for record in kept}
        for path in list(self.folder.iterdir()):
            if path.stem not in generations and (path.name.startswith(f"{self.kind}-") or path.suffix == ".draft"):
                self.records.delete(path.stem)
                path.unlink()
        return kept


class SnapshotLog(Generic[Record]):
    """Calls block on the disk."""

    def __init__(self, place: Place, record: Record) -> None:
        self.record = record
        self._place = place
        self._changes = self._bytes = 0

    def erase(self) -> None:
        self._place.records.delete(self._place.collection, self.record.name)
        self._drop(self.record)

    def _read(self, kind: type[M]) -> tuple[bytes, list[M]]:
        """The snapshot and the changes, after which the caller resumes."""
        snapshot = (self._place.folder / self.record.generation).read_bytes()
        return snapshot, self._place.records.all(self.record.generation, kind, ARROW)

    def _resume(self, sizes: list[int]) -> None:
        self._changes = len(sizes)
        self._bytes = sum(sizes) + len(sizes) * _CHANGE_OVERHEAD

    def _begin(self, snapshot: bytes | memoryview | None, **fields: Any) -> None:
        """In place of whatever was kept."""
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
        if record.generation:
            with suppress(DiskFullError):  # the file stays, so that the next start sweeps both
                self._place.records.delete(record.generation)
                for path in list(self._place.folder.glob(f"{record.generation}*")):
                    path.unlink()
