"""Tells work that kills its workers from work whose workers merely die."""

from collections.abc import Collection

from shardfit.errors import ShardfitError

MAX_CRASHES = 3  # in a row, so that one piece of work cannot take down every worker


class CrashCounter:
    """Counts the workers that die on one piece of work: a training step, a scoring part or a stream's batch.

    Work that one worker does at a time calls `note_crash`. A training step is shared among workers, so it calls
    `note_step`, `note_work` and `note_deaths`, which decide what counts.
    """

    def __init__(self) -> None:
        self.consecutive_crashes = 0
        self._given_work: set[str] = set()  # since the last crash
        self._step = -1

    def note_crash(self) -> None:
        self.consecutive_crashes += 1
        self._given_work.clear()

    def note_step(self, step: int) -> None:
        """Clear the count if the job has moved on to another step."""
        if step != self._step:
            self._step = step
            self.consecutive_crashes = 0

    def note_work(self, worker: str) -> None:
        self._given_work.add(worker)

    def note_deaths(self, workers: Collection[str]) -> None:
        """Count one crash if any of these workers was given work since the last, however many die together."""
        if not self._given_work.isdisjoint(workers):
            self.note_crash()

    def check(self, what_happened: str, culprit: str = "it", limit: int = MAX_CRASHES) -> None:
        """Raise the error that gives the work up, if the count has reached `limit`."""
        if self.consecutive_crashes >= limit:
            raise ShardfitError(f"{what_happened}: {culprit} may need more memory than they have")
