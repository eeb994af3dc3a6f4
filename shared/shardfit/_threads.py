"""Threads for kernels. Work runs on one unless its caller lends more, and no result depends on how many."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import TypeVar

import numpy as np

from shardfit.messages._arrays import Array

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_LEAST_COST = 200_000  # in steps of about a nanosecond; less is done before a thread has woken

_lent: ContextVar[tuple[int, ThreadPoolExecutor | None]] = ContextVar("lent", default=(1, None))


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_threads() -> int:
    return _lent.get()[0]


@contextmanager
def lending_threads(count: int) -> Iterator[None]:
    """The count includes the calling thread."""
    with ThreadPoolExecutor(max(count - 1, 1), "shardfit-kernel") as pool:
        token = _lent.set((count, pool))
        try:
            yield
        finally:
            _lent.reset(token)


def in_parallel(work: Callable[[Piece], Result], pieces: Sequence[Piece], cost: float = np.inf) -> list[Result]:
    """Each thread takes the next piece that is left. Work within a piece has one thread."""
    count, pool = _lent.get()
    if pool is None or min(count, len(pieces)) < 2 or cost < 2 * _LEAST_COST:
        return [*map(work, pieces)]
    left, results, errors = enumerate(pieces), dict[int, Result](), dict[int, Exception]()

    def take_pieces() -> None:
        for number, piece in left:
            try:
                results[number] = work(piece)
            except Exception as error:
                errors[number] = error
            if errors:
                return

    helpers = [pool.submit(take_pieces) for _ in range(min(count, len(pieces)) - 1)]
    token = _lent.set((1, None))
    try:
        take_pieces()
    finally:
        _lent.reset(token)
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]  # the one that a single thread would have met
    return [results[number] for number in range(len(pieces))]


def even_runs(costs: Array, each: int = 1) -> list[slice]:
    """Runs of items that cost about the same: up to `each` for each thread, and only one if that is quick."""
    if (threads := count_threads()) == 1 or (runs := min(each * threads, int(costs.sum()) // _LEAST_COST)) < 2:
        return [slice(0, len(costs))]
    reached = np.cumsum(costs)
    cuts = np.searchsorted(reached - costs / 2, reached[-1] * np.arange(1, runs) / runs).tolist()
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(costs)]) if start < stop]
