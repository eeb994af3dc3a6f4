"""One shard of a tree learner: its bins, its margins, and where its rows are in the growing trees."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.examples import Examples, read_examples, select_examples
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.label_stats import count_examples, draw_sample
from shardfit.learners.metrics.evaluator import MetricEvaluator
from shardfit.learners.parameters import Link
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.binning.bin_rows import BinnedRows, bin_sparse, bin_table, copy_to_row_major
from shardfit.learners.trees.model.features import table_features
from shardfit.learners.trees.sampling import draw_rows
from shardfit.learners.trees.statistics import LabelRange
from shardfit.learners.trees.steps import Binning, Scales, TreeBatch, TreeStep
from shardfit.learners.trees.worker.queries import fit_to_queries
from shardfit.messages.sparse import FEATURES, SparseColumn
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import WorkerResult


class TreeShard(ABC):
    """What a shard holds in both boosting and forests."""

    binning: Binning
    tree_batch: TreeBatch
    _link: Link
    _keeps_row_major = False  # a second copy of the bins, for `build_dense_histograms`
    _binned: BinnedRows
    _margins: Array  # float64[margins, rows]

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> None:
        self.role = shard.role
        self._plan = plan
        self._memo = memo
        self._memo_place = shard.start
        if plan.task.ranking:
            shard, read = fit_to_queries(plan, shard, read, plan.task.ranking.group.name)
        self._range = shard
        self._read = read
        self._keep = keep
        examples = select_examples(read(plan.example_columns), plan, shard.role)
        narrowest = np.min_scalar_type(len(plan.task.classes)) if plan.task.classes else np.float64
        self._compact_examples = replace(examples, targets=examples.targets.astype(narrowest))
        self._n_rows = len(examples.targets)
        self._weight = exact_sum(examples.weights)
        self._has_bins = False
        self.rewind()

    @property
    def binned(self) -> BinnedRows:
        """The examples' bins, once a step has brought a `Binning`."""
        return self._binned

    @property
    def _examples(self) -> Examples:
        """The labels and weights, with the labels as float64. Classes are kept in a narrower type to save memory."""
        return replace(self._compact_examples, targets=self._compact_examples.targets.astype(np.float64, copy=False))

    def apply(self, step: TreeStep) -> None:
        """Bring the shard up to date with a step. Gradients and histograms are computed only when asked for."""
        if step.binning:
            self.binning = step.binning
            if not self._has_bins:
                self._binned, self._has_bins = self._bin_rows(), True
            self._reset_margins()
        self._follow_trees(step)
        if step.tree_batch:
            self.tree_batch = step.tree_batch
            self._start_trees()
        if step.scales:
            self._scales = step.scales
            self._forget_rounding()

    def rewind(self) -> None:
        """Forget the steps so far. The job chooses the same bins again, so the binned rows stay."""
        self._scales = Scales(gradient=0, hessian=0)
        self._forget_rounding()

    def survey(self, sample_rate: float) -> WorkerResult:
        """Answer the first step: count the labels, and send a share of the training rows to choose bins from."""
        plan = self._plan
        counts = count_examples(self._examples, plan)
        if self.role == "validation":
            return WorkerResult(validation=counts)
        row_ids = self._row_ids()
        if plan.shares_bins:  # the held-out rows too, so that every run chooses the same bins
            labelled = self._read(plan.example_columns)
            row_ids = labelled.row_ids[read_examples(labelled, plan.task, plan.weight).kept]
        drawn = draw_sample(plan, row_ids, sample_rate)
        columns = [*plan.columns_with([one.column for one in table_features(plan.task)]), *plan.example_columns]
        columns = list(dict.fromkeys(columns))
        result = WorkerResult(train=counts, sample=self._read(columns, drawn) if len(drawn) else None)
        targets = self._examples.targets
        if len(targets):
            result.add(LabelRange(values=np.array([-targets.min(), targets.max()])))
        return result

    @abstractmethod
    def gradient_stats(self) -> WorkerResult:
        """Return what is sent when trees begin: the gradients' sizes, and the metrics that every iteration reports."""

    @abstractmethod
    def measure(self) -> WorkerResult:
        """Return the sums behind every metric, at the current margins."""

    @abstractmethod
    def _reset_margins(self) -> None:
        """Set the margins as they are before any tree."""

    @abstractmethod
    def _follow_trees(self, step: TreeStep) -> None:
        """Take in the step's splits, and add its leaves' values to the margins of the rows in them."""

    @abstractmethod
    def _start_trees(self) -> None:
        """Begin the trees of `tree_batch`."""

    @abstractmethod
    def _forget_rounding(self) -> None:
        """Drop whatever was computed at the earlier scales."""

    def _evaluator(self) -> MetricEvaluator:
        total = self.binning.total_weights[self.role]
        return MetricEvaluator.of(self._plan, self.role, self._link, self.binning.mean_label, total)

    def _draw_rows(self, sample_count_cdf: Array) -> Array:
        """Return uint8[trees, rows]: how often each of the current trees draws each row."""
        seed, row_ids = self._plan.params["seed"], self._row_ids()
        trees = range(self.tree_batch.first_tree, self.tree_batch.first_tree + self.tree_batch.trees)
        return np.stack([draw_rows(seed, tree, row_ids, sample_count_cdf) for tree in trees])

    def _row_ids(self) -> Array:
        return np.arange(self._range.start, self._range.stop)[self._compact_examples.kept]

    def _bin_rows(self) -> BinnedRows:
        """Return the examples' bins. The worker may keep the arrays on disk."""
        kept = self._compact_examples.kept
        if self._plan.shares_bins:
            version = self._range.stop, self.binning.fingerprint
            binned = self._memo.get(self._memo_place, version, self._bin_all_rows).take(kept)
        else:
            binned = self._read_bins(kept, self._n_rows)
        has_copy = self._keeps_row_major and self.role == "train"
        row_major = copy_to_row_major(binned.columns) if has_copy else binned.row_major
        return BinnedRows(*self._keep([binned.columns, binned.starts, binned.entries, row_major]))

    def _bin_all_rows(self) -> BinnedRows:
        binned = self._read_bins(slice(None), self._range.stop - self._range.start)
        return BinnedRows(*self._keep([binned.columns, binned.starts, binned.entries]))

    def _read_bins(self, kept: Array | slice, n_rows: int) -> BinnedRows:
        """Read the features, and bin the `n_rows` rows that `kept` selects."""
        table = self.binning.table_features(self._plan.task)
        features = [table[index] for index in self.binning.feature_indices] if table else []
        rows = self._read(self._plan.columns_with([*(feature.column for feature in features), *self.binning.terms]))
        sparse = rows.columns.get(FEATURES)
        if isinstance(sparse, SparseColumn):
            return bin_sparse(sparse.take(kept), self.binning)
        return bin_table(rows, kept, n_rows, features, self.binning)
