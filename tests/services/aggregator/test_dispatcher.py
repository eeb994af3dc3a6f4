"""Handing out a scoring job's parts, with a function in place of the workers."""

import asyncio

import httpx
import pytest

from shardfit.errors import InvalidInputError, ShardfitError
from shardfit.messages.codec import decode
from shardfit.messages.jobs import Layout
from shardfit.scoring.protocol import ScorePartRequest
from shardfit_aggregator.cluster.dispatch import WorkerClient
from shardfit_aggregator.scoring.dispatcher import PartDispatcher
from tests.services.aggregator.conftest import join, until


@pytest.fixture
def dispatch(journal, workers):
    async def dispatch(parts, work):
        """Return the (worker, part) of each scored part, in order. `work(worker, part)` is each call's effect."""

        async def handle(request):
            await work(request.url.host.split(".")[0], decode(ScorePartRequest, request.content).part)
            return httpx.Response(200, json={"rows": 1})

        async def on_scored(worker, part, summary):
            scored.append((worker, part))

        scored = []
        requests = [ScorePartRequest(model="m", layout=Layout(), part=part, chunks=[part]) for part in range(parts)]
        async with asyncio.timeout(20), httpx.AsyncClient(transport=httpx.MockTransport(handle)) as http:
            await PartDispatcher(journal, workers, WorkerClient(workers, http), requests).run(on_scored)
        return scored

    return dispatch


async def test_each_part_is_scored_once_and_a_worker_has_one_at_a_time(dispatch, workers):
    busy = set()

    async def work(worker, part):
        assert worker not in busy
        busy.add(worker)
        await asyncio.sleep(0.002)
        busy.remove(worker)

    join(workers, "a", "b")
    scored = await dispatch(7, work)
    assert sorted(part for _, part in scored) == list(range(7))
    assert {worker for worker, _ in scored} == {"a", "b"}


async def test_the_part_of_a_worker_that_falls_silent_goes_to_another(dispatch, workers, journal):
    async def work(worker, part):
        if worker == "a":
            workers.on_hang_up("a")
            await asyncio.Event().wait()

    join(workers, "a", "b")
    assert sorted(await dispatch(2, work)) == [("b", 0), ("b", 1)]
    assert [event.message for event in await journal.events(0, 100)] == ["a was lost"]


async def test_a_part_that_kills_three_workers_fails_the_job(dispatch, workers):
    async def work(worker, part):
        if part == 1:
            workers.on_hang_up(worker)
            raise httpx.ReadError("closed")

    join(workers, *"abcde")
    with pytest.raises(ShardfitError, match="3 workers died on part 1: it may need more memory"):
        await dispatch(2, work)
    assert len(workers.live()) == 2


async def test_workers_that_leave_are_not_held_against_the_part(dispatch, workers, journal):
    async def work(worker, part):
        if worker != "d":
            workers.on_leave(worker)
            raise httpx.ReadError("closed")

    join(workers, *"abcd")
    assert await dispatch(1, work) == [("d", 0)]
    assert [event.message for event in await journal.events(0, 100)] == ["a left", "b left", "c left"]


async def test_a_live_worker_that_does_not_answer_is_passed_over_for_a_while(dispatch, workers):
    async def work(worker, part):
        if worker == "a":
            raise httpx.ConnectError("refused")

    join(workers, "a", "b")
    assert await dispatch(1, work) == [("b", 0)]


async def test_without_workers_the_job_waits_and_says_why(dispatch, workers, journal):
    running = asyncio.create_task(dispatch(1, lambda worker, part: asyncio.sleep(0)))
    await until(lambda: journal.job.detail == "waiting for a worker")
    join(workers, "a")
    assert await running == [("a", 0)]
    assert journal.job.detail is None


async def test_any_other_error_fails_the_job_at_once(dispatch, workers):
    async def work(worker, part):
        raise InvalidInputError("a bad row")

    join(workers, "a", "b")
    with pytest.raises(InvalidInputError, match="a bad row"):
        await dispatch(1, work)
