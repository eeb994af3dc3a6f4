"""The table of the growing trees' nodes, and the kernels that fill it."""

import heapq
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel, lean_kernel
from shardfit.compute.numerics import mix_one
from shardfit.learners.trees.kernels.splitting import SplitParams, newton_leaf
from shardfit.learners.trees.model.ensemble import LEAF

NODE = np.dtype(
    [
        ("key", np.int64),  # a hash of its path from the root, from which its features are drawn
        ("gain", np.float64),
        ("first_category", np.int64),  # where its split's categories begin among the grower's
        ("bounds", np.float64, (2,)),  # on the values of the leaves below it
        ("tree", np.int32),
        ("depth", np.int32),
        ("left", np.int32),  # its left child, which the right child follows; or LEAF
        ("feature", np.int32),
        ("cut", np.int32),
        ("n_categories", np.int32),
        ("missing_left", np.uint8),
        ("draws", np.uint8),  # how often its features have been drawn again
    ],
    align=True,
)


class GrowthLimits(NamedTuple):
    """What a node must satisfy to be searched for a split."""

    hessian_unit: float
    min_split_weight: float
    max_depth: int
    is_classification: bool  # a node then needs rows of two classes


@lean_kernel
def record_splits(nodes: Array, node_ids: Array, splits: Array, first_category: int) -> None:
    """Copy each of `splits` to its node. Their categories lie end to end from `first_category`."""
    for at in range(node_ids.size):
        node = nodes[node_ids[at]]
        split = splits[at]
        node["gain"] = split["gain"]
        node["feature"] = split["feature"]
        node["cut"] = split["cut"]
        node["missing_left"] = split["missing_left"]
        node["n_categories"] = split["n_categories"]
        node["first_category"] = first_category
        first_category += int(split["n_categories"])


@lean_kernel
def add_children(
    nodes: Array, sums: Array, first: int, parents: Array, left_sums: Array, limits: GrowthLimits, splittable: Array
) -> None:
    """Write two children for each parent to `nodes` and `sums`, from row `first` on.

    `left_sums` is int64[parents, n_stats]. The output `splittable` is bool[2 * parents]: whether each child is within
    `limits`.
    """
    last = sums.shape[1] - 1
    for at in range(2 * parents.size):
        parent = nodes[parents[at // 2]]
        child = nodes[first + at]
        side = at % 2
        is_mixed = False
        parent["left"] = first + at - side
        child["left"] = LEAF
        child["tree"] = parent["tree"]
        child["depth"] = parent["depth"] + 1
        child["key"] = mix_one(parent["key"], -2 - side)
        child["bounds"][0] = parent["bounds"][0]
        child["bounds"][1] = parent["bounds"][1]
        child["gain"] = 0
        child["first_category"] = 0
        child["feature"] = 0
        child["cut"] = 0
        child["n_categories"] = 0
        child["missing_left"] = 0
        child["draws"] = 0
        for stat in range(last, -1, -1):
            left = left_sums[at // 2, stat]
            own = sums[parents[at // 2], stat] - left if side else left
            sums[first + at, stat] = own
            is_mixed |= 0 < own < sums[first + at, last]
        is_heavy = sums[first + at, last] * limits.hessian_unit >= limits.min_split_weight
        is_shallow = limits.max_depth == 0 or child["depth"] < limits.max_depth
        splittable[at] = is_heavy and is_shallow and (is_mixed or not limits.is_classification)


@lean_kernel
def refit_nodes(nodes: Array, sums: Array, params: SplitParams) -> None:
    """Work out every split's sums and gain from its leaves' `sums`, int64[nodes, 2], and undo those that are ruled out.

    A split that gains too little stays if there are others below it, as in XGBoost's pruning.
    """
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        left = node["left"]
        if left == LEAF:
            continue
        for stat in range(2):
            sums[number, stat] = sums[left, stat] + sums[left + 1, stat]
        lighter = min(sums[left, 1], sums[left + 1, 1])
        if lighter == 0 or lighter * params.hessian_unit < params.min_child_weight:
            node["left"] = LEAF
            continue
        gain = -newton_leaf(sums[number, 0], sums[number, 1], -np.inf, np.inf, params)[0]
        for child in range(left, left + 2):
            gain += newton_leaf(sums[child, 0], sums[child, 1], -np.inf, np.inf, params)[0]
        node["gain"] = max(gain, 0.0)
        if gain <= params.min_gain and nodes[left]["left"] == LEAF and nodes[left + 1]["left"] == LEAF:
            node["left"] = LEAF


@kernel
def choose_best_first(nodes: Array, order: Array, trees: int, max_leaves: int) -> Array:
    """Return bool[nodes]: the nodes that are split if each tree grows best first, up to `max_leaves`.

    `order` lists all nodes, best first. Each tree splits, again and again, the leaf that comes first in it.
    """
    made = np.zeros(len(nodes), np.bool_)
    ranks = np.empty(len(nodes), np.int64)
    for rank in range(order.size):
        ranks[order[rank]] = rank
    for root in range(trees):
        heap = [ranks[root]]
        leaves = 1
        while len(heap) and leaves < max_leaves and nodes[root]["gain"] > 0:
            node_id = order[heapq.heappop(heap)]
            made[node_id] = True
            leaves += 1
            left = nodes[node_id]["left"]
            if left == LEAF:
                continue
            for child in range(left, left + 2):
                if nodes[child]["gain"] > 0:
                    heapq.heappush(heap, ranks[child])
    return made
