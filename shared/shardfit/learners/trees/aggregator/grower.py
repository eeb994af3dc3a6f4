"""Grows one batch of trees from histograms."""

import numpy as np

from shardfit.compute.arrays import Array, frozen, offsets_of, ranges, require
from shardfit.compute.jit import kernel
from shardfit.compute.team import open_team
from shardfit.errors import InvalidInputError
from shardfit.learners.trees.aggregator.checkpoint import SavedGrower
from shardfit.learners.trees.aggregator.growth import (
    GrowerParams,
    GrowingTrees,
    describe_candidates,
    estimate_entries,
    grow_round,
    grow_rounds,
    most_nodes_after,
)
from shardfit.learners.trees.aggregator.no_split import find_blocking_constraints
from shardfit.learners.trees.aggregator.node_queue import NodeQueue, QueuedNodes
from shardfit.learners.trees.aggregator.nodes import NODE, choose_best_first, list_by_depth, refit_nodes
from shardfit.learners.trees.kernels.histograms import ENTRY_COST, Histograms, are_within
from shardfit.learners.trees.kernels.node_histograms import NodeHistograms
from shardfit.learners.trees.kernels.split_scores import SplitParams
from shardfit.learners.trees.model.ensemble import LEAF, breadth_first
from shardfit.learners.trees.sampling import tree_keys
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import HistogramRequest, Nodes, Splits, TreeBatch
from shardfit.learners.trees.worker.build_histograms import HistogramBuilder

_NODE_COST = 300  # nanoseconds, roughly, to search a node apart from its entries
_FIRST_ROOM = 128  # nodes for each tree

_grow_round = kernel(grow_round)
_choose_best_first = kernel(choose_best_first)
_describe_candidates = kernel(describe_candidates)


class Grower:
    """The growing trees' nodes, and the queue of those that wait for histograms.

    Call `next_request` and `grow` in turn until `finished`, or else call `grow_from`. A node's key is a hash of its
    path, so that what is drawn for it does not depend on when it is reached.
    """

    def __init__(self, params: GrowerParams, tree_batch: TreeBatch) -> None:
        self.tree_batch = tree_batch
        self._params = params
        n_trees = tree_batch.trees
        room = _FIRST_ROOM * n_trees
        sums = np.zeros((room, params.n_stats), np.int64)
        self._trees = GrowingTrees(n_trees, n_trees, np.zeros(room, NODE), sums, 0, np.empty(0, np.int32))
        roots, root_ids = self.nodes, np.arange(n_trees)
        roots["tree"] = root_ids
        roots["key"] = tree_keys(params.seed, tree_batch)
        roots["left"] = LEAF
        roots["bounds"] = -params.max_leaf_value, params.max_leaf_value
        self._queue = NodeQueue(params.n_stats)
        entries, none = np.full(n_trees, estimate_entries(np.inf, params)), Histograms.none(params.n_stats)
        self._queue.push(QueuedNodes(root_ids, entries, root_ids[:0], none, none))

    @property
    def nodes(self) -> Array:
        """NODE[nodes]: all nodes so far, roots first. A node's id is its position here."""
        return self._trees.nodes[: self._trees.n_nodes]

    @property
    def sums(self) -> Array:
        """int64[nodes, n_stats]: the fixed-point sums over each node's rows."""
        return self._trees.sums[: self._trees.n_nodes]

    @property
    def finished(self) -> bool:
        return not self._queue

    def next_request(self) -> HistogramRequest:
        """Return the nodes whose histograms the next call of `grow` takes."""
        node_ids = self._queue.peek().nodes
        table = self._trees.nodes
        drawing = node_ids if self._params.drawn_features else node_ids[:0]
        arrays = node_ids.astype(np.int32), table["tree"][node_ids], table["key"][drawing], table["draws"][drawing]
        return HistogramRequest.of_arrays(*arrays)

    def grow(self, stats: NodeStats, split_params: SplitParams) -> Splits | None:
        """Split the nodes of the latest request, given their histograms, and queue the children.

        Return the splits that were made, or None if there are none.
        """
        request = self._take_request()
        built = self._check(stats, request)
        with open_team(ENTRY_COST * len(built.histograms.bins) + _NODE_COST * len(stats.nodes)) as team:
            self._trees, splits, following = _grow_round(team, self._trees, request, built, self._params, split_params)
        self._queue.push(following)
        return Splits.of_arrays(*splits) if len(splits.nodes) else None

    def grow_from(self, builder: HistogramBuilder, split_params: SplitParams) -> None:
        """Grow the trees to the end from the builder's shards, which must be all of the job's, and split their rows."""
        while not self.finished:
            request = self._take_request()
            source = builder.reserve(len(self._trees.nodes))
            with open_team(builder.cost) as team:
                self._trees, following = grow_rounds(
                    team, self._trees, request, source, self._queue.max_entries, self._params, split_params
                )
            builder.note_nodes(self._trees.n_nodes)
            self._queue.push(following)

    def find_blocking_constraints(self, stats: NodeStats, split_params: SplitParams) -> list[str]:
        """Return what forbade a split of these roots, for which none was found."""
        candidates = _describe_candidates(self._trees, stats.nodes.astype(np.int64), self._params)
        return find_blocking_constraints(self._histograms_in(stats), candidates, self._params.layout, split_params)

    def finish(self) -> Splits:
        """Return all the splits that shards were told of, in order. Then undo those beyond `max_leaves`."""
        nodes, params = self.nodes, self._params
        lefts = nodes["left"]
        splits = self.splits_of(lefts.argsort()[(len(nodes) + self.tree_batch.trees) // 2 :])  # leaves sort first
        if params.max_leaves:
            lefts[_choose_best_first(nodes, self.tree_batch.trees, params.max_leaves, params.depthwise) == 0] = LEAF
        return splits

    def refit(self, leaves: Array, sums: Array, split_params: SplitParams) -> list[str]:
        """Replace the sums and gains from a sample with those of all rows, given `sums`, int64[leaves, 2].

        Return the fields of `split_params` for which `refit_nodes` has undone any split.
        """
        self.sums[leaves] = sums
        too_light, too_weak = refit_nodes(self.nodes, self.sums, split_params)
        return ["min_gain"] * bool(too_weak and split_params.min_gain) + ["min_child_weight"] * too_light

    def model_order(self, trees: int | None = None) -> Array:
        """Return the ids of the nodes of all finished trees, or of the first few: tree by tree, and level by level."""
        order = np.empty(self._trees.n_nodes, np.int64)
        return order[: list_by_depth(self._trees.nodes, trees or self.tree_batch.trees, order)]

    def leaves(self) -> Nodes:
        """Return the finished trees' leaves in the model's order, in which a forest's must be added up."""
        order = self.model_order()
        leaf_ids = order[self._trees.nodes["left"][order] == LEAF]
        return Nodes.of_arrays(leaf_ids.astype(np.int32), self._trees.nodes["tree"][leaf_ids])

    def levels(self) -> list[Array]:
        """Return the ids of the finished trees' nodes, by depth."""
        lefts = self.nodes["left"]
        return breadth_first(lefts, lefts + 1, np.arange(self.tree_batch.trees))

    def splits_of(self, node_ids: Array) -> Splits:
        nodes = self._trees.nodes.take(node_ids)
        firsts, counts = nodes["first_category"], nodes["n_categories"]
        fields = node_ids.astype(np.int32), nodes["feature"], nodes["cut"], nodes["missing_left"], offsets_of(counts)
        return Splits.of_arrays(*fields, self._trees.categories[ranges(firsts, firsts + counts)])

    def count_bytes(self) -> int:
        return self.nodes.nbytes + self.sums.nbytes + self._queue.count_bytes()

    def save(self) -> SavedGrower:
        return SavedGrower(
            tree_batch=self.tree_batch,
            nodes=self.nodes.view(np.uint8).copy(),
            sums=self.sums.copy(),
            split_categories=self._trees.categories[: self._trees.n_categories],
            requests=self._queue.save(),
        )

    def restore(self, saved: SavedGrower) -> None:
        nodes, categories = saved.nodes.copy().view(NODE), saved.split_categories.copy()
        n_trees = self.tree_batch.trees
        self._trees = GrowingTrees(n_trees, len(nodes), nodes, saved.sums.copy(), len(categories), categories)
        self._queue.restore(saved.requests)

    def _take_request(self) -> QueuedNodes:
        """Return the next nodes to split, after making room for their children."""
        request = self._queue.pop()
        n_nodes = most_nodes_after(self._trees, request)
        if n_nodes > len(self._trees.nodes):
            nodes, sums = np.empty(4 * n_nodes, NODE), np.empty((4 * n_nodes, self._params.n_stats), np.int64)
            nodes.view(np.uint8)[: self.nodes.nbytes] = self.nodes.view(np.uint8)  # quicker than field by field
            sums[: self._trees.n_nodes] = self.sums
            self._trees = self._trees._replace(nodes=nodes, sums=sums)
        return request

    def _histograms_in(self, stats: NodeStats) -> Histograms:
        spans, bins, sums = stats.histograms()
        if len(bins) and sums.shape[1] != self._params.n_stats:
            raise InvalidInputError("the workers' histograms are not those that the step asked for")
        return Histograms(spans, bins, sums.reshape(-1, self._params.n_stats))

    def _check(self, stats: NodeStats, request: QueuedNodes) -> NodeHistograms:
        """Return the arrays of `stats`, after checking that they answer the request."""
        n_stats, n_bins = self._params.n_stats, self._params.layout.offsets[-1]
        histograms = self._histograms_in(stats)
        if not (np.array_equal(stats.nodes, request.nodes) and are_within(histograms, n_bins)):
            raise InvalidInputError("the workers' histograms are not those that the step asked for")
        n_roots = np.count_nonzero(request.nodes < self.tree_batch.trees)
        require(stats.totals.size == n_roots * n_stats, "a root has no totals")
        return NodeHistograms(stats.rows, histograms, frozen(stats.totals.reshape(n_roots, n_stats)))
