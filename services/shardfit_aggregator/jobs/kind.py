"""What the job service needs from a kind of job. Training and scoring each implement it."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from shardfit.errors import ConflictError
from shardfit.messages.jobs import Job
from shardfit_aggregator.jobs.admission import Waiting
from shardfit_aggregator.jobs.journal import Journal

Checked = TypeVar("Checked")


class JobKind(ABC, Generic[Checked]):
    """The work that is particular to one kind of job. The service calls the methods in the order given here.

    After a restart of the aggregator, an unfinished job begins again at `run`. The methods after `run` may be called
    more than once.
    """

    @abstractmethod
    async def check(self, job: Job) -> Checked | None:
        """Refuse a bad request, and fill in what is known of the job, which is not on disk yet.

        Return anything that `run` should not have to work out again.
        """

    async def open(self, job: Job) -> None:
        """Claim what the job needs from other services, once it is on disk. An error refuses the job."""

    @abstractmethod
    async def run(self, journal: Journal, checked: Checked | None) -> None:
        """Wait for the job's turn and do its work, leaving the outcome in `journal.draft`.

        `checked` is what `check` returned, or None after a restart.
        """

    def describe_wait(self, job: str) -> Waiting | None:
        """Return the job's place in the queue and why it waits, if it is in one."""
        return None

    async def stop_early(self, job: Job) -> None:
        """Make `run` return soon with the best outcome so far, or raise ConflictError if there is none."""
        raise ConflictError("only a search has a best model so far: cancel without keeping it")

    async def abort(self, job: Job) -> None:
        """Remove the partial output of a job that did not succeed, before users learn that it has ended."""

    async def cleanup(self, job: Job) -> None:
        """Remove what was kept for resuming the job, once its end is on disk."""

    async def delete(self, job: Job) -> None:
        """Remove whatever else is kept for a job that is being deleted."""

    @abstractmethod
    def datasets(self, job: Job) -> list[str]:
        """Return the ids of the data sets that the job needs until it ends."""
