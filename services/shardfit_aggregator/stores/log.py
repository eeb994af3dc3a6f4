"""A user's store on disk."""

from shardfit.messages.stores import StoreSettings
from shardfit.store.snapshot import Change, Snapshot
from shardfit.store.tensor_store import TensorStore
from shardfit_service.storage.snapshot_log import LogRecord, SnapshotLog

_LEAST_LOG_BYTES = 16 << 20


class StoreRecord(LogRecord):
    settings: StoreSettings


class StoreLog(SnapshotLog[StoreRecord]):
    def load(self, max_bytes: int) -> TensorStore:
        content, changes = self._read(Change)
        snapshot = Snapshot.from_bytes(content)
        size = sum(key.value.nbytes for key in snapshot.keys.values())  # a lowered limit takes nothing away
        store = TensorStore.restore(snapshot, self.record.settings, max(max_bytes, size))
        for change in changes:
            store.apply(change)
        self._resume([change.count_bytes() for change in changes])
        return store

    def begin(self, store: TensorStore) -> None:
        """Keeps `store` in place of whatever was kept."""
        self._begin(store.snapshot().to_bytes() if store.settings.durable else None, settings=store.settings)

    def append(self, store: TensorStore, change: Change) -> None:
        """Before the change is applied."""
        if self._bytes > max(_LEAST_LOG_BYTES, 2 * store.size):
            self.begin(store)
        self._append(change, change.count_bytes())
