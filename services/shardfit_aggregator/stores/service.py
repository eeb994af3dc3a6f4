"""Users' stores by name, from creating to deleting."""

import asyncio

from shardfit.errors import ConflictError, LostError, NotFoundError, ShardfitError, TooLargeError, quoted
from shardfit.messages.stores import StoreSettings
from shardfit.store.snapshot import Snapshot
from shardfit.store.tensor_store import TensorStore
from shardfit_aggregator.stores.log import StoreLog, StoreRecord
from shardfit_aggregator.stores.store import UserStore
from shardfit_service.storage.snapshot_log import LogFolder

MAX_STORES = 1000


class Stores:
    def __init__(self, place: LogFolder, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._place = place
        self._lock = asyncio.Lock()
        logs = [StoreLog(place, record) for record in place.find_records(StoreRecord)]
        self._stores = {log.record.name: UserStore(log, self._load(log)) for log in logs}

    def all(self) -> list[UserStore]:
        """Return the stores, newest first."""
        return list(reversed(self._stores.values()))

    def find(self, name: str) -> UserStore:
        if name not in self._stores:
            raise NotFoundError(f"no such store as {quoted(name)}")
        return self._stores[name]

    async def create(self, name: str, settings: StoreSettings) -> UserStore:
        """Return the store, creating it if need be. If it exists, only the settings that were given must match."""
        async with self._lock:
            if name not in self._stores:
                await self._put(name, TensorStore(settings, self.max_bytes))
            present = self._stores[name].store.settings
            for field, named in settings.named().items():
                value = getattr(present, field)
                if value != named:
                    raise ConflictError(f"store {quoted(name)} exists with {field}={value!r}: match that, or delete it")
            return self._stores[name]

    async def restore(self, name: str, content: bytes) -> UserStore:
        """Replace or create the store from a snapshot file. A store that exists keeps its settings."""
        snapshot = await asyncio.to_thread(Snapshot.from_bytes, content)
        async with self._lock:
            settings = self._stores[name].settings if name in self._stores else snapshot.settings
            await self._put(name, await asyncio.to_thread(TensorStore.restore, snapshot, settings, self.max_bytes))
            return self._stores[name]

    async def delete(self, name: str) -> None:
        async with self._lock:
            await self.find(name).erase()
            del self._stores[name]

    async def _put(self, name: str, store: TensorStore) -> None:
        if name not in self._stores and len(self._stores) >= MAX_STORES:
            raise TooLargeError(f"an aggregator holds at most {MAX_STORES:,} stores: delete one")
        record = StoreRecord(name=name, settings=store.settings)
        hosted = self._stores.get(name) or UserStore(StoreLog(self._place, record), store)
        await hosted.replace(store)
        self._stores[name] = hosted

    def _load(self, log: StoreLog) -> TensorStore | LostError:
        """Return the store as it was before a restart, or the error that its users are to get."""
        try:
            return log.load(self.max_bytes)
        except (ShardfitError, FileNotFoundError):
            is_durable = log.record.settings.durable
            reason = "its files are damaged" if is_durable else "it is not durable, and the aggregator restarted"
        return LostError(f"store {quoted(log.record.name)} is lost, since {reason}: restore a snapshot, or delete it")
