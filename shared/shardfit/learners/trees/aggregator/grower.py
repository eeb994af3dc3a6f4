"""Grows the trees of one planting from histograms, a round at a time."""

from dataclasses import dataclass

import numpy as np

from shardfit.compute.arrays import Array, offsets_of, ranges, require
from shardfit.compute.numerics import derive_seed, mix
from shardfit.errors import InvalidInputError
from shardfit.learners.trees.aggregator.checkpoint import SavedGrower
from shardfit.learners.trees.aggregator.no_split import find_blocking_constraints
from shardfit.learners.trees.aggregator.node_queue import NodeQueue, QueuedNodes
from shardfit.learners.trees.aggregator.nodes import NODE, GrowthLimits, add_children, choose_best_first, record_splits
from shardfit.learners.trees.kernels.splitting import (
    NO_CANDIDATE,
    SplitCandidates,
    SplitParams,
    find_splits,
    leaf_values,
)
from shardfit.learners.trees.model.ensemble import LEAF, breadth_first
from shardfit.learners.trees.sampling import draw_features
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import HistogramRequest, Layout, Splits, TreeBatch
from shardfit.stats.histograms import Histograms, are_within, subtract_histograms

_MAX_FEATURE_DRAWS = 12  # of features for one node, while none gives a choice


@dataclass(frozen=True)
class GrowerParams:
    """How all of a model's trees grow."""

    seed: int
    layout: Layout
    n_stats: int
    max_depth: int
    root_cells: float
    monotone: Array  # int8[features]
    max_leaves: int = 0
    depthwise: bool = False
    max_leaf_value: float = np.inf
    min_split_weight: float = 0.0  # of a node that is worth a look
    is_classification: bool = False
    breaks_ties_randomly: bool = False  # small nodes have many, which would all go to the first features
    drawn_features: int = 0  # if shards build only some features for each node, so that none can be subtracted
    feature_shares: tuple[float, float, float] = (1.0, 1.0, 1.0)  # of those left, for each tree, level and node


class Grower:
    """A node's key is a hash of its path, so that what is drawn for it does not depend on when it is reached."""

    def __init__(self, params: GrowerParams, tree_batch: TreeBatch) -> None:
        self.tree_batch = tree_batch
        self._params = params
        self._count, self._categories, self._n_categories = tree_batch.trees, [np.empty(0, np.int32)], 0
        self._table, self._sums = np.zeros(self._count, NODE), np.zeros((self._count, params.n_stats), np.int64)
        self._tree_keys = mix(derive_seed(params.seed, "features"), tree_batch.first_tree + np.arange(tree_batch.trees))
        self._is_monotone = params.monotone.any()
        roots = self.nodes
        roots["tree"], roots["key"], roots["left"] = np.arange(tree_batch.trees), self._tree_keys, LEAF
        roots["bounds"] = -params.max_leaf_value, params.max_leaf_value
        self._queue = NodeQueue(params.n_stats)
        self._enqueue(np.arange(tree_batch.trees), np.full(tree_batch.trees, np.inf))

    @property
    def nodes(self) -> Array:
        return self._table[: self._count]

    @property
    def sums(self) -> Array:
        """int64[nodes, lanes]"""
        return self._sums[: self._count]

    @property
    def finished(self) -> bool:
        return not self._queue

    def next_request(self) -> HistogramRequest:
        node_ids, table = self._queue.next().nodes, self._table
        drawing = node_ids if self._params.drawn_features else node_ids[:0]
        arrays = node_ids.astype(np.int32), table["tree"][node_ids], table["key"][drawing], table["draws"][drawing]
        return HistogramRequest.of_arrays(*arrays)

    def grow(self, stats: NodeStats, split_params: SplitParams) -> Splits | None:
        params, request = self._params, self._queue.pop()
        node_ids, pieces = request.nodes, [self._check(stats, request)]
        if len(stats.totals):
            self._sums[node_ids[node_ids < self.tree_batch.trees]] = stats.totals
        if request.parents:
            node_ids = np.concatenate([node_ids, request.siblings])
            pieces.append(subtract_histograms(request.parents, pieces[0]))
        found = find_splits(pieces, self._candidates(node_ids), params.layout, split_params)
        if params.drawn_features:
            self._redraw_features(node_ids, (found.splits["feature"] == NO_CANDIDATE) & (stats.rows > 1), stats.rows)

        record_splits(self._table, node_ids, found.splits, self._n_categories)
        self._categories.append(found.split_categories)
        self._n_categories += len(found.split_categories)
        chosen = (found.splits["feature"] >= 0).nonzero()[0]
        if params.max_leaves:
            chosen = chosen[self._best_first()[node_ids[chosen]]]
        if not len(chosen):
            return None
        first, parents, made = self._count, node_ids[chosen], found.splits.take(chosen)
        splittable = self._add_children(parents, found.left_sums.take(chosen, 0), split_params)
        if params.drawn_features:
            self._enqueue(first + splittable.nonzero()[0], np.repeat(stats.rows[chosen] / 2, 2)[splittable])
        else:
            self._enqueue_lighter_children(first, splittable, pieces, chosen)
        split_categories = (
            self.split_categories(self._table.take(parents)) if params.max_leaves else found.split_categories
        )
        rules_made = made["feature"], made["cut"], made["missing_left"]
        return Splits.of_arrays(
            parents.astype(np.int32), *rules_made, offsets_of(made["n_categories"]), split_categories
        )

    def find_blocking_constraints(self, stats: NodeStats, split_params: SplitParams) -> list[str]:
        """Return what forbade a split of these roots, for which `grow` has just found none."""
        histograms = Histograms(stats.spans, stats.bins, stats.sums.reshape(-1, self._params.n_stats))
        return find_blocking_constraints(histograms, self._candidates(stats.nodes), self._params.layout, split_params)

    def levels(self) -> list[Array]:
        """The finished trees' nodes, by depth."""
        if self._params.max_leaves:
            self.nodes["left"][~self._best_first()] = LEAF
        return breadth_first(self.nodes["left"], self.nodes["left"] + 1, np.arange(self.tree_batch.trees))

    def split_categories(self, nodes: Array) -> Array:
        """Their listed bins, end to end."""
        self._categories = [np.concatenate(self._categories)]
        bins: Array = self._categories[0][
            ranges(nodes["first_category"], nodes["first_category"] + nodes["n_categories"])
        ]
        return bins

    def count_bytes(self) -> int:
        return self.nodes.nbytes + self.sums.nbytes + self._queue.count_bytes()

    def save(self) -> SavedGrower:
        nodes, split_categories = self.nodes.view(np.uint8).copy(), np.concatenate(self._categories)
        return SavedGrower(
            tree_batch=self.tree_batch,
            nodes=nodes,
            sums=self.sums.copy(),
            split_categories=split_categories,
            requests=self._queue.save(),
        )

    def restore(self, saved: SavedGrower) -> None:
        self._table, self._categories = saved.nodes.copy().view(NODE), [saved.split_categories]
        self._sums, self._count, self._n_categories = saved.sums.copy(), len(self._table), len(saved.split_categories)
        self._queue.restore(saved.requests)

    def _check(self, stats: NodeStats, request: QueuedNodes) -> Histograms:
        n_stats = self._params.n_stats
        fits = np.array_equal(stats.nodes, request.nodes) and are_within(
            stats.histograms(), self._params.layout.offsets[-1]
        )
        if not fits or (len(stats.bins) and stats.sums.shape[1] != n_stats):
            raise InvalidInputError("the workers' histograms are not those that the step asked for")
        require(len(stats.totals) == np.count_nonzero(request.nodes < self.tree_batch.trees), "a root has no totals")
        return Histograms(stats.spans, stats.bins, stats.sums.reshape(-1, n_stats))

    def _candidates(self, node_ids: Array) -> SplitCandidates:
        params = self._params
        nodes = self._table.take(node_ids)
        tie_break_feature = nodes["key"] % (len(params.monotone) if params.breaks_ties_randomly else 1)
        return SplitCandidates(
            self._sums.take(node_ids, 0),
            nodes["bounds"].copy(),
            self._allow_features(nodes),
            params.monotone,
            tie_break_feature,
        )

    def _allow_features(self, nodes: Array) -> Array:
        """int32[nodes, features of each], or empty for all."""
        allowed, among, of_trees = (
            np.empty((0, 0), np.int32),
            len(self._params.monotone),
            self._tree_keys[nodes["tree"]],
        )
        for stage, share in enumerate(self._params.feature_shares):
            if (count := max(1, int(share * among))) < among:
                keys = (mix(of_trees, -5), mix(of_trees, -6 - nodes["depth"]), nodes["key"])[stage]
                picks, among = draw_features(keys, among, count), count
                allowed = np.take_along_axis(allowed, picks, axis=1) if allowed.size else picks
        return allowed

    def _add_children(self, parents: Array, left_sums: Array, split_params: SplitParams) -> Array:
        """Says of each whether it is worth a look."""
        params, first, self._count = self._params, self._count, self._count + 2 * len(parents)
        if self._count > len(self._table):
            room = max(2 * self._count, 128)
            table, sums = np.empty(room, NODE), np.empty((room, params.n_stats), np.int64)
            table.view(np.uint8)[: first * NODE.itemsize], sums[:first] = (
                self._table[:first].view(np.uint8),
                self._sums[:first],
            )
            self._table, self._sums = table, sums
        limits = GrowthLimits(
            split_params.hessian_unit,
            max(2.0 * split_params.min_child_weight, params.min_split_weight),
            params.max_depth,
            params.is_classification,
        )
        splittable = np.empty(2 * len(parents), np.bool_)
        add_children(self._table, self._sums, first, parents, left_sums, limits, splittable)
        if self._is_monotone:
            bounds, pairs = self.nodes["bounds"], self.sums[first:].reshape(-1, 2, 2)
            values = [leaf_values(pairs[:, side], bounds[parents], split_params) for side in (0, 1)]
            directions = params.monotone[self.nodes["feature"][parents]]
            split_bounds(self.nodes[first:].reshape(-1, 2)["bounds"], directions, (values[0] + values[1]) / 2)
        return splittable

    def _enqueue(self, node_ids: Array, rows: Array) -> None:
        params, layout = self._params, self._params.layout
        entries = np.full(len(node_ids), min(layout.offsets[-1], params.root_cells))
        if params.drawn_features:
            entries = params.drawn_features * (1 + np.minimum(rows, layout.offsets[-1] / len(layout.column)))
        self._queue.push(QueuedNodes(node_ids, entries.astype(np.int64), node_ids[:0], []))

    def _enqueue_lighter_children(self, first: int, splittable: Array, pieces: list[Histograms], chosen: Array) -> None:
        """Shards build only the lighter of two siblings. The other is their parent minus it."""
        if not len(pairs := (splittable[::2] | splittable[1::2]).nonzero()[0]):
            return
        lefts, chosen, weights, built = first + 2 * pairs, chosen[pairs], self._sums[:, -1], len(pieces[0].spans)
        cut = chosen.searchsorted(built)
        parents = [
            piece.take(own)
            for piece, own in zip(pieces, (chosen[:cut], chosen[cut:] - built), strict=False)
            if len(own)
        ]
        right_is_lighter, entries = weights[lefts + 1] < weights[lefts], np.concatenate([one.sizes for one in parents])
        self._queue.push(QueuedNodes(lefts + right_is_lighter, entries, lefts + ~right_is_lighter, parents))

    def _redraw_features(self, node_ids: Array, needs_redraw: Array, rows: Array) -> None:
        draws, params = self.nodes["draws"], self._params
        needs_redraw &= draws[node_ids] + 1 < min(_MAX_FEATURE_DRAWS, len(params.layout.column) / params.drawn_features)
        draws[node_ids[needs_redraw]] += 1
        self._enqueue(node_ids[needs_redraw], rows[needs_redraw])

    def _best_first(self) -> Array:
        """bool[nodes]: the splits that growing one leaf at a time would make, among those found so far.

        Each round makes all of them. A later find can push one out, which is then undone, but never back in.
        """
        nodes, params = self.nodes, self._params
        order = np.lexsort((nodes["key"], -nodes["gain"], nodes["depth"] * params.depthwise))
        return choose_best_first(nodes, order, self.tree_batch.trees, params.max_leaves)


def split_bounds(bounds: Array, directions: Array, middles: Array) -> None:
    """Keep the leaves of two siblings on their own sides of a middle. `bounds` is float64[splits, 2, 2]."""
    for direction, lower_child in ((1, 0), (-1, 1)):
        chosen = directions == direction
        bounds[chosen, lower_child, 1] = bounds[chosen, 1 - lower_child, 0] = middles[chosen]
