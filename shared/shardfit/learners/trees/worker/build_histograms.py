"""One round's histograms, summed over a worker's shards."""

import numpy as np

from shardfit.compute.arrays import Array, require
from shardfit.compute.threads import even_runs, in_parallel
from shardfit.learners.trees.kernels.histogram_dense import build_dense_histograms
from shardfit.learners.trees.kernels.histogram_sparse import build_sparse_histograms
from shardfit.learners.trees.kernels.shard_pointers import HistogramInput, add_totals, count_rows, pointer_table
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Layout, Nodes, TreeBatch
from shardfit.stats.histograms import ENTRY_COST, Histograms

_NODE_COST = 200


def build_histograms(
    shards: list[HistogramInput],
    request: Nodes,
    tree_batch: TreeBatch,
    layout: Layout,
    n_stats: int,
    drawn: Array | None = None,
) -> NodeStats:
    """`drawn` is int32[nodes, features of each], if they have their own."""
    last_node, last_tree = request.highest
    require(last_tree < tree_batch.trees, "a node names no tree")
    require(all(last_node < shard.partition.nodes for shard in shards), "no split has made such a node")
    nodes, table, bins = request.nodes, pointer_table(shards), len(layout.feature_of_bin)
    rows, roots = np.zeros(len(nodes), np.int64), nodes[nodes < tree_batch.trees]
    count_rows(table, nodes, rows)
    row_cells = int(table["n_dense"][0] + table["most_entries"].max())
    cells = rows * (row_cells if drawn is None else min(row_cells, drawn.shape[1]))
    capacities = np.minimum(cells, bins if drawn is None else np.diff(layout.offsets)[drawn].sum(axis=1)) + 1
    is_plain = drawn is None and not table["sample_counts"][0] and n_stats == 2
    is_full = (
        is_plain and len(shards[0].cells) == shards[0].binned.columns.size and len(nodes) * bins <= 4 * cells.sum()
    )
    out, totals = Histograms.blank(capacities, n_stats), np.zeros((len(roots), n_stats), np.int64)

    def build(run: slice) -> None:
        own, trees = nodes[run], request.trees[run]
        if is_full:
            build_dense_histograms(table, layout, own, trees, out.take(run))
        else:
            build_sparse_histograms(
                table, layout, own, trees, layout.every_feature if drawn is None else drawn[run], out.take(run)
            )

    in_parallel(build, even_runs(cells + ENTRY_COST * capacities + _NODE_COST, each=4))
    if len(roots):
        add_totals(table, roots, totals)
    return NodeStats.of_arrays(request.trees + np.int32(tree_batch.first_tree), nodes, rows, *out.filled(), totals)
