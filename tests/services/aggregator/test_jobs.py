"""The job service, with a kind of job that only notes how it is called."""

import asyncio
from datetime import UTC, datetime

import pytest

from shardfit.errors import ConflictError, DiskFullError, InvalidInputError
from shardfit.messages.jobs import Job
from shardfit_aggregator.jobs.crashes import AggregatorCrashes
from shardfit_aggregator.jobs.kind import JobKind
from shardfit_aggregator.jobs.service import Jobs
from tests.services.aggregator.conftest import REQUEST, until


class NotingKind(JobKind):
    def __init__(self):
        self.calls = []
        self.may_end = asyncio.Event()

    async def check(self, job):
        return "the plan"

    async def run(self, journal, checked):
        self.calls.append(f"run with {checked}")
        await self.may_end.wait()

    async def abort(self, job):
        self.calls.append("abort")

    async def cleanup(self, job):
        self.calls.append("cleanup")

    def datasets(self, job):
        return [job.request.dataset]


@pytest.fixture
def kind():
    return NotingKind()


@pytest.fixture
async def jobs(records, kind):
    jobs = Jobs(records, {"training": kind})
    yield jobs
    await jobs.close()


async def test_a_job_holds_its_data_until_it_is_cancelled_and_aborted(jobs, kind):
    job = await jobs.submit("training", REQUEST, None)
    await until(lambda: kind.calls)
    with pytest.raises(ConflictError, match="uses data set data-1"):
        jobs.check_dataset_unused("data-1")
    assert (await jobs.cancel(job.id)).state == "cancelled"
    assert kind.calls == ["run with the plan", "abort", "cleanup"]
    assert not jobs.datasets_in_use()


async def test_an_unfinished_job_runs_again_after_a_restart(jobs, kind, records):
    await jobs.submit("training", REQUEST, None)
    await until(lambda: kind.calls)
    await jobs.close()
    kind.may_end.set()
    restarted = Jobs(records, {"training": kind})
    await until(lambda: "cleanup" in kind.calls)
    assert kind.calls == ["run with the plan", "run with None", "cleanup"]
    assert [job.state for job in restarted.all()] == ["succeeded"]
    await restarted.close()


async def test_a_job_that_cannot_be_opened_leaves_nothing(jobs, kind, records):
    async def refuse(job):
        raise InvalidInputError("not there")

    kind.open = refuse
    with pytest.raises(InvalidInputError, match="not there"):
        await jobs.submit("training", REQUEST, None)
    assert kind.calls == ["abort"]
    assert jobs.copy_all() == records.all("jobs", Job) == []


async def test_an_end_that_meets_a_full_disk_is_shown_and_saved_once_there_is_room(jobs, kind, records, monkeypatch):
    def refuse(entries):
        raise DiskFullError

    job = await jobs.submit("training", REQUEST, None)
    with monkeypatch.context() as patch:
        patch.setattr(records, "put", refuse)
        kind.may_end.set()
        await until(lambda: jobs.find(job.id).job.state == "succeeded")
        assert "cleanup" not in kind.calls
    await until(lambda: "cleanup" in kind.calls)
    assert records.all("jobs", Job)[0].state == "succeeded"


@pytest.mark.parametrize("progresses", [False, True])
async def test_a_job_fails_once_the_aggregator_keeps_dying_at_the_same_point_of_it(records, kind, progresses):
    job = Job(id="job-1", created_at=datetime.now(UTC), request=REQUEST, state="running")
    for crashes in range(5):
        job.progress = crashes / 10 * progresses
        records.put([("jobs", job.id, job)])
        AggregatorCrashes(records, [job]).check(job.id)  # a start that no clean stop follows
    kind.may_end.set()
    jobs = Jobs(records, {"training": kind})
    await until(lambda: "cleanup" in kind.calls)
    (ended,) = jobs.all()
    assert ended.state == ("succeeded" if progresses else "failed")
    assert progresses or ended.detail.startswith("the aggregator died 5 times in a row")
    await jobs.close()
    assert not list(records._select("stalls", ""))
