"""One job as users see it: its description and its events, kept on disk."""

import asyncio
import copy
import logging
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any

from shardfit.formats.remedies import find_remedies
from shardfit.messages.jobs import EventKind, Job, JobEvent, JobState
from shardfit_aggregator.condition import Signal
from shardfit_service.storage.documents import Entry, Records

_log = logging.getLogger("shardfit.aggregator")

_LOG_LEVELS = {"iteration": logging.DEBUG, "part": logging.DEBUG, "worker_lost": logging.WARNING}
_FOLLOWED_EVENTS = 200  # at a time


class Journal:
    """A job's description and events.

    The code that runs the job changes `draft` and records events. Users see `job`, which is the draft as it was last
    saved, so that nobody is told what a crash could take back.
    """

    def __init__(self, job: Job, records: Records) -> None:
        self.job = job
        self.draft = _copy(job)
        self.changed = Signal()
        self._records = records
        self._collection = f"events/{job.id}"
        self._events: list[JobEvent] | None = None  # held only while the job is live
        self._unsaved: list[JobEvent] = []
        self._saving = asyncio.Lock()
        self._is_erased = False

    async def events(self, offset: int, limit: int) -> Sequence[JobEvent]:
        """Return up to `limit` of the events that users may see, from number `offset` on."""
        if self._events is not None:
            events = self._events + self._numbered_unsaved() if self.job.ended else self._events  # see `show_unsaved`
            return events[offset : offset + limit]
        async with self._saving:
            return await asyncio.to_thread(self._records.numbered, self._collection, JobEvent, offset, limit)

    async def follow(self, offset: int) -> AsyncIterator[JobEvent]:
        """Yield the events from number `offset` on as they are saved, until the job ends."""
        while True:
            seen = self.job
            while events := await self.events(offset, _FOLLOWED_EVENTS):
                offset += len(events)
                for event in events:
                    yield event
            if seen.ended:
                return
            await self._await_save(seen)

    async def _await_save(self, seen: Job) -> None:
        await self.changed.wait(lambda: self.job is not seen, None)

    def record(self, kind: EventKind, message: str, **details: Any) -> None:
        """Log an event, and add it to those of the next save. `details` are further fields of `JobEvent`."""
        _log.log(_LOG_LEVELS.get(kind, logging.INFO), "%s", message, extra={"job": self.job.id, "event": kind})
        progress = self.draft.progress
        self._unsaved.append(
            JobEvent(number=0, time=datetime.now(UTC), kind=kind, message=message, progress=progress, **details)
        )

    def enter(self, state: JobState, detail: str | None = None) -> None:
        """Put the draft in this state, and record that."""
        self.draft.state = state
        self.draft.detail = detail
        if self.draft.ended:
            self.draft.ended_at = datetime.now(UTC)
            self.draft.remedies = find_remedies(detail)
        self.record("state", f"{state}: {detail}" if detail else state)

    async def set_wait_reason(self, detail: str | None) -> None:
        """Tell users at once what the job waits for. None says that it does not wait."""
        self.draft.detail = detail
        await self.save()

    def show_unsaved(self) -> None:
        """Show the draft without saving it: when the disk is full, users must still learn how the job ended."""
        self.job = _copy(self.draft)
        self.changed.notify()

    async def save(self) -> None:
        """Write the draft and the new events in one transaction, and then show them."""
        await asyncio.shield(self._save())  # cancelling the job must not leave a write half noted

    async def erase(self) -> None:
        """Remove the job from the disk. Later saves do nothing."""
        async with self._saving:
            await asyncio.to_thread(self._records.delete, "jobs", self.job.id)
            await asyncio.to_thread(self._records.delete, self._collection)
            self._is_erased = True

    def _numbered_unsaved(self) -> list[JobEvent]:
        for number, event in enumerate(self._unsaved, len(self._events or ())):
            event.number = number
        return list(self._unsaved)

    async def _load_events(self) -> list[JobEvent]:
        return await asyncio.to_thread(self._records.all, self._collection, JobEvent)

    async def _save(self) -> None:
        async with self._saving:
            if self._is_erased:
                return
            if self._events is None:
                self._events = await self._load_events()
            job = _copy(self.draft)
            fresh = self._numbered_unsaved()
            entries: list[Entry] = [(self._collection, str(event.number), event) for event in fresh]
            if entries or job != self.job:
                await asyncio.to_thread(self._records.put, [("jobs", job.id, job), *entries])
            self.job = job
            self._unsaved = self._unsaved[len(fresh) :]  # more may have come during the write
            self._events += fresh
            if job.ended:
                self._events = None
            self.changed.notify()


def _copy(job: Job) -> Job:
    """Return a deep copy that shares the parts which never change, and may be large."""
    return copy.deepcopy(job, {id(part): part for part in (job.request, job.dataset, job.validation, job.classes)})
