"""Grows the trees of one planting from histograms, a round at a time."""

import heapq
from dataclasses import dataclass

import numpy as np

from shardfit._errors import InvalidInputError
from shardfit.learners._numerics import mix, stream
from shardfit.learners.trees._draws import draw_features
from shardfit.learners.trees._ensemble import LEAF, breadth_first
from shardfit.learners.trees._requests import Request, Requests
from shardfit.learners.trees._saved import SavedGrower
from shardfit.learners.trees._splitting import NO_CHOICE, Candidates, Found, Rules, find_splits, leaf_values
from shardfit.learners.trees._steps import Layout, Planting, Splits, Wanted
from shardfit.messages._arrays import Array, offsets_of, ranges, require, within
from shardfit.messages._histograms import Histograms, join_histograms
from shardfit.messages._results import NodeStats

_MOST_DRAWS = 12  # of features for one node, while none gives a choice


@dataclass(frozen=True)
class Habit:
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


def _node_type(lanes: int) -> np.dtype[np.void]:
    whole = [(name, np.int32) for name in ("tree", "depth", "left", "feature", "cut", "listed")]
    pairs = [("sums", np.int64, (lanes,)), ("bounds", np.float64, (2,))]
    small = [("missing_left", np.uint8), ("draws", np.uint8)]
    return np.dtype(
        [("key", np.int64), ("gain", np.float64), ("first_listed", np.int64), *pairs, *whole, *small], align=True
    )


class Grower:
    """A node's key is a hash of its path, so that what is drawn for it does not depend on when it is reached."""

    def __init__(self, habit: Habit, planting: Planting) -> None:
        self.planting = planting
        self._habit = habit
        self._table = np.zeros(planting.trees, _node_type(habit.lanes))
        self._count, self._listed = planting.trees, [np.empty(0, np.int32)]
        self._tree_keys = mix(stream(habit.seed, "features"), planting.first_tree + np.arange(planting.trees))
        roots = self.nodes
        roots["tree"], roots["key"], roots["left"] = np.arange(planting.trees), self._tree_keys, LEAF
        roots["bounds"] = -habit.largest_value, habit.largest_value
        self._requests = Requests(habit.lanes)
        self._ask(np.arange(planting.trees), np.full(planting.trees, np.inf))

    @property
    def nodes(self) -> Array:
        return self._table[: self._count]

    @property
    def finished(self) -> bool:
        return not self._requests

    def wanted(self) -> Wanted:
        numbers = self._requests.next().nodes
        keys, draws = (self.nodes[name][numbers if self._habit.drawn_features else []] for name in ("key", "draws"))
        return Wanted(nodes=numbers.astype(np.int32), trees=self.nodes["tree"][numbers], keys=keys, draws=draws)

    def grow(self, stats: NodeStats, rules: Rules) -> Splits | None:
        habit, request = self._habit, self._requests.pop()
        numbers, histograms = request.nodes, self._check(stats, request)
        if len(stats.totals):
            self.nodes["sums"][numbers[numbers < self.planting.trees]] = stats.totals
        if request.parents is not None:
            numbers = np.concatenate([numbers, request.siblings])
            histograms = join_histograms([histograms, request.parents.plus(histograms, -1)])
        nodes = self.nodes[numbers]
        allowed = self._allow_features(nodes)
        favourites = nodes["key"] % (len(habit.monotone) if habit.draws_ties else 1)
        candidates = Candidates(
            histograms, nodes["sums"].copy(), nodes["bounds"].copy(), allowed, habit.monotone, favourites
        )
        found = find_splits(candidates, habit.layout, rules)
        if habit.drawn_features:
            self._draw_again(numbers, (found.splits["feature"] == NO_CHOICE) & (stats.rows > 1), stats.rows)

        self._note(numbers, found)
        chosen = np.flatnonzero(found.splits["feature"] >= 0)
        if habit.max_leaves:
            chosen = chosen[np.isin(numbers[chosen], self._best_first())]
        if not len(chosen):
            return None
        lefts = self._add_children(numbers[chosen], found.left_sums[chosen], rules)
        if habit.drawn_features:
            children = np.arange(lefts[0], self._count)
            worthy = self._is_worth_a_look(children, rules)
            self._ask(children[worthy], np.repeat(stats.rows[chosen] / 2, 2)[worthy])
        else:
            self._ask_for_lighter(lefts, histograms, chosen, rules)
        parents = self.nodes[numbers[chosen]]
        return Splits(
            nodes=numbers[chosen].astype(np.int32),
            features=parents["feature"],
            cuts=parents["cut"],
            missing_left=parents["missing_left"],
            listed_offsets=offsets_of(parents["listed"]),
            listed=self.listed(parents),
        )

    def levels(self) -> list[Array]:
        """The finished trees' nodes, by depth."""
        if self._habit.max_leaves:
            self.nodes["left"][~np.isin(np.arange(self._count), self._best_first())] = LEAF
        return breadth_first(self.nodes["left"], self.nodes["left"] + 1, np.arange(self.planting.trees))

    def listed(self, nodes: Array) -> Array:
        """Their listed bins, end to end."""
        self._listed = [np.concatenate(self._listed)]
        bins: Array = self._listed[0][ranges(nodes["first_listed"], nodes["first_listed"] + nodes["listed"])]
        return bins

    def save(self) -> SavedGrower:
        nodes, listed = self.nodes.view(np.uint8).copy(), np.concatenate(self._listed)
        return SavedGrower(planting=self.planting, nodes=nodes, listed=listed, requests=self._requests.save())

    def restore(self, saved: SavedGrower) -> None:
        self._table, self._listed = saved.nodes.copy().view(self._table.dtype), [saved.listed]
        self._count = len(self._table)
        self._requests.restore(saved.requests)

    def _check(self, stats: NodeStats, request: Request) -> Histograms:
        lanes = self._habit.lanes
        fits = np.array_equal(stats.nodes, request.nodes) and within(stats.bins, 0, self._habit.layout.offsets[-1])
        if not fits or (len(stats.bins) and stats.sums.shape[1] != lanes):
            raise InvalidInputError("the workers' histograms are not those that the step asked for")
        require(len(stats.totals) == np.count_nonzero(request.nodes < self.planting.trees), "a root has no totals")
        return Histograms(stats.offsets, stats.bins, stats.sums.reshape(-1, lanes))

    def _allow_features(self, nodes: Array) -> Array:
        """int32[nodes, features of each], or empty for all."""
        allowed, among, of_trees = np.empty((0, 0), np.int32), len(self._habit.monotone), self._tree_keys[nodes["tree"]]
        for stage, share in enumerate(self._habit.feature_shares):
            if (count := max(1, int(share * among))) < among:
                keys = (mix(of_trees, -5), mix(of_trees, -6 - nodes["depth"]), nodes["key"])[stage]
                picks, among = draw_features(keys, among, count), count
                allowed = np.take_along_axis(allowed, picks, axis=1) if allowed.size else picks
        return allowed

    def _note(self, numbers: Array, found: Found) -> None:
        nodes, sizes = self.nodes, found.splits["listed"]
        for name in ("gain", "feature", "cut", "listed", "missing_left"):
            nodes[name][numbers] = found.splits[name]
        nodes["first_listed"][numbers] = sum(map(len, self._listed)) + offsets_of(sizes)[:-1]
        self._listed.append(found.listed)

    def _add_children(self, numbers: Array, left_sums: Array, rules: Rules) -> Array:
        first, self._count = self._count, self._count + 2 * len(numbers)
        if self._count > len(self._table):
            self._table = np.concatenate([self._table, np.zeros(self._count, self._table.dtype)])
        self.nodes["left"][numbers] = lefts = np.arange(first, self._count, 2)
        parents, children = self.nodes[numbers], self.nodes[first:].reshape(-1, 2)
        children["tree"], children["depth"] = parents["tree"][:, None], parents["depth"][:, None] + 1
        children["key"], children["left"] = mix(parents["key"][:, None], np.array([-2, -3])), LEAF
        children["sums"][:, 0], children["sums"][:, 1] = left_sums, parents["sums"] - left_sums
        children["bounds"] = parents["bounds"][:, None]
        if (directions := self._habit.monotone[parents["feature"]]).any():
            values = [leaf_values(children["sums"][:, side], parents["bounds"], rules) for side in (0, 1)]
            part_bounds(children["bounds"], directions, (values[0] + values[1]) / 2)
        return lefts

    def _is_worth_a_look(self, numbers: Array, rules: Rules) -> Array:
        habit, sums = self._habit, self.nodes["sums"][numbers]
        worthy: Array = sums[:, -1] * rules.hessian_unit >= max(2 * rules.min_child_weight, habit.least_weight)
        if habit.max_depth:
            worthy &= self.nodes["depth"][numbers] < habit.max_depth
        if habit.of_classes:
            worthy &= ((sums[:, :-1] > 0) & (sums[:, :-1] < sums[:, -1:])).any(axis=1)
        return worthy

    def _ask(self, numbers: Array, rows: Array) -> None:
        habit, layout = self._habit, self._habit.layout
        entries = np.full(len(numbers), min(layout.offsets[-1], habit.root_cells))
        if habit.drawn_features:
            entries = habit.drawn_features * (1 + np.minimum(rows, layout.offsets[-1] / len(layout.column)))
        self._requests.push(Request(numbers, entries.astype(np.int64), numbers[:0], None))

    def _ask_for_lighter(self, lefts: Array, histograms: Histograms, chosen: Array, rules: Rules) -> None:
        """Shards build only the lighter of two siblings. The other is their parent minus it."""
        worthy = self._is_worth_a_look(lefts, rules) | self._is_worth_a_look(lefts + 1, rules)
        lefts, parents, weights = lefts[worthy], histograms.take(chosen[worthy]), self.nodes["sums"][:, -1]
        right_is_lighter = weights[lefts + 1] < weights[lefts]
        self._requests.push(
            Request(lefts + right_is_lighter, np.diff(parents.offsets), lefts + ~right_is_lighter, parents)
        )

    def _draw_again(self, numbers: Array, unlucky: Array, rows: Array) -> None:
        draws, habit = self.nodes["draws"], self._habit
        unlucky &= draws[numbers] + 1 < min(_MOST_DRAWS, len(habit.layout.column) / habit.drawn_features)
        draws[numbers[unlucky]] += 1
        self._ask(numbers[unlucky], rows[unlucky])

    def _best_first(self) -> list[int]:
        """The splits that growing one leaf at a time would make, among those found so far.

        Each round makes all of them. A later find can push one out, which is then undone, but never back in.
        """
        gains, lefts, keys, depths = (self.nodes[name].tolist() for name in ("gain", "left", "key", "depth"))
        ranks = [
            (self._habit.depthwise and depth, -gain, key) for depth, gain, key in zip(depths, gains, keys, strict=True)
        ]
        made: list[int] = []
        for root in range(self.planting.trees):
            heap, goal = [(ranks[root], root)] if gains[root] > 0 else [], len(made) + self._habit.max_leaves - 1
            while heap and len(made) < goal:
                made.append(number := heapq.heappop(heap)[1])
                for child in (lefts[number], lefts[number] + 1) if lefts[number] != LEAF else ():
                    if gains[child] > 0:
                        heapq.heappush(heap, (ranks[child], child))
        return made


def part_bounds(bounds: Array, directions: Array, middles: Array) -> None:
    """Keep the leaves of two siblings on their own sides of a middle. `bounds` is float64[splits, 2, 2]."""
    for direction, lower_child in ((1, 0), (-1, 1)):
        chosen = directions == direction
        bounds[chosen, lower_child, 1] = bounds[chosen, 1 - lower_child, 0] = middles[chosen]
