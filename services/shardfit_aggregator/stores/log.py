"""A user's store on disk."""

from shardfit.messages.stores import StoreSettings
from shardfit.store.snapshot import Change, Snapshot, snapshot_version_for
from shardfit.store.tensor_store import TensorStore
from shardfit_service.storage.snapshot_log import LogRecord, SnapshotLog

_LEAST_LOG_BYTES = 16 << 20
_STATE_VERSION_OF_NEW_SETTINGS = 4  # a store's record holds its settings, which earlier releases cannot read


class StoreRecord(LogRecord):
    """What is kept of every store, durable or not."""

    settings: StoreSettings


class StoreLog(SnapshotLog[StoreRecord]):
    """A durable store's last snapshot, and the changes since."""

    def load(self, max_bytes: int) -> TensorStore:
        """Rebuild the store by replaying the changes on the snapshot."""
        content, changes = self._read(Change)
        snapshot = Snapshot.from_bytes(content)
        size = sum(key.value.nbytes for key in snapshot.keys.values())  # a lowered limit takes nothing away
        store = TensorStore.restore(snapshot, self.record.settings, max(max_bytes, size))
        for change in changes:
            store.apply(change)
        self._resume([change.count_bytes() for change in changes])
        if not store.settings.durable:  # a backup brought its snapshot, which the next push will outdate
            self._drop(self.record)
        return store

    def begin(self, store: TensorStore) -> None:
        """Replace whatever was kept with a snapshot of `store`, or with only its settings if it is not durable."""
        if snapshot_version_for(store.settings) > 1:
            self._place.records.raise_version(_STATE_VERSION_OF_NEW_SETTINGS)
        self._begin(store.snapshot().to_bytes() if store.settings.durable else None, settings=store.settings)

    def append(self, store: TensorStore, change: Change) -> None:
        """Log a change that `store` has yet to apply. A log that has outgrown the store is first replaced."""
        if self._bytes > max(_LEAST_LOG_BYTES, 2 * store.size):
            self.begin(store)
        self._append(change, change.count_bytes())
