"""Finds each row's leaf in finished trees, for rows that were in no partition while those grew.

Each row has a byte, its *slot*, that stands for the node that it is in. A left child keeps its parent's slot, and a
right child takes a new one, so a tree needs one for each leaf. A split on numbers is then one pass without a branch
over a block of a column, which vectorises. That is several times as quick as a partition for trees of up to 256 leaves.
"""

from typing import Any, NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, ranges, require
from shardfit.compute.jit import add_pair, find_bytes, inlined, inner_kernel, lean_kernel, lowest_bit, signed, unsigned
from shardfit.learners.trees.binning.bin_rows import BinnedRows
from shardfit.learners.trees.kernels.partition import GrowingRows, Partition, split_rows, table_of
from shardfit.learners.trees.kernels.shard_pointers import column_of, sparse_bin
from shardfit.learners.trees.steps import MAX_BINS, Layout, Nodes, Scales, SplitArrays, Splits

_SLOTS = 256
_BLOCK_ROWS = 8192  # a block's slots and one column's bins fit the first-level cache
_NO_SLOT = -1
_NO_PARTITION = Partition.of_all(0, 1)


class RoutedRows(NamedTuple):
    """Which of some leaves each of a shard's rows is in, for each tree."""

    leaves: Nodes
    slots: Array  # uint8[trees, at least the rows]; or uint32, for larger trees
    leaf_of_slot: Array  # int64[trees, slots]: positions in `leaves`

    def add_leaves(self, values: Array, margins: Array) -> None:
        """Add each leaf's value, float64[leaves], to its rows' margins, which are float64[trees, rows]."""
        _add_values(self.slots, values[self.leaf_of_slot], margins)

    def sum_gradients(self, grad_hess: Array, scales: Scales) -> Array:
        """Return int64[leaves, 2]: the fixed-point sums of `grad_hess`, which is float64[trees, rows, 2]."""
        sums = np.zeros((len(self.leaves.nodes), 2), np.int64)
        _sum_pairs(self.slots, self.leaf_of_slot, grad_hess.reshape(len(grad_hess), -1), scales.factors, sums.ravel())
        return sums


def route_rows(
    binned: BinnedRows, layout: Layout, trees: int, splits: Splits, leaves: Nodes, earlier: RoutedRows | None = None
) -> RoutedRows:
    """Return each row's leaf. `splits` are all those of the trees, and any below a leaf are ignored.

    `earlier` is a result for the same trees, whose leaves are these or lie below them.
    """
    splits.check(trees, layout)
    n_nodes, n_rows = trees + 2 * len(splits.nodes), binned.columns.shape[1]
    require(leaves.highest[0] < n_nodes and leaves.highest[1] < trees, "a leaf names no node or tree")
    leaf_of_node = np.full(n_nodes, -1)
    leaf_of_node[leaves.nodes] = np.arange(len(leaves.nodes))
    places = np.empty((n_nodes, 2), np.int64)
    leaf_of_slot = np.zeros((trees, _SLOTS), np.int64)
    has_slots = _assign_slots(splits.nodes, leaf_of_node, places, leaf_of_slot, np.ones(trees, np.int64))
    if earlier:
        return RoutedRows(leaves, earlier.slots, leaf_of_node[earlier.leaves.nodes][earlier.leaf_of_slot])
    if not has_slots:
        return _route_by_partition(GrowingRows(binned, Partition.of_all(n_rows, trees)), layout, splits, leaves)
    slots = np.zeros((trees, n_rows + 63), np.uint8)  # `find_bytes` reads whole words
    in_split = np.zeros(MAX_BINS if splits.split_categories.size else 0, np.uint8)
    _route(table_of([GrowingRows(binned, _NO_PARTITION)]), layout, splits.arrays, places, in_split, slots)
    return RoutedRows(leaves, slots, leaf_of_slot)


def _route_by_partition(rows: GrowingRows, layout: Layout, splits: Splits, leaves: Nodes) -> RoutedRows:
    split_rows([rows], splits, layout)
    partition = rows.partition
    starts, stops = partition.spans(leaves.nodes).astype(np.int64).T
    positions = np.arange(len(leaves.nodes), dtype=np.uint32)
    slots = np.zeros((partition.trees, rows.binned.columns.shape[1]), np.uint32)
    sizes = stops - starts
    slots[leaves.trees.repeat(sizes), partition.rows[ranges(starts, stops)]] = positions.repeat(sizes)
    return RoutedRows(leaves, slots, np.tile(positions.astype(np.int64), (partition.trees, 1)))


@lean_kernel
def _assign_slots(parents: Array, leaf_of_node: Array, places: Array, leaf_of_slot: Array, n_slots: Array) -> bool:
    """Fill `places`, int64[nodes, 2], with each node's tree and slot, and `leaf_of_slot`. Return whether slots suffice.

    A node below a leaf gets no slot, and gets that leaf in `leaf_of_node`. `n_slots` counts each tree's slots, from 1.
    """
    trees = n_slots.size
    has_slots = True
    for node in range(len(places)):
        tree, slot = node, 0
        if node >= trees:
            parent = parents[(node - trees) // 2]
            tree, slot = places[parent, 0], places[parent, 1]
            if leaf_of_node[parent] >= 0:
                leaf_of_node[node], slot = leaf_of_node[parent], _NO_SLOT
            elif (node - trees) % 2:
                slot = n_slots[tree]
                n_slots[tree] += 1
        places[node, 0], places[node, 1] = tree, slot
        has_slots &= slot < _SLOTS
        if has_slots and slot != _NO_SLOT and leaf_of_node[node] >= 0:
            leaf_of_slot[tree, slot] = leaf_of_node[node]
    return has_slots


@lean_kernel
def _route(shards: Array, layout: Layout, splits: SplitArrays, places: Array, in_split: Array, slots: Array) -> None:
    """Move the one shard's rows down their trees, in `slots`, which start as zeros."""
    shard = shards[0]
    for start in range(0, shard["n_rows"], _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, shard["n_rows"])
        for split in range(splits.nodes.size):
            right = len(slots) + 2 * split + 1
            tree, new_slot = places[right, 0], places[right, 1]
            if new_slot == _NO_SLOT:
                continue
            slot = places[right - 1, 1]
            column = layout.column[splits.features[split]]
            if column >= 0 and splits.category_offsets[split] == splits.category_offsets[split + 1]:
                lowest, highest = 1 - signed(splits.missing_left[split]), splits.cuts[split] - 1
                _move_by_cut(slots[tree, start:stop], column_of(shard, column)[start:], lowest, highest, slot, new_slot)
            else:
                _move_one_by_one(shard, layout, splits, split, start, stop, slot, new_slot, in_split, slots[tree])


@inner_kernel
def _move_by_cut(slots: Array, bins: Array, lowest: int, highest: int, slot: int, new_slot: int) -> None:
    """Move the rows in `slot` to `new_slot`, unless their bin is from `lowest` to `highest`. All of it is in bytes."""
    low, high, old, change = np.uint8(lowest), np.uint8(highest), np.uint8(slot), np.uint8(slot ^ new_slot)
    for row in range(slots.size):
        moves = (slots[row] == old) & ((bins[row] < low) | (bins[row] > high))
        slots[row] ^= change * np.uint8(moves)


@inlined
def _move_one_by_one(
    shard: Any,
    layout: Layout,
    splits: SplitArrays,
    split: int,
    start: int,
    stop: int,
    slot: int,
    new_slot: int,
    in_split: Array,
    slots: Array,
) -> None:
    """Make a split on categories or on a sparse feature, by visiting those of a block's rows that are in `slot`."""
    feature, missing_left = splits.features[split], splits.missing_left[split]
    categories = splits.categories[splits.category_offsets[split] : splits.category_offsets[split + 1]]
    lowest, cut = 1 - signed(missing_left), splits.cuts[split]
    is_dense = layout.column[feature] >= 0
    bins = column_of(shard, max(layout.column[feature], 0))
    first, after, default_bin = layout.offsets[feature], layout.offsets[feature + 1], layout.default_bin[feature]
    for at in range(categories.size):
        in_split[categories[at]] = 1
    for word_start in range(start, stop, 64):
        word = find_bytes(slots, word_start, slot)
        if stop - word_start < 64:
            word &= (unsigned(1) << unsigned(stop - word_start)) - unsigned(1)
        while word:
            row = unsigned(word_start + lowest_bit(word))
            word &= word - unsigned(1)
            code = signed(bins[row]) if is_dense else sparse_bin(shard, row, first, after, default_bin)
            goes_left = in_split[unsigned(code)] != missing_left if categories.size else lowest <= code < cut
            slots[row] = new_slot + (slot - new_slot) * goes_left
    for at in range(categories.size):
        in_split[categories[at]] = 0


@lean_kernel
def _add_values(slots: Array, values: Array, margins: Array) -> None:
    for tree in range(len(margins)):
        own_slots, own_values, own_margins = slots[tree], values[tree], margins[tree]
        for row in range(own_margins.size):
            own_margins[row] += own_values[own_slots[row]]


@lean_kernel
def _sum_pairs(slots: Array, leaf_of_slot: Array, grad_hess: Array, scales: tuple[float, float], sums: Array) -> None:
    for tree in range(len(grad_hess)):
        own_slots, leaves, pairs = slots[tree], leaf_of_slot[tree], grad_hess[tree]
        for row in range(pairs.size // 2):
            # The scales are known to fit by now, so nothing is clipped.
            gradient = signed(np.rint(pairs[unsigned(2 * row)] * scales[0]))
            hessian = signed(np.rint(max(pairs[unsigned(2 * row + 1)] * scales[1], 1.0)))
            add_pair(sums, unsigned(2 * leaves[own_slots[row]]), gradient, hessian)
