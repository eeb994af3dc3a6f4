"""A user's store on the event loop. Calls take turns, and one that waits for a round holds no thread."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from shardfit.compute.arrays import Array
from shardfit.errors import LostError, NotFoundError, RoundTimeoutError, ShardfitError, listing, quoted
from shardfit.messages.stores import (
    Acknowledgement,
    BarrierReply,
    BarrierRequest,
    BroadcastRequest,
    InitRequest,
    Pulled,
    PullRequest,
    PushPullRequest,
    PushRequest,
    StoreInfo,
    StoreSettings,
    StoreSummary,
    Waiting,
)
from shardfit.store.rounds import VersionedStore
from shardfit.store.snapshot import Change
from shardfit.store.tensor_store import BARRIER, Command, TensorStore
from shardfit_aggregator.condition import Signal
from shardfit_aggregator.stores.log import StoreLog

T = TypeVar("T")
# Takes pulled values and whether they are ready. It runs under the lock, to encode them before a push changes them.
Respond = Callable[[Pulled, bool], T]

_NUMBERS_ON_THE_LOOP = 1 << 14  # for fewer, a thread would cost more than it saves


class UserStore:
    """A `TensorStore` with its log, and with the waiting and the timeouts of its calls."""

    def __init__(self, log: StoreLog, store: TensorStore | ShardfitError) -> None:
        self.name = log.record.name
        self._log = log
        self._store = store  # or why it is gone
        self._lock = asyncio.Lock()
        self._changed = Signal()
        self._round_began_at: dict[str | None, float] = {}  # by key; None is the barrier
        self._ahead_since: dict[tuple[str, int], float] = {}  # by key and rank: its first wait after its last push

    @property
    def store(self) -> TensorStore:
        """The store's content. Reading this raises the reason, if the store is lost or deleted."""
        if isinstance(self._store, ShardfitError):
            raise type(self._store)(str(self._store))
        return self._store

    @property
    def settings(self) -> StoreSettings:
        return self._log.record.settings

    @property
    def generation(self) -> str:
        """The name of the file of its snapshot."""
        return self._log.record.generation

    def summarize(self) -> StoreSummary:
        lost = isinstance(self._store, LostError)
        optimizer = self._store.optimizer if isinstance(self._store, TensorStore) else None
        settings = self.settings.listed()
        return StoreSummary(**settings, name=self.name, state="lost" if lost else "ready", optimizer=optimizer)

    async def describe(self) -> StoreInfo:
        async with self._lock:
            if self._is_gone():
                return StoreInfo(**dict(self.summarize()) | dict(self.settings))
            return self.store.describe(self.name)

    async def snapshot(self) -> bytes:
        return await self._run_locked(lambda: self.store.snapshot().to_bytes(), slow=True)

    async def replace(self, store: TensorStore) -> None:
        async with self._lock:
            if isinstance(self._store, TensorStore):  # ranks may be at a barrier, waiting for this very restore
                store.barriers = self._store.barriers
            await asyncio.to_thread(self._log.begin, store)
            self._store = store
            self._round_began_at = {}
            self._ahead_since = {}
        self._changed.notify()

    async def erase(self) -> None:
        async with self._lock:
            await asyncio.to_thread(self._log.erase)
            self._store = NotFoundError(f"store {quoted(self.name)} has been deleted")
        self._changed.notify()

    async def change(self, command: Command) -> Change | None:
        """Apply a command, and return the change that it made, if any. A durable store logs the change first."""

        def commit() -> Change | None:
            store = self.store
            change = store.admit(command)
            if change:
                if store.settings.durable:
                    self._log.append(store, change)
                self._note_new_rounds(change)
                store.apply(change)
            return change

        slow = self.store.settings.durable
        if isinstance(command, InitRequest):
            slow = True
        elif isinstance(command, PushRequest):  # a few rows may complete a round of whole tables
            slow = slow or self._is_large(command.list_keys(), {})
        change = await self._run_locked(commit, slow)
        self._changed.notify()
        return change

    async def put(self, request: InitRequest | PushRequest) -> Acknowledgement:
        change = await self.change(request)
        return self.store.acknowledge(request.list_keys(), change)

    async def pull(self, request: PullRequest, respond: Respond[T]) -> T:
        rank = self.store.find_rank(request.parts) if request.parts else None
        return await self._pull(request, request.keys, request.rows, request.versions(), respond, rank)

    async def pushpull(self, request: PushPullRequest, respond: Respond[T]) -> T:
        await self.change(request)
        synchronous = self.store.synchronous
        versions = {key: (request.version_of(key) or 0) + 1 if synchronous else 0 for key in request.list_keys()}
        rank = self.store.find_rank(request.parts)
        return await self._pull(request, list(versions), request.rows, versions, respond, rank)

    async def broadcast(self, request: BroadcastRequest, respond: Respond[T]) -> T:
        """Set the keys that this rank has values for, and pull those and the keys that another rank sets."""
        if request.values:
            await self.change(InitRequest(values=request.values, dtype=request.dtype))
        keys = [*request.values, *request.keys]

        def missing_keys() -> list[str]:
            return [key for key in keys if key not in self.store.rounds.names]

        if await self._has_timed_out(request, lambda: not missing_keys(), None):
            raise RoundTimeoutError(f"no rank has broadcast {listing(missing_keys())} in time")
        if missing_keys():
            return respond(Pulled(values={}, versions={}), False)
        return await self._pull(request, keys, {}, dict.fromkeys(keys, 0), respond)

    async def barrier(self, request: BarrierRequest) -> BarrierReply:
        """Count this rank's arrival, and wait for the others. The reply's version has risen if all have come."""
        await self.change(request)

        def is_passed() -> bool:
            return self.store.barriers.version(BARRIER) > request.version

        if await self._has_timed_out(request, is_passed, self._round_began_at.get(None)):
            raise _round_timeout("the barrier", self.store.barriers, BARRIER)
        return BarrierReply(version=self.store.barriers.version(BARRIER))

    async def _pull(
        self,
        waiting: Waiting,
        keys: list[str],
        rows: Mapping[str, Array],
        versions: dict[str, int],
        respond: Respond[T],
        rank: int | None = None,
    ) -> T:
        """Wait for the keys to reach `versions`, and respond with their values, or with 'not yet'.

        With a `rank`, also wait while it is too far ahead of the others on any key of `versions`.
        """

        def is_ahead(key: str) -> bool:
            return rank is not None and self.store.clocks.is_ahead(key, rank)

        def late_key() -> str | None:
            late = (
                key for key, version in versions.items() if self.store.rounds.version(key) < version or is_ahead(key)
            )
            return next(late, None)

        self.store.versions(versions)  # refuses an unknown key before waiting
        key = late_key()
        if key:
            began = self._round_began_at.get(key) if self.store.rounds.counted(key) else None
            if rank is not None and is_ahead(key):
                began = self._ahead_since.setdefault((key, rank), time.monotonic())
            timed_out = await self._has_timed_out(waiting, lambda: not late_key(), began)
            key = late_key()
            if key and timed_out:
                if rank is not None and is_ahead(key):
                    raise _timeout_of(
                        f"key {quoted(key)}", f"with rank {rank} ahead", self.store.clocks.list_slow(key, rank)
                    )
                if not self.store.synchronous:
                    raise RoundTimeoutError(f"key {quoted(key)} has not reached version {versions[key]} in time")
                raise _round_timeout(f"key {quoted(key)}", self.store.rounds, key)
            if key:
                return respond(Pulled(values={}, versions=self.store.versions(versions)), False)
        slow = self._is_large(keys, rows)
        return await self._run_locked(lambda: respond(self.store.read(keys, rows, versions), True), slow)

    async def _has_timed_out(self, waiting: Waiting, condition: Callable[[], bool], began: float | None) -> bool:
        """Wait for the condition for at most `waiting.wait` seconds, and return whether the call has timed out.

        The timeout is the caller's own, or else the store's, which counts from `began` if the round has begun.
        """

        def has_news() -> bool:
            try:
                return condition()
            except ShardfitError:  # the store was deleted or replaced, which the caller finds out by itself
                return True

        remaining = waiting.timeout
        if remaining is None:
            remaining = self.store.settings.timeout - (time.monotonic() - began if began else 0)
        await self._changed.wait(has_news, max(0, min(remaining, waiting.wait)))
        async with self._lock:  # the last part may be being applied
            return remaining <= waiting.wait and not condition()

    def _note_new_rounds(self, change: Change) -> None:
        for push in change.pushes:
            if not self.store.rounds.counted(push.key):
                self._round_began_at[push.key] = time.monotonic()
            if change.rank is not None:
                self._ahead_since.pop((push.key, change.rank), None)
        if change.barrier_parts and not self.store.barriers.counted(BARRIER):
            self._round_began_at[None] = time.monotonic()

    def _is_gone(self) -> bool:
        return not isinstance(self._store, TensorStore)

    def _is_large(self, keys: Iterable[str], rows: Mapping[str, Array]) -> bool:
        """Return whether these keys, or these rows of them, are too many numbers to handle on the event loop."""
        numbers = 0
        for key in keys:
            value = self.store.rounds.pull(key).value
            numbers += len(rows[key]) * value[0].size if key in rows and value.ndim else value.size
        return numbers > _NUMBERS_ON_THE_LOOP

    async def _run_locked(self, work: Callable[[], T], slow: bool) -> T:
        """Do the work while no other call touches the store, in a thread if it is slow."""
        async with self._lock:
            return await asyncio.to_thread(work) if slow else work()


def _round_timeout(subject: str, rounds: VersionedStore[Any, Any], key: str) -> RoundTimeoutError:
    return _timeout_of(subject, f"at version {rounds.version(key)}", sorted(rounds.wanted(key)))


def _timeout_of(subject: str, when: str, wanted: list[int]) -> RoundTimeoutError:
    return RoundTimeoutError(f"{subject} timed out {when}, waiting for part(s) {listing(wanted)}", wanted=wanted)
