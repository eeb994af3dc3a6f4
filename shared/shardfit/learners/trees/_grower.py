"""Grows one tree from histograms, a round at a time."""

from dataclasses import dataclass

import numpy as np

from shardfit.learners.trees._splitting import Split, SplitRules, best_split
from shardfit.learners.trees._steps import Leaves, Splits
from shardfit.messages._arrays import Array

_ROUND_BYTES = 32 << 20  # of histograms; a wider level takes several rounds


@dataclass
class Node:
    depth: int
    gradient: int
    hessian: int
    split: Split | None = None
    left: int = 0


@dataclass(frozen=True)
class _Request:
    """Shards build only the lighter of two siblings. The other is their parent minus it."""

    node: int
    sibling: int = 0
    parent_histogram: Array | None = None


class Grower:
    def __init__(self, rules: SplitRules, max_depth: int, learning_rate: float) -> None:
        self.nodes: list[Node] = []
        self._rules = rules
        self._max_depth = max_depth
        self._learning_rate = learning_rate
        self._per_round = max(1, _ROUND_BYTES // (16 * int(rules.feature_offsets[-1])))
        self._requests = [_Request(0)]  # a stack, which keeps few parents' histograms alive in a deep tree

    @property
    def finished(self) -> bool:
        return not self._requests

    def wanted_nodes(self) -> Array:
        return np.array([request.node for request in self._requests[-self._per_round :]], np.int32)

    def grow(self, histograms: Array) -> Splits | None:
        """Split what can be split, given int64[wanted nodes, bins, 2]."""
        answered = self._requests[-self._per_round :]
        del self._requests[-self._per_round :]
        if not self.nodes:
            gradient, hessian = histograms[0, : self._rules.feature_offsets[1]].sum(axis=0).tolist()
            self.nodes.append(Node(0, gradient, hessian))
        ready = {}
        for request, histogram in zip(answered, histograms, strict=True):
            ready[request.node] = histogram
            if request.parent_histogram is not None:
                ready[request.sibling] = request.parent_histogram - histogram
        splits = {number: split for number in sorted(ready) if (split := self._split(number, ready[number]))}
        if not splits:
            return None
        return Splits(
            nodes=np.array(list(splits), np.int32),
            features=np.array([split.feature for split in splits.values()], np.int32),
            left_bins=np.packbits([split.goes_left for split in splits.values()], axis=1, bitorder="little"),
        )

    def leaves(self) -> Leaves:
        numbers = [number for number, node in enumerate(self.nodes) if node.split is None]
        values = [self.value(self.nodes[number]) for number in numbers]
        return Leaves(nodes=np.array(numbers, np.int32), values=np.array(values))

    def value(self, node: Node) -> float:
        step = -node.gradient * self._rules.gradient_unit / (self.cover(node) + self._rules.reg_lambda)
        return self._learning_rate * step

    def cover(self, node: Node) -> float:
        return node.hessian * self._rules.hessian_unit

    def _split(self, number: int, histogram: Array) -> Split | None:
        node = self.nodes[number]
        histogram.flags.writeable = False  # like those from the wire, so the kernel compiles once
        split = node.split = best_split(histogram, node.gradient, node.hessian, self._rules)
        if split is None:
            return None
        node.left = len(self.nodes)
        left = Node(node.depth + 1, split.left_gradient, split.left_hessian)
        right = Node(node.depth + 1, node.gradient - left.gradient, node.hessian - left.hessian)
        self.nodes += [left, right]
        if left.depth < self._max_depth:
            right_is_lighter = right.hessian < left.hessian
            self._requests.append(_Request(node.left + right_is_lighter, node.left + (not right_is_lighter), histogram))
        return split
