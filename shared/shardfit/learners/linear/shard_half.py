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
from shardfit.learners.linear.features.terms import Hashed
from shardfit.learners.linear.lbfgs.gradients import differentiate, find_moments
from shardfit.learners.linear.losses import LOSS_CODES
from shardfit.learners.linear.model.predictor import LinearPredictor
from shardfit.learners.linear.model.weights import LANES, Weights
from shardfit.learners.linear.online.learner import OnlineLearner, weigh
from shardfit.learners.linear.settings import LinearSettings
from shardfit.learners.linear.steps import (
    ColumnBounds,
    ColumnSums,
    LinearStep,
    LossGradient,
    ReplicaLanes,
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
class _Piece:
    """At most `shard_rows` rows. A replica has several."""

    span: range
    examples: Examples
    rows: Hashed
    bases: Array


class LinearShard:
    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        self.range = shard
        self._plan, self._read, self._keep = plan, read, keep
        starts = range(shard.start, shard.stop, plan.params["shard_rows"])
        self._spans = [range(start, min(start + starts.step, shard.stop)) for start in starts]
        self._pieces: list[_Piece] = []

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

    def pieces(self, coder: FeatureHasher) -> Iterator[_Piece]:
        """A job has one coding, so each is hashed once."""
        yield from self._pieces[:]
        if unread := self._spans[len(self._pieces) :]:
            with ThreadPoolExecutor(1) as reader:  # which fetches the next while the caller learns this one
                for piece in reader.map(partial(self._hash, coder), unread):
                    self._pieces.append(piece)
                    yield piece

    def name(self, coder: FeatureHasher, slots: Array) -> dict[int, str]:
        batches = ((piece.rows, partial(self._reread, coder, piece)) for piece in self.pieces(coder))
        return find_names(coder, batches, slots)

    def _hash(self, coder: FeatureHasher, span: range) -> _Piece:
        plan = self._plan
        bases = [BASE] if plan.task.features[0].kind == "hashed" else []
        batch = self._read([*plan.example_columns, *self._columns(coder), *bases], span)
        examples = select_examples(batch, plan, self.range.role)
        batch = batch.take(examples.kept)
        rows = coder.hash(batch)
        rows = Hashed._make((*self._keep(rows[:5]), *rows[5:]))
        examples = replace(examples, targets=frozen(examples.targets), weights=frozen(examples.weights))
        return _Piece(span, examples, rows, frozen(read_bases(batch, plan.task)))

    def _reread(self, coder: FeatureHasher, piece: _Piece, rows: Array) -> SampleBatch:
        row_ids = np.arange(piece.span.start, piece.span.stop)[piece.examples.kept][rows]
        return self._read(self._columns(coder), row_ids, names=True)

    def _columns(self, coder: FeatureHasher) -> list[str]:
        return [column.name for column in coder.coding.columns] if self._plan.task.is_table else [FEATURES]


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
        coder, predictor = FeatureHasher(weights.coding, self._plan.task), LinearPredictor(weights, self._plan.task)
        named = list(weights.named_slots)
        for shard in shards:
            own = []
            role = shard.range.role
            if step.asks != "moments" if role == "validation" else step.asks == "finish" and not weights.online:
                for piece in shard.pieces(coder):
                    own.append(
                        self._measure(step, predictor, role, piece, predictor.margins_of(piece.rows, piece.bases))
                    )
            if role == "train" and step.asks == "finish":
                found = shard.name(coder, np.setdiff1d(weights.largest_slots(), named).astype(np.int64))
                sightings = {str(slot): SlotName(row=shard.range.start, name=name) for slot, name in found.items()}
                named += found  # shards come in order, so later ones need not look for these
                own.append(WorkerResult.of(SlotNames(by_slot=sightings)))
            elif role == "train":
                own = [self._learn(step, weights, predictor, shard, coder)]
            result = combine([result, *own])
        return result

    def _measure(
        self, step: LinearStep, predictor: LinearPredictor, role: str, piece: _Piece, margins: Array, **more: Array
    ) -> WorkerResult:
        assert step.labels
        examples = piece.examples
        losses = {
            name: one * examples.weights for name, one in (predictor.losses(margins, examples.targets) | more).items()
        }
        gauge = metrics.MetricEvaluator.of(
            self._plan, role, predictor.link, step.labels.mean, step.labels.total_weights[role]
        )
        return in_role(role, gauge.measure(margins, examples.targets, examples.weights, losses))

    def _learn(
        self, step: LinearStep, weights: Weights, predictor: LinearPredictor, shard: LinearShard, coder: FeatureHasher
    ) -> WorkerResult:
        number, asks = self._numbers[shard.range.start], step.asks
        if asks == "pass":
            return self._run_pass(step, weights, predictor, number, shard.pieces(coder))
        (piece,) = shard.pieces(coder)
        if asks == "moments":
            slots, sums = find_moments(piece.rows, piece.examples.weights)
            return WorkerResult.of(SlotMoments.of_shard(number, sums, keys=slots))
        by_row = piece.examples.targets, piece.examples.weights, piece.bases
        model = predictor.lookup, frozen(weights.matrix()), frozen(weights.intercepts)
        sums = differentiate(piece.rows, *by_row, *model, LOSS_CODES[weights.loss], bool(self._plan.task.classes))
        return WorkerResult.of(LossGradient.of_shard(number, sums))

    def _run_pass(
        self, step: LinearStep, start: Weights, predictor: LinearPredictor, number: int, pieces: Iterable[_Piece]
    ) -> WorkerResult:
        learner, results = OnlineLearner(self._settings, start), []
        for piece in pieces:
            margins = learner.learn(piece.rows, targets := piece.examples.targets, piece.examples.weights, piece.bases)
            losses = learner.losses(margins, targets)
            results.append(self._measure(step, predictor, "train", piece, margins, progressive=losses))
        learner.end_pass()
        learned = learner.weights()
        assert learned.online
        alone = self._settings.replicas == 1  # averaging would round
        lanes = learned.online.lanes if alone else weigh(learned.online.lanes)
        by_slot = lanes.reshape(-1, start.margins * (LANES + (not alone)))
        state = WorkerResult.of(
            ReplicaLanes.of_shard(number, by_slot, keys=learned.slots),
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
