"""Which of a shard's rows are in which node.

`rows` lists the rows grouped by node, ascending within each, and a node is a span of it. With several trees, their
roots' rows lie end to end. Splitting one root so that rows 1 and 4 go left:

    rows  0 1 2 3 4     spans  node 0: [0, 5)
    rows  1 4 0 2 3     spans  node 0: [0, 5)   node 1: [0, 2)   node 2: [2, 5)
"""

from collections.abc import Sequence

import numpy as np

from shardfit._jit import inlined, kernel, unsigned
from shardfit.learners.trees._binned import Binned
from shardfit.learners.trees._steps import MAX_BINS, Layout, Splits
from shardfit.messages._arrays import Array, frozen, offsets_of, require, within


class Partition:
    def __init__(self, roots: Sequence[Array]) -> None:
        """Each root's rows."""
        offsets = offsets_of([len(rows) for rows in roots])
        require(offsets[-1] < 2**32, "a shard has too many rows for this many classes: lower shard_rows")
        self.rows: Array = np.concatenate(roots, dtype=np.uint32, casting="unsafe")
        self._longest = int(np.diff(offsets).max())
        self._spans = np.column_stack([offsets[:-1], offsets[1:]]).astype(np.uint32)
        self._nodes = len(roots)

    def spans(self, nodes: Array) -> Array:
        """uint32[nodes, 2]"""
        return self._spans[: self._nodes].take(nodes, axis=0)

    def split(self, splits: Splits, binned: Binned, layout: Layout) -> None:
        require(splits.last_feature < len(layout.column), "a split names no feature")
        parents, nodes = self.spans(splits.nodes), self._nodes + 2 * len(splits.nodes)
        if nodes > len(self._spans):
            self._spans = np.concatenate(
                [self._spans, np.empty((max(nodes // 2, nodes - len(self._spans), 128), 2), np.uint32)]
            )
        rules = splits.features, splits.cuts, splits.missing_left, splits.listed_offsets, splits.listed
        spare = np.empty(self._longest, np.uint32)
        _split(binned, layout, rules, parents, self.rows, spare, self._spans[self._nodes :])
        self._nodes = nodes

    def add_leaves(self, nodes: Array, firsts: Array, values: Array, margins: Array) -> None:
        """Add `values[leaf]` to each of its rows' margins from `firsts[leaf]` on."""
        require(within(firsts, 0, len(margins) - values.shape[1] + 1), "a leaf names no margin")
        _add_by_span(self.rows, self.spans(nodes), frozen(firsts), frozen(values), margins)


@inlined
def _listed_bin(binned: Binned, row: int, first: int, stop: int, implied: int) -> int:
    low, end = binned.starts[row], binned.starts[row + 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if binned.entries[middle] < first else (low, middle)
    code: int = binned.entries[low] - first if low < end and binned.entries[low] < stop else implied
    return code


@kernel
def _split(
    binned: Binned, layout: Layout, rules: tuple[Array, ...], spans: Array, rows: Array, spare: Array, children: Array
) -> None:
    features, cuts, missing_lefts, listed_offsets, listed = rules
    is_listed, columns = np.zeros(MAX_BINS if listed.size else 0, np.uint8), binned.columns
    for split in range(features.size):
        start, stop = unsigned(spans[split, 0]), unsigned(spans[split, 1])
        lefts, rights = start, unsigned(0)
        if start < stop:
            feature, cut, missing_left = features[split], cuts[split], missing_lefts[split]
            column, has_list = layout.column[feature], listed_offsets[split] < listed_offsets[split + 1]
            first, after, implied = layout.offsets[feature], layout.offsets[feature + 1], layout.implied[feature]
            lowest = 1 - missing_left
            for at in range(listed_offsets[split], listed_offsets[split + 1]):
                is_listed[listed[at]] = 1
            for position in range(start, stop):
                row = rows[position]
                code = (
                    columns[unsigned(column), row] if column >= 0 else _listed_bin(binned, row, first, after, implied)
                )
                if has_list:
                    goes_left = unsigned(is_listed[unsigned(code)] != missing_left)
                else:
                    goes_left = unsigned(unsigned(code - lowest) < unsigned(cut - lowest))
                # Write to both sides and advance one, since a branch here would be a coin toss.
                rows[lefts], spare[rights] = row, row
                lefts += goes_left
                rights += unsigned(1) - goes_left
            for moved in range(rights):
                rows[lefts + unsigned(moved)] = spare[moved]
            for at in range(listed_offsets[split], listed_offsets[split + 1]):
                is_listed[listed[at]] = 0
        children[2 * split, 0], children[2 * split, 1] = start, lefts
        children[2 * split + 1, 0], children[2 * split + 1, 1] = lefts, stop


@kernel
def _add_by_span(rows: Array, spans: Array, firsts: Array, values: Array, margins: Array) -> None:
    for leaf in range(len(values)):
        for step in range(values.shape[1]):
            value, margin = values[leaf, step], unsigned(firsts[leaf] + step)
            for position in range(unsigned(spans[leaf, 0]), unsigned(spans[leaf, 1])):
                margins[margin, rows[position]] += value
