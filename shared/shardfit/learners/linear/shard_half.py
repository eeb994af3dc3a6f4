"""The shard half of the linear learner. A shard keeps its rows hashed, and no state of the model."""

from collections.abc import Iterable, Iterator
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
    """At most `shard_rows` rows. A replica has several."""

    span: range
    examples: Examples
    rows: HashedRows
    bases: Array


class LinearShard:
    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        self.range = shard
        self._plan, self._read, self._keep = plan, read, keep
        starts = range(shard.start, shard.stop, plan.params["shard_rows"])
        self._spans = [range(start, min(start + starts.step, shard.stop)) for start in starts]
        self._batches: list[_HashedBatch] = []

    def apply(self, step: LinearStep) -> None:
        pass

    def rewind(self) -> None:
        pass

    def survey(self, number: int) -> WorkerResult:
        plan, results = self._plan, []
        features = plan.task.features if plan.task.is_table and self.range.role == "train" else []
        sums = np.zeros((len(features), 3))
        for span in self._spans:
            batch = self._read([*plan.example_columns, *(feature.name for feature in features)], span)
            examples = select_examples(batch, plan, self.range.role, MAX_VALUE)
            results.append(in_role(self.range.role, count_examples(examples, plan)))
            batch, bounds = batch.take(examples.kept), [_bounds(examples.targets)]
            for feature, own in zip(features, sums, strict=True):
                present = ~np.isnan(numbers := _as_numbers(batch, feature))
                numbers, weights = numbers[present], examples.weights[present]
                own += (weights * numbers).sum(), weights.sum(), batch.count - len(numbers)
                bounds.append(_bounds(numbers))
            if self.range.role == "train":
                results[-1].add(ColumnBounds(values=np.ravel(bounds)))
        if features:
            results.append(WorkerResult.of(ColumnSums.of_shard(number, sums)))
        return combine(results)

    def batches(self, hasher: FeatureHasher) -> Iterator[_HashedBatch]:
        """A job has one coding, so each is hashed once."""
        yield from self._batches[:]
        if unread := self._spans[len(self._batches) :]:
            with ThreadPoolExecutor(1) as reader:  # which fetches the next while the caller learns this one
                for hashed in reader.map(partial(self._hash, hasher), unread):
                    self._batches.append(hashed)
                    yield hashed

    def find_slot_names(self, hasher: FeatureHasher, slots: Array) -> dict[int, str]:
        batches = ((hashed.rows, partial(self._reread, hasher, hashed)) for hashed in self.batches(hasher))
        return find_names(hasher, batches, slots)

    def _hash(self, hasher: FeatureHasher, span: range) -> _HashedBatch:
        plan = self._plan
        bases = [BASE] if plan.task.features[0].kind == "hashed" else []
        batch = self._read([*plan.example_columns, *self._columns(hasher), *bases], span)
        examples = select_examples(batch, plan, self.range.role)
        batch = batch.take(examples.kept)
        rows = hasher.hash(batch)
        rows = HashedRows._make((*self._keep(rows[:5]), *rows[5:]))
        examples = replace(examples, targets=frozen(examples.targets), weights=frozen(examples.weights))
        return _HashedBatch(span, examples, rows, frozen(read_bases(batch, plan.task)))

    def _reread(self, hasher: FeatureHasher, hashed: _HashedBatch, rows: Array) -> SampleBatch:
        row_ids = np.arange(hashed.span.start, hashed.span.stop)[hashed.examples.kept][rows]
        return self._read(self._columns(hasher), row_ids, names=True)

    def _columns(self, hasher: FeatureHasher) -> list[str]:
        return [column.name for column in hasher.coding.columns] if self._plan.task.is_table else [FEATURES]


class LinearShardHalf:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._settings = plan, LinearSettings(**plan.params)
        self._numbers = {shard.start: number for number, shard in enumerate(plan.shards) if shard.role == "train"}

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> LinearShard:
        return LinearShard(self._plan, shard, read, keep)

    def statistics(self, step: LinearStep, shards: Iterable[LinearShard]) -> WorkerResult:
        if step.weights is None:
            return combine([shard.survey(self._numbers.get(shard.range.start, 0)) for shard in shards])
        weights, result = step.weights, WorkerResult()
        hasher, predictor = FeatureHasher(weights.coding, self._plan.task), LinearPredictor(weights, self._plan.task)
        named = list(weights.named_slots)
        for shard in shards:
            own = []
            role = shard.range.role
            if step.asks != "moments" if role == "validation" else step.asks == "finish" and not weights.online:
                for hashed in shard.batches(hasher):
                    own.append(
                        self._measure(step, predictor, role, hashed, predictor.margins_of(hashed.rows, hashed.bases))
                    )
            if role == "train" and step.asks == "finish":
                found = shard.find_slot_names(hasher, np.setdiff1d(weights.largest_slots(), named).astype(np.int64))
                first_seen = {str(slot): SlotName(row=shard.range.start, name=name) for slot, name in found.items()}
                named += found  # shards come in order, so later ones need not look for these
                own.append(WorkerResult.of(SlotNames(by_slot=first_seen)))
            elif role == "train":
                own = [self._learn(step, weights, predictor, shard, hasher)]
            result = combine([result, *own])
        return result

    def _measure(
        self,
        step: LinearStep,
        predictor: LinearPredictor,
        role: str,
        hashed: _HashedBatch,
        margins: Array,
        **more: Array,
    ) -> WorkerResult:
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
        number, asks = self._numbers[shard.range.start], step.asks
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
        learner, results = OnlineLearner(self._settings, start), []
        for hashed in batches:
            margins = learner.learn(
                hashed.rows, targets := hashed.examples.targets, hashed.examples.weights, hashed.bases
            )
            losses = learner.losses(margins, targets)
            results.append(self._measure(step, predictor, "train", hashed, margins, progressive=losses))
        learner.end_pass()
        learned = learner.weights()
        assert learned.online
        alone = self._settings.replicas == 1  # averaging would round
        lanes = learned.online.lanes if alone else weigh_for_averaging(learned.online.lanes)
        by_slot = lanes.reshape(-1, start.margins * (STATE_SIZE + (not alone)))
        state = WorkerResult.of(
            ReplicaStates.of_shard(number, by_slot, keys=learned.slots),
            ReplicaTotals.of_shard(number, learned.online.totals),
        )
        return combine([*results, state])


def _as_numbers(batch: SampleBatch, feature: NamedColumn) -> Array:
    """Text stands as its hash, which is enough to tell whether it varies."""
    if feature.kind not in TEXT_KINDS:
        return checked_numbers(batch, feature.name)
    text = as_text(batch.column(feature.name))
    return np.append(hash_levels(text.levels, 0), np.nan)[text.codes]


def _bounds(numbers: Array) -> tuple[float, float]:
    """Both as maxima."""
    return -numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
