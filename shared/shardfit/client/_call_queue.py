"""The order in which a store's client sends its calls.

A call is a generator. Its first step sends, and must not wait for other ranks unless it is told that it may. It
yields if it has to wait, and does so in a thread of its own: ranks whose queues send in different orders would
otherwise wait for each other forever.
"""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]
Keys = frozenset[str] | None  # None is all of them


@dataclass(eq=False)
class _Call:
    steps: Steps[Any]
    keys: Keys
    priority: int
    started: bool = False
    future: Future[Any] = field(default_factory=Future)


class CallQueue:
    """The highest priority goes first, but no call passes an earlier one on the same key."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []  # unfinished, oldest first
        self._changed = threading.Condition()
        self._sending = False

    def run(self, start: Callable[[bool], Steps[T]], keys: Keys, priority: int) -> T:
        """`start` is told whether it may wait at once. It may in this thread, which it gets if nothing is queued."""
        with self._changed:
            alone = not self._calls
            if alone:
                self._calls.append(call := _Call(start(True), keys, priority, started=True))
        if not alone:
            return self.submit(start, keys, priority).result()
        self._finish(call)
        result: T = call.future.result()
        return result

    def submit(self, start: Callable[[bool], Steps[T]], keys: Keys, priority: int) -> Future[T]:
        with self._changed:
            self._calls.append(call := _Call(start(False), keys, priority))
            self._wake()
        return call.future

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._calls)

    def _wake(self) -> None:
        if not self._sending and any(not call.started for call in self._calls):
            self._sending = True
            threading.Thread(target=self._send, name="shardfit-store", daemon=True).start()

    def _send(self) -> None:
        while call := self._take():
            if not call.future.set_running_or_notify_cancel():
                self._remove(call)
            elif self._step(call):
                threading.Thread(target=self._finish, args=[call], name="shardfit-store", daemon=True).start()

    def _take(self) -> _Call | None:
        with self._changed:
            best, taken = None, set[str]()
            for call in self._calls:
                is_free = call is self._calls[0] if call.keys is None else taken.isdisjoint(call.keys)
                if is_free and not call.started and (best is None or call.priority > best.priority):
                    best = call
                if call.keys is None:
                    break
                taken |= call.keys
            if best:
                best.started = True
            self._sending = best is not None
            return best

    def _finish(self, call: _Call) -> None:
        while self._step(call):
            pass

    def _step(self, call: _Call) -> bool:
        """Whether the call has more to do."""
        try:
            next(call.steps)
        except StopIteration as end:
            self._remove(call)
            call.future.set_result(end.value)
        except BaseException as error:
            self._remove(call)
            call.future.set_exception(error)
        return not call.future.done()

    def _remove(self, call: _Call) -> None:
        with self._changed:
            self._calls.remove(call)
            self._changed.notify_all()
            self._wake()
