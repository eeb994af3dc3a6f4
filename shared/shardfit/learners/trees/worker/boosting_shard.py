"""One shard in gradient boosting."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from shardfit.compute.arrays import Array, require
from shardfit.learners.examples import check_labels
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.label_stats import in_role
from shardfit.learners.metrics.ranking import sum_queries
from shardfit.learners.model import Model
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.fixed_point import count_sizes, round_in_place
from shardfit.learners.trees.gradient_sampling import draw_sample
from shardfit.learners.trees.kernels.partition import GrowingRows, Partition, split_rows
from shardfit.learners.trees.kernels.quantiles import digit_input, smooth_gradients
from shardfit.learners.trees.kernels.routing import RoutedRows, route_rows
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.model.predictor import TreePredictor
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.statistics import LeafSums
from shardfit.learners.trees.steps import Leaves, Nodes, QuantileQuery, Splits, TreeStep
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.learners.validation.keys import run_starts
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import MetricSums, WorkerResult


class BoostingShard(TreeShard):
    """A shard in boosting. It holds 2 bytes for each dense cell, and for each row 8 bytes plus 28 for each margin.

    It only notes each step's splits. Rows follow them when histograms are asked for, or else once the trees are
    finished, so replaying old steps computes no gradients.
    """

    _keeps_row_major = True

    _splits: list[Splits]  # of the current trees
    _gradient_stats: WorkerResult | None  # set once `_grad_hess` holds the current trees' gradients
    _is_rounded = False  # whether `_grad_hess` has since been overwritten with integers
    _sample: GrowingRows | None  # in gradient-based sampling
    _in_bag: GrowingRows | None  # the rows that the leaves' values come from
    _routed: RoutedRows | None

    def __init__(
        self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo, start: Model | None
    ) -> None:
        super().__init__(plan, shard, read, keep, memo)
        self._settings = BoostingSettings(**plan.params)
        self._loss = self._settings.loss_for(plan.task)
        self._start = start
        self._link = self._loss.link
        if self._loss.label_limits.exclude(self._compact_examples.targets).any():
            label = plan.task.label.name
            check_labels(self._read([label]), label, self._loss.label_limits, self._loss.name)
        if self._compact_examples.queries is not None:
            self._loss = self._loss.for_queries(run_starts(self._compact_examples.queries))

    def measure(self, ranks_exactly: bool = True) -> WorkerResult:
        targets, weights = self._compact_examples.targets, self._compact_examples.weights
        evaluator = (
            self._evaluator() if ranks_exactly else replace(self._evaluator(), ranks_exactly=False, is_brief=True)
        )
        losses = self._loss.row_metrics(self._margins, targets, weights)
        return in_role(self.role, evaluator.measure(self._margins, targets, weights, losses, self._loss.query_starts))

    def gradient_stats(self) -> WorkerResult:
        if self.role == "validation":
            return self.measure(
                self._settings.ranks_every_iteration(self._plan.count_rows("validation"), self._plan.task)
            )
        return (self._gradient_stats or self._compute_gradients()).model_copy()

    def growing_rows(self) -> GrowingRows:
        """Return the rows that the current trees grow on. `follow_splits` moves them to their latest nodes."""
        if not self._scales.sample:
            return self._rows_in_bag()
        if not self._sample:
            seed, first = self._settings.seed, self.tree_batch.first_tree
            self._sample = draw_sample(self._binned, self._floats(), self._short_row_ids, self._scales, seed, first)
        return self._sample

    def follow_splits(self, shards: list[GrowingRows]) -> None:
        """Make the splits that these rows' partitions lack. Other shards' may be among them, to share the calls."""
        for n_made in {rows.partition.n_splits for rows in shards}:
            alike = [rows for rows in shards if rows.partition.n_splits == n_made]
            for splits in self._splits:
                if n_made < len(splits.nodes):
                    split_rows(alike, splits, self.binning.layout, first=n_made)
                n_made = max(n_made - len(splits.nodes), 0)

    def sum_leaves(self, leaves: Nodes) -> LeafSums:
        """Return the sums over all rows of leaves that were grown on a sample."""
        self._sample = None
        return LeafSums.of_arrays(self._route(leaves).sum_gradients(self._floats(), self._scales))

    def quantile_input(self, query: QuantileQuery) -> list[GrowingRows]:
        """Return for each tree the rows whose histograms answer the query."""
        residuals = self._examples.targets - self._margins
        scaled_weights = self._compact_examples.weights * self._scales.factors[0]
        self.follow_splits([rows := self._rows_in_bag()])
        return digit_input(query, rows, residuals, scaled_weights, self._loss.residual_clip)

    @cached_property
    def _short_row_ids(self) -> Array:
        """The rows' ids as uint32, or only the first if they are consecutive."""
        is_consecutive = isinstance(self._compact_examples.kept, slice)
        return (np.array([self._range.start]) if is_consecutive else self._row_ids()).astype(np.uint32)

    def _reset_margins(self) -> None:
        self._margins = np.repeat(np.array(self.binning.base_margins)[:, None], self._n_rows, axis=1)
        self._grad_hess = np.empty((len(self._margins), self._n_rows if self.role == "train" else 0, 2))
        if start := self._start:
            assert isinstance(start.parameters, Ensemble)
            rows = self._read(self._plan.input_columns(start.parameters.inputs(start.task)))
            self._margins[:] = TreePredictor(start.parameters, start.task).sum_trees(
                rows.take(self._compact_examples.kept)
            )
        elif self._compact_examples.offsets is not None:
            self._margins += self._compact_examples.offsets

    def _start_trees(self) -> None:
        require(self.tree_batch.trees == len(self._margins), "each margin needs one tree")
        self._splits = []
        self._gradient_stats = self._routed = None
        self._forget_rounding()

    def _forget_rounding(self) -> None:
        self._sample = self._in_bag = None

    def _follow_trees(self, step: TreeStep) -> None:
        if step.splits:
            self._splits.append(step.splits)
        if step.all_splits:
            self._splits = [step.all_splits]
        if step.saves_margins and self.role == "validation":
            self._best_margins = self._margins.copy()
        if step.leaves:
            self._add_leaves(step.leaves)
        if step.restores_margins and self.role == "validation":
            self._margins = self._best_margins

    def _compute_gradients(self) -> WorkerResult:
        """Fill `_grad_hess` with floats, and return their sizes and the training loss."""
        targets, weights = self._compact_examples.targets, self._compact_examples.weights
        losses = self._loss.compute_gradients(self._margins, targets, weights, self._grad_hess)
        if self._loss.leaf_quantiles:
            for margins, base_margin, own in zip(
                self._margins, self.binning.base_margins, self._grad_hess, strict=True
            ):
                smooth_gradients(margins, targets, base_margin, self._loss.residual_clip, own.reshape(-1))
        self._is_rounded = False
        # The training loss need not be exact within a shard, unless early stopping may make it the job's result.
        terms = losses if self._settings.early_stopping_rounds else losses.sum(keepdims=True)
        errors = {self._loss.metric: exact_sum(terms)}
        if (starts := self._loss.query_starts) is not None:
            errors = sum_queries(self._margins[0], targets, weights, starts, int(self._loss.parameter))
        self._gradient_stats = WorkerResult(train=MetricSums(rows=self._n_rows, weight=self._weight, errors=errors))
        self._gradient_stats.add(count_sizes(self._grad_hess))
        return self._gradient_stats

    def _floats(self) -> Array:
        """Return float64[trees, rows, 2]: the current trees' gradients and hessians."""
        if self._is_rounded or not self._gradient_stats:
            self._in_bag = None  # its integers are about to be overwritten
            self._compute_gradients()
        return self._grad_hess

    def _rows_in_bag(self) -> GrowingRows:
        """Return all rows, or those that uniform sampling draws."""
        if not self._in_bag:
            gradients = GradientPairs(round_in_place(self._floats(), self._scales))
            self._is_rounded = True
            share = self._settings.uniform_share
            if share < 1:
                partition = Partition.of([*map(np.flatnonzero, self._draw_rows(np.array([1 - share])).view(np.bool_))])
            else:
                partition = Partition.of_all(self._n_rows, self.tree_batch.trees)
            self._in_bag = GrowingRows(self._binned, partition, gradients)
        return self._in_bag

    def _route(self, leaves: Nodes) -> RoutedRows:
        splits, trees = Splits.join(self._splits), self.tree_batch.trees
        self._routed = route_rows(self._binned, self.binning.layout, trees, splits, leaves, self._routed)
        return self._routed

    def _add_leaves(self, leaves: Leaves) -> None:
        if self._in_bag and self._settings.uniform_share == 1:
            self.follow_splits([self._in_bag])
            self._in_bag.partition.add_leaves(leaves.nodes, leaves.trees, leaves.values, self._margins)
        else:
            self._route(leaves).add_leaves(leaves.values[:, 0], self._margins)
