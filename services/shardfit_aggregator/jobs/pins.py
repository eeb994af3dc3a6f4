"""Tells datasplit which data sets the unfinished jobs use, so that their rows stay in its cache."""

from shardfit.errors import ShardfitError
from shardfit_aggregator.jobs.context import JobContext
from shardfit_aggregator.jobs.service import Jobs

_REPEAT_SECONDS = 1  # datasplit forgets them when it restarts


async def keep_pinned(jobs: Jobs, context: JobContext) -> None:
    """Send the pins until cancelled. These calls also show whether datasplit is there, which `context` records."""
    in_use: list[str] = []
    sent: list[str] | None = None

    def changed() -> bool:
        return len(jobs.datasets_in_use()) != len(in_use)  # any other change waits for the next repeat

    while True:
        in_use = list(jobs.datasets_in_use())
        if in_use or in_use != sent:
            try:
                await context.datasplit.pin(in_use)
                sent = in_use
                context.datasplit_fault = None
            except ShardfitError as error:
                context.datasplit_fault = str(error)
        await context.assignments_changed.wait(changed, _REPEAT_SECONDS)
