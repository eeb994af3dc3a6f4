"""What the update half tells the shards, round by round.

round 0         survey: count the labels, and send a sample of rows
round 1         binning
round 2         the first tree's root
within a tree   splits, and the nodes whose histograms are wanted next
between trees   the last splits, the leaves, then the next tree's root
last round      the last splits and leaves, then every metric
"""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from shardfit.messages._arrays import Array, Float64s, Int32s, UInt8Matrix, require, within
from shardfit.messages._codec import Message

MAX_BINS = 256
MISSING_BIN = 0
BITSET_BYTES = MAX_BINS // 8


class FeatureBins(Message):
    """Bin b + 1 holds `levels[b]`, or the numbers above `edges[b - 1]` and up to `edges[b]`."""

    feature: int
    edges: Float64s | None = None
    levels: list[str] | None = None

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        require((self.edges is None) != (self.levels is None), "give either edges or levels")
        require(self.count <= MAX_BINS, "too many bins")
        return self

    @property
    def count(self) -> int:
        return len(self.levels or ()) + 1 if self.edges is None else len(self.edges) + 2


class Binning(Message):
    features: list[FeatureBins]
    """The features that can be split. Later steps count features within this list."""
    base_margin: float
    total_weights: dict[str, float]
    """Of the training and of the validation rows."""


class Scales(Message):
    """A tree's gradients, hessians and losses are multiplied by these powers of two, then rounded."""

    gradient: int
    hessian: int
    loss: int


class Splits(Message):
    """Each split adds two nodes to the tree, numbered in order: its left child, then its right."""

    nodes: Int32s
    features: Int32s
    left_bins: UInt8Matrix
    """A bit for each bin, lowest first: whether its rows go left."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        require(len(self.features) == len(self.nodes), "nodes and features differ in length")
        require(self.left_bins.shape == (len(self.nodes), BITSET_BYTES), "left_bins has the wrong shape")
        require(within(self.features, 0, np.inf), "a split names no feature")
        return self

    @cached_property
    def goes_left(self) -> Array:
        """uint8[splits, MAX_BINS]"""
        return np.unpackbits(self.left_bins, axis=1, bitorder="little")

    @cached_property
    def last_feature(self) -> int:
        return int(self.features.max(initial=0))


class Leaves(Message):
    nodes: Int32s
    values: Float64s

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        require(len(self.values) == len(self.nodes), "nodes and values differ in length")
        return self


class TreeStep(Message):
    """A shard applies whichever of `binning`, `splits`, `leaves` and `scales` are there, in that order."""

    type: Literal["trees"] = "trees"
    sample_rate: float | None = None
    binning: Binning | None = None
    splits: Splits | None = None
    leaves: Leaves | None = None
    scales: Scales | None = None
    """Begins a tree."""
    tree: int = 0
    wanted_nodes: Int32s | None = None
