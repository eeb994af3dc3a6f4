import pytest

from shardfit.errors import ShardfitError
from shardfit_aggregator.cluster.crash_counter import CrashCounter


def test_only_the_death_of_a_worker_that_was_given_work_counts():
    crashes = CrashCounter()
    crashes.note_work("a")
    crashes.note_deaths(["idle"])
    assert crashes.consecutive_crashes == 0
    crashes.note_deaths(["idle", "a"])
    assert crashes.consecutive_crashes == 1


def test_workers_that_die_of_the_same_work_count_once():
    crashes = CrashCounter()
    for worker in "abc":
        crashes.note_work(worker)
    crashes.note_deaths(["a", "b"])
    crashes.note_deaths(["c"])
    assert crashes.consecutive_crashes == 1
    crashes.note_work("d")
    crashes.note_deaths(["d"])
    assert crashes.consecutive_crashes == 2


def test_another_step_clears_the_count_and_the_same_one_does_not():
    crashes = CrashCounter()
    crashes.note_step(4)
    crashes.note_crash()
    crashes.note_step(4)
    assert crashes.consecutive_crashes == 1
    crashes.note_step(5)
    assert crashes.consecutive_crashes == 0


def test_the_third_crash_gives_the_work_up_unless_more_are_allowed():
    crashes = CrashCounter()
    for _ in range(3):
        crashes.check("they died")
        crashes.note_crash()
    crashes.check("they died", limit=4)
    with pytest.raises(ShardfitError, match=r"^they died: it may need more memory than they have$"):
        crashes.check("they died")
