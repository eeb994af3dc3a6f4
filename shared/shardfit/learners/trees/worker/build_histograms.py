"""Histograms of the growing trees' nodes, summed over a worker's shards."""

import numpy as np

from shardfit.compute.arrays import Array, frozen, require
from shardfit.compute.jit import kernel
from shardfit.compute.team import open_team
from shardfit.learners.trees.kernels.histogram_dense import DenseColumns
from shardfit.learners.trees.kernels.node_histograms import HistogramSource, build_histograms
from shardfit.learners.trees.kernels.partition import GrowingRows, table_of
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Layout, Nodes, TreeBatch

_build_histograms = kernel(build_histograms)


class HistogramBuilder:
    """Builds histograms from some shards' rows, for as long as one batch of trees grows.

    `features` is int32[trees, features of each], if each tree needs only some of the dense features.
    """

    def __init__(
        self,
        shards: list[GrowingRows],
        tree_batch: TreeBatch,
        layout: Layout,
        n_stats: int,
        features: Array | None = None,
    ) -> None:
        self._shards = shards
        self._first_tree = tree_batch.first_tree
        if features is None:
            features = layout.every_feature.repeat(tree_batch.trees, axis=0)
        binned, _, gradients = shards[0]
        has_plain_pairs = n_stats == 2 and not len(gradients.sample_counts)
        has_row_major = all(shard.binned.row_major.size for shard in shards)
        self._source = HistogramSource(
            shards=table_of(shards),
            layout=layout,
            n_trees=tree_batch.trees,
            n_stats=n_stats,
            row_cells=len(binned.columns) + max(shard.binned.most_entries for shard in shards),
            features=features,
            is_by_node=False,
            dense=DenseColumns.of(layout, features),
            allows_dense=has_plain_pairs and has_row_major,
        )

    @property
    def cost(self) -> float:
        """The nanoseconds that the roots' histograms take, roughly."""
        return self._source.row_cells * sum(len(shard.partition.rows) for shard in self._shards)

    def build(self, request: Nodes, drawn: Array | None = None) -> NodeStats:
        """Return the requested nodes' histograms.

        `drawn` is int32[nodes, features of each], if each node has features of its own.
        """
        source = self._source
        last_node, last_tree = request.highest
        require(last_tree < source.n_trees, "a node names no tree")
        require(all(last_node < shard.partition.nodes for shard in self._shards), "no split has made such a node")
        if drawn is not None:
            source = source._replace(features=drawn, is_by_node=True, allows_dense=False)
        with open_team(self.cost) as team:
            rows, histograms, totals = _build_histograms(team, source, frozen(request.nodes), frozen(request.trees))
        trees = request.trees + np.int32(self._first_tree)
        return NodeStats.of_histograms(trees, request.nodes, rows, histograms, totals)

    def reserve(self, n_nodes: int) -> HistogramSource:
        """Return the source for a kernel that splits the shards' rows itself, into up to this many nodes."""
        for shard in self._shards:
            shard.partition.reserve(n_nodes)
        self._source = self._source._replace(shards=table_of(self._shards))
        return self._source

    def note_nodes(self, n_nodes: int) -> None:
        """Take note of how many nodes such a kernel has left in the partitions."""
        for shard in self._shards:
            shard.partition.nodes = n_nodes
