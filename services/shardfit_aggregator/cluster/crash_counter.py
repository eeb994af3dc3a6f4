"""Telling a job that kills its workers from one whose workers merely die."""

from collections.abc import Collection


class CrashCounter:
    """A strike is the loss of a worker that was given work since the last strike. Any progress clears them all."""

    def __init__(self) -> None:
        self.consecutive_crashes = 0
        self._given_work: set[str] = set()
        self._version = -1

    def note_work(self, worker: str) -> None:
        self._given_work.add(worker)

    def note_round(self, version: int, lost: Collection[str]) -> None:
        if version != self._version:
            self._version, self.consecutive_crashes = version, 0
        if not self._given_work.isdisjoint(lost):
            self.consecutive_crashes += 1
            self._given_work.clear()
