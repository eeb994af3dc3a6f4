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


def draw_features(keys: Array, among: int, count: int, earlier: Array | None = None) -> Array:
    """int32[keys, count]: distinct numbers below `among`, ascending. After `earlier` draws, a key gives new ones."""
    earlier = np.zeros(len(keys), np.uint8) if earlier is None else earlier
    drawn = np.empty((len(keys), count), np.int32)
    for times in np.flatnonzero(np.bincount(earlier)).tolist():
        units = hash_to_unit(keys[earlier == times, None], np.arange(min((times + 1) * count, among)))
        drawn[earlier == times] = _shuffle(units, among)[:, -count:]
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
def _shuffle(units: Array, among: int) -> Array:
    """The first steps of Fisher and Yates's, for each row of random numbers."""
    nodes, count = units.shape
    drawn, deck, picks = np.empty((nodes, count), np.int32), np.arange(among), np.empty(count, np.int64)
    for node in range(nodes):
        for step in range(count):
            picks[step] = pick = step + int(units[node, step] * (among - step))
            drawn[node, step], deck[pick] = deck[pick], deck[step]
        for moved in picks:
            deck[moved] = moved
    return drawn
