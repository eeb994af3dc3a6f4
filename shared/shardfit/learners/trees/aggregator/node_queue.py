"""The nodes whose histograms are still to be built, in rounds of a bounded size."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.learners.trees.aggregator.checkpoint import SavedRequest
from shardfit.learners.trees.kernels.histograms import Histograms, pack_histograms

_ROUND_BYTES = 32 << 20  # of histograms


class QueuedNodes(NamedTuple):
    """Nodes whose histograms are asked for in one round."""

    nodes: Array  # int64[nodes]
    entries: Array  # int64[nodes]: about how many bins each histogram will hold
    siblings: Array  # int64[nodes]; or empty
    parents: list[Histograms]  # end to end, if the siblings are to be found by subtraction


class NodeQueue:
    """The nodes that wait for histograms.

    The latest go first, which keeps few parents' histograms alive in a deep tree.
    """

    def __init__(self, n_stats: int) -> None:
        self._entry_bytes = 8 * n_stats + 4
        self._max_entries = max(1, _ROUND_BYTES // self._entry_bytes)
        self._stack: list[QueuedNodes] = []

    def __len__(self) -> int:
        return len(self._stack)

    def push(self, request: QueuedNodes) -> None:
        """Add nodes, cut into as many rounds as their histograms need."""
        if request.entries.sum() < self._max_entries:
            if len(request.nodes):
                self._stack.append(request)
            return
        rounds = np.cumsum(request.entries) // self._max_entries
        firsts = offsets_of([len(piece.spans) for piece in request.parents])
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(rounds)) + 1, len(rounds)]):
            parents = [
                piece.take(slice(max(start - first, 0), stop - first))
                for piece, (first, after) in zip(request.parents, pairwise(firsts), strict=True)
                if first < stop and start < after
            ]
            nodes, entries, siblings = (array[start:stop] for array in request[:3])
            self._stack.append(QueuedNodes(nodes, entries, siblings, parents))

    def peek(self) -> QueuedNodes:
        """Return what `pop` will give, after merging the latest entries while they fit one round."""
        while len(self._stack) > 1:
            a, b = self._stack[-2:]
            if bool(a.parents) != bool(b.parents) or a.entries.sum() + b.entries.sum() > self._max_entries:
                break
            nodes, entries, siblings = (np.concatenate(pair) for pair in zip(a[:3], b[:3], strict=True))
            self._stack[-2:] = [QueuedNodes(nodes, entries, siblings, a.parents + b.parents)]
        return self._stack[-1]

    def pop(self) -> QueuedNodes:
        return self._stack.pop()

    def count_bytes(self) -> int:
        """Return the size of the parents' histograms that are kept for subtraction."""
        return self._entry_bytes * sum(int(one.entries.sum()) for one in self._stack if one.parents)

    def save(self) -> list[SavedRequest]:
        return [
            SavedRequest(**one._asdict() | {"parents": pack_histograms(one.parents) if one.parents else None})
            for one in self._stack
        ]

    def restore(self, saved: list[SavedRequest]) -> None:
        self._stack = []
        for one in saved:
            self._stack.append(
                QueuedNodes(one.nodes, one.entries, one.siblings, [Histograms(*one.parents)] if one.parents else [])
            )
