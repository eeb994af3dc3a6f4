"""Which rows a tree sees, and which features a node may split on. Each draw is a hash of stable ids."""

import math
from itertools import accumulate

import numpy as np

from shardfit._jit import kernel
from shardfit.learners._numerics import hash_to_unit, stream
from shardfit.messages._arrays import Array

MOST_DRAWS = 16  # of one row; Poisson would exceed it once in 1e15


def poisson_odds(rate: float) -> Array:
    """The chances of at most 0 draws, at most 1, and so on."""
    return np.array([*accumulate(math.exp(-rate) * rate**k / math.factorial(k) for k in range(MOST_DRAWS))])


def draw_rows(seed: int, tree: int, row_ids: Array, odds: Array) -> Array:
    """uint8[rows]: how often the tree draws each."""
    return _count_passed(hash_to_unit(stream(seed, "rows", tree), row_ids), odds)


def draw_features(keys: Array, among: int, count: int) -> Array:
    """int32[keys, count]: distinct numbers below `among`, ascending."""
    drawn = _pick(hash_to_unit(keys[:, None], np.arange(count)), among)
    drawn.sort(axis=1)
    return drawn


@kernel
def _count_passed(units: Array, odds: Array) -> Array:
    times = np.zeros(units.size, np.uint8)
    for odd in odds:
        for row in range(units.size):
            times[row] += units[row] >= odd
    return times


@kernel
def _pick(units: Array, among: int) -> Array:
    """By Floyd's method, which takes one random number a pick."""
    nodes, count = units.shape
    drawn, taken_by = np.empty((nodes, count), np.int32), np.zeros(among, np.int64)
    for node in range(nodes):
        for step in range(count):
            newest = among - count + step
            pick = int(units[node, step] * (newest + 1))
            pick = newest if taken_by[pick] == node + 1 else pick
            drawn[node, step], taken_by[pick] = pick, node + 1
    return drawn
