"""The table of the growing trees' nodes, and the kernels that fill it."""

from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import allocating_kernel, inlined, inner_kernel, lean_kernel
from shardfit.compute.numerics import mix_one
from shardfit.learners.trees.kernels.split_scores import SplitParams, leaf_value, newton_leaf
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
        ("parent", np.int32),  # not set for a root
    ],
    align=True,
)


@inlined
def copy_split(split: Any, node: Any) -> None:
    """Copy the fields of a split from one record to another, but for the place of its categories."""
    node["gain"] = split["gain"]
    node["feature"] = split["feature"]
    node["cut"] = split["cut"]
    node["missing_left"] = split["missing_left"]
    node["n_categories"] = split["n_categories"]


@inner_kernel
def add_children(nodes: Array, sums: Array, parent_id: int, left: int, left_sums: Array) -> None:
    """Write a node's two children to `nodes` and `sums`, from row `left` on. `left_sums` is int64[n_stats]."""
    parent = nodes[parent_id]
    parent["left"] = left
    for side in range(2):
        child = nodes[left + side]
        child["left"] = LEAF
        child["parent"] = parent_id
        child["tree"] = parent["tree"]
        child["depth"] = parent["depth"] + 1
        child["key"] = mix_one(parent["key"], -2 - side)
        child["bounds"][0] = parent["bounds"][0]
        child["bounds"][1] = parent["bounds"][1]
        child["gain"] = child["first_category"] = child["feature"] = child["cut"] = 0
        child["n_categories"] = child["missing_left"] = child["draws"] = 0
        for stat in range(left_sums.size):
            sums[left + side, stat] = sums[parent_id, stat] - left_sums[stat] if side else left_sums[stat]


@inner_kernel
def bound_children(nodes: Array, sums: Array, left: int, direction: int, params: SplitParams) -> None:
    """Keep two new siblings' leaves on their own sides of the middle of their values, under a monotone constraint."""
    low, high = nodes[left]["bounds"][0], nodes[left]["bounds"][1]
    middle = 0.0
    for child in range(left, left + 2):
        middle += leaf_value(sums[child, 0], sums[child, 1], low, high, params)
    lower, upper = (left, left + 1) if direction > 0 else (left + 1, left)
    nodes[lower]["bounds"][1] = nodes[upper]["bounds"][0] = middle / 2


@lean_kernel
def list_by_depth(nodes: Array, trees: int, order: Array) -> int:
    """Write the ids of the trees' nodes to `order`, tree by tree and level by level. Return how many there are."""
    count = 0
    for root in range(trees):
        at, order[count] = count, root
        count += 1
        while at < count:
            left = nodes[order[at]]["left"]
            if left != LEAF:
                order[count], order[count + 1] = left, left + 1
                count += 2
            at += 1
    return count


@lean_kernel
def refit_nodes(nodes: Array, sums: Array, params: SplitParams) -> tuple[bool, bool]:
    """Work out every split's sums and gain from its leaves' `sums`, int64[nodes, 2], and undo those that are ruled out.

    A split that gains too little stays if there are others below it, as in XGBoost's pruning. Return whether any
    split was undone for too light a child, and whether any was for its gain.
    """
    too_light = too_weak = False
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        left = node["left"]
        if left == LEAF:
            continue
        for stat in range(2):
            sums[number, stat] = sums[left, stat] + sums[left + 1, stat]
        lighter = min(sums[left, 1], sums[left + 1, 1])
        if lighter == 0 or lighter * params.hessian_unit < params.min_child_weight:
            node["left"], too_light = LEAF, True
            continue
        gain = -newton_leaf(sums[number, 0], sums[number, 1], -np.inf, np.inf, params)[0]
        for child in range(left, left + 2):
            gain += newton_leaf(sums[child, 0], sums[child, 1], -np.inf, np.inf, params)[0]
        node["gain"] = max(gain, 0.0)
        if gain <= params.min_gain and nodes[left]["left"] == LEAF and nodes[left + 1]["left"] == LEAF:
            node["left"], too_weak = LEAF, True
    return too_light, too_weak


@allocating_kernel
def choose_best_first(nodes: Array, trees: int, max_leaves: int, depthwise: bool) -> Array:
    """Return uint8[nodes]: 1 for the nodes that are split if each tree grows best first, up to `max_leaves`.

    Each tree splits, again and again, its leaf that gains most, or with `depthwise` the best of its shallowest. Each
    round makes all such splits among those found so far. A later find can push one out, which is then undone, but
    never back in.
    """
    made = np.zeros(len(nodes), np.uint8)
    heap = np.empty(max_leaves + 1, np.int64)
    for root in range(trees):
        heap[0] = root
        size, leaves = int(nodes[root]["gain"] > 0), 1
        while size and leaves < max_leaves:
            made[heap[0]] = 1
            leaves += 1
            left = nodes[heap[0]]["left"]
            size -= 1
            _put_in_heap(nodes, depthwise, heap, size, 0, heap[size])
            for child in range(left, left if left == LEAF else left + 2):
                if nodes[child]["gain"] > 0:
                    _put_in_heap(nodes, depthwise, heap, size, size, child)
                    size += 1
    return made


@inner_kernel
def _put_in_heap(nodes: Array, depthwise: bool, heap: Array, size: int, hole: int, node_id: int) -> None:
    """Put a node in a binary heap that has one free place: the hole sinks to the bottom, and the node rises from it."""
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += child + 1 < size and _comes_first(nodes[heap[child + 1]], nodes[heap[child]], depthwise)
        heap[hole] = heap[child]
        hole = child
    while hole and _comes_first(nodes[node_id], nodes[heap[(hole - 1) // 2]], depthwise):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = node_id


@inlined
def _comes_first(a: Any, b: Any, depthwise: bool) -> bool:
    if depthwise and a["depth"] != b["depth"]:
        return bool(a["depth"] < b["depth"])
    return bool(a["gain"] > b["gain"] if a["gain"] != b["gain"] else a["key"] < b["key"])
