"""How the aggregator calls datasplit. This is the case of a single one, and `datasplit_pool` extends it to several."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from shardfit.messages.cluster import DatasplitInfo, Pins
from shardfit.messages.codec import M
from shardfit.messages.datasplits import Roster
from shardfit.transport.connection import AsyncConnection, read_reply

T = TypeVar("T")

_PINS_TIMEOUT_SECONDS = 10


class Datasplits:
    """A single datasplit, which is the lead whether or not it answers."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = url
        self._connection = AsyncConnection(url, token)
        self.http = self._connection.http  # it carries the cluster's token

    @property
    def url(self) -> str:
        """The lead's URL."""
        return self._url

    def roster(self) -> Roster | None:
        """Return the live datasplits, or None for a single one."""
        return None

    def describe(self) -> list[DatasplitInfo]:
        return []

    async def watch(self) -> None:
        """Keep track of which datasplits are alive, until cancelled."""

    async def live_urls(self) -> list[str]:
        """Return at least one URL, with the lead's first."""
        return [self._url]

    async def call_lead(self, call: Callable[[str], Awaitable[T]], can_repeat: bool = True) -> T:
        """Return what `call` does, given the lead's URL. If that is lost, and it `can_repeat`, the next is called."""
        return await call(self._url)

    async def send(self, method: str, path: str, message: BaseModel | None = None, **options: Any) -> httpx.Response:
        """Send a request to the lead, and return the response or raise its error. `options` are httpx's."""
        return await self.call_lead(lambda url: self._send_to(url, method, path, message, **options))

    async def call(self, reply: type[M], method: str, path: str, message: BaseModel | None = None, **options: Any) -> M:
        """Do as `send` does, and decode the response as a `reply`."""
        return read_reply(reply, await self.send(method, path, message, **options))

    async def pin(self, datasets: list[str]) -> None:
        """Tell every live datasplit which data sets to keep cached. Raise an error if their rows cannot be served."""
        await self.send("PUT", "/internal/pins", Pins(datasets=datasets, is_alone=True), timeout=_PINS_TIMEOUT_SECONDS)

    async def close(self) -> None:
        await self._connection.close()

    async def _send_to(
        self, url: str, method: str, path: str, message: BaseModel | None = None, **options: Any
    ) -> httpx.Response:
        return await self._connection.send(method, path, message, **options)
