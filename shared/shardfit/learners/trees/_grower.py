"""Grows one tree from histograms, a round at a time."""

from dataclasses import dataclass

import numpy as np

from shardfit.learners.trees._saved import SavedGrower
from shardfit.learners.trees._splitting import Split, SplitRules, best_split
from shardfit.learners.trees._steps import MAX_BINS, Leaves, Splits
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

    def save(self) -> SavedGrower:
        splits = {number: node.split for number, node in enumerate(self.nodes) if node.split}
        return SavedGrower(
            nodes=[(node.depth, node.gradient, node.hessian, node.left) for node in self.nodes],
            splits=[(n, one.gain, one.feature, one.left_gradient, one.left_hessian) for n, one in splits.items()],
            goes_left=np.array([split.goes_left for split in splits.values()], np.uint8).reshape(-1, MAX_BINS),
            requests=[(request.node, request.sibling, request.parent_histogram) for request in self._requests],
        )

    def restore(self, saved: SavedGrower) -> None:
        self.nodes = [Node(depth, gradient, hessian, None, left) for depth, gradient, hessian, left in saved.nodes]
        for (number, gain, feature, *left_sums), goes_left in zip(saved.splits, saved.goes_left, strict=True):
            self.nodes[number].split = Split(gain, feature, goes_left.astype(np.bool_), *left_sums)
        self._requests = [_Request(*request) for request in saved.requests]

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
