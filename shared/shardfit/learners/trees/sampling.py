"""Which rows a tree sees, and which features a node may split on. Each draw is a hash of stable ids."""

import math
from itertools import accumulate

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import allocating_kernel, kernel, read_only, signed
from shardfit.compute.numerics import derive_seed, hash_to_unit, mix, mix_one, unit_of
from shardfit.learners.trees.steps import TreeBatch

MAX_SAMPLE_COUNT = 16  # of one row; Poisson would exceed it once in 1e15
_BY_TREE, _BY_LEVEL = -5, -6  # mixed into a tree's key, where its children take -2 and -3
_FEW = 16  # up to this many features are sorted as they are drawn


def poisson_cdf(rate: float) -> Array:
    """Return the probabilities that a row is drawn at most 0 times, at most once, and so on."""
    return np.array([*accumulate(math.exp(-rate) * rate**k / math.factorial(k) for k in range(MAX_SAMPLE_COUNT))])


def draw_rows(seed: int, tree: int, row_ids: Array, sample_count_cdf: Array) -> Array:
    """Return uint8[rows]: how often the tree draws each row."""
    return _invert_cdf(hash_to_unit(derive_seed(seed, "rows", tree), row_ids), sample_count_cdf)


def tree_keys(seed: int, tree_batch: TreeBatch) -> Array:
    """Return int64[trees]: the keys of the trees' roots, from which all their features are drawn."""
    return mix(derive_seed(seed, "features"), tree_batch.first_tree + np.arange(tree_batch.trees))


def draw_tree_features(keys: Array, n_features: int, share: float) -> Array:
    """Return int32[trees, features of each]: what `colsample_bytree` leaves to the trees with these keys."""
    return draw_features(mix(keys, _BY_TREE), n_features, max(1, int(share * n_features)))


def draw_features(keys: Array, n_features: int, count: int, earlier: Array | None = None) -> Array:
    """Return int32[keys, count]: distinct features below `n_features` for each key, ascending.

    `earlier` is uint8[keys]: how many draws were made from each key before. A later draw gives new features.
    """
    earlier = np.zeros(len(keys), np.uint8) if earlier is None else earlier
    with np.errstate(over="ignore"):
        drawn = _shuffle_features(frozen(keys), frozen(earlier), n_features, count)
    return drawn if count <= _FEW else np.sort(drawn, axis=1)


@kernel
def _invert_cdf(uniforms: Array, sample_count_cdf: Array) -> Array:
    """Return uint8: how many of the cumulative probabilities each uniform number reaches."""
    sample_counts = np.zeros(uniforms.size, np.uint8)
    for threshold in sample_count_cdf:
        for row in range(uniforms.size):
            sample_counts[row] += uniforms[row] >= threshold
    return sample_counts


@allocating_kernel
def allow_features(nodes: Array, node_ids: Array, n_features: int, shares: tuple[float, float, float]) -> Array:
    """Return the features that these nodes may split on: int32[nodes, features of each], or no rows for all.

    `nodes` is the grower's table. `shares` are those that each tree, level and node keeps of the features left.
    """
    allowed = np.empty((0, n_features), np.int32)
    keys = np.empty(node_ids.size, np.int64)
    for stage in range(3):
        n_allowed = allowed.shape[1]
        n_kept = max(1, int(shares[stage] * n_allowed))
        if n_kept == n_allowed:
            continue
        for at in range(node_ids.size):
            node = nodes[node_ids[at]]
            salt = _BY_TREE if stage == 0 else _BY_LEVEL - node["depth"]
            keys[at] = node["key"] if stage == 2 else mix_one(nodes[node["tree"]]["key"], salt)
        kept = _partial_shuffle(read_only(keys), read_only(np.zeros(keys.size, np.uint8)), n_allowed, n_kept)
        is_kept = np.zeros(n_allowed, np.uint8)
        for at in range(node_ids.size):  # turns positions among the allowed into features, in ascending order
            for place in range(n_kept):
                is_kept[kept[at, place]] = 1
            place = 0
            for position in range(n_allowed):
                if is_kept[position]:
                    kept[at, place] = allowed[at, position] if len(allowed) else position
                    is_kept[position] = 0
                    place += 1
        allowed = kept
    return allowed


@allocating_kernel
def _partial_shuffle(keys: Array, earlier: Array, n_features: int, count: int) -> Array:
    """Run the first steps of a Fisher-Yates shuffle for each key, and return the last `count` features drawn."""
    drawn = np.empty((keys.size, count), np.int32)
    permutation, picks = np.empty(n_features, np.int64), np.empty(n_features, np.int64)
    for feature in range(n_features):
        permutation[feature] = feature
    for node in range(keys.size):
        steps = min((signed(earlier[node]) + 1) * count, n_features)
        for step in range(steps):
            pick = step + int(unit_of(mix_one(keys[node], step)) * (n_features - step))
            picks[step] = pick
            feature = permutation[pick]
            permutation[pick] = permutation[step]
            place = step - (steps - count)
            while place > 0 and count <= _FEW and drawn[node, place - 1] > feature:
                drawn[node, place] = drawn[node, place - 1]
                place -= 1
            if place >= 0:
                drawn[node, place] = feature
        for step in range(steps):
            permutation[picks[step]] = picks[step]
    return drawn


_shuffle_features = kernel(_partial_shuffle)
