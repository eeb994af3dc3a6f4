"""Which of a shard's rows are in which node.

`rows` lists the rows grouped by node, ascending within each, and a node is a span of it. With several trees, their
roots' rows lie end to end. Splitting one root so that rows 1 and 4 go left:

    rows  0 1 2 3 4     spans  node 0: [0, 5)
    rows  1 4 0 2 3     spans  node 0: [0, 5)   node 1: [0, 2)   node 2: [2, 5)
"""

from collections.abc import Sequence

import numpy as np

from shardfit.compute.arrays import Array, address_of, frozen, offsets_of, require, within
from shardfit.compute.jit import inlined, lean_kernel, signed, unsigned
from shardfit.learners.trees.binning.bin_rows import BinnedRows
from shardfit.learners.trees.kernels.histograms import spans_of
from shardfit.learners.trees.steps import MAX_BINS, Layout, Splits


class Partition:
    """One shard's rows, grouped by the node that they are in. `nodes` is the number of nodes so far."""

    def __init__(self, roots: Sequence[Array]) -> None:
        """Start with one root for each tree, given the rows of each."""
        offsets = offsets_of([len(rows) for rows in roots])
        require(offsets[-1] < 2**32, "a shard has too many rows for this many classes: lower shard_rows")
        self.rows: Array = np.concatenate(roots, dtype=np.uint32, casting="unsafe")
        self._largest_root = int(np.diff(offsets).max())
        self._spans = spans_of(offsets).astype(np.uint32)
        self.nodes = len(roots)
        self.addresses = address_of(self.rows), address_of(self._spans)

    def spans(self, nodes: Array) -> Array:
        """Return uint32[nodes, 2]: where each node's rows start and stop in `rows`."""
        return self._spans[: self.nodes].take(nodes, axis=0)

    def split(self, splits: Splits, binned: BinnedRows, layout: Layout) -> None:
        """Add two children for each split, and move the node's rows to them. This may change `addresses`."""
        require(splits.highest[0] < self.nodes and splits.highest[1] < len(layout.column), "no such node or feature")
        nodes = self.nodes + 2 * len(splits.nodes)
        if nodes > len(self._spans):
            more = np.empty((max(nodes // 2, nodes - len(self._spans), 128), 2), np.uint32)
            self._spans = np.concatenate([self._spans, more])
            self.addresses = self.addresses[0], address_of(self._spans)
        split_arrays = (
            splits.nodes,
            splits.features,
            splits.cuts,
            splits.missing_left,
            splits.category_offsets,
            splits.split_categories,
        )
        in_split = np.zeros(MAX_BINS if splits.split_categories.size else 0, np.uint8)
        spare = np.empty(self._largest_root, np.uint32)
        _split(binned, layout, split_arrays, self._spans, self.nodes, self.rows, spare, in_split)
        self.nodes = nodes

    def add_leaves(self, nodes: Array, first_margins: Array, values: Array, margins: Array) -> None:
        """Add each leaf's values to the margins of its rows, from margin `first_margins[leaf]` on.

        `values` is float64[leaves, leaf width], and the output `margins` is float64[margins, rows].
        """
        require(within(first_margins, 0, len(margins) - values.shape[1] + 1), "a leaf names no margin")
        _add_by_span(self.rows, self.spans(nodes), frozen(first_margins), frozen(values), margins)


@inlined
def _sparse_bin(binned: BinnedRows, row: int, first: int, stop: int, default_bin: int) -> int:
    """Return a row's bin of the sparse feature whose bins are `first` up to `stop`, by binary search."""
    low = binned.starts[row]
    end = binned.starts[row + 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if binned.entries[middle] < first else (low, middle)
    code: int = binned.entries[low] - first if low < end and binned.entries[low] < stop else default_bin
    return code


@inlined
def _place(rows: Array, spare: Array, position: int, n_left: int, goes_left: bool) -> int:
    """Put one row on its side, and return the new number of left rows. Right rows go to `spare`.

    It writes to both sides and advances one, since a branch here would be mispredicted half the time.
    """
    rows[n_left] = spare[unsigned(position) - n_left] = rows[position]
    after: int = n_left + unsigned(goes_left)
    return after


@lean_kernel
def _partition_by_cut(column: Array, lowest: int, width: int, rows: Array, spare: Array) -> int:
    """Send left the rows whose bin is one of `width` bins from `lowest` on. Return how many do."""
    n_left: int = unsigned(0)
    for position in range(rows.size):
        above = unsigned(signed(column[rows[position]]) - lowest)  # huge for a bin below it
        n_left = _place(rows, spare, position, n_left, above < unsigned(width))
    return n_left


@lean_kernel
def _partition_by_category(column: Array, in_split: Array, missing_left: int, rows: Array, spare: Array) -> int:
    """Send the rows whose bin is `in_split` the other way from missing values. Return how many go left."""
    n_left: int = unsigned(0)
    for position in range(rows.size):
        n_left = _place(rows, spare, position, n_left, in_split[column[rows[position]]] != missing_left)
    return n_left


@lean_kernel
def _split(
    binned: BinnedRows,
    layout: Layout,
    split_arrays: tuple[Array, ...],
    spans: Array,  # the children's are added from `child` on
    child: int,
    all_rows: Array,
    spare: Array,
    in_split: Array,
) -> None:
    """Reorder each split node's rows, left before right, and write its children's spans."""
    nodes, features, cuts, missing_lefts, category_offsets, split_categories = split_arrays
    for split in range(nodes.size):
        start, stop = signed(spans[nodes[split], 0]), signed(spans[nodes[split], 1])
        rows = all_rows[start:stop]
        n_left = unsigned(0)
        if start < stop:
            feature = features[split]
            missing_left = missing_lefts[split]
            categories = split_categories[category_offsets[split] : category_offsets[split + 1]]
            column = layout.column[feature]
            lowest = 1 - signed(missing_left)
            for at in range(categories.size):
                in_split[categories[at]] = 1
            if column >= 0 and categories.size:
                n_left = _partition_by_category(binned.columns[column], in_split, missing_left, rows, spare)
            elif column >= 0:
                n_left = _partition_by_cut(binned.columns[column], lowest, cuts[split] - lowest, rows, spare)
            else:
                first = layout.offsets[feature]
                after = layout.offsets[feature + 1]
                default_bin = layout.default_bin[feature]
                for position in range(rows.size):
                    code = _sparse_bin(binned, rows[position], first, after, default_bin)
                    goes_left = in_split[code] != missing_left if categories.size else lowest <= code < cuts[split]
                    n_left = _place(rows, spare, position, n_left, goes_left)
            rights = rows[n_left:]
            for moved in range(rights.size):
                rights[moved] = spare[moved]
            for at in range(categories.size):
                in_split[categories[at]] = 0
        spans[child + 2 * split, 0] = start
        spans[child + 2 * split, 1] = start + signed(n_left)
        spans[child + 2 * split + 1, 0] = start + signed(n_left)
        spans[child + 2 * split + 1, 1] = stop


@lean_kernel
def _add_by_span(rows: Array, spans: Array, first_margins: Array, values: Array, margins: Array) -> None:
    for leaf in range(len(values)):
        for step in range(values.shape[1]):
            value = values[leaf, step]
            margin = unsigned(first_margins[leaf] + step)
            for position in range(unsigned(spans[leaf, 0]), unsigned(spans[leaf, 1])):
                margins[margin, rows[position]] += value
