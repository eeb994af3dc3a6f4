"""Waiting for a condition on the event loop, without holding a thread."""

import asyncio
from collections.abc import Callable


class Signal:
    """Wakes the tasks whose conditions have come true.

    Unlike `asyncio.Condition` it needs no lock, and wakes no others.
    """

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}

    def notify(self) -> None:
        """Check every waiter's condition. Call it after changing anything that a condition reads."""
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)

    async def wait(self, condition: Callable[[], bool], timeout: float | None) -> None:
        """Return once the condition holds or `timeout` seconds have passed, without saying which."""
        if condition():
            return
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, _wake, waiter)
        self._waiters[waiter] = condition
        try:
            await waiter
        finally:
            del self._waiters[waiter]
            if timer:
                timer.cancel()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
