"""The nodes whose histograms are still to be built, in rounds of a bounded size."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardfit.learners.trees._saved import SavedRequest
from shardfit.messages._arrays import Array
from shardfit.messages._histograms import Histograms, join_histograms

_ROUND_BYTES = 32 << 20  # of histograms


class Request(NamedTuple):
    nodes: Array  # int64[nodes]
    entries: Array  # int64[nodes]: about how many bins each will list
    siblings: Array  # int64[nodes]; or empty
    parents: Histograms | None  # if the siblings are to be found by subtraction


class Requests:
    """A stack, which keeps few parents' histograms alive in a deep tree."""

    def __init__(self, lanes: int) -> None:
        self._most = max(1, _ROUND_BYTES // (8 * lanes + 4))
        self._stack: list[Request] = []

    def __len__(self) -> int:
        return len(self._stack)

    def push(self, request: Request) -> None:
        rounds = np.cumsum(request.entries) // self._most
        cuts = [0, *np.flatnonzero(np.diff(rounds)) + 1, len(rounds)]
        if len(cuts) == 2:
            self._stack += [request] if len(rounds) else []
            return
        for start, stop in pairwise(cuts):
            parents = request.parents and request.parents.take(np.arange(start, stop))
            nodes, entries, siblings = (array[start:stop] for array in request[:3])
            self._stack.append(Request(nodes, entries, siblings, parents))

    def next(self) -> Request:
        """What `pop` will give."""
        while len(self._stack) > 1:
            a, b = self._stack[-2:]
            if (a.parents is None) != (b.parents is None) or a.entries.sum() + b.entries.sum() > self._most:
                break
            parents = join_histograms([a.parents, b.parents]) if a.parents and b.parents else None
            nodes, entries, siblings = (np.concatenate(pair) for pair in zip(a[:3], b[:3], strict=True))
            self._stack[-2:] = [Request(nodes, entries, siblings, parents)]
        return self._stack[-1]

    def pop(self) -> Request:
        return self._stack.pop()

    def save(self) -> list[SavedRequest]:
        return [SavedRequest(**request._asdict()) for request in self._stack]

    def restore(self, saved: list[SavedRequest]) -> None:
        self._stack = []
        for one in saved:
            self._stack.append(Request(one.nodes, one.entries, one.siblings, one.parents and Histograms(*one.parents)))
