"""Repeat a call that fails, with pauses that double up to a second.

    reply = retry(lambda: connection.call(...), timeout=600)

Use it only for calls that are harmless to repeat: one that failed may still have been carried out.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shardfit.errors import UnavailableError

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0  # a service that comes back is noticed within this

T = TypeVar("T")
ErrorTypes = type[Exception] | tuple[type[Exception], ...]


def retry(
    call: Callable[[], T],
    timeout: float | None,
    *,
    errors: ErrorTypes = UnavailableError,
    on_retry: Callable[[Exception], object] | None = None,
    sleep: Callable[[float], object] = time.sleep,
    clock: Callable[[], float] = time.monotonic,
) -> T:
    """Repeat `call` while it raises one of `errors`, and return its result.

    The last error is raised once `timeout` seconds have passed since the first failure. So 0 allows one attempt, and
    None any number. `on_retry` is given each error after which there will be another attempt. To stop early, raise
    from `on_retry` or from `sleep`.
    """
    backoff = None
    while True:
        try:
            return call()
        except errors as error:
            backoff = backoff or _Backoff(timeout, clock)
            pause = backoff.next_pause()
            if pause is None:
                raise
            if on_retry:
                on_retry(error)
        sleep(pause)


async def retry_async(
    call: Callable[[], Awaitable[T]],
    timeout: float | None,
    *,
    errors: ErrorTypes = UnavailableError,
    on_retry: Callable[[Exception], Awaitable[object]] | None = None,
    sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
    clock: Callable[[], float] = time.monotonic,
) -> T:
    """Do as `retry` does, awaiting `call`, `on_retry` and `sleep`. Cancelling the task also stops it."""
    backoff = None
    while True:
        try:
            return await call()
        except errors as error:
            backoff = backoff or _Backoff(timeout, clock)
            pause = backoff.next_pause()
            if pause is None:
                raise
            if on_retry:
                await on_retry(error)
        await sleep(pause)


class _Backoff:
    """The pauses of one run of failures, which begins when this is made."""

    def __init__(self, timeout: float | None, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._deadline = float("inf") if timeout is None else clock() + timeout
        self._pause = FIRST_PAUSE_SECONDS

    def next_pause(self) -> float | None:
        """Return the seconds to wait before the next attempt, or None if the time is up."""
        remaining = self._deadline - self._clock()
        if remaining <= 0:
            return None
        pause = min(self._pause, remaining)
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        return pause
