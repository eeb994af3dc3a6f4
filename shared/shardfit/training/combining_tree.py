"""Decides which workers combine statistics for which, so that no process hears from many in a round.

The workers are cut into two runs, in the order of their shards, and each run is a binomial tree. With twelve:

    aggregator ◄─┬─ a ◄─┬─ b
                 │      ├─ c ◄── d
                 │      └─ e ◄── f
                 └─ g ◄─┬─ h
                        ├─ i ◄── j
                        └─ k ◄── l

So a parent's children finish one after another, and it has added each before the next comes. Doubling the workers adds
one push to a round's longest path, and one child to the busiest parent. A subtree holds a run of neighbouring shards,
so its float sums can be added before they are sent on.
"""

from collections.abc import Mapping, Sequence

from shardfit.training.protocol import Parent

_FEW_WORKERS = 3  # this many are as quick without a tree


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
        parents = {
            child: Parent(worker=parent, url=self._urls[parent]) for child, parent in _choose_parents(workers).items()
        }
        self.changes += parents != self._parents
        self._parents = parents


def _choose_parents(workers: Sequence[str]) -> dict[str, str]:
    """Return the parent of each worker that has one. Its position in its run is the child's without the lowest 1."""
    half = len(workers) // 2
    runs = [workers[:half], workers[half:]] if len(workers) > _FEW_WORKERS else []
    return {run[position]: run[position & (position - 1)] for run in runs for position in range(1, len(run))}
