"""The asyncio client of a parameter store."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Self

from shardfit.client.store.store import ByKey, FilePath, Store, StoreType
from shardfit.client.store.values import UserKey
from shardfit.compute.arrays import Array


class AsyncStore:
    """`Store`'s calls as coroutines. Those that run at the same time share its queue, and its priorities."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.type = store.type
        self.name = store.name
        self.rank = store.rank
        self.parts = store.parts
        self.update_on_kvstore = store.update_on_kvstore
        self.compression = store.compression

    @classmethod
    async def open(cls, type: StoreType = "local", **settings: Any) -> Self:
        """Create a store or join it, with the arguments of `Store`."""
        return cls(await asyncio.to_thread(Store, type, **settings))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await asyncio.to_thread(self._store.__exit__, *error)

    async def close(self) -> None:
        await asyncio.to_thread(self._store.close)

    async def init(self, values: ByKey) -> None:
        await asyncio.wrap_future(self._store.init(values, wait=False))

    async def broadcast(self, values: ByKey, *, out: ByKey | None = None, priority: int = 0) -> Any:
        return await asyncio.wrap_future(self._store.broadcast(values, out=out, priority=priority, wait=False))

    async def push(self, values: ByKey, *, priority: int = 0) -> None:
        await asyncio.wrap_future(self._store.push(values, priority=priority, wait=False))

    async def pull(
        self, keys: UserKey | Iterable[UserKey] | None = None, *, out: ByKey | None = None, priority: int = 0
    ) -> Any:
        return await asyncio.wrap_future(self._store.pull(keys, out=out, priority=priority, wait=False))

    async def row_sparse_pull(self, rows: ByKey, *, priority: int = 0) -> Any:
        return await asyncio.wrap_future(self._store.row_sparse_pull(rows, priority=priority, wait=False))

    async def pushpull(self, values: ByKey, *, out: ByKey | None = None, priority: int = 0) -> Any:
        return await asyncio.wrap_future(self._store.pushpull(values, out=out, priority=priority, wait=False))

    async def barrier(self) -> None:
        await asyncio.wrap_future(self._store.barrier(wait=False))

    async def get_optimizer(self) -> dict[str, Any] | None:
        return await asyncio.to_thread(lambda: self._store.optimizer)

    async def set_optimizer(self, name: str | None, **settings: float) -> None:
        await asyncio.to_thread(self._store.set_optimizer, name, **settings)

    async def change_optimizer(self, **settings: float | None) -> None:
        await asyncio.to_thread(self._store.change_optimizer, **settings)

    async def set_updater(self, updater: Callable[[Any, Array, Array], Any]) -> None:
        await asyncio.to_thread(self._store.set_updater, updater)

    async def save(self, path: FilePath) -> None:
        await asyncio.to_thread(self._store.save, path)

    async def load(self, path: FilePath) -> None:
        await asyncio.to_thread(self._store.load, path)

    async def delete(self) -> None:
        await asyncio.to_thread(self._store.delete)
