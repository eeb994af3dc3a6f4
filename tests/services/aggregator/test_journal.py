import asyncio

import pytest

from shardfit.errors import DiskFullError
from shardfit.messages.jobs import Job, JobEvent
from shardfit_aggregator.jobs.journal import Journal


async def numbered(journal):
    return [(event.number, event.message) for event in await journal.events(0, 100)]


async def test_users_see_a_change_only_once_it_is_saved(journal):
    journal.enter("running")
    assert journal.job.state == "queued"
    assert await numbered(journal) == []
    await journal.save()
    assert journal.job.state == "running"
    assert await numbered(journal) == [(0, "running")]


async def test_events_are_numbered_on_after_a_restart(journal, records):
    journal.enter("running")
    await journal.save()
    journal.record("note", "lost in the crash")
    restarted = Journal(*records.all("jobs", Job), records)
    restarted.enter("failed", "no luck")
    await restarted.save()
    assert await numbered(restarted) == [(0, "running"), (1, "failed: no luck")]


async def test_a_follower_gets_each_event_from_its_offset_once_until_the_job_ends(journal):
    async def follow():
        return [event.message async for event in journal.follow(1)]

    following = asyncio.create_task(follow())
    for state in ("queued", "running", "succeeded"):
        journal.enter(state)
        await journal.save()
    assert await asyncio.wait_for(following, 10) == ["running", "succeeded"]


async def test_an_end_that_a_full_disk_refuses_can_be_shown_and_is_later_saved_once(journal, records, monkeypatch):
    def refuse(entries):
        raise DiskFullError

    journal.enter("running")
    await journal.save()
    journal.enter("cancelled")
    with monkeypatch.context() as patch:
        patch.setattr(records, "put", refuse)
        with pytest.raises(DiskFullError):
            await journal.save()
    assert journal.job.state == "running"
    journal.show_unsaved()
    assert await numbered(journal) == [(0, "running"), (1, "cancelled")]
    await journal.save()
    assert await numbered(journal) == [(0, "running"), (1, "cancelled")]
    assert records.all("jobs", Job)[0].state == "cancelled"


async def test_a_late_save_does_not_bring_an_erased_job_back(journal, records):
    journal.enter("running")
    await journal.save()
    await journal.erase()
    await journal.set_wait_reason("too late")
    assert records.all("jobs", Job) == records.all("events/job-1", JobEvent) == []
