"""Threads for kernels. Work runs on one thread unless its caller opens a `thread_pool`.

No result depends on the number of threads.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

import numpy as np

Piece = TypeVar("Piece")
Result = TypeVar("Result")
_Tasks = SimpleQueue[Callable[[], None] | None]

_MIN_COST = 200_000  # in steps of about a nanosecond; less is done before a thread has woken

# The number of threads, and the queue that all but the calling one serve. None in the queue ends a thread.
_pool: ContextVar[tuple[int, _Tasks | None]] = ContextVar("pool", default=(1, None))


def count_threads() -> int:
    """Return the number of threads that `in_parallel` would use here."""
    return _pool.get()[0]


@contextmanager
def thread_pool(count: int) -> Iterator[None]:
    """Let `in_parallel` use `count` threads within the block, including the calling thread.

    This is not an executor, since an executor's futures would cost as much as a small round's work.
    """
    tasks: _Tasks = SimpleQueue()

    def serve() -> None:
        while task := tasks.get():
            task()
            del task  # so that an idle thread keeps no arrays alive

    for _ in range(count - 1):
        Thread(target=serve, name="shardfit-kernel", daemon=True).start()
    token = _pool.set((count, tasks))
    try:
        yield
    finally:
        _pool.reset(token)
        for _ in range(count - 1):
            tasks.put(None)


def in_parallel(work: Callable[[Piece], Result], pieces: Sequence[Piece], cost: float = np.inf) -> list[Result]:
    """Return `work(piece)` for each piece, in order, using the pool's threads.

    Each thread takes the next piece that is left, and work within a piece has one thread. `cost` estimates all the work
    in nanoseconds; cheap work stays on the calling thread.
    """
    count, tasks = _pool.get()
    helpers = min(count, len(pieces)) - 1
    if tasks is None or helpers < 1 or cost < 2 * _MIN_COST:
        return [*map(work, pieces)]
    remaining = enumerate(pieces)  # shared, so each piece goes to one thread
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    done: SimpleQueue[None] = SimpleQueue()

    def take_pieces() -> None:
        for number, piece in remaining:
            try:
                results[number] = work(piece)
            except BaseException as error:
                errors[number] = error
            if errors:
                break
        done.put(None)

    for _ in range(helpers):
        tasks.put(take_pieces)
    token = _pool.set((1, None))
    try:
        take_pieces()
    finally:
        _pool.reset(token)
    for _ in range(helpers + 1):
        done.get()
    if errors:
        raise errors[min(errors)]  # the one that a single thread would have met
    return [results[number] for number in range(len(pieces))]


@contextmanager
def lend_threads(serve: Callable[[int], None], cost: float) -> Iterator[int]:
    """Have each of the pool's other threads call `serve` with its number, from 1. Yield the number of threads in all.

    The block must make those calls return, and `in_parallel` has one thread within it. `cost` is as there.
    """
    count, tasks = _pool.get()
    if tasks is None or cost < 2 * _MIN_COST:
        yield 1
        return
    for thread in range(1, count):
        tasks.put(partial(serve, thread))
    token = _pool.set((1, None))
    try:
        yield count
    finally:
        _pool.reset(token)
