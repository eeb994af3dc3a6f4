"""A store on the event loop: updaters run in threads, and pulls wait for their versions."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Generic

from shardfit.store._store import Push, Pushed, Store, Value
from shardfit_aggregator._signal import Signal


class HostedStore(Generic[Value, Pushed]):
    def __init__(self, store: Store[Value, Pushed]) -> None:
        self.store = store
        self.changed = Signal()
        self.failure: BaseException | None = None  # of the updater

    async def pushpull(
        self,
        pushes: Sequence[Push[Pushed]],
        versions: Mapping[str, int],
        timeout: float,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        """Count the pushes, then wait until each key has reached its version, or there is reason not to."""
        self.store.push(pushes)
        for update in self.store.take_due():
            # Not awaited here, so an update outlives a caller that hangs up.
            updating = asyncio.get_running_loop().run_in_executor(None, update.compute)
            updating.add_done_callback(partial(self._publish, update.key))

        def has_news() -> bool:
            reached = all(self.store.version(key) >= version for key, version in versions.items())
            return reached or interrupted()

        await self.changed.wait(has_news, timeout)

    def _publish(self, key: str, updating: asyncio.Future[Value]) -> None:
        if updating.exception() is None:
            self.store.publish(key, updating.result())
        else:
            self.failure = updating.exception()
        self.changed.notify()
