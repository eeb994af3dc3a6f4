"""The shard half of the linear learner. A shard keeps its rows hashed, and no state of the model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.learners import metrics
from shardfit.learners.examples import Examples, select_examples
from shardfit.learners.features import MAX_VALUE, checked_numbers, read_bases
from shardfit.learners.interfaces import ShardReader, StoreArrays
from shardfit.learners.label_stats import count_examples, in_role
from shardfit.learners.linear.features.category_hash import hash_levels
from shardfit.learners.linear.features.feature_names import find_names
from shardfit.learners.linear.features.hasher import FeatureHasher
from shardfit.learners.linear.features.terms import HashedRows
from shardfit.learners.linear.lbfgs.gradients import find_moments, loss_and_gradient
from shardfit.learners.linear.losses import LOSS_CODES
from shardfit.learners.linear.model.predictor import LinearPredictor
from shardfit.learners.linear.model.weights import STATE_SIZE, LinearParameters
from shardfit.learners.linear.online.learner import OnlineLearner, weigh_for_averaging
from shardfit.learners.linear.settings import LinearSettings
from shardfit.learners.linear.steps import (
    ColumnBounds,
    ColumnSums,
    LinearStep,
    LossGradient,
    ReplicaStates,
    ReplicaTotals,
    SlotMoments,
    SlotName,
    SlotNames,
)
from shardfit.learners.plan import Plan, ShardRange
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.models import NamedColumn
from shardfit.messages.rows import SampleBatch, as_text
from shardfit.messages.sparse import BASE, FEATURES
from shardfit.stats.results import WorkerResult, combine


@dataclass(frozen=True)
class _HashedBatch:
    """At most `shard_rows` hashed rows. A shard has one, or several if it is an online solver's replica."""

    span: range
    examples: Examples
    rows: HashedRows
    bases: Array


class LinearShard:
    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        self.range = shard
        self._plan = plan
        self._read = read
        self._keep = keep
        starts = range(shard.start, shard.stop, plan.params["shard_rows"])
        self._spans = [range(start, min(start + starts.step, shard.stop)) for start in starts]
        self._batches: list[_HashedBatch] = []

    def apply(self, step: LinearStep) -> None:
        pass

    def rewind(self) -> None:
        pass

    def survey(self, number: int) -> WorkerResult:
        """Count the labels. Of training rows, also find the label's range, and each table column's range and sums."""
        plan = self._plan
        role = self.range.role
        features = plan.task.features if plan.task.is_table and role == "train" else []
        sums = np.zeros((len(features), 3))
        results = []
        for span in self._spans:
            batch = self._read([*plan.example_columns, *(feature.name for feature in features)], span)
            examples = select_examples(batch, plan, role, MAX_VALUE)
            result = in_role(role, count_examples(examples, plan))
            batch = batch.take(examples.kept)
            bounds = [_bounds(examples.targets)]
            for feature, column_sums in zip(features, sums, strict=True):
                numbers = _as_numbers(batch, feature)
                present = ~np.isnan(numbers)
                numbers, weights = numbers[present], examples.weights[present]
                column_sums += (weights * numbers).sum(), weights.sum(), batch.count - len(numbers)
                bounds.append(_bounds(numbers))
            if role == "train":
                result.add(ColumnBounds(values=np.ravel(bounds)))
            results.append(result)
        if features:
            results.append(WorkerResult.of(ColumnSums.of_shard(number, sums)))
        return combine(results)

    def batches(self, hasher: FeatureHasher) -> Iterator[_HashedBatch]:
        """Yield the shard's batches in order. A job has one coding, so each is read and hashed only once."""
        yield from self._batches[:]
        if unread := self._spans[len(self._batches) :]:
            with ThreadPoolExecutor(1) as reader:  # which fetches the next while the caller learns this one
                for hashed in reader.map(partial(self._hash, hasher), unread):
                    self._batches.append(hashed)
                    yield hashed

    def find_slot_names(self, hasher: FeatureHasher, slots: Array) -> dict[int, str]:
        """Return the names of those of the slots that occur in this shard."""
        batches = ((hashed.rows, partial(self._reread, hasher, hashed)) for hashed in self.batches(hasher))
        return find_names(hasher, batches, slots)

    def _hash(self, hasher: FeatureHasher, span: range) -> _HashedBatch:
        plan = self._plan
        bases = [BASE] if plan.task.features[0].kind == "hashed" else []
        batch = self._read([*plan.example_columns, *self._columns(hasher), *bases], span)
        examples = select_examples(batch, plan, self.range.role)
        batch = batch.take(examples.kept)
        rows = hasher.hash(batch)
        rows = HashedRows._make((*self._keep(rows[:5]), *rows[5:]))  # the first five are the large arrays
        examples = replace(examples, targets=frozen(examples.targets), weights=frozen(examples.weights))
        return _HashedBatch(span, examples, rows, frozen(read_bases(batch, plan.task)))

    def _reread(self, hasher: FeatureHasher, hashed: _HashedBatch, rows: Array) -> SampleBatch:
        row_ids = np.arange(hashed.span.start, hashed.span.stop)[hashed.examples.kept][rows]
        return self._read(self._columns(hasher), row_ids, names=True)

    def _columns(self, hasher: FeatureHasher) -> list[str]:
        return [column.name for column in hasher.coding.columns] if self._plan.task.is_table else [FEATURES]


class LinearShardHalf:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._settings = LinearSettings(**plan.params)
        # Each training shard's number in the plan, by its first row.
        self._numbers = {shard.start: number for number, shard in enumerate(plan.shards) if shard.role == "train"}

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> LinearShard:
        return LinearShard(self._plan, shard, read, keep)

    def statistics(self, step: LinearStep, loaders: Sequence[Callable[[], LinearShard]]) -> WorkerResult:
        shards = (load() for load in loaders)  # one at a time
        weights = step.weights
        if weights is None:
            return combine([shard.survey(self._numbers.get(shard.range.start, 0)) for shard in shards])
        hasher = FeatureHasher(weights.coding, self._plan.task)
        predictor = LinearPredictor(weights, self._plan.task)
        named = list(weights.named_slots)
        result = WorkerResult()
        for shard in shards:
            parts = []
            if shard.range.role == "validation":
                if step.asks != "moments":
                    parts = self._evaluate(step, predictor, shard, hasher)
            elif step.asks == "finish":
                if not weights.online:  # an online learner's training metrics come from its last pass
                    parts = self._evaluate(step, predictor, shard, hasher)
                found = shard.find_slot_names(hasher, np.setdiff1d(weights.largest_slots(), named).astype(np.int64))
                named += found  # shards come in order, so later ones need not look for these
                by_slot = {str(slot): SlotName(row=shard.range.start, name=name) for slot, name in found.items()}
                parts.append(WorkerResult.of(SlotNames(by_slot=by_slot)))
            else:
                parts = [self._learn(step, weights, predictor, shard, hasher)]
            result = combine([result, *parts])
        return result

    def _evaluate(
        self, step: LinearStep, predictor: LinearPredictor, shard: LinearShard, hasher: FeatureHasher
    ) -> list[WorkerResult]:
        """Return the metric sums of each of the shard's batches, at the step's weights."""
        return [
            self._measure(step, predictor, shard.range.role, hashed, predictor.margins_of(hashed.rows, hashed.bases))
            for hashed in shard.batches(hasher)
        ]

    def _measure(
        self,
        step: LinearStep,
        predictor: LinearPredictor,
        role: str,
        hashed: _HashedBatch,
        margins: Array,
        **more: Array,
    ) -> WorkerResult:
        """Return a batch's metric sums. `more` has further unweighted losses, by name."""
        assert step.labels
        examples = hashed.examples
        losses = {
            name: one * examples.weights for name, one in (predictor.losses(margins, examples.targets) | more).items()
        }
        evaluator = metrics.MetricEvaluator.of(
            self._plan, role, predictor.link, step.labels.mean, step.labels.total_weights[role]
        )
        return in_role(role, evaluator.measure(margins, examples.targets, examples.weights, losses))

    def _learn(
        self,
        step: LinearStep,
        weights: LinearParameters,
        predictor: LinearPredictor,
        shard: LinearShard,
        hasher: FeatureHasher,
    ) -> WorkerResult:
        """Return what the solver asks of one training shard."""
        number = self._numbers[shard.range.start]
        asks = step.asks
        if asks == "pass":
            return self._run_pass(step, weights, predictor, number, shard.batches(hasher))
        (hashed,) = shard.batches(hasher)
        if asks == "moments":
            slots, sums = find_moments(hashed.rows, hashed.examples.weights)
            return WorkerResult.of(SlotMoments.of_shard(number, sums, keys=slots))
        by_row = hashed.examples.targets, hashed.examples.weights, hashed.bases
        model = predictor.lookup, frozen(weights.matrix()), frozen(weights.intercepts)
        sums = loss_and_gradient(hashed.rows, *by_row, *model, LOSS_CODES[weights.loss], bool(self._plan.task.classes))
        return WorkerResult.of(LossGradient.of_shard(number, sums))

    def _run_pass(
        self,
        step: LinearStep,
        start: LinearParameters,
        predictor: LinearPredictor,
        number: int,
        batches: Iterable[_HashedBatch],
    ) -> WorkerResult:
        """Learn a replica's rows in order, from `start`. Return its state and its progressive metrics."""
        learner = OnlineLearner(self._settings, start)
        results = []
        for hashed in batches:
            targets = hashed.examples.targets
            margins = learner.learn(hashed.rows, targets, hashed.examples.weights, hashed.bases)
            losses = learner.losses(margins, targets)
            results.append(self._measure(step, predictor, "train", hashed, margins, progressive=losses))
        learner.end_pass()
        learned = learner.weights()
        assert learned.online
        if self._settings.replicas == 1:  # averaging would round
            by_slot = learned.online.lanes.reshape(-1, start.margins * STATE_SIZE)
        else:
            by_slot = weigh_for_averaging(learned.online.lanes).reshape(-1, start.margins * (STATE_SIZE + 1))
        state = WorkerResult.of(
            ReplicaStates.of_shard(number, by_slot, keys=learned.slots),
            ReplicaTotals.of_shard(number, learned.online.totals),
        )
        return combine([*results, state])


def _as_numbers(batch: SampleBatch, feature: NamedColumn) -> Array:
    """Return a column as float64. Text is replaced by its hash, which is enough to tell whether it varies."""
    if feature.kind not in TEXT_KINDS:
        return checked_numbers(batch, feature.name)
    text = as_text(batch.column(feature.name))
    return np.append(hash_levels(text.levels, 0), np.nan)[text.codes]


def _bounds(numbers: Array) -> tuple[float, float]:
    """Return the negated minimum and the maximum, so that both combine as maxima."""
    return -numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
