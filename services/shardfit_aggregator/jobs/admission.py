"""The queue in which jobs wait for their turn. It does nothing between events, and none of those scans it."""

import asyncio
import time
from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from shardfit.learners.demand import Demand
from shardfit.messages.jobs import Job
from shardfit_aggregator.cluster.memory import megabytes
from shardfit_aggregator.jobs.context import JobContext

_START_SECONDS = 0.5  # that any job takes, so that tiny ones keep their order
_MUCH_LONGER = 10
_EXTRA_SLOTS = 3


class Slots(NamedTuple):
    """How many jobs may run at once. Unless that is the operator's own limit, short and urgent jobs may exceed it."""

    jobs: int
    is_strict: bool = False


class Waiting(NamedTuple):
    position: int  # from 1
    reason: str


@dataclass(eq=False)
class _Ticket:
    job: Job  # the journal's draft, whose progress is current
    demand: Demand | None = None  # None until the job is planned
    admitted: asyncio.Event = field(default_factory=asyncio.Event)
    overtaken_seconds: float = 0.0  # the work of the jobs that took a slot before it

    @property
    def turn(self) -> tuple[int, datetime, str]:
        return -self.job.request.priority, self.job.created_at, self.job.id

    @property
    def seconds(self) -> float:
        """The estimated time that the job has left."""
        return _START_SECONDS + (self.demand.seconds * (1 - self.job.progress) if self.demand else 0)


class AdmissionQueue:
    """Admits jobs by priority and then by age, for as long as there are slots and the workers have the memory.

    A job does not wait for others that are much longer than it. Each kind of job has a queue of its own. `when_full` is
    the reason given to a job that waits behind others.
    """

    def __init__(self, context: JobContext, count_slots: Callable[[Job], Slots], when_full: str) -> None:
        self._context = context
        self._count_slots = count_slots
        self._when_full = when_full
        self._waiting: dict[str, _Ticket] = {}
        self._running: dict[str, _Ticket] = {}
        self._by_turn: list[_Ticket] = []  # of those that wait
        self._by_length: list[tuple[float, tuple[int, datetime, str]]] = []  # of those of them that are planned
        self._lengths: dict[str, float] = {}
        self._is_due = False
        context.workers.observe(self._review_soon)

    def reserve(self, job: Job) -> None:
        """Hold the job's place in the queue while it is planned."""
        if job.id not in self._waiting:
            self._waiting[job.id] = _Ticket(job)
            insort(self._by_turn, self._waiting[job.id], key=lambda ticket: ticket.turn)

    async def enter(self, job: Job, demand: Demand) -> None:
        """Wait for the job's turn. A job that was running before a restart goes on at once. Call `release` after."""
        self.reserve(job)
        ticket = self._waiting[job.id]
        ticket.demand = demand
        if job.state == "running":
            self._admit(ticket)
            return
        self._lengths[job.id] = ticket.seconds
        insort(self._by_length, (ticket.seconds, ticket.turn))
        self._review_soon()
        await ticket.admitted.wait()
        self._context.queue_wait.observe(time.time() - job.created_at.timestamp())

    def release(self, job: str) -> None:
        """Give up the job's place or slot, if it has one."""
        if job in self._waiting:
            self._dequeue(self._waiting[job])
        self._running.pop(job, None)
        self._context.memory.release(job)
        self._review_soon()

    def describe(self, job: str) -> Waiting | None:
        """Return a waiting job's place in the queue, and why it waits."""
        ticket = self._waiting.get(job)
        if ticket is None or ticket.job.state != "queued":
            return None
        place = self._find(ticket)
        reason = self._when_full
        if not place and ticket.demand and self._has_slot(ticket) and not self._has_memory(ticket):
            needed = ticket.demand.shard_bytes + ticket.demand.thread_bytes
            reason = f"waiting for {megabytes(needed)} of the workers' memory"
        return Waiting(place + 1, reason)

    def _review_soon(self) -> None:
        """Look at the queue once the present event has been dealt with."""
        if self._waiting and not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        self._is_due = False
        if ticket := self._choose():
            self._admit(ticket)

    def _choose(self) -> _Ticket | None:
        """Return the job that can start now, if any: the first in turn, or else the shortest."""
        if not self._by_length:
            return None
        first = self._by_turn[0]
        *_, shortest_job = self._by_length[0][1]
        shortest = self._waiting[shortest_job]
        if self._may_overtake(shortest, first) and self._has_slot(shortest) and self._has_memory(shortest):
            first.overtaken_seconds += shortest.seconds
            return shortest
        if first.demand and self._has_slot(first) and self._has_memory(first):
            return first
        return next((ticket for ticket in (first, shortest) if self._may_run_beside(ticket)), None)

    def _may_overtake(self, short: _Ticket, first: _Ticket) -> bool:
        """Return whether a job may take the first one's slot. A job is held up by no more work than its own."""
        is_as_urgent = short.job.request.priority >= first.job.request.priority
        return (
            is_as_urgent and _MUCH_LONGER * short.seconds <= first.seconds and first.overtaken_seconds < first.seconds
        )

    def _may_run_beside(self, ticket: _Ticket) -> bool:
        """Return whether a job may start out of turn, since each running one is much longer or less urgent."""
        slots = self._count_slots(ticket.job)
        working = self._list_working()
        if slots.is_strict and len(self._running) >= slots.jobs:
            return False
        if not (ticket.demand and 0 < len(working) < slots.jobs + _EXTRA_SLOTS):
            return False
        priority = ticket.job.request.priority
        return self._has_room(ticket) and all(
            one.seconds >= _MUCH_LONGER * ticket.seconds or one.job.request.priority < priority for one in working
        )

    def _has_slot(self, ticket: _Ticket) -> bool:
        slots = self._count_slots(ticket.job)
        return len(self._running if slots.is_strict else self._list_working()) < slots.jobs

    def _list_working(self) -> list[_Ticket]:
        """Return the running jobs but those that find no room on the workers, which could wait for ever."""
        return [ticket for job, ticket in self._running.items() if not self._context.memory.is_starved(job)]

    def _has_memory(self, ticket: _Ticket) -> bool:
        """Return whether the job fits beside the running ones with nothing spilled. Alone, it may always start."""
        working = self._list_working()
        needed = sum(one.demand.shard_bytes for one in (ticket, *working) if one.demand)
        budget = sum(worker.memory_bytes for worker in self._context.workers.live())
        return not working or (needed <= budget and self._has_room(ticket))

    def _has_room(self, ticket: _Ticket) -> bool:
        assert ticket.demand
        return bool(self._context.memory.find_room(ticket.demand, ticket.job.placement != "single"))

    def _admit(self, ticket: _Ticket) -> None:
        """Start a job. Its memory is claimed at once, so that the next job is not promised the same."""
        assert ticket.demand
        self._dequeue(ticket)
        self._running[ticket.job.id] = ticket
        is_spread = ticket.job.placement != "single"
        room = self._context.memory.find_room(ticket.demand, is_spread)
        self._context.memory.claim(ticket.job.id, ticket.demand, room if is_spread else room[:1])
        ticket.admitted.set()
        self._review_soon()

    def _dequeue(self, ticket: _Ticket) -> None:
        del self._waiting[ticket.job.id]
        del self._by_turn[self._find(ticket)]
        if ticket.job.id in self._lengths:
            del self._by_length[bisect_left(self._by_length, (self._lengths.pop(ticket.job.id), ticket.turn))]

    def _find(self, ticket: _Ticket) -> int:
        return bisect_left(self._by_turn, ticket.turn, key=lambda one: one.turn)
