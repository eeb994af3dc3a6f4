"""Interaction constraints: which features a node may split on, given those on its path from the root."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import allocating_kernel


class Interactions(NamedTuple):
    """The features on a path must all be of one column, or all in one set. Without any set, they are free."""

    column_of: Array  # int32[features]: equal for the parts of one column
    sets: Array  # uint8[sets, features]: 1 for a member

    @classmethod
    def of(cls, columns: Sequence[str], sets: Sequence[Sequence[str]]) -> "Interactions":
        """Return the constraints of features that have these columns, given sets of columns' names."""
        numbers = {column: number for number, column in enumerate(columns)}
        members = [[column in names for column in columns] for names in map(frozenset, sets)]
        shape = len(sets), len(columns)
        return cls(np.array([*map(numbers.get, columns)], np.int32), np.array(members, np.uint8).reshape(shape))


@allocating_kernel
def restrict_features(nodes: Array, node_ids: Array, allowed: Array, interactions: Interactions) -> Array:
    """Return `allowed`, as `allow_features` gives it, with -1 in place of each feature that the constraints forbid."""
    column_of, sets = interactions
    if not len(sets):
        return allowed
    restricted = np.empty((node_ids.size, allowed.shape[1]), np.int32)
    is_open = np.empty(len(sets), np.uint8)  # whether each set holds the whole path
    for at in range(node_ids.size):
        for number in range(len(sets)):
            is_open[number] = 1
        node_id = node_ids[at]
        column, has_one_column = -1, True
        while nodes[node_id]["depth"]:
            node_id = nodes[node_id]["parent"]
            feature = nodes[node_id]["feature"]
            has_one_column &= column < 0 or column == column_of[feature]
            column = column_of[feature]
            for number in range(len(sets)):
                is_open[number] &= sets[number, feature]
        for place in range(allowed.shape[1]):
            feature = allowed[at, place] if len(allowed) else place
            fits = column < 0 or (has_one_column and column == column_of[feature])
            for number in range(len(sets)):
                fits |= is_open[number] & sets[number, feature] == 1
            restricted[at, place] = feature if fits else -1
    return restricted
