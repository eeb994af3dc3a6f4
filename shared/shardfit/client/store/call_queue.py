"""The order in which a store's client sends its calls.

A call is a generator. Its first step sends a request, and must not wait for other ranks unless `may_wait` allows it.
If the call has to wait, it yields, and the next call then sends. Otherwise two ranks whose queues send in different
orders would wait for each other forever.
"""

import threading
from collections.abc import Callable, Generator, Iterator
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
    """Sends the highest priority first, but lets no call pass an earlier one on the same key.

    A call is given as `start(may_wait)`, which returns its generator.
    """

    def __init__(self) -> None:
        self._calls: list[_Call] = []  # unfinished, oldest first
        self._changed = threading.Condition()
        self._sending: _Call | None = None  # the call that is in its first step

    def run(self, start: Callable[[bool], Steps[T]], keys: Keys, priority: int) -> T:
        """Carry out a call, and return its result. If nothing is queued, it runs in this thread and may wait."""
        with self._changed:
            alone = not self._calls
            if alone:
                call = _Call(start(True), keys, priority, started=True)
                self._calls.append(call)
        if not alone:
            return self.submit(start, keys, priority).result()
        self._execute(call)
        result: T = call.future.result()
        return result

    def submit(self, start: Callable[[bool], Steps[T]], keys: Keys, priority: int) -> Future[T]:
        """Queue a call, which will run in a thread of its own, and return its future."""
        with self._changed:
            call = _Call(start(False), keys, priority)
            self._calls.append(call)
            self._send_next()
        return call.future

    def drain(self) -> None:
        """Wait until every call has finished."""
        with self._changed:
            self._changed.wait_for(lambda: not self._calls)

    def _send_next(self) -> None:
        if self._sending:
            return
        best = max(self._ready_calls(), key=lambda call: call.priority, default=None)  # the oldest, in a tie
        if best:
            best.started = True
            self._sending = best
            threading.Thread(target=self._execute, args=[best], name="shardfit-store", daemon=True).start()

    def _ready_calls(self) -> Iterator[_Call]:
        """Yield the calls that have not started, and share no key with an earlier call."""
        taken: set[str] = set()
        for call in self._calls:
            if call.keys is None:
                if call is self._calls[0] and not call.started:
                    yield call
                return
            if not call.started and taken.isdisjoint(call.keys):
                yield call
            taken |= call.keys

    def _execute(self, call: _Call) -> None:
        if not call.future.set_running_or_notify_cancel():
            self._release(call, finished=True)
            return
        try:
            while True:
                next(call.steps)
                self._release(call, finished=False)
        except StopIteration as end:
            self._release(call, finished=True)  # first, since the future's callbacks may make calls
            call.future.set_result(end.value)
        except BaseException as error:
            self._release(call, finished=True)
            call.future.set_exception(error)

    def _release(self, call: _Call, finished: bool) -> None:
        """Let the next call send, since this one has finished or is about to wait."""
        with self._changed:
            if self._sending is call:
                self._sending = None
            if finished:
                self._calls.remove(call)
                self._changed.notify_all()
            self._send_next()
