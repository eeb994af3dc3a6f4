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
Answer = Callable[[Pulled, bool], T]  # encodes values before the next call changes them; False is 'not yet'

_NUMBERS_ON_THE_LOOP = 1 << 14  # a thread would cost more than it saves


class UserStore:
    def __init__(self, log: StoreLog, store: TensorStore | ShardfitError) -> None:
        self.name = log.record.name
        self._log = log
        self._store = store  # or why it is gone
        self._turn = asyncio.Lock()
        self._changed = Signal()
        self._began: dict[str | None, float] = {}  # when each key's round did, or under None the barrier's

    @property
    def store(self) -> TensorStore:
        if isinstance(self._store, ShardfitError):
            raise type(self._store)(str(self._store))
        return self._store

    @property
    def settings(self) -> StoreSettings:
        return self._log.record.settings

    def summarize(self) -> StoreSummary:
        lost = isinstance(self._store, LostError)
        optimizer = self._store.optimizer if isinstance(self._store, TensorStore) else None
        settings = dict(self.settings)
        return StoreSummary(**settings, name=self.name, state="lost" if lost else "ready", optimizer=optimizer)

    async def describe(self) -> StoreInfo:
        async with self._turn:
            return StoreInfo(**dict(self.summarize())) if self._is_gone() else self.store.describe(self.name)

    async def snapshot(self) -> bytes:
        return await self._in_turn(lambda: self.store.snapshot().to_bytes(), slow=True)

    async def replace(self, store: TensorStore) -> None:
        async with self._turn:
            if isinstance(self._store, TensorStore):  # ranks may be at a barrier, waiting for this very restore
                store.barriers = self._store.barriers
            await asyncio.to_thread(self._log.begin, store)
            self._store, self._began = store, {}
        self._changed.notify()

    async def erase(self) -> None:
        async with self._turn:
            await asyncio.to_thread(self._log.erase)
            self._store = NotFoundError(f"store {quoted(self.name)} has been deleted")
        self._changed.notify()

    async def change(self, command: Command) -> Change | None:
        """Returns once the change is on disk, if the store is durable."""

        def commit() -> Change | None:
            store = self.store
            if change := store.admit(command):
                if store.settings.durable:
                    self._log.append(store, change)
                self._note_beginnings(change)
                store.apply(change)
            return change

        slow = self.store.settings.durable
        if isinstance(command, InitRequest):
            slow = True
        elif isinstance(command, PushRequest):  # a few rows may complete a round of whole tables
            slow = slow or self._is_large(command.values, {})
        change = await self._in_turn(commit, slow)
        self._changed.notify()
        return change

    async def put(self, request: InitRequest | PushRequest) -> Acknowledgement:
        change = await self.change(request)
        return self.store.acknowledge(request.values, change)

    async def pull(self, request: PullRequest, answer: Answer[T]) -> T:
        return await self._pull(request, request.keys, request.rows, request.versions(), answer)

    async def pushpull(self, request: PushPullRequest, answer: Answer[T]) -> T:
        await self.change(request)
        synchronous = self.store.synchronous
        versions = {key: (request.version_of(key) or 0) + 1 if synchronous else 0 for key in request.values}
        return await self._pull(request, list(request.values), request.rows, versions, answer)

    async def broadcast(self, request: BroadcastRequest, answer: Answer[T]) -> T:
        if request.values:
            await self.change(InitRequest(values=request.values, dtype=request.dtype))
        keys = [*request.values, *request.keys]

        def lacking() -> list[str]:
            return [key for key in keys if key not in self.store.rounds.names]

        if await self._has_timed_out(request, lambda: not lacking(), None):
            raise RoundTimeoutError(f"no rank has broadcast {listing(lacking())} in time")
        if lacking():
            return answer(Pulled(values={}, versions={}), False)
        return await self._pull(request, keys, {}, dict.fromkeys(keys, 0), answer)

    async def barrier(self, request: BarrierRequest) -> BarrierReply:
        await self.change(request)

        def is_passed() -> bool:
            return self.store.barriers.version(BARRIER) > request.version

        if await self._has_timed_out(request, is_passed, self._began.get(None)):
            raise _timeout_of("the barrier", self.store.barriers, BARRIER)
        return BarrierReply(version=self.store.barriers.version(BARRIER))

    async def _pull(
        self, waiting: Waiting, keys: list[str], rows: Mapping[str, Array], versions: dict[str, int], answer: Answer[T]
    ) -> T:
        def behind() -> str | None:
            return next((key for key, version in versions.items() if self.store.rounds.version(key) < version), None)

        self.store.versions(versions)  # refuses an unknown key before waiting
        if key := behind():
            began = self._began.get(key) if self.store.rounds.counted(key) else None
            if await self._has_timed_out(waiting, lambda: not behind(), began) and (key := behind()):
                if not self.store.synchronous:
                    raise RoundTimeoutError(f"key {quoted(key)} has not reached version {versions[key]} in time")
                raise _timeout_of(f"key {quoted(key)}", self.store.rounds, key)
            if behind():
                return answer(Pulled(values={}, versions=self.store.versions(versions)), False)
        slow = self._is_large(keys, rows)
        return await self._in_turn(lambda: answer(self.store.read(keys, rows, versions), True), slow)

    async def _has_timed_out(self, waiting: Waiting, condition: Callable[[], bool], began: float | None) -> bool:
        """Waits for the condition, though not for longer than the caller wants to go without an answer."""

        def has_news() -> bool:
            try:
                return condition()
            except ShardfitError:  # the store was deleted or replaced, which the caller finds out by itself
                return True

        left = waiting.timeout
        if left is None:
            left = self.store.settings.timeout - (time.monotonic() - began if began else 0)
        await self._changed.wait(has_news, max(0, min(left, waiting.wait)))
        async with self._turn:  # the last part may be being applied
            return left <= waiting.wait and not condition()

    def _note_beginnings(self, change: Change) -> None:
        for push in change.pushes:
            if not self.store.rounds.counted(push.key):
                self._began[push.key] = time.monotonic()
        if change.barrier_parts and not self.store.barriers.counted(BARRIER):
            self._began[None] = time.monotonic()

    def _is_gone(self) -> bool:
        return not isinstance(self._store, TensorStore)

    def _is_large(self, keys: Iterable[str], rows: Mapping[str, Array]) -> bool:
        values = {key: self.store.rounds.pull(key).value for key in keys}
        sizes = (len(rows[key]) * one[0].size if key in rows and one.ndim else one.size for key, one in values.items())
        return sum(sizes) > _NUMBERS_ON_THE_LOOP

    async def _in_turn(self, work: Callable[[], T], slow: bool) -> T:
        async with self._turn:
            return await asyncio.to_thread(work) if slow else work()


def _timeout_of(subject: str, rounds: VersionedStore[Any, Any], key: str) -> RoundTimeoutError:
    wanted = sorted(rounds.wanted(key))
    detail = f"{subject} timed out at version {rounds.version(key)}, waiting for part(s) {listing(wanted)}"
    return RoundTimeoutError(detail, wanted=wanted)
