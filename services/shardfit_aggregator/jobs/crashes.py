"""Gives up on a job that seems to kill the aggregator each time that it resumes."""

from collections.abc import Iterable
from contextlib import suppress

from shardfit.errors import DiskFullError, ShardfitError
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Job
from shardfit_service.storage.documents import Records

_MAX_CRASHES = 5  # more than for workers, since every running job is blamed


class _Stall(Message):
    progress: float
    crashes: int


class _Stalls(Message):
    """Stored at each start, and deleted at a clean stop."""

    by_job: dict[str, _Stall]


class AggregatorCrashes:
    """Counts, for each job that was at work, the aggregator's crashes since the job last made progress."""

    def __init__(self, records: Records, jobs: Iterable[Job]) -> None:
        self._records = records
        self._stalls: dict[str, _Stall] = {}
        for earlier in records.all("stalls", _Stalls):
            for job in jobs:
                if job.state == "running" and job.detail is None:
                    stall = earlier.by_job.get(job.id)
                    before = stall.crashes if stall and stall.progress == job.progress else 0
                    self._stalls[job.id] = _Stall(progress=job.progress, crashes=before + 1)
        with suppress(DiskFullError):
            records.put([("stalls", "", _Stalls(by_job=self._stalls))])

    def check(self, job: str) -> None:
        if job in self._stalls and self._stalls[job].crashes >= _MAX_CRASHES:
            raise ShardfitError(
                f"the aggregator died {_MAX_CRASHES} times in a row at the same point of this job: "
                "it may need more memory than the aggregator has"
            )

    def note_clean_stop(self) -> None:
        with suppress(DiskFullError):
            self._records.delete("stalls")
