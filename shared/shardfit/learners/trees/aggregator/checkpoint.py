"""The update half between two rounds, as a job's checkpoint holds it."""

from typing import Literal

from shardfit.compute.arrays import Float64s, Int32s, Int64Matrix, Int64s, UInt8s
from shardfit.learners.trees.steps import (
    AliasedMessage,
    Binning,
    Nodes,
    QuantileQuery,
    Scales,
    Splits,
    TreeBatch,
    stored_as,
)
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Metrics


class SavedRequest(Message):
    """One entry of a `NodeQueue`."""

    nodes: Int64s
    entries: Int64s
    siblings: Int64s
    parents: tuple[Int64Matrix, Int32s, Int64Matrix] | None


class SavedGrower(AliasedMessage):
    """The trees that are still growing."""

    tree_batch: TreeBatch = stored_as("planting")
    nodes: UInt8s
    """The bytes of its table."""
    sums: Int64Matrix
    split_categories: Int32s = stored_as("listed")
    requests: list[SavedRequest]


class SavedAssembly(AliasedMessage):
    """The finished trees in an `EnsembleBuilder`."""

    tree_sizes: Int64s
    nodes: UInt8s
    """The bytes of its table."""
    values: Float64s
    split_categories: Int32s = stored_as("listed")


class Best(Message):
    """The iteration with the lowest validation loss so far, for early stopping."""

    loss: float
    iteration: int
    metrics: Metrics
    is_banded: bool = False
    """Whether its AUC came from bands of margins, and so must be measured again for the finished model."""


class Progress(AliasedMessage):
    """What the trainer has learned so far.

    Its fields are replaced and never changed in place, so a shallow copy saves it.
    """

    binning: Binning | None = None
    rows: int = 0
    scales: Scales | None = None
    noise: float = 0.0
    """What a split gains on average by chance."""
    reported_iteration: int = stored_as("reviewed", default=0)
    """The latest iteration whose metrics were reported."""
    best: Best | None = None
    awaits_best_metrics: bool = False
    """Whether training has ended, and the latest step measures the best iteration again."""
    all_splits: Splits | None = None
    """Those of the grown trees, while their leaves' values are worked out."""
    leaf_query: Nodes | None = None
    quantile_query: QuantileQuery | None = stored_as("probe", default=None)
    ranks: Int64s | None = None
    """During a quantile query: each leaf's weight up to its quantile, among the rows with the known digits."""
    has_constant_label: bool = False
    blocking_constraints: list[str] = []
    """What kept the first trees from splitting, if anything did."""


class SavedTrees(AliasedMessage):
    type: Literal["trees"] = "trees"
    progress: Progress
    builder: SavedAssembly | None = stored_as("assembly", default=None)
    grower: SavedGrower | None = None
