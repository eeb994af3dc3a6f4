"""The nodes whose histograms are still to be built, in rounds of a bounded size."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.trees.aggregator.checkpoint import SavedRequest
from shardfit.learners.trees.kernels.histograms import Histograms, pack_histograms

_ROUND_BYTES = 32 << 20  # of histograms


class QueuedNodes(NamedTuple):
    """Nodes whose histograms are asked for in one round."""

    nodes: Array  # int64[nodes]
    entries: Array  # int64[nodes]: about how many bins each histogram will hold
    siblings: Array  # int64[nodes]; or empty
    parents: Histograms  # with `more_parents` after them, one for each of the siblings, which are found by subtraction
    more_parents: Histograms

    def take(self, start: int, stop: int) -> "QueuedNodes":
        n_first = len(self.parents.spans)
        more_parents = self.more_parents.take(slice(max(start - n_first, 0), max(stop - n_first, 0)))
        own = slice(start, stop)
        return QueuedNodes(self.nodes[own], self.entries[own], self.siblings[own], self.parents.take(own), more_parents)

    def packed_parents(self) -> Histograms:
        return pack_histograms(self.parents, self.more_parents)


class NodeQueue:
    """The nodes that wait for histograms.

    The latest go first, which keeps few parents' histograms alive in a deep tree.
    """

    def __init__(self, n_stats: int) -> None:
        self._n_stats = n_stats
        self._entry_bytes = 8 * n_stats + 4
        self.max_entries = max(1, _ROUND_BYTES // self._entry_bytes)
        self._stack: list[QueuedNodes] = []

    def __len__(self) -> int:
        return len(self._stack)

    def push(self, request: QueuedNodes) -> None:
        """Add nodes, cut into as many rounds as their histograms need."""
        if request.entries.sum() < self.max_entries:
            if len(request.nodes):
                self._stack.append(request)
            return
        rounds = np.cumsum(request.entries) // self.max_entries
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(rounds)) + 1, len(rounds)]):
            self._stack.append(request.take(start, stop))

    def peek(self) -> QueuedNodes:
        """Return what `pop` will give, after merging the latest entries while they fit one round."""
        while len(self._stack) > 1:
            a, b = self._stack[-2:]
            if bool(len(a.siblings)) != bool(len(b.siblings)) or a.entries.sum() + b.entries.sum() > self.max_entries:
                break
            nodes, entries, siblings = (np.concatenate(pair) for pair in zip(a[:3], b[:3], strict=True))
            self._stack[-2:] = [QueuedNodes(nodes, entries, siblings, a.packed_parents(), b.packed_parents())]
        return self._stack[-1]

    def pop(self) -> QueuedNodes:
        self.peek()
        return self._stack.pop()

    def count_bytes(self) -> int:
        """Return the size of the parents' histograms that are kept for subtraction."""
        return self._entry_bytes * sum(int(one.entries.sum()) for one in self._stack if len(one.siblings))

    def save(self) -> list[SavedRequest]:
        return [
            SavedRequest(
                nodes=one.nodes,
                entries=one.entries,
                siblings=one.siblings,
                parents=one.packed_parents() if len(one.siblings) else None,
            )
            for one in self._stack
        ]

    def restore(self, saved: list[SavedRequest]) -> None:
        none = Histograms.none(self._n_stats)
        self._stack = []
        for one in saved:
            parents = Histograms(*one.parents) if one.parents else none
            self._stack.append(QueuedNodes(one.nodes.copy(), one.entries.copy(), one.siblings.copy(), parents, none))
