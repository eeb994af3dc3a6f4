"""Tells datasplit which data sets the unfinished jobs use, so that their rows stay in its cache."""

from shardfit.errors import ShardfitError
from shardfit.messages.cluster import Pins
from shardfit.transport.connection import AsyncConnection
from shardfit_aggregator.jobs.service import Jobs

_REPEAT_SECONDS = 1  # datasplit forgets them when it restarts
_TIMEOUT_SECONDS = 10


async def keep_pinned(jobs: Jobs, datasplit: AsyncConnection) -> None:
    in_use: list[str] = []
    told: list[str] | None = None

    def changed() -> bool:
        return list(jobs.datasets_in_use()) != in_use

    while True:
        in_use = list(jobs.datasets_in_use())
        if in_use or in_use != told:
            try:
                await datasplit.send("PUT", "/internal/pins", Pins(datasets=in_use), timeout=_TIMEOUT_SECONDS)
                told, jobs.context.datasplit_fault = in_use, None
            except ShardfitError as error:
                jobs.context.datasplit_fault = str(error)
        await jobs.context.assignments_changed.wait(changed, _REPEAT_SECONDS)
