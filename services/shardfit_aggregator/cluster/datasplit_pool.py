"""Watches several datasplits, names one the lead, and copies each change of the catalog to all of them.

The aggregator alone decides who is alive, so the datasplits need no vote. It stores nothing about them.
"""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from shardfit._version import __version__
from shardfit.errors import ConflictError, ShardfitError, UnavailableError
from shardfit.messages.cluster import DatasplitInfo, Pins
from shardfit.messages.common import Health
from shardfit.messages.datasplits import DatasplitStatus, RecordCopy, RecordVersions, Roster
from shardfit.transport.address import parse_url
from shardfit.transport.connection import AsyncConnection, read_reply
from shardfit_aggregator.cluster.datasplits import Datasplits
from shardfit_aggregator.condition import Signal
from shardfit_service.settings import DNS_PREFIX, AggregatorSettings

_log = logging.getLogger("shardfit.aggregator")

T = TypeVar("T")

_PROBE_SECONDS = 0.5
_RESOLVE_SECONDS = 2


def connect_datasplits(settings: AggregatorSettings) -> Datasplits:
    first, *others = settings.datasplit
    if others or first.startswith(DNS_PREFIX):
        return DatasplitPool(settings.datasplit, settings.bearer, settings.lease_seconds)
    return Datasplits(first, settings.bearer)


@dataclass(eq=False)
class _Member:
    """An address at which there may be a datasplit."""

    connection: AsyncConnection
    status: DatasplitStatus | None = None
    """Its last answer, while it answers."""
    copied_change: str | None = None
    """Its `last_change` when the catalogs were last made equal."""
    detail: str | None = "it has not been reached yet"
    """Why it is not alive."""
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)  # so that rosters arrive in order

    @property
    def has_changed(self) -> bool:
        return self.status is not None and self.status.last_change != self.copied_change


class DatasplitPool(Datasplits):
    """Several datasplits. One is alive once it has answered and has the whole catalog, until it fails to answer."""

    def __init__(self, urls: list[str], token: str | None, lease_seconds: float) -> None:
        super().__init__(urls[0].removeprefix(DNS_PREFIX), token)
        self._token = token
        self._lease_seconds = lease_seconds
        self._addresses: dict[str, list[str]] = {url: [] for url in urls}  # what each last resolved to
        self._members: dict[str, _Member] = {}  # by URL
        self._live: dict[str, _Member] = {}  # by id. The lead is the one that has been alive for longest.
        self._has_started = False  # whether every address has been tried
        self._changed = Signal()
        self._copying = asyncio.Lock()

    @property
    def url(self) -> str:
        return next(iter(self.roster().urls.values()), "")

    def roster(self) -> Roster:
        return Roster(urls={id: member.connection.url for id, member in self._live.items()})

    def describe(self) -> list[DatasplitInfo]:
        live = self.roster().urls.values()
        urls = dict.fromkeys([*live, *self._members])
        return [DatasplitInfo(url=url, is_live=url in live, detail=self._members[url].detail) for url in urls]

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as watchers:
            while True:
                urls = await self._resolve()
                added = [_Member(AsyncConnection(url, self._token)) for url in urls if url not in self._members]
                self._members |= {member.connection.url: member for member in added}
                if not self._has_started:  # all catalogs are merged before any is trusted, since one may be out of date
                    await asyncio.gather(*map(self._probe, added))
                for member in added:
                    watchers.create_task(self._watch_member(member))
                    watchers.create_task(self._keep_copying(member))
                if not self._has_started:
                    await self._changed.wait(self._are_all_admitted, None)
                    self._has_started = True
                    self._changed.notify()
                await asyncio.sleep(_RESOLVE_SECONDS if self._live else _PROBE_SECONDS)

    async def live_urls(self) -> list[str]:
        await self._changed.wait(lambda: self._has_started, None)
        if not self._live:
            details = [member.detail for member in self._members.values() if member.detail]
            raise UnavailableError("; ".join(details) or f"no datasplit is found at {', '.join(self._addresses)}")
        return list(self.roster().urls.values())

    async def call_lead(self, call: Callable[[str], Awaitable[T]], can_repeat: bool = True) -> T:
        """Also wait until the other datasplits have what the call changed, so that an answer outlasts the lead."""
        while True:
            lead = self._members[(await self.live_urls())[0]]
            await self._probe(lead)  # it may have restarted, and so have forgotten the roster
            if lead.status is None:
                continue
            try:
                result = await self._while_answering(lead, partial(call, lead.connection.url))
            except UnavailableError:
                await self._probe(lead)
                if lead.status or not can_repeat:
                    raise
                continue
            await self._probe(lead)
            await self._copy_and_admit(lead)
            if lead.status or not can_repeat:
                return result

    async def pin(self, datasets: list[str]) -> None:
        pins = Pins(datasets=datasets)
        await self.live_urls()
        sending = [
            self._while_answering(member, partial(member.connection.send, "PUT", "/internal/pins", pins))
            for member in self._live.values()
        ]
        outcomes = await asyncio.gather(*sending, return_exceptions=True)
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if len(errors) == len(outcomes):
            raise errors[0]

    async def close(self) -> None:
        await super().close()
        for member in list(self._members.values()):
            await member.connection.close()

    async def _send_to(
        self, url: str, method: str, path: str, message: BaseModel | None = None, **options: Any
    ) -> httpx.Response:
        return await self._members[url].connection.send(method, path, message, **options)

    async def _resolve(self) -> list[str]:
        """Return the URL of every address. A name that fails to resolve keeps the addresses that it had."""
        for given in self._addresses:
            if not given.startswith(DNS_PREFIX):
                self._addresses[given] = [given]
                continue
            url = parse_url(given.removeprefix(DNS_PREFIX))
            with suppress(OSError, UnicodeError):
                found = await asyncio.to_thread(socket.getaddrinfo, url.host, None, type=socket.SOCK_STREAM)
                self._addresses[given] = sorted({str(url.copy_with(host=address[0])) for *_, address in found})
        return self._listed()

    def _listed(self) -> list[str]:
        return list(dict.fromkeys(url for urls in self._addresses.values() for url in urls))

    async def _watch_member(self, member: _Member) -> None:
        """Probe an address for as long as it is listed or answers, and at once when the roster changes."""
        url = member.connection.url
        while member.status or url in self._listed():
            sent = self.roster()
            await self._probe(member)
            await self._changed.wait(partial(self._roster_differs, sent), _PROBE_SECONDS)
        del self._members[url]
        await member.connection.close()

    async def _keep_copying(self, member: _Member) -> None:
        """Pass a datasplit's changes on. This runs beside its probes, which must go on to notice if it freezes."""
        while member in self._members.values():
            await self._copy_and_admit(member)
            await self._changed.wait(lambda: member.has_changed, _PROBE_SECONDS)

    def _are_all_admitted(self) -> bool:
        return all(member.status.id in self._live for member in self._members.values() if member.status)

    def _roster_differs(self, earlier: Roster) -> bool:
        return self.roster() != earlier

    async def _probe(self, member: _Member) -> None:
        """Send a datasplit the roster, and note its answer. It is lost if none comes within a lease."""
        call = partial(member.connection.call, timeout=self._lease_seconds)
        was_answering = member.status is not None
        async with member.probing:
            if was_answering and member.status is None:
                return  # the probe before this one has just waited in vain
            try:
                if not was_answering:  # an earlier release may not have the other routes
                    _check_release(member.connection.url, await call(Health, "GET", "/healthz"))
                status = await call(DatasplitStatus, "PUT", "/internal/roster", self.roster())
                if member.status and member.status.id != status.id:
                    raise UnavailableError(f"another datasplit has come to {member.connection.url}")
                if status.release != __version__:
                    raise UnavailableError(f"{member.connection.url} has restarted with another release")
                member.status = status
                self._changed.notify()
            except ShardfitError as error:
                self._lose(member, error)

    def _lose(self, member: _Member, error: ShardfitError) -> None:
        if member.detail != str(error):
            _log.warning("the datasplit at %s is not used: %s", member.connection.url, error)
        member.status = None
        member.copied_change = None
        member.detail = str(error)
        self._live = {id: other for id, other in self._live.items() if other is not member}
        self._changed.notify()

    async def _copy_and_admit(self, member: _Member) -> None:
        """Make the catalogs equal if this datasplit's has changed, and then count it as alive."""
        if member.has_changed:
            async with self._copying:
                while member.has_changed:
                    await self._copy_records()
        if member.status and (twin := self._live.setdefault(member.status.id, member)) is not member:
            member.detail = f"it has the same state folder as {twin.connection.url}, or a copy of it"
        elif member.status and member.detail is not None:
            member.detail = None
            _log.info("the datasplit at %s is alive", member.connection.url)
            self._changed.notify()

    async def _copy_records(self) -> None:
        """Give every datasplit that answers the newest version of each record. Stop if one of them fails."""
        changes = {member: member.status.last_change for member in self._members.values() if member.status}
        called = None

        async def send(member: _Member, method: str, path: str, message: BaseModel | None = None) -> httpx.Response:
            nonlocal called
            called = member
            return await self._while_answering(member, partial(member.connection.send, method, path, message))

        try:
            held = {
                member: read_reply(RecordVersions, await send(member, "GET", "/internal/records")).versions
                for member in (changes if len(changes) > 1 else ())
            }
            # Scoring jobs go first: a finished job needs its data set no more, but an unfinished one does.
            for key in sorted(set().union(*held.values()), reverse=True):
                versions = {member: held[member].get(key, 0) for member in held}
                newest = max(versions, key=versions.__getitem__)
                if behind := [member for member in versions if versions[member] < versions[newest]]:
                    copy = read_reply(RecordCopy, await send(newest, "GET", f"/internal/records/{key}"))
                    for member in behind:
                        await send(member, "PUT", f"/internal/records/{key}", copy)
        except ShardfitError as error:
            assert called is not None
            self._lose(called, error)
            return
        for member, change in changes.items():
            member.copied_change = change if member.status else None

    async def _while_answering(self, member: _Member, call: Callable[[], Awaitable[T]]) -> T:
        """Return what `call` does, unless the datasplit is lost first. A frozen one would never answer."""
        calling = asyncio.ensure_future(call())
        calling.add_done_callback(lambda _: self._changed.notify())
        try:
            await self._changed.wait(lambda: calling.done() or member.status is None, None)
            if not calling.done():
                raise UnavailableError(member.detail or "a datasplit was lost")
            return calling.result()
        finally:
            calling.cancel()


def _check_release(url: str, health: Health) -> None:
    if (health.service, health.release) != ("datasplit", __version__):
        raise ConflictError(f"{url} is the {health.service} of shardfit {health.release}, not datasplit {__version__}")
