"""Histograms of the growing trees' nodes, summed over a worker's shards."""

import numpy as np

from shardfit.compute.arrays import Array, require
from shardfit.compute.team import team
from shardfit.learners.trees.kernels.histogram_dense import DenseColumns, build_dense_histograms
from shardfit.learners.trees.kernels.histogram_sparse import build_sparse_histograms
from shardfit.learners.trees.kernels.histograms import ENTRY_COST, Histograms
from shardfit.learners.trees.kernels.partition import GrowingRows, split_rows, table_of
from shardfit.learners.trees.kernels.shard_pointers import count_rows, sum_roots
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Layout, Nodes, Splits, TreeBatch

_NODE_COST = 200


class HistogramBuilder:
    """Builds histograms from some shards' rows, for as long as one batch of trees grows.

    `features` is int32[trees, features of each], if each tree needs only some. The bins of other features
    then mean nothing, and may or may not be there.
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
        self._tree_batch = tree_batch
        self._layout = layout
        self._n_stats = n_stats
        self._features = features
        self._dense: DenseColumns | None = None
        binned, _, gradients = shards[0]
        self._row_cells = len(binned.columns) + max(shard.binned.most_entries for shard in shards)
        # The dense kernel adds plain pairs from a row-major copy.
        has_plain_pairs = n_stats == 2 and not len(gradients.sample_counts)
        if has_plain_pairs and all(shard.binned.row_major.size == shard.binned.columns.size for shard in shards):
            every = layout.every_feature.repeat(tree_batch.trees, axis=0)
            self._dense = DenseColumns.of(layout, every if features is None else features)

    @property
    def cost(self) -> float:
        """The nanoseconds that the roots' histograms take, roughly."""
        return self._row_cells * sum(len(shard.partition.rows) for shard in self._shards)

    def split(self, splits: Splits) -> None:
        """Move all the shards' rows to the children."""
        split_rows(self._shards, splits, self._layout)

    def build(self, request: Nodes, drawn: Array | None = None) -> NodeStats:
        """Return the requested nodes' histograms.

        `drawn` is int32[nodes, features of each], if each node has features of its own.
        """
        layout, nodes, trees = self._layout, request.nodes, request.trees
        last_node, last_tree = request.highest
        require(last_tree < self._tree_batch.trees, "a node names no tree")
        require(all(last_node < shard.partition.nodes for shard in self._shards), "no split has made such a node")
        table = table_of(self._shards)
        rows = np.zeros(len(nodes), np.int64)
        count_rows(table, nodes, rows)

        # A histogram has no more entries than its node has cells, nor than its features have bins.
        n_bins = len(layout.feature_of_bin)
        if drawn is None:
            cells = rows * self._row_cells
            capacities = np.minimum(cells, n_bins) + 1
        else:
            cells = rows * min(self._row_cells, drawn.shape[1])
            capacities = np.minimum(cells, np.diff(layout.offsets)[drawn].sum(axis=1)) + 1
        out = Histograms.blank(capacities, self._n_stats)
        n_cells = int(cells.sum())

        with team(n_cells + ENTRY_COST * len(out.bins) + _NODE_COST * len(nodes)) as threads:
            # The dense kernel visits every bin, which pays only for large nodes.
            if self._dense and drawn is None and len(nodes) * n_bins <= 4 * n_cells:
                build_dense_histograms(table, layout, self._dense, nodes, trees, out, threads)
            else:
                build_sparse_histograms(table, layout, nodes, trees, self._features_of(trees, drawn), out, threads)
            roots = nodes[nodes < self._tree_batch.trees]
            totals = np.zeros((len(table), len(roots), self._n_stats), np.int64)
            sum_roots(len(table) if len(roots) else 0, table, roots, totals)
        tree_numbers = trees + np.int32(self._tree_batch.first_tree)
        return NodeStats.of_arrays(tree_numbers, nodes, rows, *out.filled(), totals.sum(axis=0))

    def _features_of(self, trees: Array, drawn: Array | None) -> Array:
        if drawn is not None:
            return drawn
        return self._layout.every_feature if self._features is None else self._features[trees]
