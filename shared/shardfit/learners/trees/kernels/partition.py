"""Which of a shard's rows are in which node.

`rows` lists the rows grouped by node, ascending within each, and a node is a span of it. With several trees, their
roots' rows lie end to end. Splitting one root so that rows 1 and 4 go left:

    rows  0 1 2 3 4     spans  node 0: [0, 5)
    rows  1 4 0 2 3     spans  node 0: [0, 5)   node 1: [0, 2)   node 2: [2, 5)
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, address_of, frozen, offsets_of, require, within
from shardfit.compute.jit import allocating_kernel, inlined, inner_kernel, kernel, lean_kernel, signed, unsigned
from shardfit.compute.team import for_each, open_team, team_size
from shardfit.learners.trees.binning.bin_rows import BinnedRows
from shardfit.learners.trees.kernels.histograms import spans_of
from shardfit.learners.trees.kernels.shard_pointers import (
    GradientPairs,
    column_of,
    node_spans_of,
    pointer_table,
    rows_of,
    sparse_bin,
)
from shardfit.learners.trees.steps import MAX_BINS, Layout, SplitArrays, Splits

NO_GRADIENTS = GradientPairs(np.empty((0, 0), np.int64))


class Partition:
    """One shard's rows, grouped by the node that they are in. `nodes` is the number of nodes so far."""

    def __init__(self, rows: Array, offsets: Array) -> None:
        """Start with one root for each tree. `rows`, uint32, are the roots' end to end, and `offsets` cuts them."""
        require(offsets[-1] < 2**32, "a shard has too many rows for this many classes: lower shard_rows")
        self.rows = rows
        self.trees = self.nodes = len(offsets) - 1
        self._spans = np.empty((self.trees + 128, 2), np.uint32)
        self._spans[: self.trees] = spans_of(offsets)
        self.pointers = address_of(self.rows), address_of(self._spans)

    @classmethod
    def of(cls, roots: Sequence[Array]) -> "Partition":
        """Start with one root for each tree, given the rows of each."""
        offsets = offsets_of([len(rows) for rows in roots])
        return cls(np.concatenate(roots, dtype=np.uint32, casting="unsafe"), offsets)

    @classmethod
    def of_all(cls, n_rows: int, trees: int) -> "Partition":
        """Start with every row in each tree's root."""
        rows = np.arange(n_rows, dtype=np.uint32)
        return cls(np.tile(rows, trees) if trees > 1 else rows, n_rows * np.arange(trees + 1))

    @property
    def n_splits(self) -> int:
        return (self.nodes - self.trees) // 2

    def spans(self, nodes: Array) -> Array:
        """Return uint32[nodes, 2]: where each node's rows start and stop in `rows`."""
        return self._spans[: self.nodes].take(nodes, axis=0)

    def reserve(self, n_nodes: int) -> None:
        """Make room for the spans of this many nodes in all. This may change `pointers`."""
        if n_nodes > len(self._spans):
            more = np.empty((max(n_nodes // 2, n_nodes - len(self._spans)), 2), np.uint32)
            self._spans = np.concatenate([self._spans, more])
            self.pointers = self.pointers[0], address_of(self._spans)

    def add_leaves(self, nodes: Array, first_margins: Array, values: Array, margins: Array) -> None:
        """Add each leaf's values to the margins of its rows, from margin `first_margins[leaf]` on.

        `values` is float64[leaves, leaf width], and the output `margins` is float64[margins, rows].
        """
        require(within(first_margins, 0, len(margins) - values.shape[1] + 1), "a leaf names no margin")
        _add_by_span(self.rows, self.spans(nodes), frozen(first_margins), frozen(values), margins)


class GrowingRows(NamedTuple):
    """Some of one shard's rows while trees grow: their bins, their nodes, and what they add to histograms."""

    binned: BinnedRows
    partition: Partition
    gradients: GradientPairs = NO_GRADIENTS


def table_of(shards: Sequence[GrowingRows]) -> Array:
    """Return the shards' `pointer_table`."""
    return pointer_table([binned.pointers + nodes.pointers + gradients.pointers for binned, nodes, gradients in shards])


def split_rows(shards: Sequence[GrowingRows], splits: Splits, layout: Layout, first: int = 0) -> None:
    """Add two children for each split from `first` on, and move the node's rows to them.

    All the shards must have made the same splits so far.
    """
    first_child = shards[0].partition.nodes
    splits.check(first_child - 2 * first, layout)
    for shard in shards:
        shard.partition.nodes += 2 * (len(splits.nodes) - first)
        shard.partition.reserve(shard.partition.nodes)
    with open_team(sum(len(shard.partition.rows) for shard in shards[1:])) as team:
        _split_shards(team, table_of(shards), layout, splits.arrays, first, first_child)


@allocating_kernel
def split_shards(team: Array, shards: Array, layout: Layout, splits: SplitArrays, first: int, first_child: int) -> None:
    """Do the work of `split_rows` on a `pointer_table`, whose partitions have room for the children."""
    most_rows = 0
    for index in range(len(shards)):
        most_rows = max(most_rows, shards[index]["n_rows"])
    in_split = np.zeros((team_size(team), MAX_BINS if splits.categories.size else 0), np.uint8)
    spare = np.empty((team_size(team), most_rows), np.uint32)
    for_each(team, len(shards), _split, (shards, layout, splits, first, first_child, spare, in_split))


_split_shards = kernel(split_shards)


@inlined
def _place(rows: Array, spare: Array, position: int, n_left: int, goes_left: bool) -> int:
    """Put one row on its side, and return the new number of left rows. Right rows go to `spare`.

    It writes to both sides and advances one, since a branch here would be mispredicted half the time.
    """
    rows[n_left] = spare[unsigned(position) - n_left] = rows[position]
    after: int = n_left + unsigned(goes_left)
    return after


@inner_kernel
def _partition_by_cut(column: Array, stride: int, lowest: int, width: int, rows: Array, spare: Array) -> int:
    """Send left the rows whose bin is one of `width` bins from `lowest` on. Return how many do."""
    n_left: int = unsigned(0)
    for position in range(rows.size):
        above = unsigned(signed(column[rows[position] * stride]) - lowest)  # huge for a bin below it
        n_left = _place(rows, spare, position, n_left, above < unsigned(width))
    return n_left


@inner_kernel
def _partition_by_category(
    column: Array, stride: int, in_split: Array, missing_left: int, rows: Array, spare: Array
) -> int:
    """Send the rows whose bin is `in_split` the other way from missing values. Return how many go left."""
    n_left: int = unsigned(0)
    for position in range(rows.size):
        n_left = _place(rows, spare, position, n_left, in_split[column[rows[position] * stride]] != missing_left)
    return n_left


@inlined
def _split_node(
    shard: Any, layout: Layout, splits: SplitArrays, split: int, rows: Array, spare: Array, in_split: Array
) -> int:
    """Reorder one node's rows, left before right. Return how many go left."""
    feature = splits.features[split]
    missing_left = splits.missing_left[split]
    categories = splits.categories[splits.category_offsets[split] : splits.category_offsets[split + 1]]
    lowest, cut = 1 - signed(missing_left), splits.cuts[split]
    for at in range(categories.size):
        in_split[categories[at]] = 1
    n_left = unsigned(0)
    if layout.column[feature] >= 0:
        column, stride = column_of(shard, layout.column[feature]), unsigned(shard["row_stride"])
        if categories.size:
            n_left = _partition_by_category(column, stride, in_split, missing_left, rows, spare)
        else:
            n_left = _partition_by_cut(column, stride, lowest, cut - lowest, rows, spare)
    else:
        first, after = layout.offsets[feature], layout.offsets[feature + 1]
        for position in range(rows.size):
            code = sparse_bin(shard, rows[position], first, after, layout.default_bin[feature])
            goes_left = in_split[code] != missing_left if categories.size else lowest <= code < cut
            n_left = _place(rows, spare, position, n_left, goes_left)
    rights = rows[n_left:]
    for moved in range(rights.size):
        rights[moved] = spare[moved]
    for at in range(categories.size):
        in_split[categories[at]] = 0
    return signed(n_left)


@inner_kernel
def _split(
    start: int,
    stop: int,
    thread: int,
    shards: Array,
    layout: Layout,
    splits: SplitArrays,
    first: int,
    first_child: int,
    spare: Array,
    in_split: Array,
) -> None:
    """In a run of the shards, make each split from `first` on, and write its children's spans."""
    for index in range(start, stop):
        spans = node_spans_of(shards[index], first_child + 2 * (splits.nodes.size - first))
        for split in range(first, splits.nodes.size):
            node, left = splits.nodes[split], first_child + 2 * (split - first)
            rows = rows_of(shards[index], node)
            n_left = 0
            if rows.size:
                n_left = _split_node(shards[index], layout, splits, split, rows, spare[thread], in_split[thread])
            spans[2 * left] = spans[2 * node]
            spans[2 * left + 1] = spans[2 * left + 2] = spans[2 * node] + n_left
            spans[2 * left + 3] = spans[2 * node + 1]


@lean_kernel
def _add_by_span(rows: Array, spans: Array, first_margins: Array, values: Array, margins: Array) -> None:
    for leaf in range(len(values)):
        for step in range(values.shape[1]):
            value = values[leaf, step]
            margin = unsigned(first_margins[leaf] + step)
            for position in range(unsigned(spans[leaf, 0]), unsigned(spans[leaf, 1])):
                margins[margin, rows[position]] += value
