"""Costs that must not grow with the registry or the queue. They are counted in calls, which no other load changes."""

import asyncio
import cProfile
import json
import pstats
from contextlib import contextmanager

import numpy as np
import pytest

from shardfit.messages.models import Alias, PredictRequest
from shardfit_aggregator.models.registry import Models
from shardfit_service.http.routing import _Paging
from shardfit_service.model_cache import ScorerCache
from tests.services.aggregator.conftest import join
from tests.services.aggregator.test_admission import START, QueuedJobs
from tests.support.data import columns_of, fit

X = np.random.default_rng(0).normal(size=(50, 2))


@pytest.fixture(scope="module")
def model():
    return fit(columns_of(X, X[:, 0]), n_estimators=1)[0]


@contextmanager
def counting(counts):
    with cProfile.Profile() as profile:
        yield
    counts.append(pstats.Stats(profile).total_calls)


async def test_a_page_of_models_costs_the_same_among_thousands(model, records, tmp_path):
    info = model.describe("", b"")
    counts = []
    for total in (3, 3000):
        ids = [f"model-{number}" for number in range(total)]
        records.put(("models", id, info.model_copy(update={"id": id})) for id in ids)
        records.put(("aliases", id, Alias(name=f"name of {id}", model=id, since=START)) for id in ids)
        models = Models(tmp_path / "models", records)
        await asyncio.to_thread(int)  # which starts the thread
        with counting(counts):
            page = json.loads((await _Paging(0, 1).respond(models.ids(), models.describe)).body)
        assert (page["items"][0]["aliases"], page["next_offset"]) == ([f"name of {ids[-1]}"], 1)
    assert counts[1] < 2 * counts[0]


async def test_a_long_queue_costs_nothing_while_idle_and_little_for_each_job(workers):
    join(workers, "w", memory_bytes=10**9)
    jobs = QueuedJobs(workers)
    idle, busy = [], []
    for first, total in ((0, 10), (10, 1000)):
        for number in range(first, total):
            await jobs.submit(str(number))
        with counting(idle):
            await asyncio.sleep(0.6)
        with counting(busy):
            await jobs.end(next(iter(jobs.tasks)))
            await jobs.submit(f"after {total}")
    assert idle[1] < 2 * idle[0] < 500
    assert busy[1] < 2 * busy[0]
    for job in list(jobs.tasks):
        await jobs.end(job)


@pytest.mark.parametrize(("max_bytes", "loads"), [(10**7, 20), (10**6, 60), (0, 60)])
def test_the_cache_of_models_is_bounded_by_bytes_and_not_by_their_number(model, max_bytes, loads):
    fetched = []
    cache = ScorerCache(lambda name: fetched.append(name) or model.to_bytes(), lambda: max_bytes)
    for call in range(60):
        cache.predict(str(call % 20), PredictRequest(rows=[]))
    assert len(fetched) == loads
    assert 0 < cache.size <= max(max_bytes, 200_000)
