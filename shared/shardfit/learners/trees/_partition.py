"""Which of a shard's rows are in which node.

`rows` lists the rows grouped by node, ascending within each, and a node is a span of it. Splitting the root so
that rows 1 and 4 go left:

    rows  0 1 2 3 4     spans  node 0: [0, 5)
    rows  1 4 0 2 3     spans  node 0: [0, 5)   node 1: [0, 2)   node 2: [2, 5)
"""

import numpy as np

from shardfit._jit import kernel, unsigned
from shardfit.learners.trees._steps import Leaves, Splits
from shardfit.messages._arrays import Array, require


class Partition:
    def __init__(self, count: int) -> None:
        self.rows = np.arange(count, dtype=np.uint32)
        self._spans = np.array([[0, count]], np.int64)

    def spans(self, nodes: Array) -> Array:
        """int64[nodes, 2]"""
        return self._spans.take(nodes, axis=0)

    def split(self, splits: Splits, columns: Array) -> None:
        """`columns` is uint8[features, rows]."""
        require(splits.last_feature < len(columns), "a split names no feature")
        children = np.empty((2 * len(splits.nodes), 2), np.int64)
        spare = np.empty_like(self.rows)
        _split(columns, splits.features, splits.goes_left, self.spans(splits.nodes), self.rows, spare, children)
        self._spans = np.concatenate([self._spans, children])

    def add_leaves(self, leaves: Leaves, margins: Array) -> None:
        _add_by_span(self.rows, self.spans(leaves.nodes), leaves.values, margins)


@kernel
def _split(
    columns: Array, features: Array, tables: Array, spans: Array, rows: Array, spare: Array, children: Array
) -> None:
    for split in range(features.size):
        column, table = columns[features[split]], tables[split]
        start, stop = unsigned(spans[split, 0]), unsigned(spans[split, 1])
        lefts, rights = start, unsigned(0)
        for position in range(start, stop):
            # Write to both sides and advance one, since a branch here would be a coin toss.
            row = rows[position]
            goes_left = unsigned(table[column[row]])
            rows[lefts], spare[rights] = row, row
            lefts += goes_left
            rights += unsigned(1) - goes_left
        for moved in range(rights):
            rows[lefts + unsigned(moved)] = spare[moved]
        children[2 * split, 0], children[2 * split, 1] = start, lefts
        children[2 * split + 1, 0], children[2 * split + 1, 1] = lefts, stop


@kernel
def _add_by_span(rows: Array, spans: Array, values: Array, margins: Array) -> None:
    for leaf in range(values.size):
        value = values[leaf]
        for position in range(unsigned(spans[leaf, 0]), unsigned(spans[leaf, 1])):
            margins[rows[position]] += value
