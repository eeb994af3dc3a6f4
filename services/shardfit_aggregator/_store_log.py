"""A user's store on disk: a snapshot file, and the changes since, which are records.

The store's record names the generation of both. Writing a new generation and then that record is atomic.
"""

from contextlib import suppress
from pathlib import Path

from shardfit._errors import DiskFullError
from shardfit._files import replacing
from shardfit.messages._codec import ARROW, Message
from shardfit.messages._stores import StoreSettings
from shardfit.store._snapshot import Change, Snapshot
from shardfit.store._tensor_store import TensorStore
from shardfit_service._records import Records, new_id

STORES = "stores"

_CHANGE_OVERHEAD = 4096  # bytes, so that many small changes also lead to a snapshot
_LEAST_LOG_BYTES = 16 << 20


class StoreRecord(Message):
    name: str
    settings: StoreSettings
    generation: str


class StoreLog:
    """Calls block on the disk."""

    def __init__(self, folder: Path, records: Records, record: StoreRecord) -> None:
        self.record = record
        self._folder = folder
        self._records = records
        self._changes = self._bytes = 0

    def load(self, max_bytes: int) -> TensorStore:
        snapshot = Snapshot.from_bytes((self._folder / self.record.generation).read_bytes())
        size = sum(key.value.nbytes for key in snapshot.keys.values())  # a lowered limit takes nothing away
        store = TensorStore.restore(snapshot, self.record.settings, max(max_bytes, size))
        for change in self._records.all(self.record.generation, Change, ARROW):
            store.apply(change)
            self._count(change)
        return store

    def begin(self, store: TensorStore) -> None:
        """Keeps `store` in place of whatever was kept."""
        old, new = self.record, StoreRecord(name=self.record.name, settings=store.settings, generation=new_id("store"))
        try:
            if store.settings.durable:
                with replacing(self._folder / new.generation) as file:
                    file.write(store.snapshot().to_bytes())
            self._records.put([(STORES, new.name, new)])
        except BaseException:
            self._drop(new)
            raise
        self.record, self._changes, self._bytes = new, 0, 0
        self._drop(old)

    def append(self, store: TensorStore, change: Change) -> None:
        """Before the change is applied."""
        if self._bytes > max(_LEAST_LOG_BYTES, 2 * store.size):
            self.begin(store)
        self._records.put([(self.record.generation, str(self._changes), change)], ARROW)
        self._count(change)

    def erase(self) -> None:
        self._records.delete(STORES, self.record.name)
        self._drop(self.record)

    def _count(self, change: Change) -> None:
        self._changes += 1
        self._bytes += change.count_bytes() + _CHANGE_OVERHEAD

    def _drop(self, record: StoreRecord) -> None:
        with suppress(DiskFullError):  # the file stays, so that the next start sweeps both
            self._records.delete(record.generation)
            (self._folder / record.generation).unlink(missing_ok=True)


def find_logs(folder: Path, records: Records) -> list[StoreLog]:
    """Also sweeps away what a crash left of other generations."""
    folder.mkdir(exist_ok=True)
    kept = records.all(STORES, StoreRecord)
    for name in {path.name for path in folder.iterdir()} - {record.generation for record in kept}:
        if name.startswith("store-") or name.endswith(".draft"):
            records.delete(name)
            (folder / name).unlink()
    return [StoreLog(folder, records, record) for record in kept]
