"""One round's histograms, summed over a worker's shards."""

import numpy as np

from shardfit.compute.arrays import Array, require
from shardfit.compute.threads import even_runs, in_parallel
from shardfit.learners.trees.kernels.histogram_dense import build_dense_histograms
from shardfit.learners.trees.kernels.histogram_sparse import build_sparse_histograms
from shardfit.learners.trees.kernels.histograms import ENTRY_COST, Histograms
from shardfit.learners.trees.kernels.shard_pointers import HistogramInput, add_totals, count_rows, pointer_table
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Layout, Nodes, TreeBatch

_NODE_COST = 200


def build_histograms(
    shards: list[HistogramInput],
    request: Nodes,
    tree_batch: TreeBatch,
    layout: Layout,
    n_stats: int,
    drawn: Array | None = None,
) -> NodeStats:
    """Return the histograms of the requested nodes, summed over the shards.

    `drawn` is int32[nodes, features of each], if each node has features of its own.
    """
    last_node, last_tree = request.highest
    require(last_tree < tree_batch.trees, "a node names no tree")
    require(all(last_node < shard.partition.nodes for shard in shards), "no split has made such a node")
    nodes = request.nodes
    table = pointer_table(shards)
    rows = np.zeros(len(nodes), np.int64)
    count_rows(table, nodes, rows)

    # A histogram has no more entries than its node has cells, nor than its features have bins.
    n_bins = len(layout.feature_of_bin)
    row_cells = int(table["n_dense"][0] + table["most_entries"].max())
    if drawn is None:
        cells = rows * row_cells
        capacities = np.minimum(cells, n_bins) + 1
    else:
        cells = rows * min(row_cells, drawn.shape[1])
        capacities = np.minimum(cells, np.diff(layout.offsets)[drawn].sum(axis=1)) + 1
    out = Histograms.blank(capacities, n_stats)

    # The dense kernel adds plain pairs from a row-major copy. It visits every bin, which pays only for large nodes.
    has_plain_pairs = drawn is None and not table["sample_counts"][0] and n_stats == 2
    has_row_major = len(shards[0].row_major) == shards[0].binned.columns.size
    is_dense = has_plain_pairs and has_row_major and len(nodes) * n_bins <= 4 * cells.sum()

    def build(run: slice) -> None:
        if is_dense:
            build_dense_histograms(table, layout, nodes[run], request.trees[run], out.take(run))
        else:
            features = layout.every_feature if drawn is None else drawn[run]
            build_sparse_histograms(table, layout, nodes[run], request.trees[run], features, out.take(run))

    in_parallel(build, even_runs(cells + ENTRY_COST * capacities + _NODE_COST, each=4))
    roots = nodes[nodes < tree_batch.trees]
    totals = np.zeros((len(roots), n_stats), np.int64)
    if len(roots):
        add_totals(table, roots, totals)
    return NodeStats.of_arrays(request.trees + np.int32(tree_batch.first_tree), nodes, rows, *out.filled(), totals)
