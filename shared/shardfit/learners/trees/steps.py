"""What the update half tells the shards. `aggregator/trainer.py` gives the order of the rounds."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from shardfit.compute.arrays import (
    Array,
    Float64Matrix,
    Float64s,
    Int32s,
    Int64s,
    UInt8s,
    are_offsets,
    frozen,
    offsets_of,
    require,
    within,
)
from shardfit.learners.interfaces import Superseding
from shardfit.learners.trees.model.features import TreeFeature, table_features, term_features
from shardfit.messages.codec import Message
from shardfit.messages.models import Task

NARROW_BINS = 256  # the most that fit a byte
MAX_BINS = 1 << 16
NARROW_PADDING = 8  # bytes after the last number of narrowed histograms, which is written and read as a whole word
MISSING_BIN = 0
ABSENT_BIN, PRESENT_BIN = 1, 2  # of a term
DENSE = -1  # in place of a default bin, for a feature that is stored for every row

Bits = Annotated[int, Field(ge=0, le=62)]


class AliasedMessage(Message):
    """A message in which some fields are stored and sent under other names than they have in Python."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


def stored_as(name: str, **options: Any) -> Any:
    """Declare a field of an `AliasedMessage` that step logs and checkpoints hold under `name`."""
    return Field(validation_alias=name, serialization_alias=name, **options)


class Layout(NamedTuple):
    """Where features lie in a histogram and in a shard."""

    offsets: Array  # int64[features + 1]: each feature's first bin in a histogram
    feature_of_bin: Array  # int32[bins]
    categorical: Array  # bool[features]
    default_bin: Array  # int32[features], as in Binning
    column: Array  # int32[features]: its place among the dense ones, or -1
    every_feature: Array  # int32[1, features]: 0, 1, 2 and so on

    @classmethod
    def of(cls, offsets: Array, categorical: Array, default_bin: Array) -> "Layout":
        features = np.arange(len(default_bin), dtype=np.int32)
        dense = default_bin == DENSE
        column = np.where(dense, np.cumsum(dense) - 1, -1).astype(np.int32)
        feature_of_bin = np.repeat(features, np.diff(offsets))
        return cls(frozen(offsets), feature_of_bin, categorical, frozen(default_bin), column, features[None])


class Binning(AliasedMessage):
    """The features that can be split, and their bins.

    Later steps number features within these, and a feature's bins from 0. Bin 0 holds missing values. Bin b holds
    `levels[b - 1]`, or the numbers above the previous bin's edge and up to its own.
    """

    feature_indices: Int64s = stored_as("sources")
    """Each feature's position among the table's features, or its LIBSVM index."""
    offsets: Int64s
    """Where each feature's bins begin, among those of all features."""
    edges: Float64s
    """Each bin's upper edge."""
    too_fine: UInt8s
    """For each edge, whether rounding to float32 could take a training value across it."""
    levels: dict[str, list[str]]
    """The categories of each categorical feature, by its position here."""
    terms: dict[str, list[str]] = {}
    """By column of free text. They follow the table's features, and have one bin for absent and one for present."""
    default_bin: Int32s = stored_as("implied")
    """-1 for a feature that shards keep as a byte a row. Otherwise they keep only the rows that are not in this bin."""
    base_margins: list[float] = stored_as("centre")
    """The margins before any tree."""
    mean_label: float
    total_weights: dict[str, float]
    """The weight of the training rows, and of the validation rows."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        require(are_offsets(self.offsets, len(self.edges)), "offsets do not cover the edges")
        sizes = np.diff(self.offsets)
        require(
            len(sizes) == len(self.feature_indices) == len(self.default_bin), "the arrays of features differ in length"
        )
        most = np.where(self.default_bin == DENSE, NARROW_BINS, MAX_BINS)
        require(
            ((sizes > np.maximum(self.default_bin, 1)) & (sizes <= most)).all(),
            "a feature has too many bins, or too few",
        )
        require(
            all(len(names) + 1 == sizes[int(at)] for at, names in self.levels.items()), "levels do not fit their bins"
        )
        return self

    def table_features(self, task: Task) -> list[TreeFeature]:
        """Return the features that `feature_indices` count in, or none for LIBSVM's indices."""
        return table_features(task) + term_features(self.terms)

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest of all that decides which bins a row falls in."""
        arrays = self.feature_indices, self.offsets, self.edges, self.default_bin
        return hashlib.blake2b(repr(([array.tobytes() for array in arrays], self.levels, self.terms)).encode()).digest()

    @cached_property
    def layout(self) -> Layout:
        categorical = np.isin(np.arange(len(self.feature_indices)), [*map(int, self.levels)])
        return Layout.of(self.offsets, categorical, self.default_bin)


class TreeBatch(Message):
    """Begins trees that grow side by side: one for each margin, or some of a forest's. Node t is the root of tree t."""

    first_tree: int = Field(ge=0)
    trees: int = Field(ge=1)


class SampleThresholds(Message):
    """For each tree, what sets a row's chance in gradient-based sampling: |g| / gradient + h / hessian, up to 1."""

    gradient: list[PositiveFloat]
    hessian: list[PositiveFloat]
    dropped_bits: tuple[Bits, Bits] = (0, 0)
    """The low bits that are rounded away from a sampled row's fixed-point gradient, and from its hessian."""


class Scales(Message):
    """Gradients and hessians are multiplied by these powers of two, then rounded."""

    gradient: int
    hessian: int
    sample: SampleThresholds | None = None
    """Set if splits are chosen from a gradient-based sample."""
    count_bits: Bits = 0
    """So many low bits of each row's hessian are set to the number 1, so that those of a sum count its rows."""

    @property
    def factors(self) -> tuple[float, float]:
        return math.ldexp(1.0, self.gradient), math.ldexp(1.0, self.hessian)


class SplitArrays(NamedTuple):
    """`Splits`, as kernels take them."""

    nodes: Array
    features: Array
    cuts: Array
    missing_left: Array
    category_offsets: Array
    categories: Array


class Splits(AliasedMessage):
    """Splits, in the order that they are made. Each adds two nodes, numbered in order: its left child, then its right.

    On a numeric feature, the bins from 1 and below `cuts` go left. On a categorical one, the bins in `split_categories`
    go the other way from missing values, and all other bins go with them.
    """

    nodes: Int32s
    features: Int32s
    cuts: Int32s
    missing_left: UInt8s
    category_offsets: Int64s = stored_as("listed_offsets")
    split_categories: Int32s = stored_as("listed")

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        by_split = (self.features, self.cuts, self.missing_left, self.category_offsets[1:])
        require(all(len(array) == len(self.nodes) for array in by_split), "the arrays of splits differ in length")
        require(are_offsets(self.category_offsets, len(self.split_categories)), "listed_offsets do not cover the bins")
        in_range = within(self.split_categories, 1, MAX_BINS) and within(self.missing_left, 0, 2)
        require(in_range and within(self.features, 0, np.inf), "a split names no feature, bin or side")
        require(within(self.nodes, 0, np.inf), "nodes count from 0")
        return self

    @classmethod
    def join(cls, parts: Sequence["Splits"]) -> "Splits":
        """Return the parts' splits, one after another."""
        if len(parts) == 1:
            return parts[0]
        none = np.empty(0, np.int32)
        arrays = [SplitArrays(none, none, none, np.empty(0, np.uint8), np.zeros(1, np.int64), none)]
        arrays += [part.arrays for part in parts]
        joined = SplitArrays(*map(np.concatenate, zip(*arrays, strict=True)))
        n_categories = np.concatenate([np.diff(one.category_offsets) for one in arrays])
        return cls.of_arrays(*joined._replace(category_offsets=offsets_of(n_categories)))

    @cached_property
    def arrays(self) -> SplitArrays:
        return SplitArrays(
            self.nodes, self.features, self.cuts, self.missing_left, self.category_offsets, self.split_categories
        )

    def check(self, n_nodes: int, layout: Layout) -> None:
        """Refuse splits of unknown nodes or features, given the number of nodes before the first."""
        node, feature = self._highest
        require(node < n_nodes and feature < len(layout.column), "no such node or feature")

    @cached_property
    def _highest(self) -> tuple[int, int]:
        """The highest node, less the nodes that earlier splits add, and the highest feature."""
        earlier = np.arange(0, 2 * len(self.nodes), 2)
        return int((self.nodes - earlier).max(initial=0)), int(self.features.max(initial=0))


class Nodes(Message):
    """Some nodes of the growing trees."""

    nodes: Int32s
    trees: Int32s
    """Each node's tree, counted within the batch."""

    @model_validator(mode="after")
    def _check_trees(self) -> Self:
        require(len(self.trees) == len(self.nodes) and within(self.trees, 0, np.inf), "a node names no tree")
        require(within(self.nodes, 0, np.inf), "nodes count from 0")
        return self

    @cached_property
    def highest(self) -> tuple[int, int]:
        """The highest node and the highest tree."""
        return int(self.nodes.max(initial=0)), int(self.trees.max(initial=0))


class HistogramRequest(Nodes):
    """Asks for these nodes' histograms."""

    keys: Int64s
    """In a forest, each node's features are drawn from its key."""
    draws: UInt8s
    """How often features have been drawn for each node before."""


class Leaves(Nodes):
    """The finished trees' leaves, with the values that shards add to their rows' margins."""

    values: Float64Matrix

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        require(len(self.values) == len(self.nodes), "nodes and values differ in length")
        return self


class QuantileQuery(Nodes):
    """Asks how the next digit of the residuals is spread in each leaf.

    Once all digits are known, it asks for the sum of the clipped residuals about the quantile.
    """

    digit: int = Field(ge=0)
    prefixes: Int64s
    """The digits of each leaf's quantile that are known so far."""


class TreeStep(AliasedMessage, Superseding):
    """One round's instructions to the shards.

    A shard applies whichever of `binning`, `splits`, `all_splits`, `leaves`, `tree_batch` and `scales` are there, in
    that order. It then answers `sample_rate`, `histogram_request`, `leaf_query` or `quantile_query`. After `tree_batch`
    or `scales` it also sends its gradients' sizes. Any other step is answered with every metric.
    """

    type: Literal["trees"] = "trees"
    sample_rate: float | None = None
    """Asks for the labels' counts, and for this share of the training rows."""
    binning: Binning | None = None
    splits: Splits | None = None
    """Those of the latest round."""
    all_splits: Splits | None = None
    """In boosting, those of all rounds since the trees began, once they are grown."""
    leaves: Leaves | None = None
    saves_margins: bool = False
    """The margins before these leaves are the best so far, so validation rows keep a copy."""
    restores_margins: bool = False
    """Validation rows go back to that copy."""
    tree_batch: TreeBatch | None = stored_as("planting", default=None)
    scales: Scales | None = None
    histogram_request: HistogramRequest | None = stored_as("wanted", default=None)
    leaf_query: Nodes | None = None
    """Asks for these leaves' sums over all rows, after the trees were grown on a sample."""
    quantile_query: QuantileQuery | None = stored_as("probe", default=None)

    def supersedes(self, earlier: Message) -> bool:
        """A step with leaves and all their trees' splits says all that the steps since those trees began did."""
        ends_trees = self.leaves is not None and self.all_splits is not None
        return ends_trees and isinstance(earlier, TreeStep) and earlier.tree_batch is None
