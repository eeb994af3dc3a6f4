"""The shard half of the linear learner. A shard keeps its rows hashed, and no state of the model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.threads import in_parallel
from shardfit.learners.examples import Examples, check_labels, select_examples
from shardfit.learners.features import MAX_VALUE, checked_numbers, read_offsets
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.label_stats import count_examples, in_role
from shardfit.learners.linear.features.category_hash import hash_levels
from shardfit.learners.linear.features.feature_names import FirstTerm, find_first_terms, mark_new_rows, read_names
from shardfit.learners.linear.features.hasher import FeatureHasher
from shardfit.learners.linear.features.terms import HashedRows
from shardfit.learners.linear.lbfgs.gradients import (
    Terms,
    expand_blocks,
    find_moments,
    has_only_features,
    locate_features,
    loss_and_gradient,
)
from shardfit.learners.linear.model.predictor import LinearPredictor
from shardfit.learners.linear.model.weights import LOG_LOSSES, STATE_SIZE, LinearParameters
from shardfit.learners.linear.online.learner import OnlineLearner, weigh_for_averaging
from shardfit.learners.linear.settings import LinearSettings
from shardfit.learners.linear.steps import (
    ColumnBounds,
    ColumnSums,
    CrossedNamespaces,
    LinearStep,
    LossGradient,
    ReplicaStates,
    ReplicaTotals,
    SlotMoments,
    SlotName,
    SlotNames,
)
from shardfit.learners.metrics.evaluator import MetricEvaluator
from shardfit.learners.plan import Plan, ShardRange
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.models import NamedColumn
from shardfit.messages.rows import SampleBatch, as_text
from shardfit.messages.sparse import BASE, FEATURES
from shardfit.stats.results import WorkerResult, combine

_CELL_NANOSECONDS = 5


@dataclass(frozen=True)
class _HashedBatch:
    """At most `shard_rows` hashed rows. A shard has one, or several if it is an online solver's replica."""

    span: range
    examples: Examples
    rows: HashedRows
    bases: Array

    def take(self, chosen: Array) -> "_HashedBatch":
        return _HashedBatch(self.span, self.examples.take(chosen), self.rows.take(chosen), self.bases[chosen])


def _read_ahead(read: Callable[[range], _HashedBatch], spans: Sequence[range]) -> Iterator[_HashedBatch]:
    """Yield the batch of each span, while another thread reads the next."""
    if not spans:
        return
    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(read, spans[0])
        for span in spans[1:]:
            ready, reading = reading, reader.submit(read, span)
            yield ready.result()
        yield reading.result()


class LinearShard:
    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        self.range = shard
        self._plan = plan
        self._read = read
        self._keep = keep
        starts = range(shard.start, shard.stop, plan.params["shard_rows"])
        self._spans = [range(start, min(start + starts.step, shard.stop)) for start in starts]
        self._batches: list[_HashedBatch] = []
        self._terms: Terms | None = None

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
            batch = self._read(list(dict.fromkeys([*plan.example_columns, *(one.name for one in features)])), span)
            examples = select_examples(batch, plan, role, MAX_VALUE)
            if (limits := LOG_LOSSES.get(plan.params["loss"])) is not None:
                check_labels(batch.take(examples.kept), plan.task.label.name, limits, plan.params["loss"])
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
        for hashed in _read_ahead(lambda span: self._kept(self._hash(hasher, span)), self._spans[len(self._batches) :]):
            self._batches.append(hashed)
            yield hashed

    def batches_once(self, hasher: FeatureHasher) -> Iterator[_HashedBatch]:
        """Yield the batches for a job's only pass. Keep just the rows that bring a new slot, to find names in."""
        seen = np.zeros(1 << hasher.coding.bits, np.bool_)
        self._batches = []

        def read(span: range) -> _HashedBatch:
            hashed = self._hash(hasher, span)
            self._batches.append(self._kept(hashed.take(np.flatnonzero(mark_new_rows(hashed.rows, seen)))))
            return hashed

        return _read_ahead(read, self._spans)

    def terms(self, rows: HashedRows, lookup: Array) -> Iterable[Terms]:
        """Return the terms of the shard's only batch, for L-BFGS. Its slots stay the same throughout a job."""
        if not has_only_features(rows):
            return expand_blocks(rows, lookup)
        if self._terms is None:
            terms = locate_features(rows, lookup)
            self._terms = terms._replace(positions=self._keep([terms.positions])[0])
        return [self._terms]

    def find_first_terms(self, hasher: FeatureHasher, slots: Array) -> list[FirstTerm]:
        """Return the first term of each of the slots that occurs in this shard."""
        return find_first_terms((hashed.rows for hashed in self.batches(hasher)), slots)

    def read_names(self, hasher: FeatureHasher, first_terms: list[FirstTerm]) -> SlotNames:
        """Return the names of some of the terms that `find_first_terms` has found."""
        batches = [(hashed.rows, partial(self._reread, hasher, hashed)) for hashed in self._batches]
        names = read_names(hasher, batches, first_terms)
        return SlotNames(by_slot={str(slot): SlotName(row=self.range.start, name=name) for slot, name in names.items()})

    def _hash(self, hasher: FeatureHasher, span: range) -> _HashedBatch:
        plan = self._plan
        bases = [BASE] if plan.task.features[0].kind == "hashed" else []
        batch = self._read(list(dict.fromkeys([*plan.example_columns, *self._columns(hasher), *bases])), span)
        examples = select_examples(batch, plan, self.range.role)
        batch = batch.take(examples.kept)
        examples = replace(examples, targets=frozen(examples.targets), weights=frozen(examples.weights))
        return _HashedBatch(span, examples, hasher.hash(batch), frozen(read_offsets(batch, plan.task)))

    def _kept(self, hashed: _HashedBatch) -> _HashedBatch:
        """Return the batch with its large arrays, the rows' first five, counted against the worker's memory."""
        return replace(hashed, rows=HashedRows._make((*self._keep(hashed.rows[:5]), *hashed.rows[5:])))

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
        self._shard_cost = _estimate_shard_cost(plan)

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> LinearShard:
        return LinearShard(self._plan, shard, read, keep)

    def statistics(self, step: LinearStep, loaders: Sequence[Callable[[], LinearShard]]) -> WorkerResult:
        """Return what the step asks of the shards. Each thread loads and answers one shard at a time."""
        weights = step.weights
        if weights is None:
            return self._add_up(lambda shard: shard.survey(self._numbers.get(shard.range.start, 0)), loaders)[0]
        hasher = FeatureHasher(weights.coding, self._plan.task)
        predictor = LinearPredictor(weights, self._plan.task)
        result, shards = self._add_up(partial(self._answer, step, weights, predictor, hasher), loaders)
        if step.asks == "finish" and (training_shards := [one for one in shards if one.range.role == "train"]):
            result.add(self._name_largest_slots(weights, hasher, training_shards))
        return result

    def _add_up(
        self, answer: Callable[[LinearShard], WorkerResult], loaders: Sequence[Callable[[], LinearShard]]
    ) -> tuple[WorkerResult, list[LinearShard]]:
        """Return the combined answers of the shards, and the shards.

        An answer can be as large as the model, so each is added as soon as it is ready. Their order changes no bit.
        """
        total = WorkerResult()
        lock = Lock()

        def add_answer(load: Callable[[], LinearShard]) -> LinearShard:
            nonlocal total
            shard = load()
            own = answer(shard)
            with lock:
                total = combine([total, own])
            return shard

        shards = in_parallel(add_answer, loaders, self._shard_cost * len(loaders))
        return total, shards

    def _answer(
        self,
        step: LinearStep,
        weights: LinearParameters,
        predictor: LinearPredictor,
        hasher: FeatureHasher,
        shard: LinearShard,
    ) -> WorkerResult:
        """Return what a step with weights asks of one shard, other than names."""
        if shard.range.role == "validation":
            return WorkerResult() if step.asks == "moments" else self._evaluate(step, predictor, shard, hasher)
        if step.asks == "finish":  # an online learner's training metrics come from its last pass
            return WorkerResult() if weights.online else self._evaluate(step, predictor, shard, hasher)
        return self._learn(step, weights, predictor, shard, hasher)

    def _name_largest_slots(
        self, weights: LinearParameters, hasher: FeatureHasher, shards: list[LinearShard]
    ) -> SlotNames:
        """Return names for the largest weights that have none, each from the first shard in which its slot occurs.

        Names are read only once every slot has its shard. Where two features have one hash, the name depends on which
        rows are read together, and that must not depend on which thread was quicker.
        """
        unnamed = np.setdiff1d(weights.largest_slots(), weights.named_slots).astype(np.int64).tolist()
        earliest: dict[int, int] = {}  # by slot: the position of the first shard that is known to have it
        lock = Lock()

        def search(position: int) -> list[FirstTerm]:
            with lock:
                slots = [slot for slot in unnamed if earliest.get(slot, position) >= position]
            first_terms = shards[position].find_first_terms(hasher, np.array(slots, np.int64))
            with lock:
                for first in first_terms:
                    earliest[first.slot] = min(earliest.get(first.slot, position), position)
            return first_terms

        def read(position: int) -> SlotNames:
            own = [first for first in found[position] if earliest[first.slot] == position]
            return shards[position].read_names(hasher, own)

        cost = self._shard_cost * len(shards)
        found = in_parallel(search, range(len(shards)), cost)
        return SlotNames.combine(in_parallel(read, range(len(shards)), cost))

    def _evaluate(
        self, step: LinearStep, predictor: LinearPredictor, shard: LinearShard, hasher: FeatureHasher
    ) -> WorkerResult:
        """Return the shard's metric sums at the step's weights."""
        by_batch = [
            self._measure(step, predictor, shard.range.role, hashed, predictor.margins_of(hashed.rows, hashed.bases))
            for hashed in shard.batches(hasher)
        ]
        return combine(by_batch)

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
        evaluator = MetricEvaluator.of(
            self._plan, role, predictor.link, step.labels.mean, step.labels.total_weights[role]
        )
        evaluator = replace(evaluator, is_brief=step.asks == "gradient")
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
            batches = shard.batches_once if self._settings.passes == 1 else shard.batches
            return self._run_pass(step, weights, predictor, number, batches(hasher))
        (hashed,) = shard.batches(hasher)
        if asks == "moments":
            slots, sums = find_moments(hashed.rows, hashed.examples.weights)
            crossed = CrossedNamespaces.of_rows(hashed.rows.namespaces, hashed.rows.crosses)
            return WorkerResult.of(SlotMoments.of_shard(number, sums, keys=slots), crossed)
        terms = shard.terms(hashed.rows, predictor.lookup)
        sums = loss_and_gradient(terms, hashed.examples, hashed.bases, weights, bool(self._plan.task.classes))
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
            results[-1].add(CrossedNamespaces.of_rows(hashed.rows.namespaces, hashed.rows.crosses))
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


def _estimate_shard_cost(plan: Plan) -> float:
    """Return about how many nanoseconds a round takes for one shard."""
    if plan.params["interactions"]:  # which can give a row any number of terms
        return np.inf
    return plan.held_rows / len(plan.shards) * plan.row_cells * plan.task.margins * _CELL_NANOSECONDS


def _as_numbers(batch: SampleBatch, feature: NamedColumn) -> Array:
    """Return a column as float64. Text is replaced by its hash, which is enough to tell whether it varies."""
    if feature.kind not in TEXT_KINDS:
        return checked_numbers(batch, feature.name)
    text = as_text(batch.column(feature.name))
    return np.append(hash_levels(text.levels, 0), np.nan)[text.codes]


def _bounds(numbers: Array) -> tuple[float, float]:
    """Return the negated minimum and the maximum, so that both combine as maxima."""
    return -numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
