"""One round's histograms, summed over a worker's shards."""

from functools import reduce

import numpy as np

from shardfit._threads import count_threads, even_runs, in_parallel
from shardfit.learners.trees._histogram import sum_every_bin
from shardfit.learners.trees._listing import list_bins
from shardfit.learners.trees._sources import Source, add_totals, count_rows, tabulate
from shardfit.learners.trees._steps import Layout, Nodes, Planting
from shardfit.messages._arrays import Array, frozen, require
from shardfit.messages._histograms import ENTRY_COST, Histograms, add_histograms
from shardfit.messages._results import NodeStats

_NODE_COST = 200
_CELLS_PER_ENTRY = 32  # with more, adding up the threads' histograms costs next to nothing


def sum_nodes(
    sources: list[Source], wanted: Nodes, planting: Planting, layout: Layout, lanes: int, drawn: Array | None = None
) -> NodeStats:
    """`drawn` is int32[nodes, features of each], if they have their own."""
    last_node, last_tree = wanted.highest
    require(last_tree < planting.trees, "a node names no tree")
    require(all(last_node < source.partition.nodes for source in sources), "no split has made such a node")
    nodes, table, bins = wanted.nodes, tabulate(sources), len(layout.feature_of_bin)
    rows, roots = np.zeros(len(nodes), np.int64), nodes[nodes < planting.trees]
    count_rows(table, nodes, rows)
    row_cells = int(table["width"][0] + table["most_entries"].max())
    cells = rows * (row_cells if drawn is None else min(row_cells, drawn.shape[1]))
    rooms = np.minimum(cells, bins if drawn is None else np.diff(layout.offsets)[drawn].sum(axis=1)) + 1
    all_cells = int(cells.sum())
    is_plain = (
        drawn is None
        and not table["times"][0]
        and lanes == 2
        and len(sources[0].cells) == sources[0].binned.columns.size
    )

    def build(shards: Array, run: slice, out: Histograms) -> None:
        own, trees = nodes[run], wanted.trees[run]
        if is_plain and len(nodes) * bins <= 4 * all_cells:
            sum_every_bin(shards, layout, own, trees, out)
        else:
            list_bins(shards, layout, own, trees, layout.every_feature if drawn is None else drawn[run], out)

    def build_all(shards: Array, runs: list[slice]) -> tuple[Histograms, Array]:
        out, totals = Histograms.blank(rooms, lanes), np.zeros((len(roots), lanes), np.int64)
        in_parallel(lambda run: build(shards, run, out.take(run)), runs)
        if len(roots):
            add_totals(shards, roots, totals)
        return out.filled(), totals

    if count_threads() > 1 and all_cells > _CELLS_PER_ENTRY * rooms.sum() and len(table) > 1:
        pieces = in_parallel(
            lambda run: build_all(table[run], [slice(None)]),
            even_runs(table["count"] * all_cells // table["count"].sum()),
        )
    else:
        pieces = [build_all(table, even_runs(cells + ENTRY_COST * rooms + _NODE_COST, each=4))]
    return NodeStats.model_construct(
        trees=frozen(wanted.trees + np.int32(planting.first_tree)),
        nodes=nodes,
        rows=frozen(rows),
        totals=frozen(reduce(np.add, (totals for _, totals in pieces))),
        **reduce(add_histograms, (histograms for histograms, _ in pieces))._asdict(),
    )
