"""The kernels that grow trees: one round from given histograms, or round after round from the shards themselves."""

from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import allocating_kernel, inner_kernel, kernel, read_only, signed
from shardfit.learners.trees.aggregator.interactions import Interactions, restrict_features
from shardfit.learners.trees.aggregator.node_queue import QueuedNodes
from shardfit.learners.trees.aggregator.nodes import add_children, bound_children, choose_best_first, copy_split
from shardfit.learners.trees.kernels.histograms import Histograms, count_entries, subtract_histograms
from shardfit.learners.trees.kernels.node_histograms import HistogramSource, NodeHistograms, build_histograms
from shardfit.learners.trees.kernels.partition import split_shards
from shardfit.learners.trees.kernels.split_scores import SplitParams
from shardfit.learners.trees.kernels.splitting import NO_CANDIDATE, BestSplits, SplitCandidates, find_splits
from shardfit.learners.trees.sampling import allow_features
from shardfit.learners.trees.steps import Layout, SplitArrays

_MAX_FEATURE_DRAWS = 12  # of features for one node, while none of them can be split


class GrowerParams(NamedTuple):
    """How all of a model's trees grow."""

    seed: int
    layout: Layout
    n_stats: int  # sums in each bin: 2, or one for each class
    max_depth: int
    root_cells: float  # values in all training rows, which bounds the entries of a histogram
    monotone: Array  # int8[features]: -1, 0 or 1
    interactions: Interactions = Interactions.of([], [])
    max_leaves: int = 0
    depthwise: bool = False  # under `max_leaves`, whether shallow splits come before those that gain most
    max_leaf_value: float = np.inf
    min_split_weight: float = 0.0  # a lighter node is not searched
    is_classification: bool = False  # a node of one class is then not searched
    breaks_ties_randomly: bool = False  # small nodes have many ties, which would all go to the first features
    drawn_features: int = 0  # if not 0, shards build only this many for each node, so that none can be subtracted
    feature_shares: tuple[float, float, float] = (1.0, 1.0, 1.0)  # of those left, for each tree, level and node


class GrowingTrees(NamedTuple):
    """A batch of trees so far. The arrays have spare room at the end."""

    n_trees: int
    n_nodes: int
    nodes: Array  # NODE: roots first. A node's id is its position here.
    sums: Array  # int64[nodes, n_stats]: the fixed-point sums over each node's rows
    n_categories: int
    categories: Array  # int32: the splits' categories, as bins


@inner_kernel
def most_nodes_after(trees: GrowingTrees, request: QueuedNodes) -> int:
    """Return how many nodes the trees must have room for before a round."""
    return int(trees.n_nodes + 2 * (request.nodes.size + request.siblings.size))


@allocating_kernel
def grow_round(
    team: Array,
    trees: GrowingTrees,
    request: QueuedNodes,
    built: NodeHistograms,
    params: GrowerParams,
    split_params: SplitParams,
) -> tuple[GrowingTrees, SplitArrays, QueuedNodes]:
    """Split the requested nodes, and any siblings of theirs, given the former's histograms.

    Return the trees, the splits that were made, and the nodes whose histograms are needed next.
    """
    node_ids = np.empty(request.nodes.size + request.siblings.size, np.int64)
    n_roots = 0
    for at in range(node_ids.size):
        node_ids[at] = request.nodes[at] if at < request.nodes.size else request.siblings[at - request.nodes.size]
        if node_ids[at] < trees.n_trees:
            for stat in range(params.n_stats):
                trees.sums[node_ids[at], stat] = built.totals[n_roots, stat]
            n_roots += 1
    subtracted = subtract_histograms(team, request.parents, request.more_parents, built.histograms)
    candidates = describe_candidates(trees, node_ids, params)
    found = find_splits(team, built.histograms, subtracted, candidates, params.layout, split_params)

    trees = _record_splits(trees, node_ids, found)
    chosen = _choose_splits(trees.nodes[: trees.n_nodes], trees.n_trees, node_ids, params.max_leaves, params.depthwise)
    parents = np.empty(chosen.size, np.int32)
    for at in range(chosen.size):
        parents[at], left = node_ids[chosen[at]], trees.n_nodes + 2 * at
        add_children(trees.nodes, trees.sums, signed(parents[at]), left, found.left_sums[chosen[at]])
        direction = params.monotone[found.splits[chosen[at]]["feature"]]
        if direction != 0:
            bound_children(trees.nodes, trees.sums, left, direction, split_params)
    min_weight = max(2.0 * split_params.min_child_weight, params.min_split_weight)
    splittable = np.empty(2 * chosen.size, np.uint8)
    _find_splittable(trees, min_weight, split_params.hessian_unit, params, splittable)
    if params.drawn_features:
        following = _request_each_child(trees, node_ids, chosen, splittable, built, params)
    else:
        following = _request_lighter_children(trees, chosen, splittable, built.histograms, subtracted)
    n_nodes = trees.n_nodes + 2 * chosen.size
    trees = GrowingTrees(trees.n_trees, n_nodes, trees.nodes, trees.sums, trees.n_categories, trees.categories)
    return trees, _list_splits(trees.nodes, trees.categories, parents), following


@kernel
def grow_rounds(
    team: Array,
    trees: GrowingTrees,
    request: QueuedNodes,
    source: HistogramSource,
    max_entries: int,
    params: GrowerParams,
    split_params: SplitParams,
) -> tuple[GrowingTrees, QueuedNodes]:
    """Build histograms, split nodes and move the shards' rows, again and again. Return the trees and the next request.

    It stops once no node is left, a request has over `max_entries`, or the trees need more room. The shards' partitions
    must have as much room as the trees.
    """
    while True:
        nodes, tree_of_node = np.empty(request.nodes.size, np.int32), np.empty(request.nodes.size, np.int32)
        for at in range(nodes.size):
            nodes[at], tree_of_node[at] = request.nodes[at], trees.nodes[request.nodes[at]]["tree"]
        built = build_histograms(team, source, read_only(nodes), read_only(tree_of_node))
        first_child = trees.n_nodes
        trees, splits, request = grow_round(team, trees, request, built, params, split_params)
        split_shards(team, source.shards, source.layout, splits, signed(0), first_child)
        n_entries = 0
        for entries in request.entries:
            n_entries += entries
        if not request.nodes.size or n_entries >= max_entries or most_nodes_after(trees, request) > len(trees.nodes):
            return trees, request


@allocating_kernel
def describe_candidates(trees: GrowingTrees, node_ids: Array, params: GrowerParams) -> SplitCandidates:
    """Return what the search for these nodes' splits needs, apart from their histograms."""
    totals, bounds = np.empty((node_ids.size, params.n_stats), np.int64), np.empty((node_ids.size, 2), np.float64)
    tie_break_feature, keys = np.empty(node_ids.size, np.int64), np.empty(node_ids.size, np.int64)
    n_features = params.monotone.size
    for at in range(node_ids.size):
        node = trees.nodes[node_ids[at]]
        for stat in range(params.n_stats):
            totals[at, stat] = trees.sums[node_ids[at], stat]
        bounds[at, 0], bounds[at, 1] = node["bounds"][0], node["bounds"][1]
        keys[at] = node["key"]
        tie_break_feature[at] = node["key"] % n_features if params.breaks_ties_randomly else 0
    allowed = allow_features(trees.nodes, node_ids, n_features, params.feature_shares)
    allowed = restrict_features(trees.nodes, node_ids, allowed, params.interactions)
    return SplitCandidates(totals, bounds, allowed, params.monotone, tie_break_feature, keys)


@allocating_kernel
def _list_splits(nodes: Array, all_categories: Array, parents: Array) -> SplitArrays:
    """Return the splits of these nodes, which are int32."""
    features, cuts = np.empty(parents.size, np.int32), np.empty(parents.size, np.int32)
    missing_left, offsets = np.empty(parents.size, np.uint8), np.empty(parents.size + 1, np.int64)
    offsets[0] = 0
    for at in range(parents.size):
        node = nodes[parents[at]]
        features[at], cuts[at], missing_left[at] = node["feature"], node["cut"], node["missing_left"]
        offsets[at + 1] = offsets[at] + node["n_categories"]
    categories = np.empty(offsets[parents.size], np.int32)
    for at in range(parents.size):
        first = nodes[parents[at]]["first_category"]
        _copy(all_categories[first:], categories[offsets[at] : offsets[at + 1]])
    return SplitArrays(
        read_only(parents),
        read_only(features),
        read_only(cuts),
        read_only(missing_left),
        read_only(offsets),
        read_only(categories),
    )


@inner_kernel
def _copy(source: Array, out: Array) -> None:
    """Fill `out` from the start of `source`. Assigning to a slice takes numba seconds to compile."""
    for at in range(out.size):
        out[at] = source[at]


@allocating_kernel
def _record_splits(trees: GrowingTrees, node_ids: Array, found: BestSplits) -> GrowingTrees:
    """Copy each node's best split to the trees, whether or not it is then made."""
    n_categories, categories = trees.n_categories, trees.categories
    for at in range(node_ids.size):
        split, node = found.splits[at], trees.nodes[node_ids[at]]
        copy_split(split, node)
        node["first_category"] = n_categories
        stop = n_categories + split["n_categories"]
        if stop > categories.size:
            larger = np.empty(2 * stop, np.int32)
            _copy(categories, larger[:n_categories])
            categories = larger
        _copy(found.split_categories[split["first_category"] :], categories[n_categories:stop])
        n_categories = stop
    return GrowingTrees(trees.n_trees, trees.n_nodes, trees.nodes, trees.sums, n_categories, categories)


@allocating_kernel
def _choose_splits(nodes: Array, n_trees: int, node_ids: Array, max_leaves: int, depthwise: bool) -> Array:
    """Return the positions in `node_ids` of the nodes to split in this round."""
    is_best = choose_best_first(nodes, n_trees, max_leaves, depthwise) if max_leaves else np.empty(0, np.uint8)
    chosen = np.empty(node_ids.size, np.int64)
    n_chosen = 0
    for at in range(node_ids.size):
        if nodes[node_ids[at]]["feature"] >= 0 and (not max_leaves or is_best[node_ids[at]]):
            chosen[n_chosen] = at
            n_chosen += 1
    return chosen[:n_chosen]


@inner_kernel
def _find_splittable(
    trees: GrowingTrees, min_weight: float, hessian_unit: float, params: GrowerParams, splittable: Array
) -> None:
    """Fill uint8[children] with whether each new child may be split further, by its depth, weight and classes."""
    for at in range(splittable.size):
        child = trees.n_nodes + at
        weight = trees.sums[child, params.n_stats - 1]
        is_mixed = not params.is_classification
        for stat in range(params.n_stats - 1):
            is_mixed |= 0 < trees.sums[child, stat] < weight
        is_shallow = params.max_depth == 0 or trees.nodes[child]["depth"] < params.max_depth
        splittable[at] = is_mixed and is_shallow and weight * hessian_unit >= min_weight


@allocating_kernel
def _request_lighter_children(
    trees: GrowingTrees, chosen: Array, splittable: Array, built: Histograms, subtracted: Histograms
) -> QueuedNodes:
    """Ask for the lighter of each two new siblings. The other's histogram is their parent's minus it.

    `chosen` are the parents' positions among the histograms that were built and then those that were subtracted.
    """
    nodes, siblings = np.empty(chosen.size, np.int64), np.empty(chosen.size, np.int64)
    spans = np.empty((chosen.size, 2), np.int64)
    count = n_of_built = 0
    for at in range(chosen.size):
        if not (splittable[2 * at] or splittable[2 * at + 1]):
            continue
        left = trees.n_nodes + 2 * at
        right_is_lighter = trees.sums[left + 1, -1] < trees.sums[left, -1]
        nodes[count], siblings[count] = left + right_is_lighter, left + 1 - right_is_lighter
        is_built = chosen[at] < len(built.spans)
        span = built.spans[chosen[at]] if is_built else subtracted.spans[chosen[at] - len(built.spans)]
        spans[count, 0], spans[count, 1] = span[0], span[1]
        count += 1
        n_of_built += is_built
    parents = Histograms(read_only(spans[:n_of_built]), built.bins, built.sums)
    more_parents = Histograms(read_only(spans[n_of_built:count]), subtracted.bins, subtracted.sums)
    return QueuedNodes(nodes[:count], count_entries(parents, more_parents), siblings[:count], parents, more_parents)


@allocating_kernel
def _request_each_child(
    trees: GrowingTrees, node_ids: Array, chosen: Array, splittable: Array, built: NodeHistograms, params: GrowerParams
) -> QueuedNodes:
    """Ask again, with other features, for the nodes in which none drawn could be split, and then for each child."""
    n_features = params.monotone.size
    max_draws = min(_MAX_FEATURE_DRAWS, n_features / params.drawn_features)
    nodes, entries = np.empty(2 * node_ids.size, np.int64), np.empty(2 * node_ids.size, np.int64)
    count = 0
    for at in range(node_ids.size):
        node = trees.nodes[node_ids[at]]
        if node["feature"] == NO_CANDIDATE and built.rows[at] > 1 and node["draws"] + 1 < max_draws:
            node["draws"] += 1
            nodes[count], entries[count] = node_ids[at], estimate_entries(built.rows[at] * 1.0, params)
            count += 1
    for at in range(splittable.size):
        if splittable[at]:
            nodes[count], entries[count] = trees.n_nodes + at, estimate_entries(built.rows[chosen[at // 2]] / 2, params)
            count += 1
    spans, bins, sums = np.empty((0, 2), np.int64), np.empty(0, np.int32), np.empty((0, params.n_stats), np.int64)
    none = Histograms(read_only(spans), read_only(bins), read_only(sums))
    return QueuedNodes(nodes[:count], entries[:count], nodes[:0], none, none)


@inner_kernel
def estimate_entries(rows: float, params: GrowerParams) -> int:
    """Return about how many entries the histogram of a node with this many rows will have."""
    n_bins = params.layout.feature_of_bin.size
    if params.drawn_features:
        return int(params.drawn_features * (1 + min(rows, n_bins / params.monotone.size)))
    return int(min(n_bins, params.root_cells))
