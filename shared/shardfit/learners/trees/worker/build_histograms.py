"""One round's histograms, summed over a worker's shards."""

import numpy as np

from shardfit.compute.arrays import Array, require
from shardfit.compute.threads import even_runs, in_parallel
from shardfit.learners.trees.kernels.histogram_dense import build_dense_histograms
from shardfit.learners.trees.kernels.histogram_sparse import build_sparse_histograms
from shardfit.learners.trees.kernels.shard_pointers import HistogramInput, add_totals, count_rows, pointer_table
from shardfit.learners.trees.steps import Layout, Nodes, TreeBatch
from shardfit.stats.histograms import ENTRY_COST, Histograms
from shardfit.stats.results import NodeStats

_NODE_COST = 200


def sum_nodes(
    sources: list[HistogramInput],
    wanted: Nodes,
    planting: TreeBatch,
    layout: Layout,
    lanes: int,
    drawn: Array | None = None,
) -> NodeStats:
    """`drawn` is int32[nodes, features of each], if they have their own."""
    last_node, last_tree = wanted.highest
    require(last_tree < planting.trees, "a node names no tree")
    require(all(last_node < source.partition.nodes for source in sources), "no split has made such a node")
    nodes, table, bins = wanted.nodes, pointer_table(sources), len(layout.feature_of_bin)
    rows, roots = np.zeros(len(nodes), np.int64), nodes[nodes < planting.trees]
    count_rows(table, nodes, rows)
    row_cells = int(table["width"][0] + table["most_entries"].max())
    cells = rows * (row_cells if drawn is None else min(row_cells, drawn.shape[1]))
    rooms = np.minimum(cells, bins if drawn is None else np.diff(layout.offsets)[drawn].sum(axis=1)) + 1
    is_plain = drawn is None and not table["times"][0] and lanes == 2
    is_full = (
        is_plain and len(sources[0].cells) == sources[0].binned.columns.size and len(nodes) * bins <= 4 * cells.sum()
    )
    out, totals = Histograms.blank(rooms, lanes), np.zeros((len(roots), lanes), np.int64)

    def build(run: slice) -> None:
        own, trees = nodes[run], wanted.trees[run]
        if is_full:
            build_dense_histograms(table, layout, own, trees, out.take(run))
        else:
            build_sparse_histograms(
                table, layout, own, trees, layout.every_feature if drawn is None else drawn[run], out.take(run)
            )

    in_parallel(build, even_runs(cells + ENTRY_COST * rooms + _NODE_COST, each=4))
    if len(roots):
        add_totals(table, roots, totals)
    return NodeStats.of_arrays(wanted.trees + np.int32(planting.first_tree), nodes, rows, *out.filled(), totals)
