"""Grows the trees of one planting from histograms, a round at a time."""

from dataclasses import dataclass

import numpy as np

from shardfit.compute.arrays import Array, offsets_of, ranges, require
from shardfit.compute.numerics import derive_seed, mix
from shardfit.errors import InvalidInputError
from shardfit.learners.trees.aggregator.checkpoint import SavedGrower
from shardfit.learners.trees.aggregator.no_split import find_blocking_constraints
from shardfit.learners.trees.aggregator.node_queue import NodeQueue, Request
from shardfit.learners.trees.aggregator.nodes import NODE, Limits, add_children, choose_best_first, note_splits
from shardfit.learners.trees.kernels.splitting import NO_CHOICE, Candidates, SplitParams, find_splits, leaf_values
from shardfit.learners.trees.model.ensemble import LEAF, breadth_first
from shardfit.learners.trees.sampling import draw_features
from shardfit.learners.trees.steps import HistogramRequest, Layout, Splits, TreeBatch
from shardfit.stats.histograms import Histograms, are_within, subtract_histograms
from shardfit.stats.results import NodeStats

_MOST_DRAWS = 12  # of features for one node, while none gives a choice


@dataclass(frozen=True)
class GrowerParams:
    """How all of a model's trees grow."""

    seed: int
    layout: Layout
    lanes: int
    max_depth: int
    root_cells: float
    monotone: Array  # int8[features]
    max_leaves: int = 0
    depthwise: bool = False
    largest_value: float = np.inf
    least_weight: float = 0.0  # of a node that is worth a look
    of_classes: bool = False
    draws_ties: bool = False  # small nodes have many, which would all go to the first features
    drawn_features: int = 0  # if shards build only some features for each node, so that none can be subtracted
    feature_shares: tuple[float, float, float] = (1.0, 1.0, 1.0)  # of those left, for each tree, level and node


class Grower:
    """A node's key is a hash of its path, so that what is drawn for it does not depend on when it is reached."""

    def __init__(self, habit: GrowerParams, planting: TreeBatch) -> None:
        self.planting = planting
        self._habit = habit
        self._count, self._listed, self._listed_count = planting.trees, [np.empty(0, np.int32)], 0
        self._table, self._sums = np.zeros(self._count, NODE), np.zeros((self._count, habit.lanes), np.int64)
        self._tree_keys = mix(derive_seed(habit.seed, "features"), planting.first_tree + np.arange(planting.trees))
        self._is_monotone = habit.monotone.any()
        roots = self.nodes
        roots["tree"], roots["key"], roots["left"] = np.arange(planting.trees), self._tree_keys, LEAF
        roots["bounds"] = -habit.largest_value, habit.largest_value
        self._requests = NodeQueue(habit.lanes)
        self._ask(np.arange(planting.trees), np.full(planting.trees, np.inf))

    @property
    def nodes(self) -> Array:
        return self._table[: self._count]

    @property
    def sums(self) -> Array:
        """int64[nodes, lanes]"""
        return self._sums[: self._count]

    @property
    def finished(self) -> bool:
        return not self._requests

    def wanted(self) -> HistogramRequest:
        numbers, table = self._requests.next().nodes, self._table
        drawing = numbers if self._habit.drawn_features else numbers[:0]
        arrays = numbers.astype(np.int32), table["tree"][numbers], table["key"][drawing], table["draws"][drawing]
        return HistogramRequest.of_arrays(*arrays)

    def grow(self, stats: NodeStats, rules: SplitParams) -> Splits | None:
        habit, request = self._habit, self._requests.pop()
        numbers, pieces = request.nodes, [self._check(stats, request)]
        if len(stats.totals):
            self._sums[numbers[numbers < self.planting.trees]] = stats.totals
        if request.parents:
            numbers = np.concatenate([numbers, request.siblings])
            pieces.append(subtract_histograms(request.parents, pieces[0]))
        found = find_splits(pieces, self._candidates(numbers), habit.layout, rules)
        if habit.drawn_features:
            self._draw_again(numbers, (found.splits["feature"] == NO_CHOICE) & (stats.rows > 1), stats.rows)

        note_splits(self._table, numbers, found.splits, self._listed_count)
        self._listed.append(found.listed)
        self._listed_count += len(found.listed)
        chosen = (found.splits["feature"] >= 0).nonzero()[0]
        if habit.max_leaves:
            chosen = chosen[self._best_first()[numbers[chosen]]]
        if not len(chosen):
            return None
        first, parents, made = self._count, numbers[chosen], found.splits.take(chosen)
        worthy = self._add_children(parents, found.left_sums.take(chosen, 0), rules)
        if habit.drawn_features:
            self._ask(first + worthy.nonzero()[0], np.repeat(stats.rows[chosen] / 2, 2)[worthy])
        else:
            self._ask_for_lighter(first, worthy, pieces, chosen)
        listed = self.listed(self._table.take(parents)) if habit.max_leaves else found.listed
        rules_made = made["feature"], made["cut"], made["missing_left"]
        return Splits.of_arrays(parents.astype(np.int32), *rules_made, offsets_of(made["listed"]), listed)

    def find_blocking_constraints(self, stats: NodeStats, rules: SplitParams) -> list[str]:
        """Return what forbade a split of these roots, for which `grow` has just found none."""
        histograms = Histograms(stats.spans, stats.bins, stats.sums.reshape(-1, self._habit.lanes))
        return find_blocking_constraints(histograms, self._candidates(stats.nodes), self._habit.layout, rules)

    def levels(self) -> list[Array]:
        """The finished trees' nodes, by depth."""
        if self._habit.max_leaves:
            self.nodes["left"][~self._best_first()] = LEAF
        return breadth_first(self.nodes["left"], self.nodes["left"] + 1, np.arange(self.planting.trees))

    def listed(self, nodes: Array) -> Array:
        """Their listed bins, end to end."""
        self._listed = [np.concatenate(self._listed)]
        bins: Array = self._listed[0][ranges(nodes["first_listed"], nodes["first_listed"] + nodes["listed"])]
        return bins

    def count_bytes(self) -> int:
        return self.nodes.nbytes + self.sums.nbytes + self._requests.count_bytes()

    def save(self) -> SavedGrower:
        nodes, listed = self.nodes.view(np.uint8).copy(), np.concatenate(self._listed)
        return SavedGrower(
            planting=self.planting, nodes=nodes, sums=self.sums.copy(), listed=listed, requests=self._requests.save()
        )

    def restore(self, saved: SavedGrower) -> None:
        self._table, self._listed = saved.nodes.copy().view(NODE), [saved.listed]
        self._sums, self._count, self._listed_count = saved.sums.copy(), len(self._table), len(saved.listed)
        self._requests.restore(saved.requests)

    def _check(self, stats: NodeStats, request: Request) -> Histograms:
        lanes = self._habit.lanes
        fits = np.array_equal(stats.nodes, request.nodes) and are_within(
            stats.histograms(), self._habit.layout.offsets[-1]
        )
        if not fits or (len(stats.bins) and stats.sums.shape[1] != lanes):
            raise InvalidInputError("the workers' histograms are not those that the step asked for")
        require(len(stats.totals) == np.count_nonzero(request.nodes < self.planting.trees), "a root has no totals")
        return Histograms(stats.spans, stats.bins, stats.sums.reshape(-1, lanes))

    def _candidates(self, numbers: Array) -> Candidates:
        habit = self._habit
        nodes = self._table.take(numbers)
        favourites = nodes["key"] % (len(habit.monotone) if habit.draws_ties else 1)
        return Candidates(
            self._sums.take(numbers, 0), nodes["bounds"].copy(), self._allow_features(nodes), habit.monotone, favourites
        )

    def _allow_features(self, nodes: Array) -> Array:
        """int32[nodes, features of each], or empty for all."""
        allowed, among, of_trees = np.empty((0, 0), np.int32), len(self._habit.monotone), self._tree_keys[nodes["tree"]]
        for stage, share in enumerate(self._habit.feature_shares):
            if (count := max(1, int(share * among))) < among:
                keys = (mix(of_trees, -5), mix(of_trees, -6 - nodes["depth"]), nodes["key"])[stage]
                picks, among = draw_features(keys, among, count), count
                allowed = np.take_along_axis(allowed, picks, axis=1) if allowed.size else picks
        return allowed

    def _add_children(self, parents: Array, left_sums: Array, rules: SplitParams) -> Array:
        """Says of each whether it is worth a look."""
        habit, first, self._count = self._habit, self._count, self._count + 2 * len(parents)
        if self._count > len(self._table):
            room = max(2 * self._count, 128)
            table, sums = np.empty(room, NODE), np.empty((room, habit.lanes), np.int64)
            table.view(np.uint8)[: first * NODE.itemsize], sums[:first] = (
                self._table[:first].view(np.uint8),
                self._sums[:first],
            )
            self._table, self._sums = table, sums
        limits = Limits(
            rules.hessian_unit, max(2.0 * rules.min_child_weight, habit.least_weight), habit.max_depth, habit.of_classes
        )
        worthy = np.empty(2 * len(parents), np.bool_)
        add_children(self._table, self._sums, first, parents, left_sums, limits, worthy)
        if self._is_monotone:
            bounds, pairs = self.nodes["bounds"], self.sums[first:].reshape(-1, 2, 2)
            values = [leaf_values(pairs[:, side], bounds[parents], rules) for side in (0, 1)]
            directions = habit.monotone[self.nodes["feature"][parents]]
            part_bounds(self.nodes[first:].reshape(-1, 2)["bounds"], directions, (values[0] + values[1]) / 2)
        return worthy

    def _ask(self, numbers: Array, rows: Array) -> None:
        habit, layout = self._habit, self._habit.layout
        entries = np.full(len(numbers), min(layout.offsets[-1], habit.root_cells))
        if habit.drawn_features:
            entries = habit.drawn_features * (1 + np.minimum(rows, layout.offsets[-1] / len(layout.column)))
        self._requests.push(Request(numbers, entries.astype(np.int64), numbers[:0], []))

    def _ask_for_lighter(self, first: int, worthy: Array, pieces: list[Histograms], chosen: Array) -> None:
        """Shards build only the lighter of two siblings. The other is their parent minus it."""
        if not len(pairs := (worthy[::2] | worthy[1::2]).nonzero()[0]):
            return
        lefts, chosen, weights, built = first + 2 * pairs, chosen[pairs], self._sums[:, -1], len(pieces[0].spans)
        cut = chosen.searchsorted(built)
        parents = [
            piece.take(own)
            for piece, own in zip(pieces, (chosen[:cut], chosen[cut:] - built), strict=False)
            if len(own)
        ]
        right_is_lighter, entries = weights[lefts + 1] < weights[lefts], np.concatenate([one.sizes for one in parents])
        self._requests.push(Request(lefts + right_is_lighter, entries, lefts + ~right_is_lighter, parents))

    def _draw_again(self, numbers: Array, unlucky: Array, rows: Array) -> None:
        draws, habit = self.nodes["draws"], self._habit
        unlucky &= draws[numbers] + 1 < min(_MOST_DRAWS, len(habit.layout.column) / habit.drawn_features)
        draws[numbers[unlucky]] += 1
        self._ask(numbers[unlucky], rows[unlucky])

    def _best_first(self) -> Array:
        """bool[nodes]: the splits that growing one leaf at a time would make, among those found so far.

        Each round makes all of them. A later find can push one out, which is then undone, but never back in.
        """
        nodes, habit = self.nodes, self._habit
        order = np.lexsort((nodes["key"], -nodes["gain"], nodes["depth"] * habit.depthwise))
        return choose_best_first(nodes, order, self.planting.trees, habit.max_leaves)


def part_bounds(bounds: Array, directions: Array, middles: Array) -> None:
    """Keep the leaves of two siblings on their own sides of a middle. `bounds` is float64[splits, 2, 2]."""
    for direction, lower_child in ((1, 0), (-1, 1)):
        chosen = directions == direction
        bounds[chosen, lower_child, 1] = bounds[chosen, 1 - lower_child, 0] = middles[chosen]
