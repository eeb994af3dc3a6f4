"""Loops that run on all the pool's threads without Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardfit.compute.jit import inner_kernel, kernel
from shardfit.compute.team import for_each, open_team, team_size
from shardfit.compute.threads import count_threads, in_parallel, thread_pool


@inner_kernel
def _visit(start, stop, thread, visits):
    for item in range(start, stop):
        if visits[item, thread] < 0:
            raise ValueError
        visits[item, thread] += 1


@kernel
def visit_all(team, visits, rounds):
    for _ in range(rounds):
        for_each(team, len(visits), _visit, (visits,))
    return team_size(team)


def count_visits(threads, items):
    visits = np.zeros((items, threads), np.int64)
    with thread_pool(threads), open_team() as team:
        assert visit_all(team, visits, 300) == threads
    return visits.sum(axis=1).tolist()


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("items", [0, 1, 5, 1000])
def test_each_item_is_visited_once_in_each_loop(threads, items):
    assert count_visits(threads, items) == [300] * items


def test_several_jobs_each_have_a_team():
    with ThreadPoolExecutor(3) as jobs:
        assert list(jobs.map(count_visits, [2, 3, 4], [50] * 3)) == [[300] * 50] * 3


def test_the_pool_serves_python_again_after_a_team_and_after_a_failure():
    with thread_pool(3):
        with pytest.raises(RuntimeError, match="task failed"), open_team() as team:
            visit_all(team, np.full((9, 3), -1), 1)
        assert (count_threads(), in_parallel(abs, [-1, -2, -3])) == (3, [1, 2, 3])


def test_cheap_work_stays_on_the_calling_thread():
    with thread_pool(3), open_team(cost=1000) as team:
        assert visit_all(team, np.zeros((9, 1), np.int64), 1) == 1
