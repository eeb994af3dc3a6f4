"""Decides which workers combine statistics for which, so that no process hears from many in a round.

With seven workers, in the order of their shards:

    b ───► a ─┐
    d ───► c ─┼─► aggregator
    f ─┬─► e ─┘
    g ─┘

A subtree holds a run of neighbouring shards, so its float sums can be added before they are sent on.
"""

from collections.abc import Mapping, Sequence

from shardfit.training.protocol import Parent

_FAN_INS = range(3, 9)
_DEPTH = 3  # the least fan-in that needs no more levels is used, since each level adds a call to every round


class CombiningTree:
    """The parent of each worker that has one. The others push straight to the aggregator."""

    def __init__(self) -> None:
        self.changes = 0
        self._holders: Sequence[str] = []
        self._urls: Mapping[str, str] = {}
        self._unreachable: set[tuple[str, str]] = set()  # workers, and the parents that did not answer them
        self._parents: dict[str, Parent] = {}

    def parent_of(self, worker: str) -> Parent | None:
        return self._parents.get(worker)

    def children_of(self, worker: str) -> list[str]:
        return [child for child, parent in self._parents.items() if parent.worker == worker]

    def set_holders(self, holders: Sequence[str]) -> None:
        """Take the workers that hold shards, in the order of their first shards."""
        self._holders = holders
        self._unreachable = {pair for pair in self._unreachable if set(pair) <= set(holders)}
        self._arrange()

    def set_urls(self, urls: Mapping[str, str]) -> None:
        """Take the addresses of the workers that may be in the tree."""
        if urls != self._urls:
            self._urls = urls
            self._arrange()

    def note_unreachable(self, worker: str, parent: str) -> None:
        """Leave both out of the tree for as long as both hold shards, since either may be at fault."""
        if worker in self._holders and parent in self._holders:
            self._unreachable.add((worker, parent))
            self._arrange()

    def _arrange(self) -> None:
        left_out = {worker for pair in self._unreachable for worker in pair}
        workers = [worker for worker in self._holders if worker in self._urls and worker not in left_out]
        fan_in = next((size for size in _FAN_INS if _count_places(size) >= len(workers)), _FAN_INS[-1])
        parents = {
            child: Parent(worker=parent, url=self._urls[parent])
            for child, parent in _choose_parents(workers, fan_in).items()
        }
        self.changes += parents != self._parents
        self._parents = parents


def _count_places(fan_in: int) -> int:
    return sum(int(fan_in**level) for level in range(1, _DEPTH + 1))


def _choose_parents(workers: Sequence[str], fan_in: int, above: str | None = None) -> dict[str, str]:
    """Return each worker's parent. They are cut into `fan_in` runs, and the first of each run heads the rest of it."""
    parents = {}
    for run in range(fan_in):
        own = workers[run * len(workers) // fan_in : (run + 1) * len(workers) // fan_in]
        if own and above:
            parents[own[0]] = above
        if len(own) > 1:
            parents |= _choose_parents(own[1:], fan_in, above=own[0])
    return parents
