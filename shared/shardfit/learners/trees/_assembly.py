"""Turns grown trees, which split on bins, into an ensemble that splits on values."""

from typing import Any

import numpy as np

from shardfit.learners.trees._ensemble import LEAF, Ensemble
from shardfit.learners.trees._grower import Grower, Node
from shardfit.learners.trees._steps import MISSING_BIN, Binning

_NODE = np.dtype(
    [
        ("value", np.float64),
        ("cover", np.float64),
        ("feature", np.int32),
        ("left", np.int32),
        ("gain", np.float64),
        ("missing_left", np.uint8),
        ("threshold", np.float64),
    ]
)


class Assembly:
    def __init__(self, binning: Binning, feature_count: int) -> None:
        self._binning = binning
        self._feature_count = feature_count
        self._trees: list[np.ndarray[Any, Any]] = []
        self._categories: list[int] = []
        self._category_offsets = [0]

    def __len__(self) -> int:
        return len(self._trees)

    def add(self, tree: Grower) -> None:
        nodes = [(tree.value(node), tree.cover(node), *self._describe_split(node)) for node in tree.nodes]
        self._trees.append(np.array(nodes, _NODE))

    def restore(self, ensemble: Ensemble) -> None:
        nodes = np.empty(len(ensemble.value), _NODE)
        for name in _NODE.names or ():
            nodes[name] = getattr(ensemble, name)
        self._trees = np.split(nodes, ensemble.tree_offsets[1:-1])
        self._categories = ensemble.categories.tolist()
        self._category_offsets = ensemble.category_offsets.tolist()

    def ensemble(self) -> Ensemble:
        levels = {bins.feature: bins.levels for bins in self._binning.features}
        nodes = np.concatenate(self._trees)
        return Ensemble(
            base_margin=self._binning.base_margin,
            levels=[levels.get(feature) or [] for feature in range(self._feature_count)],
            tree_offsets=np.cumsum([0, *map(len, self._trees)], dtype=np.int64),
            category_offsets=np.array(self._category_offsets, np.int64),
            categories=np.array(self._categories, np.int32),
            **{name: nodes[name] for name in _NODE.names or ()},
        )

    def _describe_split(self, node: Node) -> tuple[int, int, float, bool, float]:
        if node.split is None:
            self._category_offsets.append(len(self._categories))
            return LEAF, 0, 0.0, False, 0.0
        bins = self._binning.features[node.split.feature]
        missing_left = bool(node.split.goes_left[MISSING_BIN])
        values_left = node.split.goes_left[1 : bins.count]
        threshold = 0.0
        if bins.edges is None:
            self._categories += np.flatnonzero(values_left != missing_left).tolist()
        else:
            last = np.count_nonzero(values_left) - 1
            threshold = bins.edges[last] if last < len(bins.edges) else np.inf
        self._category_offsets.append(len(self._categories))
        return bins.feature, node.left, node.split.gain, missing_left, threshold
