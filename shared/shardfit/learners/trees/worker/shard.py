"""One shard of a tree learner: its bins, its margins, and where its rows are in the growing trees."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import exact_sum
from shardfit.learners import metrics
from shardfit.learners.examples import Examples, select_examples
from shardfit.learners.interfaces import ShardReader, StoreArrays
from shardfit.learners.label_stats import count_examples, draw_sample
from shardfit.learners.parameters import Link
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.binning.bin_rows import Binned, bin_sparse, bin_table
from shardfit.learners.trees.kernels.partition import Partition
from shardfit.learners.trees.kernels.shard_pointers import NO_TIMES, GradientPairs, HistogramInput
from shardfit.learners.trees.model.features import table_features
from shardfit.learners.trees.sampling import draw_rows
from shardfit.learners.trees.steps import Binning, Leaves, Scales, TreeBatch, TreeStep
from shardfit.messages.sparse import FEATURES, SparseColumn
from shardfit.stats.results import ExactSum, MetricSums, WorkerResult


class TreeShard(ABC):
    """Trees learn from the rows that they draw. The others, and validation rows, only follow the splits."""

    binning: Binning
    planting: TreeBatch
    _link: Link
    _odds: Array | None = None  # of how often a tree draws a row; without them, once
    _keeps_row_major = False
    _margins: Array  # float64[margins, rows]
    _times: Array  # uint8[trees, rows]
    _learning: Partition | None
    _following: Partition | None
    _source: HistogramInput | None
    _derived: tuple[GradientPairs, dict[str, ExactSum]] | None

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        self.role = shard.role
        self._plan, self._range, self._read, self._keep = plan, shard, read, keep
        examples = select_examples(read(plan.example_columns), plan, shard.role)
        narrowest = np.min_scalar_type(len(plan.task.classes)) if plan.task.classes else np.float64
        self._stored = replace(examples, targets=examples.targets.astype(narrowest))
        self._count, self._weight = len(examples.targets), exact_sum(examples.weights)
        self._binned: Binned | None = None
        self.rewind()

    @property
    def _examples(self) -> Examples:
        return replace(self._stored, targets=self._stored.targets.astype(np.float64, copy=False))

    def apply(self, step: TreeStep) -> None:
        if step.binning:
            self.binning = step.binning
            self._binned = self._binned or self._bin_rows()
            self._begin()
        for partition in (self._learning, self._following):
            if partition and self._binned and step.splits:
                partition.split(step.splits, self._binned, self.binning.layout)
        if step.leaves:
            self._add_leaves(step.leaves)
        if step.planting:
            self._plant(step.planting)
        if step.scales:
            self._scales, self._derived, self._source = step.scales, None, None

    def rewind(self) -> None:
        """The job chooses the same bins again, so they stay."""
        self._learning = self._following = None
        self._scales = Scales(gradient=0, hessian=0)
        self._derived = self._source = None

    def survey(self, sample_rate: float) -> WorkerResult:
        plan, tally = self._plan, count_examples(self._examples, self._plan)
        if self.role == "validation":
            return WorkerResult(validation=tally)
        drawn = draw_sample(plan, self._row_ids(), sample_rate)
        columns = [*plan.columns_with([one.column for one in table_features(plan.task)]), *plan.example_columns]
        targets = self._examples.targets
        highest = {"label": np.array([-targets.min(), targets.max()])} if len(targets) else {}
        return WorkerResult(train=tally, highest=highest, sample=self._read(columns, drawn) if len(drawn) else None)

    def gauge(self) -> WorkerResult:
        """When trees begin: the size of the gradients, and the metrics that every iteration reports."""
        if self.role == "validation":
            return self.measure()
        return WorkerResult(train=MetricSums(rows=self._count, weight=self._weight, errors=self._derive_once()[1]))

    def source(self) -> HistogramInput:
        assert self._binned
        assert self._learning
        self._source = self._source or HistogramInput(self._binned, self._cells, self._terms(), self._learning)
        return self._source

    @abstractmethod
    def measure(self) -> WorkerResult:
        """The sums behind every metric."""

    @abstractmethod
    def _begin(self) -> None:
        """Set the margins as they are before any tree."""

    @abstractmethod
    def _derive(self) -> tuple[GradientPairs, dict[str, ExactSum]]: ...

    @abstractmethod
    def _add_leaves(self, leaves: Leaves) -> None: ...

    def _terms(self) -> GradientPairs:
        return self._derive_once()[0]

    def _derive_once(self) -> tuple[GradientPairs, dict[str, ExactSum]]:
        """On demand, so that replaying old steps skips it."""
        self._derived = self._derived or self._derive()
        return self._derived

    def _tally(self, margins: Array, rows: Array | slice = slice(None), **losses: Array) -> MetricSums:
        targets, weights = self._examples.targets[rows], self._stored.weights[rows]
        total = self.binning.total_weights[self.role]
        gauge = metrics.MetricEvaluator.of(self._plan, self.role, self._link, self.binning.mean_label, total)
        return gauge.measure(margins, targets, weights, losses)

    def _row_ids(self) -> Array:
        return np.arange(self._range.start, self._range.stop)[self._stored.kept]

    def _plant(self, planting: TreeBatch) -> None:
        self.planting, self._times = planting, NO_TIMES
        self._learning = self._following = self._source = None
        if self.role == "train" and self._odds is not None:
            trees, row_ids = range(planting.first_tree, planting.first_tree + planting.trees), self._row_ids()
            self._times = np.stack([draw_rows(self._plan.params["seed"], tree, row_ids, self._odds) for tree in trees])
            self._learning = Partition([np.flatnonzero(times > 0) for times in self._times])
            self._following = Partition([np.flatnonzero(times == 0) for times in self._times])
        else:
            whole = Partition([np.arange(self._count, dtype=np.uint32)] * planting.trees)
            self._learning, self._following = (whole, None) if self.role == "train" else (None, whole)

    def _bin_rows(self) -> Binned:
        table, kept = table_features(self._plan.task), self._stored.kept
        features = [table[source] for source in self.binning.sources] if table else []
        rows = self._read(self._plan.columns_with([feature.column for feature in features]))
        if isinstance(sparse := rows.columns.get(FEATURES), SparseColumn):
            binned = bin_sparse(sparse.take(kept), self.binning)
        else:
            binned = bin_table(rows, kept, self._count, features, self.binning)
        row_major = (
            binned.columns.T.flatten() if self._keeps_row_major and self.role == "train" else np.empty(0, np.uint8)
        )
        self._cells, *arrays = self._keep([row_major, *binned])
        return Binned(*arrays)
