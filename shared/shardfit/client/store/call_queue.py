"""The order in which a store's client sends its calls.

A call is a generator. Its first step sends, and must not wait for other ranks unless it is told that it may. It
yields if it has to wait, and the next call then sends: ranks whose queues send in different orders would otherwise
wait for each other forever.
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
        self._sender: _Call | None = None  # the call that is in its first step

    def run(self, start: Callable[[bool], Steps[T]], keys: Keys, priority: int) -> T:
        """`start` is told whether it may wait at once. It may in this thread, which it gets if nothing is queued."""
        with self._changed:
            alone = not self._calls
            if alone:
                self._calls.append(call := _Call(start(True), keys, priority, started=True))
        if not alone:
            return self.submit(start, keys, priority).result()
        self._carry_out(call)
        result: T = call.future.result()
        return result

    def submit(self, start: Callable[[bool], Steps[T]], keys: Keys, priority: int) -> Future[T]:
        with self._changed:
            self._calls.append(call := _Call(start(False), keys, priority))
            self._send_next()
        return call.future

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._calls)

    def _send_next(self) -> None:
        best, taken = None, set[str]()
        for call in () if self._sender else self._calls:
            is_free = call is self._calls[0] if call.keys is None else taken.isdisjoint(call.keys)
            if is_free and not call.started and (best is None or call.priority > best.priority):
                best = call
            if call.keys is None:
                break
            taken |= call.keys
        if best:
            best.started, self._sender = True, best
            threading.Thread(target=self._carry_out, args=[best], name="shardfit-store", daemon=True).start()

    def _carry_out(self, call: _Call) -> None:
        if not call.future.set_running_or_notify_cancel():
            return self._make_way(call, finished=True)
        try:
            while True:
                next(call.steps)
                self._make_way(call, finished=False)
        except StopIteration as end:
            self._make_way(call, finished=True)  # first, since the future's callbacks may make calls
            call.future.set_result(end.value)
        except BaseException as error:
            self._make_way(call, finished=True)
            call.future.set_exception(error)

    def _make_way(self, call: _Call, finished: bool) -> None:
        with self._changed:
            self._sender = None if self._sender is call else self._sender
            if finished:
                self._calls.remove(call)
                self._changed.notify_all()
            self._send_next()
