"""One shard of a tree learner: its bins, its margins, and where its rows are in the growing trees."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners import metrics
from shardfit.learners.examples import Examples, select_examples
from shardfit.learners.interfaces import ShardReader, StoreArrays
from shardfit.learners.label_stats import count_examples, draw_sample
from shardfit.learners.parameters import Link
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.binning.bin_rows import BinnedRows, bin_sparse, bin_table
from shardfit.learners.trees.kernels.partition import Partition
from shardfit.learners.trees.kernels.shard_pointers import NO_SAMPLE_COUNTS, GradientPairs, HistogramInput
from shardfit.learners.trees.model.features import table_features
from shardfit.learners.trees.sampling import draw_rows
from shardfit.learners.trees.statistics import LabelRange
from shardfit.learners.trees.steps import Binning, Leaves, Scales, TreeBatch, TreeStep
from shardfit.messages.sparse import FEATURES, SparseColumn
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import ExactSum, MetricSums, WorkerResult


class TreeShard(ABC):
    """One shard's state.

    Trees learn from the rows that they draw; the others, and validation rows, only follow the splits.
    """

    binning: Binning
    tree_batch: TreeBatch
    _link: Link
    _sample_count_cdf: Array | None = None  # of how often a tree draws a row; if None, once
    _keeps_row_major = False  # a second copy of the bins, for `build_dense_histograms`
    _margins: Array  # float64[margins, rows]
    _sample_counts: Array  # uint8[trees, rows]
    _in_bag: Partition | None  # the rows that the trees learn from
    _out_of_bag: Partition | None  # the rows that only follow the splits
    _histogram_input: HistogramInput | None
    _gradients_and_sums: tuple[GradientPairs, dict[str, ExactSum]] | None

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        self.role = shard.role
        self._plan = plan
        self._range = shard
        self._read = read
        self._keep = keep
        examples = select_examples(read(plan.example_columns), plan, shard.role)
        narrowest = np.min_scalar_type(len(plan.task.classes)) if plan.task.classes else np.float64
        self._compact_examples = replace(examples, targets=examples.targets.astype(narrowest))
        self._n_rows = len(examples.targets)
        self._weight = exact_sum(examples.weights)
        self._binned: BinnedRows | None = None
        self.rewind()

    @property
    def _examples(self) -> Examples:
        """The labels and weights, with the labels as float64. Classes are kept in a narrower type to save memory."""
        return replace(self._compact_examples, targets=self._compact_examples.targets.astype(np.float64, copy=False))

    def apply(self, step: TreeStep) -> None:
        """Bring the shard up to date with a step. Gradients and histograms are computed only when asked for."""
        if step.binning:
            self.binning = step.binning
            self._binned = self._binned or self._bin_rows()
            self._reset_margins()
        for partition in (self._in_bag, self._out_of_bag):
            if partition and self._binned and step.splits:
                partition.split(step.splits, self._binned, self.binning.layout)
        if step.leaves:
            self._add_leaves(step.leaves)
        if step.tree_batch:
            self._start_trees(step.tree_batch)
        if step.scales:
            self._scales = step.scales
            self._gradients_and_sums = None
            self._histogram_input = None

    def rewind(self) -> None:
        """Forget the steps so far. The job chooses the same bins again, so the binned rows stay."""
        self._in_bag = self._out_of_bag = None
        self._scales = Scales(gradient=0, hessian=0)
        self._gradients_and_sums = self._histogram_input = None

    def survey(self, sample_rate: float) -> WorkerResult:
        """Answer the first step: count the labels, and send a share of the training rows to choose bins from."""
        plan = self._plan
        counts = count_examples(self._examples, plan)
        if self.role == "validation":
            return WorkerResult(validation=counts)
        drawn = draw_sample(plan, self._row_ids(), sample_rate)
        columns = [*plan.columns_with([one.column for one in table_features(plan.task)]), *plan.example_columns]
        result = WorkerResult(train=counts, sample=self._read(columns, drawn) if len(drawn) else None)
        targets = self._examples.targets
        if len(targets):
            result.add(LabelRange(values=np.array([-targets.min(), targets.max()])))
        return result

    def gradient_stats(self) -> WorkerResult:
        """Return what is sent when trees begin: the gradients' size, and the metrics that every iteration reports."""
        if self.role == "validation":
            return self.measure()
        return WorkerResult(
            train=MetricSums(rows=self._n_rows, weight=self._weight, errors=self._cached_gradients()[1])
        )

    def histogram_input(self) -> HistogramInput:
        """Return the bins, gradients and partition from which the current trees' histograms are built."""
        assert self._binned
        assert self._in_bag
        self._histogram_input = self._histogram_input or HistogramInput(
            self._binned, self._row_major, self._gradient_pairs(), self._in_bag
        )
        return self._histogram_input

    @abstractmethod
    def measure(self) -> WorkerResult:
        """Return the sums behind every metric, at the current margins."""

    @abstractmethod
    def _reset_margins(self) -> None:
        """Set the margins as they are before any tree."""

    @abstractmethod
    def _compute_gradients(self) -> tuple[GradientPairs, dict[str, ExactSum]]:
        """Return the rows' fixed-point gradients for the current trees, and the sums that `gradient_stats` sends."""

    @abstractmethod
    def _add_leaves(self, leaves: Leaves) -> None:
        """Add the finished trees' leaf values to the margins of the rows in them."""

    def _gradient_pairs(self) -> GradientPairs:
        return self._cached_gradients()[0]

    def _cached_gradients(self) -> tuple[GradientPairs, dict[str, ExactSum]]:
        """Compute the gradients on first use, so that replaying old steps skips them."""
        self._gradients_and_sums = self._gradients_and_sums or self._compute_gradients()
        return self._gradients_and_sums

    def _metric_sums(self, margins: Array, rows: Array | slice = slice(None), **losses: Array) -> MetricSums:
        """Return the metric sums of some rows, given their margins, which are float64[margins, those rows]."""
        targets, weights = self._examples.targets[rows], self._compact_examples.weights[rows]
        total = self.binning.total_weights[self.role]
        evaluator = metrics.MetricEvaluator.of(self._plan, self.role, self._link, self.binning.mean_label, total)
        return evaluator.measure(margins, targets, weights, losses)

    def _row_ids(self) -> Array:
        return np.arange(self._range.start, self._range.stop)[self._compact_examples.kept]

    def _start_trees(self, tree_batch: TreeBatch) -> None:
        """Draw each new tree's rows, and put every row in its root."""
        self.tree_batch = tree_batch
        self._sample_counts = NO_SAMPLE_COUNTS
        self._in_bag = self._out_of_bag = self._histogram_input = None
        if self.role == "train" and self._sample_count_cdf is not None:
            seed = self._plan.params["seed"]
            trees = range(tree_batch.first_tree, tree_batch.first_tree + tree_batch.trees)
            row_ids = self._row_ids()
            self._sample_counts = np.stack([draw_rows(seed, tree, row_ids, self._sample_count_cdf) for tree in trees])
            self._in_bag = Partition([np.flatnonzero(counts > 0) for counts in self._sample_counts])
            self._out_of_bag = Partition([np.flatnonzero(counts == 0) for counts in self._sample_counts])
            return
        all_rows = Partition([np.arange(self._n_rows, dtype=np.uint32)] * tree_batch.trees)
        if self.role == "train":
            self._in_bag = all_rows
        else:
            self._out_of_bag = all_rows

    def _bin_rows(self) -> BinnedRows:
        """Read the features and bin them. The worker may keep the arrays on disk."""
        table = table_features(self._plan.task)
        kept = self._compact_examples.kept
        features = [table[index] for index in self.binning.feature_indices] if table else []
        rows = self._read(self._plan.columns_with([feature.column for feature in features]))
        sparse = rows.columns.get(FEATURES)
        if isinstance(sparse, SparseColumn):
            binned = bin_sparse(sparse.take(kept), self.binning)
        else:
            binned = bin_table(rows, kept, self._n_rows, features, self.binning)
        row_major = (
            binned.columns.T.flatten() if self._keeps_row_major and self.role == "train" else np.empty(0, np.uint8)
        )
        self._row_major, *arrays = self._keep([row_major, *binned])
        return BinnedRows(*arrays)
