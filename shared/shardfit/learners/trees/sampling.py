"""Which rows a tree sees, and which features a node may split on. Each draw is a hash of stable ids."""

import math
from itertools import accumulate

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import kernel, signed
from shardfit.compute.numerics import derive_seed, hash_to_unit, mix_one, unit_of

MOST_DRAWS = 16  # of one row; Poisson would exceed it once in 1e15
_FEW = 16  # features, which are sorted as they are drawn


def poisson_odds(rate: float) -> Array:
    """The chances of at most 0 draws, at most 1, and so on."""
    return np.array([*accumulate(math.exp(-rate) * rate**k / math.factorial(k) for k in range(MOST_DRAWS))])


def draw_rows(seed: int, tree: int, row_ids: Array, odds: Array) -> Array:
    """uint8[rows]: how often the tree draws each."""
    return _count_passed(hash_to_unit(derive_seed(seed, "rows", tree), row_ids), odds)


def draw_features(keys: Array, among: int, count: int, earlier: Array | None = None) -> Array:
    """int32[keys, count]: distinct numbers below `among`, ascending. After `earlier` draws, a key gives new ones."""
    earlier = np.zeros(len(keys), np.uint8) if earlier is None else earlier
    with np.errstate(over="ignore"):
        drawn = _shuffle(frozen(keys), frozen(earlier), among, count)
    return drawn if count <= _FEW else np.sort(drawn, axis=1)


@kernel
def _count_passed(units: Array, odds: Array) -> Array:
    times = np.zeros(units.size, np.uint8)
    for odd in odds:
        for row in range(units.size):
            times[row] += units[row] >= odd
    return times


@kernel
def _shuffle(keys: Array, earlier: Array, among: int, count: int) -> Array:
    """The last `count` of the first steps of Fisher and Yates's, for each key."""
    drawn, deck, picks = np.empty((keys.size, count), np.int32), np.arange(among), np.empty(among, np.int64)
    for node in range(keys.size):
        steps = min((signed(earlier[node]) + 1) * count, among)
        for step in range(steps):
            picks[step] = pick = step + int(unit_of(mix_one(keys[node], step)) * (among - step))
            card, deck[pick], place = deck[pick], deck[step], step - (steps - count)
            while place > 0 and count <= _FEW and drawn[node, place - 1] > card:
                drawn[node, place], place = drawn[node, place - 1], place - 1
            if place >= 0:
                drawn[node, place] = card
        for step in range(steps):
            deck[picks[step]] = picks[step]
    return drawn
