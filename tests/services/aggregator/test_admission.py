import asyncio

import pytest

from shardfit_aggregator.jobs.admission import AdmissionQueue
from tests.services.aggregator.conftest import join, until

FULL = "waiting for earlier jobs"


class QueuedJobs:
    """Jobs that hold their slots until they are ended. `states` has "running", or why each waits."""

    def __init__(self, workers):
        self.queue = AdmissionQueue(workers, FULL)
        self.states = {}
        self.tasks = {}

    async def submit(self, job, memory_bytes=0, resumed=False):
        async def on_wait(reason):
            self.states[job] = reason

        async def run():
            async with self.queue.slot(job, lambda: 2, None if resumed else on_wait, memory_bytes):
                self.states[job] = "running"
                await asyncio.Event().wait()

        self.tasks[job] = asyncio.create_task(run())
        await until(lambda: job in self.states)
        return self.states[job]

    async def end(self, job):
        self.tasks[job].cancel()
        await asyncio.wait([self.tasks.pop(job)])

    async def started(self, job):
        await until(lambda: self.states[job] == "running")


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
    assert jobs.states["d"] == FULL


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
    jobs.queue.reserve("a")
    assert await jobs.submit("b") == FULL
    jobs.queue.release("a")
    await jobs.started("b")


async def test_resumed_jobs_start_at_once_and_take_slots(jobs):
    assert [await jobs.submit(job, resumed=True) for job in "abc"] == ["running"] * 3
    await jobs.end("a")
    assert await jobs.submit("d") == FULL
