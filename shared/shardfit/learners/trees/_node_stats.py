"""One round's histograms, summed over a worker's shards."""

from typing import NamedTuple

import numpy as np

from shardfit.learners.trees._binned import Binned
from shardfit.learners.trees._histogram import accumulate_all, accumulate_entries, accumulate_nodes, drop_empty_bins
from shardfit.learners.trees._listing import Members, Terms, add_totals, list_bins
from shardfit.learners.trees._partition import Partition
from shardfit.learners.trees._steps import DENSE, Layout, Nodes, Planting
from shardfit.messages._arrays import Array, require, within
from shardfit.messages._histograms import Histograms
from shardfit.messages._results import NodeStats


class Source(NamedTuple):
    binned: Binned
    cells: Array  # uint8[rows * dense features], row by row
    terms: Terms
    partition: Partition


class NodeSums:
    """Merges the lists that each shard makes."""

    def __init__(
        self, nodes: Nodes, planting: Planting, layout: Layout, lanes: int, drawn: Array | None = None
    ) -> None:
        require(within(nodes.trees, 0, planting.trees), "a node names no tree")
        self._nodes, self._planting, self._layout, self._lanes = nodes, planting, layout, lanes
        self._drawn = np.arange(len(layout.column), dtype=np.int32)[None] if drawn is None else drawn
        self._roots = np.flatnonzero(nodes.nodes < planting.trees)
        self._rows = np.zeros(len(nodes.nodes), np.int64)
        self._totals = np.zeros((len(self._roots), lanes), np.int64)
        self._scratch: Array | None = None
        self._lists: list[Histograms] = []

    def add(self, source: Source) -> None:
        spans = source.partition.spans(self._nodes.nodes)
        sizes = spans[:, 1].astype(np.int64) - spans[:, 0]
        self._rows += sizes
        members = Members(self._nodes.trees.copy(), source.partition.rows, spans)
        if len(self._roots):
            roots = Members(members.trees[self._roots], members.rows, spans[self._roots])
            add_totals(source.terms, roots, self._totals)
        self._accumulate(source, members, sizes)

    def result(self) -> NodeStats:
        trees, nodes = self._nodes.trees + np.int32(self._planting.first_tree), self._nodes.nodes
        return NodeStats(trees=trees, nodes=nodes, rows=self._rows, totals=self._totals, **self._finish()._asdict())

    def _accumulate(self, source: Source, members: Members, sizes: Array) -> None:
        binned, bins = source.binned, len(self._layout.feature_of_bin)
        if self._scratch is None:
            self._scratch = np.zeros(bins * self._lanes, np.int64)
        row_cells = min(self._drawn.shape[1], len(binned.columns) + int(np.diff(binned.starts).max(initial=0)))
        most = np.diff(self._layout.offsets)[self._drawn].sum(axis=1)
        out = Histograms.blank(len(sizes), int(np.minimum(sizes * row_cells, most).sum()), self._lanes)
        list_bins(binned, self._layout, source.terms, members, self._drawn, self._scratch, out)
        self._lists.append(out.filled())
        # Merging lists of like size keeps both the work and the memory low.
        while len(self._lists) > 1 and len(self._lists[-2].bins) < 1.5 * len(self._lists[-1].bins):
            self._lists.append(self._lists.pop().plus(self._lists.pop()))

    def _finish(self) -> Histograms:
        while len(self._lists) > 1:
            self._lists.append(self._lists.pop().plus(self._lists.pop()))
        return self._lists[0]


class FullNodeSums(NodeSums):
    """Of boosted trees' large nodes, whose shards add to the same histograms of every bin."""

    def __init__(self, nodes: Nodes, planting: Planting, layout: Layout) -> None:
        super().__init__(nodes, planting, layout, lanes=2)
        self._slots = (2 * layout.offsets[:-1][layout.implied == DENSE]).astype(np.uint64)
        self._sums = np.zeros((len(nodes.nodes), 2 * len(layout.feature_of_bin)), np.int64)

    def _accumulate(self, source: Source, members: Members, sizes: Array) -> None:
        binned, pairs = source.binned, source.terms.pairs
        if binned.entries.size:
            accumulate_entries(binned, pairs, *members, self._sums)
        if sizes.min() == binned.columns.shape[1]:
            for tree, sums in zip(members.trees, self._sums, strict=True):
                accumulate_all(binned.columns, self._slots, pairs[tree], sums)
        elif len(self._slots):
            accumulate_nodes(source.cells, self._slots, pairs, *members, self._sums)

    def _finish(self) -> Histograms:
        sums = self._sums.reshape(-1, 2)
        out = Histograms(np.zeros(len(self._sums) + 1, np.int64), np.empty(len(sums), np.int32), sums)
        drop_empty_bins(self._sums, out)
        return out.filled()
