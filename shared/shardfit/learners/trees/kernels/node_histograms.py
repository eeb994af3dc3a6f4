"""One round's histograms, from whichever kernel suits the nodes."""

from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import allocating_kernel
from shardfit.compute.team import for_each
from shardfit.learners.trees.kernels.histogram_dense import DenseColumns, build_dense_histograms
from shardfit.learners.trees.kernels.histogram_sparse import build_sparse_histograms
from shardfit.learners.trees.kernels.histograms import Histograms, blank_histograms, filled_histograms
from shardfit.learners.trees.kernels.shard_pointers import count_rows, sum_roots
from shardfit.learners.trees.steps import Layout


class HistogramSource(NamedTuple):
    """What histograms are built from."""

    shards: Array  # a `pointer_table`
    layout: Layout
    n_trees: int
    n_stats: int
    row_cells: int  # the most values that a row has
    features: Array  # int32[trees, features of each]: those to build. Sparse features are all built anyway.
    is_by_node: bool  # if so, `features` has a row for each node instead, and no other feature is built
    dense: DenseColumns
    allows_dense: bool  # whether the rows add plain pairs and have a row-major copy, as the dense kernel needs


class NodeHistograms(NamedTuple):
    """The arrays of `NodeStats` that are computed."""

    rows: Array  # int64[nodes]
    histograms: Histograms
    totals: Array  # int64[roots, n_stats]


@allocating_kernel
def build_histograms(team: Array, source: HistogramSource, nodes: Array, trees: Array) -> NodeHistograms:
    """Return the histograms of `nodes`, which are in `trees`. Both are int32."""
    shards, layout = source.shards, source.layout
    rows, capacities = np.empty(nodes.size, np.int64), np.empty(nodes.size, np.int64)
    n_cells = 0
    for at in range(nodes.size):
        rows[at] = count_rows(shards, nodes[at])
        row_cells, n_bins = source.row_cells, layout.feature_of_bin.size
        if source.is_by_node:
            row_cells, n_bins = min(row_cells, source.features.shape[1]), 0
            for feature in source.features[at]:
                n_bins += layout.offsets[feature + 1] - layout.offsets[feature]
        # A histogram has no more entries than its node has cells, nor than its features have bins.
        capacities[at] = min(rows[at] * row_cells, n_bins) + 1
        n_cells += rows[at] * row_cells
    out = blank_histograms(capacities, source.n_stats)

    # The dense kernel visits every bin, which pays only for large nodes.
    if source.allows_dense and nodes.size * layout.feature_of_bin.size <= 4 * n_cells:
        build_dense_histograms(team, shards, layout, source.dense, nodes, trees, out)
    else:
        build_sparse_histograms(team, shards, layout, nodes, trees, source.features, source.is_by_node, out)
    return NodeHistograms(rows, filled_histograms(out), _sum_roots(team, source, nodes))


@allocating_kernel
def _sum_roots(team: Array, source: HistogramSource, nodes: Array) -> Array:
    """Return int64[roots, n_stats]: the sums over all rows of those nodes that are roots."""
    roots = np.empty(nodes.size, np.int64)
    n_roots = 0
    for node in nodes:
        roots[n_roots] = node
        n_roots += node < source.n_trees
    by_shard = np.zeros((len(source.shards), n_roots, source.n_stats), np.int64)
    for_each(team, len(by_shard) if n_roots else 0, sum_roots, (source.shards, roots, by_shard))
    for shard in range(1, len(by_shard)):
        for root in range(n_roots):
            for stat in range(source.n_stats):
                by_shard[0, root, stat] += by_shard[shard, root, stat]
    totals: Array = by_shard[0]
    return totals
