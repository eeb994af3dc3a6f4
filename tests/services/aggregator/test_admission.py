import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import pytest

from shardfit.learners.demand import Demand
from shardfit.messages.jobs import Job, JobRequest
from shardfit_aggregator.cluster.memory import WorkerMemory
from shardfit_aggregator.jobs.admission import AdmissionQueue, Slots
from tests.services.aggregator.conftest import join

FULL = "waiting for earlier jobs"
START = datetime(2026, 1, 1, tzinfo=UTC)


class QueuedJobs:
    """Jobs that hold their slots until they are ended."""

    def __init__(self, workers):
        self.slots = Slots(2)
        context = SimpleNamespace(workers=workers, memory=WorkerMemory(workers), queue_wait=mock.Mock())
        self.queue = AdmissionQueue(context, lambda job: self.slots, FULL)
        self.jobs = {}
        self.tasks = {}

    def make(self, job, priority=0, resumed=False):
        request = JobRequest(dataset="d", priority=priority)
        state = "running" if resumed else "queued"
        self.jobs[job] = Job(id=job, created_at=START + timedelta(len(self.jobs)), request=request, state=state)
        return self.jobs[job]

    async def submit(self, job, memory_bytes=0, resumed=False, priority=0, **demand):
        entering = self.queue.enter(self.make(job, priority, resumed), Demand(memory_bytes, **demand))
        self.tasks[job] = asyncio.create_task(entering)
        return await self.state(job)

    async def state(self, job):
        """Return "running", or why the job waits."""
        for _ in range(10):  # each start takes a few turns of the event loop
            await asyncio.sleep(0)
        return "running" if self.tasks[job].done() else self.queue.describe(job).reason

    async def end(self, job):
        self.tasks.pop(job).cancel()
        self.queue.release(job)

    async def started(self, job):
        assert await self.state(job) == "running"


@pytest.fixture
async def jobs(workers):
    join(workers, "w", memory_bytes=10_000_000)
    jobs = QueuedJobs(workers)
    yield jobs
    for job in list(jobs.tasks):
        await jobs.end(job)


async def test_a_freed_slot_goes_to_the_oldest_waiting_job(jobs):
    assert [await jobs.submit(job) for job in "abcd"] == ["running", "running", FULL, FULL]
    await jobs.end("a")
    await jobs.started("c")
    assert jobs.queue.describe("d") == (1, FULL)


async def test_a_small_job_does_not_pass_one_that_waits_for_memory_until_that_is_cancelled(jobs):
    await jobs.submit("a", 6_000_000)
    assert await jobs.submit("large", 6_000_000) == "waiting for 6.0 MB of the workers' memory"
    assert await jobs.submit("small", 1) == FULL
    await jobs.end("large")
    await jobs.started("small")


async def test_a_worker_that_joins_makes_room(jobs, workers):
    await jobs.submit("a", 6_000_000)
    assert await jobs.submit("b", 6_000_000) != "running"
    join(workers, "x", memory_bytes=2_000_000)
    await jobs.started("b")


async def test_a_job_beyond_the_whole_budget_runs_alone(jobs):
    assert await jobs.submit("huge", 10**9) == "running"
    assert "memory" in await jobs.submit("small", 1)


async def test_a_reserved_place_holds_later_jobs_back_until_it_is_released(jobs):
    jobs.queue.reserve(jobs.make("a"))
    assert await jobs.submit("b") == FULL
    jobs.queue.release("a")
    await jobs.started("b")


async def test_resumed_jobs_start_at_once_and_take_slots(jobs):
    assert [await jobs.submit(job, resumed=True) for job in "abc"] == ["running"] * 3
    await jobs.end("a")
    assert await jobs.submit("d") == FULL


async def test_a_higher_priority_comes_first_in_the_queue(jobs):
    jobs.slots = Slots(1, is_strict=True)
    for job, priority in {"a": 0, "low": -1, "usual": 0, "high": 5}.items():
        await jobs.submit(job, priority=priority)
    assert [jobs.queue.describe(job).position for job in ("high", "usual", "low")] == [1, 2, 3]
    await jobs.end("a")
    await jobs.started("high")


async def test_short_and_urgent_jobs_run_beside_long_ones_but_not_beside_their_like(jobs):
    assert [await jobs.submit(job, seconds=1e6) for job in "abc"] == ["running", "running", FULL]
    assert [await jobs.submit(job, seconds=1e3) for job in "de"] == ["running", FULL]
    assert await jobs.submit("tiny") == "running"
    assert await jobs.submit("urgent", seconds=1e6, priority=1) == "running"
    assert await jobs.submit("more urgent", priority=2) == FULL  # there are only three extra slots


async def test_a_long_job_that_is_nearly_done_is_waited_for(jobs):
    await jobs.submit("a", seconds=1000), await jobs.submit("b", seconds=1000)
    jobs.jobs["a"].progress = 0.999
    assert await jobs.submit("short", seconds=1) == FULL


async def test_short_jobs_overtake_a_waiting_one_only_for_as_much_work_as_its_own(jobs):
    jobs.slots = Slots(1, is_strict=True)
    await jobs.submit("short 0", seconds=9.5)
    await jobs.submit("long", seconds=99.5)
    for number in range(1, 12):
        assert await jobs.submit(f"short {number}", seconds=9.5) == FULL
        await jobs.end(f"short {number - 1}")
        await jobs.started("long" if number == 11 else f"short {number}")


async def test_what_cannot_spill_is_not_promised_twice(jobs, workers):
    join(workers, "w", memory_bytes=800_000_000)
    await jobs.submit("long", seconds=1e6, thread_bytes=500e6)
    assert await jobs.submit("short", thread_bytes=500e6) == "waiting for 500.0 MB of the workers' memory"
    await jobs.end("long")
    await jobs.started("short")
