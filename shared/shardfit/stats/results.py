"""What workers push in each round, and the one way to combine it.

A `WorkerResult` has fields for what every learner needs: metric sums and sampled rows. Anything else is a
`Statistic` that the learner declares. Declare it in the module of the learner's step, or in one that the learner's
`learner.py` imports, so that the aggregator knows the class before the first result arrives:

    class Gradient(FloatSum):               # or Maximum; both know how to combine
        '''float64[weights, margins]: the loss's gradient.'''

    class RowCounts(Statistic):             # or combine in a way of your own
        counts: Int64s

        @classmethod
        def combine(cls, parts: Sequence[Self]) -> Self:
            return cls.of_arrays(add_arrays([part.counts for part in parts]))

The shard half sends it, and the update half reads it by its class:

    WorkerResult.of(Gradient.of_shard(number, values))      # or result.add(...), beside metric sums
    result.get(Gradient).total().values                     # or result.find(...), which may give None

A result holds at most one statistic of each class. Its class validates it when it arrives from another process.
Since every statistic is an integer, a maximum, added along a fixed tree or sorted before use, the order and grouping
of `combine` change no bit.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from typing import Self, TypeVar, cast

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Array, Float64s, Int64Matrix, Int64s, require
from shardfit.messages.codec import Message
from shardfit.messages.rows import SampleBatch, join_batches
from shardfit.stats.statistic import Statistic, StatisticsByName

SUM_LIMBS = 68
_UNITS_IN_ONE = 1 << 1074

T = TypeVar("T")
S = TypeVar("S", bound=Statistic)


class ExactSum(Message):
    """A sum of floats with no rounding, as one long integer: limb i counts units of 2^(32i - 1074)."""

    limbs: Int64s

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        require(len(self.limbs) == SUM_LIMBS, f"expected {SUM_LIMBS} limbs")
        return self

    @classmethod
    def of_limbs(cls, limbs: Array) -> Self:
        """Return the sum that int64[SUM_LIMBS] holds, without validating it."""
        return cls.unchecked(limbs=limbs)

    @classmethod
    def of_count(cls, count: int) -> Self:
        """Return the sum of fewer than 2^44 ones."""
        limbs = np.zeros(SUM_LIMBS, np.int64)
        place, shift = divmod(1074, 32)
        limbs[place + 1], limbs[place] = divmod(count << shift, 1 << 32)
        return cls.of_limbs(limbs)

    def __float__(self) -> float:
        units = 0
        for place in self.limbs.nonzero()[0].tolist():
            units += self.limbs.item(place) << (32 * place)
        return units / _UNITS_IN_ONE


class Ranked(Message):
    """The rows from which AUC is computed exactly, in any order.

    Each has its margin, and its fixed-point weight, which is negated for the first class.
    """

    margins: Float64s
    weights: Int64s

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        require(len(self.margins) == len(self.weights), "margins and weights differ in length")
        return self


class ClassSums(Message):
    """What the confusion matrix and one-against-rest AUC follow from, for over two classes."""

    confusion: Int64Matrix
    """int64[true class, predicted class]: the rows' weight, times 2^`exponent`."""
    exponent: int
    scores: Int64Matrix | None = None
    """For each class in turn, the two rows of `MetricSums.scores`."""
    ranked: list[Ranked] = []
    """By class. Sent in place of `scores` when the rows are few enough."""


class MetricSums(Message):
    """The sums from which metrics follow, over the training rows or over the validation rows."""

    rows: int = Field(ge=0)
    weight: ExactSum
    unlabelled: int = Field(0, ge=0)
    """Rows left out for lack of a label."""
    errors: dict[str, ExactSum] = {}
    """Weighted sums over the rows, by name: losses, but also counts of classes and bounds on gradients."""
    scores: Int64Matrix | None = None
    """int64[2, bands]: fixed-point weight by class and by band of scores, from which AUC follows."""
    ranked: Ranked | None = None
    """Sent in place of `scores` when the rows are few enough."""
    classes: ClassSums | None = None


class WorkerResult(Message):
    """The statistics of some shards for one step."""

    train: MetricSums | None = None
    validation: MetricSums | None = None
    out_of_bag: MetricSums | None = None
    """For a forest: the training rows, as predicted by the trees that did not draw them."""
    sample: SampleBatch | None = None
    """Rows drawn for decisions that are made centrally, such as bin edges."""
    statistics: StatisticsByName = {}
    """The learner's own, by the names of their classes."""

    @classmethod
    def of(cls, *statistics: Statistic) -> Self:
        """Make a result that holds only these statistics."""
        return cls.unchecked(statistics={type(statistic).__name__: statistic for statistic in statistics})

    def add(self, *statistics: Statistic) -> None:
        """Put these statistics in the result, replacing any of the same class."""
        # A new dict, because results made by `unchecked` share the empty default.
        self.statistics = self.statistics | {type(statistic).__name__: statistic for statistic in statistics}

    def get(self, kind: type[S]) -> S:
        """Return the statistic of this class, which some shard must have sent."""
        return cast(S, self.statistics[kind.__name__])

    def find(self, kind: type[S]) -> S | None:
        """Return the statistic of this class, or None if no shard sent one."""
        return cast("S | None", self.statistics.get(kind.__name__))


def combine(results: Sequence[WorkerResult]) -> WorkerResult:
    """Return the result for the union of disjoint sets of shards."""
    if len(results) == 1 and not results[0].sample:
        return results[0]
    statistics = {
        name: parts[0].combine(parts) if len(parts) > 1 else parts[0]
        for name, parts in _by_name([result.statistics for result in results]).items()
    }
    if all(result.model_fields_set <= {"statistics"} for result in results):  # as in most rounds
        return WorkerResult.unchecked(statistics=statistics)
    return WorkerResult.unchecked(
        statistics=statistics,
        train=_merge(_add_metric_sums, [result.train for result in results]),
        validation=_merge(_add_metric_sums, [result.validation for result in results]),
        out_of_bag=_merge(_add_metric_sums, [result.out_of_bag for result in results]),
        sample=_merge(_join_samples, [result.sample for result in results]),
    )


def _by_name(tables: Sequence[dict[str, T]]) -> dict[str, list[T]]:
    """Gather the values that the tables have under each name."""
    gathered: dict[str, list[T]] = {}
    for name, value in chain.from_iterable(table.items() for table in tables):
        gathered.setdefault(name, []).append(value)
    return gathered


def _merge(add: Callable[[list[T]], T], values: Sequence[T | None]) -> T | None:
    """Add the values that are not None. Return None if all are."""
    present = [value for value in values if value is not None]
    return add(present) if present else None


def add_arrays(arrays: list[Array]) -> Array:
    """Add integer arrays, which must have the same shape."""
    require(all(array.shape == arrays[0].shape for array in arrays), "results differ in shape")
    total: Array = reduce(np.add, arrays[:2])
    for array in arrays[2:]:
        total += array
    return total


def add_sums(sums: Sequence[ExactSum]) -> ExactSum:
    """Return the total of one or more sums."""
    return ExactSum.of_limbs(reduce(np.add, [term.limbs for term in sums]))


def _add_metric_sums(parts: list[MetricSums]) -> MetricSums:
    errors = _by_name([part.errors for part in parts])
    return MetricSums.unchecked(
        rows=sum(part.rows for part in parts),
        weight=add_sums([part.weight for part in parts]),
        unlabelled=sum(part.unlabelled for part in parts),
        errors={name: add_sums(errors[name]) for name in sorted(errors)},
        scores=_merge(add_arrays, [part.scores for part in parts]),
        ranked=_merge(_join_ranked, [part.ranked for part in parts]),
        classes=_merge(_add_class_sums, [part.classes for part in parts]),
    )


def _add_class_sums(parts: list[ClassSums]) -> ClassSums:
    return ClassSums.unchecked(
        confusion=add_arrays([part.confusion for part in parts]),
        exponent=parts[0].exponent,
        scores=_merge(add_arrays, [part.scores for part in parts]),
        ranked=[_join_ranked(list(of_class)) for of_class in zip(*(part.ranked for part in parts), strict=True)],
    )


def _join_ranked(parts: list[Ranked]) -> Ranked:
    return Ranked.of_arrays(
        np.concatenate([one.margins for one in parts]), np.concatenate([one.weights for one in parts])
    )


def _join_samples(samples: list[SampleBatch]) -> SampleBatch:
    joined = join_batches(samples)
    return joined.take(np.argsort(joined.row_ids, kind="stable"))
