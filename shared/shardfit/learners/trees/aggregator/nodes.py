"""The table of a planting's nodes, and the kernels that fill it."""

import heapq
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel, lean_kernel
from shardfit.compute.numerics import mix_one
from shardfit.learners.trees.model.ensemble import LEAF

NODE = np.dtype(
    [
        ("key", np.int64),
        ("gain", np.float64),
        ("first_category", np.int64),
        ("bounds", np.float64, (2,)),
        *((name, np.int32) for name in ("tree", "depth", "left", "feature", "cut", "n_categories")),
        ("missing_left", np.uint8),
        ("draws", np.uint8),
    ],
    align=True,
)


class GrowthLimits(NamedTuple):
    """On the nodes that are worth a look."""

    hessian_unit: float
    min_split_weight: float
    max_depth: int
    is_classification: bool  # of which it then needs two


@lean_kernel
def record_splits(nodes: Array, node_ids: Array, splits: Array, first_category: int) -> None:
    for at in range(node_ids.size):
        node, split = nodes[node_ids[at]], splits[at]
        node["gain"], node["feature"], node["cut"] = split["gain"], split["feature"], split["cut"]
        node["missing_left"], node["n_categories"], node["first_category"] = (
            split["missing_left"],
            split["n_categories"],
            first_category,
        )
        first_category += int(split["n_categories"])


@lean_kernel
def add_children(
    nodes: Array, sums: Array, first: int, parents: Array, left_sums: Array, limits: GrowthLimits, splittable: Array
) -> None:
    """From row `first` on. `splittable` is an output, with an element for each."""
    last = sums.shape[1] - 1
    for at in range(2 * parents.size):
        parent, child, side, is_mixed = nodes[parents[at // 2]], nodes[first + at], at % 2, False
        parent["left"], child["left"] = first + at - side, LEAF
        child["tree"], child["depth"], child["key"] = (
            parent["tree"],
            parent["depth"] + 1,
            mix_one(parent["key"], -2 - side),
        )
        child["bounds"][0], child["bounds"][1] = parent["bounds"][0], parent["bounds"][1]
        child["gain"], child["first_category"], child["feature"], child["cut"] = 0, 0, 0, 0
        child["n_categories"], child["missing_left"], child["draws"] = 0, 0, 0
        for stat in range(last, -1, -1):
            left = left_sums[at // 2, stat]
            sums[first + at, stat] = own = sums[parents[at // 2], stat] - left if side else left
            is_mixed |= 0 < own < sums[first + at, last]
        is_heavy = sums[first + at, last] * limits.hessian_unit >= limits.min_split_weight
        is_shallow = limits.max_depth == 0 or child["depth"] < limits.max_depth
        splittable[at] = is_heavy and is_shallow and (is_mixed or not limits.is_classification)


@kernel
def choose_best_first(nodes: Array, order: Array, trees: int, max_leaves: int) -> Array:
    """bool[nodes]. Each tree takes, again and again, the split of a leaf that comes first in `order`."""
    made, ranks = np.zeros(len(nodes), np.bool_), np.empty(len(nodes), np.int64)
    for rank in range(order.size):
        ranks[order[rank]] = rank
    for root in range(trees):
        heap, leaves = [ranks[root]], 1
        while len(heap) and leaves < max_leaves and nodes[root]["gain"] > 0:
            node_id = order[heapq.heappop(heap)]
            made[node_id], leaves, left = True, leaves + 1, nodes[node_id]["left"]
            for child in range(left, left if left == LEAF else left + 2):
                if nodes[child]["gain"] > 0:
                    heapq.heappush(heap, ranks[child])
    return made
