"""Grows one batch of trees from histograms, a round at a time."""

from dataclasses import dataclass

import numpy as np

from shardfit.compute.arrays import Array, offsets_of, ranges, require
from shardfit.compute.numerics import mix
from shardfit.errors import InvalidInputError
from shardfit.learners.trees.aggregator.checkpoint import SavedGrower
from shardfit.learners.trees.aggregator.no_split import find_blocking_constraints
from shardfit.learners.trees.aggregator.node_queue import NodeQueue, QueuedNodes
from shardfit.learners.trees.aggregator.nodes import (
    NODE,
    GrowthLimits,
    add_children,
    choose_best_first,
    record_splits,
    refit_nodes,
)
from shardfit.learners.trees.kernels.histograms import Histograms, are_within, subtract_histograms
from shardfit.learners.trees.kernels.splitting import (
    NO_CANDIDATE,
    BestSplits,
    SplitCandidates,
    SplitParams,
    find_splits,
    leaf_values,
)
from shardfit.learners.trees.model.ensemble import LEAF, breadth_first
from shardfit.learners.trees.sampling import draw_features, draw_tree_features, tree_keys
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import HistogramRequest, Layout, Splits, TreeBatch

_MAX_FEATURE_DRAWS = 12  # of features for one node, while none of them can be split


@dataclass(frozen=True)
class GrowerParams:
    """How all of a model's trees grow."""

    seed: int
    layout: Layout
    n_stats: int  # sums in each bin: 2, or one for each class
    max_depth: int
    root_cells: float  # values in all training rows, which bounds the entries of a histogram
    monotone: Array  # int8[features]: -1, 0 or 1
    max_leaves: int = 0
    depthwise: bool = False  # under `max_leaves`, whether shallow splits come before those that gain most
    max_leaf_value: float = np.inf
    min_split_weight: float = 0.0  # a lighter node is not searched
    is_classification: bool = False  # a node of one class is then not searched
    breaks_ties_randomly: bool = False  # small nodes have many ties, which would all go to the first features
    drawn_features: int = 0  # if not 0, shards build only this many for each node, so that none can be subtracted
    feature_shares: tuple[float, float, float] = (1.0, 1.0, 1.0)  # of those left, for each tree, level and node


class Grower:
    """The growing trees' nodes, and the queue of those that wait for histograms.

    Call `next_request` and `grow` in turn until `finished`. A node's key is a hash of its path, so that what is drawn
    for it does not depend on when it is reached.
    """

    def __init__(self, params: GrowerParams, tree_batch: TreeBatch) -> None:
        self.tree_batch = tree_batch
        self._params = params
        self._n_nodes = tree_batch.trees
        self._categories = [np.empty(0, np.int32)]
        self._n_categories = 0
        self._table = np.zeros(self._n_nodes, NODE)
        self._sums = np.zeros((self._n_nodes, params.n_stats), np.int64)
        self._tree_keys = tree_keys(params.seed, tree_batch)
        self._is_monotone = params.monotone.any()
        roots = self.nodes
        roots["tree"] = np.arange(tree_batch.trees)
        roots["key"] = self._tree_keys
        roots["left"] = LEAF
        roots["bounds"] = -params.max_leaf_value, params.max_leaf_value
        self._queue = NodeQueue(params.n_stats)
        self._enqueue(np.arange(tree_batch.trees), np.full(tree_batch.trees, np.inf))

    @property
    def nodes(self) -> Array:
        """NODE[nodes]: all nodes so far, roots first. A node's id is its position here."""
        return self._table[: self._n_nodes]

    @property
    def sums(self) -> Array:
        """int64[nodes, n_stats]: the fixed-point sums over each node's rows."""
        return self._sums[: self._n_nodes]

    @property
    def finished(self) -> bool:
        return not self._queue

    def next_request(self) -> HistogramRequest:
        """Return the nodes whose histograms the next call of `grow` takes."""
        node_ids = self._queue.peek().nodes
        table = self._table
        drawing = node_ids if self._params.drawn_features else node_ids[:0]
        arrays = node_ids.astype(np.int32), table["tree"][node_ids], table["key"][drawing], table["draws"][drawing]
        return HistogramRequest.of_arrays(*arrays)

    def grow(self, stats: NodeStats, split_params: SplitParams) -> Splits | None:
        """Split the nodes of the latest request, given their histograms, and queue the children.

        Return the splits that were made, or None if there are none.
        """
        params = self._params
        request = self._queue.pop()
        node_ids = request.nodes
        pieces = [self._check(stats, request)]
        if len(stats.totals):
            self._sums[node_ids[node_ids < self.tree_batch.trees]] = stats.totals
        if request.parents:
            node_ids = np.concatenate([node_ids, request.siblings])
            pieces.append(subtract_histograms(request.parents, pieces[0]))

        found = find_splits(pieces, self._candidates(node_ids), params.layout, split_params)
        if params.drawn_features:
            self._redraw_features(node_ids, (found.splits["feature"] == NO_CANDIDATE) & (stats.rows > 1), stats.rows)
        chosen = self._choose_splits(node_ids, found)
        if not len(chosen):
            return None

        first_child = self._n_nodes
        parents = node_ids[chosen]
        splittable = self._add_children(parents, found.left_sums.take(chosen, 0), split_params)
        if params.drawn_features:
            self._enqueue(first_child + splittable.nonzero()[0], np.repeat(stats.rows[chosen] / 2, 2)[splittable])
        else:
            self._enqueue_lighter_children(first_child, splittable, pieces, chosen)

        made = found.splits.take(chosen)
        categories = self.split_categories(self._table.take(parents)) if params.max_leaves else found.split_categories
        return self._splits_of(parents, made, categories)

    def find_blocking_constraints(self, stats: NodeStats, split_params: SplitParams) -> list[str]:
        """Return what forbade a split of these roots, for which `grow` has just found none."""
        histograms = Histograms(stats.spans, stats.bins, stats.sums.reshape(-1, self._params.n_stats))
        return find_blocking_constraints(histograms, self._candidates(stats.nodes), self._params.layout, split_params)

    def finish(self) -> Splits:
        """Return all the splits that shards were told of, in order. Then undo those beyond `max_leaves`."""
        nodes = self.nodes
        parents = np.flatnonzero(nodes["left"] != LEAF)
        parents = parents[nodes["left"][parents].argsort()]
        splits = self._splits_of(parents, nodes.take(parents), self.split_categories(nodes.take(parents)))
        if self._params.max_leaves:
            nodes["left"][~self._best_first()] = LEAF
        return splits

    def refit(self, leaves: Array, sums: Array, split_params: SplitParams) -> None:
        """Replace the sums and gains from a sample with those of all rows, given `sums`, int64[leaves, 2].

        Splits that then break `min_child_weight` or `gamma` are undone.
        """
        self.sums[leaves] = sums
        refit_nodes(self.nodes, self.sums, split_params)

    def levels(self) -> list[Array]:
        """Return the ids of the finished trees' nodes, by depth."""
        return breadth_first(self.nodes["left"], self.nodes["left"] + 1, np.arange(self.tree_batch.trees))

    def split_categories(self, nodes: Array) -> Array:
        """Return the categories of these nodes' splits, as bins, end to end. `nodes` are rows of the table."""
        self._categories = [np.concatenate(self._categories)]
        bins: Array = self._categories[0][
            ranges(nodes["first_category"], nodes["first_category"] + nodes["n_categories"])
        ]
        return bins

    def count_bytes(self) -> int:
        return self.nodes.nbytes + self.sums.nbytes + self._queue.count_bytes()

    def save(self) -> SavedGrower:
        nodes = self.nodes.view(np.uint8).copy()
        split_categories = np.concatenate(self._categories)
        return SavedGrower(
            tree_batch=self.tree_batch,
            nodes=nodes,
            sums=self.sums.copy(),
            split_categories=split_categories,
            requests=self._queue.save(),
        )

    def restore(self, saved: SavedGrower) -> None:
        self._table = saved.nodes.copy().view(NODE)
        self._categories = [saved.split_categories]
        self._sums = saved.sums.copy()
        self._n_nodes = len(self._table)
        self._n_categories = len(saved.split_categories)
        self._queue.restore(saved.requests)

    @staticmethod
    def _splits_of(parents: Array, made: Array, categories: Array) -> Splits:
        """`made` has a record for each parent, of the dtype SPLIT or NODE."""
        fields = made["feature"], made["cut"], made["missing_left"], offsets_of(made["n_categories"])
        return Splits.of_arrays(parents.astype(np.int32), *fields, categories)

    def _check(self, stats: NodeStats, request: QueuedNodes) -> Histograms:
        """Return the histograms in `stats`, after checking that they answer the request."""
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
        """Return the features that each node may split on: int32[nodes, features of each], or empty for all."""
        allowed = np.empty((0, 0), np.int32)
        n_allowed = len(self._params.monotone)
        for stage, share in zip(("tree", "level", "node"), self._params.feature_shares, strict=True):
            n_kept = max(1, int(share * n_allowed))
            if n_kept == n_allowed:
                continue
            if stage == "tree":
                picks = draw_tree_features(self._tree_keys, n_allowed, share)[nodes["tree"]]
            else:
                keys = mix(self._tree_keys[nodes["tree"]], -6 - nodes["depth"]) if stage == "level" else nodes["key"]
                picks = draw_features(keys, n_allowed, n_kept)
            allowed = np.take_along_axis(allowed, picks, axis=1) if allowed.size else picks
            n_allowed = n_kept
        return allowed

    def _choose_splits(self, node_ids: Array, found: BestSplits) -> Array:
        """Record each node's best split. Return the positions in `node_ids` of the splits to make in this round."""
        record_splits(self._table, node_ids, found.splits, self._n_categories)
        self._categories.append(found.split_categories)
        self._n_categories += len(found.split_categories)
        chosen: Array = (found.splits["feature"] >= 0).nonzero()[0]
        if self._params.max_leaves:
            chosen = chosen[self._best_first()[node_ids[chosen]]]
        return chosen

    def _reserve(self, n_nodes: int) -> None:
        """Make room for this many nodes in all."""
        if n_nodes <= len(self._table):
            return
        capacity = max(2 * n_nodes, 128)
        table = np.empty(capacity, NODE)
        table.view(np.uint8)[: self.nodes.nbytes] = self.nodes.view(np.uint8)  # quicker than field by field
        sums = np.empty((capacity, self._params.n_stats), np.int64)
        sums[: self._n_nodes] = self.sums
        self._table = table
        self._sums = sums

    def _add_children(self, parents: Array, left_sums: Array, split_params: SplitParams) -> Array:
        """Append two children for each parent.

        Return bool[2 * parents]: whether each child may be split further, by its depth, weight and classes.
        """
        params = self._params
        first = self._n_nodes
        self._reserve(first + 2 * len(parents))
        self._n_nodes += 2 * len(parents)
        min_split_weight = max(2.0 * split_params.min_child_weight, params.min_split_weight)
        limits = GrowthLimits(split_params.hessian_unit, min_split_weight, params.max_depth, params.is_classification)
        splittable = np.empty(2 * len(parents), np.bool_)
        add_children(self._table, self._sums, first, parents, left_sums, limits, splittable)
        if self._is_monotone:
            bounds = self.nodes["bounds"][parents]
            child_sums = self.sums[first:].reshape(-1, 2, 2)
            left, right = (leaf_values(child_sums[:, side], bounds, split_params) for side in (0, 1))
            directions = params.monotone[self.nodes["feature"][parents]]
            split_bounds(self.nodes[first:].reshape(-1, 2)["bounds"], directions, (left + right) / 2)
        return splittable

    def _enqueue(self, node_ids: Array, rows: Array) -> None:
        """Queue nodes to be built without subtraction. `rows` estimates how many rows each has."""
        params = self._params
        layout = self._params.layout
        entries = np.full(len(node_ids), min(layout.offsets[-1], params.root_cells))
        if params.drawn_features:
            entries = params.drawn_features * (1 + np.minimum(rows, layout.offsets[-1] / len(layout.column)))
        self._queue.push(QueuedNodes(node_ids, entries.astype(np.int64), node_ids[:0], []))

    def _enqueue_lighter_children(
        self, first_child: int, splittable: Array, pieces: list[Histograms], chosen: Array
    ) -> None:
        """Queue the lighter of each two siblings. The other's histogram is their parent's minus it.

        `chosen` are the parents' positions in `pieces`: the histograms that shards built, then those subtracted.
        """
        pairs = (splittable[::2] | splittable[1::2]).nonzero()[0]
        if not len(pairs):
            return
        chosen = chosen[pairs]
        n_built = len(pieces[0].spans)
        cut = chosen.searchsorted(n_built)
        by_piece = chosen[:cut], chosen[cut:] - n_built
        parents = [piece.take(own) for piece, own in zip(pieces, by_piece, strict=False) if len(own)]
        entries = np.concatenate([piece.sizes for piece in parents])
        lefts = first_child + 2 * pairs
        weights = self._sums[:, -1]
        right_is_lighter = weights[lefts + 1] < weights[lefts]
        self._queue.push(QueuedNodes(lefts + right_is_lighter, entries, lefts + ~right_is_lighter, parents))

    def _redraw_features(self, node_ids: Array, needs_redraw: Array, rows: Array) -> None:
        """Queue again, with other features, the nodes for which none of those drawn could be split."""
        draws = self.nodes["draws"]
        params = self._params
        needs_redraw &= draws[node_ids] + 1 < min(_MAX_FEATURE_DRAWS, len(params.layout.column) / params.drawn_features)
        draws[node_ids[needs_redraw]] += 1
        self._enqueue(node_ids[needs_redraw], rows[needs_redraw])

    def _best_first(self) -> Array:
        """Return bool[nodes]: the splits that growing one leaf at a time would make, among those found so far.

        Each round makes all of them. A later find can push one out, which is then undone, but never back in.
        """
        nodes = self.nodes
        params = self._params
        order = np.lexsort((nodes["key"], -nodes["gain"], nodes["depth"] * params.depthwise))
        return choose_best_first(nodes, order, self.tree_batch.trees, params.max_leaves)


def split_bounds(bounds: Array, directions: Array, middles: Array) -> None:
    """Narrow two siblings' bounds in place, so that their leaves stay on their own sides of a middle value.

    `bounds` is float64[splits, 2 children, low and high]. `directions` are the splits' monotone constraints, and 0
    changes nothing.
    """
    for direction, lower_child in ((1, 0), (-1, 1)):
        chosen = directions == direction
        bounds[chosen, lower_child, 1] = bounds[chosen, 1 - lower_child, 0] = middles[chosen]
