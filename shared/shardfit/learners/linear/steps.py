"""What the update half tells the shards, what they answer, and what it saves.

Each step holds all that a shard needs, and `asks` for one of these:

survey      count the labels, and find each column's range and mean
moments     for L-BFGS: the slots that occur, and their sizes
gradient    for L-BFGS, at the step's weights
pass        each replica learns its rows in order, from the step's weights
finish      every metric, and the names of the largest weights
"""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from shardfit.compute.arrays import Array, Float64s
from shardfit.learners.interfaces import Transient
from shardfit.learners.linear.model.weights import LinearParameters
from shardfit.messages.codec import Message
from shardfit.stats.float_sums import FloatSum
from shardfit.stats.statistic import Maximum, Statistic


class LabelSummary(Message):
    """What the survey found out about the labels."""

    rows: int
    mean: float
    typical_offset: float = 0.0
    lowest: float
    highest: float
    shares: list[float]
    """Each class's share of the training weight. Empty for regression."""
    total_weights: dict[str, float]
    """By role: train, validation."""


class LinearStep(Transient):
    type: Literal["linear"] = "linear"
    asks: Literal["survey", "moments", "gradient", "pass", "finish"]
    labels: LabelSummary | None = None
    weights: LinearParameters | None = None


class ColumnBounds(Maximum):
    """The negated minimum and the maximum of the label, and then of each column of a table."""


class ColumnSums(FloatSum):
    """float64[columns, 3]: each column's weighted sum, the weight of its values, and how many are missing."""


class SlotMoments(FloatSum):
    """float64[slots, 2]: weighted sums of each slot's values and of their squares, keyed by slot."""


class LossGradient(FloatSum):
    """float64[slots + 2, margins]: the gradient by weight, then by intercept, then the loss."""


class ReplicaStates(FloatSum):
    """The online learner's state of each slot after a pass, keyed by slot."""


class ReplicaTotals(FloatSum):
    """The online learner's running totals after a pass."""


class CrossedNamespaces(Statistic):
    """Those of the interactions' namespaces in which some training row has a feature."""

    present: list[int]

    @classmethod
    def of_rows(cls, namespaces: Array, crosses: Array) -> Self:
        """Return it for hashed rows with these namespaces, uint8[entries], and crosses, int64[crosses, 3]."""
        crossed = np.unique(crosses[crosses >= 0]).tolist()
        entries = namespaces.tobytes() if crossed else b""  # in which a search stops at the first match
        return cls.unchecked(present=[namespace for namespace in crossed if namespace in entries])

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        return cls.unchecked(present=sorted({namespace for part in parts for namespace in part.present}))


class SlotName(Message):
    """A feature's name, and the first row of the shard in which it was found."""

    row: int
    name: str


class SlotNames(Statistic):
    """What slots are called. Of several names for one slot, that of the earliest row counts."""

    by_slot: dict[str, SlotName]

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        earliest: dict[str, SlotName] = {}
        for part in parts:
            for slot, found in part.by_slot.items():
                if slot not in earliest or found.row < earliest[slot].row:
                    earliest[slot] = found
        return cls.unchecked(by_slot=earliest)


class LbfgsState(Message):
    """L-BFGS between two trials. Its fields are replaced, and never changed in place."""

    trial: Float64s
    """The point that the shards are evaluating: `point + length * direction`."""
    point: Float64s
    """The best point so far, to which `objective` and `gradient` belong."""
    objective: float | None = None
    gradient: Float64s
    direction: Float64s
    length: float = 1.0
    moves: list[Float64s] = []
    """The latest changes of the point, which the literature calls s."""
    turns: list[Float64s] = []
    """The change of the gradient with each move, which the literature calls y."""


class SavedLinear(Message):
    """The update half's state. `centres`, `scales` and `descent` are for L-BFGS only."""

    type: Literal["linear"] = "linear"
    step: LinearStep
    iteration: int = 0
    progressive: dict[str, float] = {}
    """The latest pass's metrics, of rows that were each predicted before they were learned."""
    closeness: float = 0.0
    """How near L-BFGS has come to its tolerance, from 0 to 1, for reporting progress."""
    centres: Float64s | None = None
    scales: Float64s | None = None
    variances: Float64s | None = None
    """With `standardize`, the factor on each slot's L2 penalty."""
    descent: LbfgsState | None = None
