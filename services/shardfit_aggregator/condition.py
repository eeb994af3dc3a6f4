"""Waiting for a condition on the event loop, without holding a thread."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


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
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = condition
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await waiter
        finally:
            del self._waiters[waiter]
