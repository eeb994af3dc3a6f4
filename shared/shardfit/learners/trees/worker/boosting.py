"""The shard half of gradient boosting."""

import math
from functools import cached_property

import numpy as np

from shardfit.compute.arrays import require
from shardfit.compute.threads import in_parallel
from shardfit.learners.examples import refuse_negative_labels
from shardfit.learners.interfaces import ShardReader, StoreArrays
from shardfit.learners.label_stats import in_role
from shardfit.learners.model import Model, read_start
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.fixed_point import quantize_gradients
from shardfit.learners.trees.kernels.quantiles import DIGIT_LAYOUT, digit_input, smooth_gradients
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs, HistogramInput
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.model.predictor import TreePredictor
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Leaves, QuantileQuery, TreeBatch, TreeStep
from shardfit.learners.trees.worker.build_histograms import build_histograms
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.learners.trees.worker.shard_half import TreeShardHalf
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import ExactSum, WorkerResult


class BoostingShard(TreeShard):
    """A shard in boosting. It holds 2 bytes for each dense cell, and for each row 8 bytes plus 28 for each margin."""

    _keeps_row_major = True

    def __init__(
        self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays, start: Model | None
    ) -> None:
        super().__init__(plan, shard, read, keep)
        settings = BoostingSettings(**plan.params)
        self._loss = settings.loss_for(plan.task)
        self._start = start
        self._link = self._loss.link
        self._sample_count_cdf = np.array([1 - settings.subsample]) if settings.subsample < 1 else None
        if self._loss.needs_nonnegative_labels and (self._examples.targets < 0).any():
            label = plan.task.label.name
            refuse_negative_labels(read([label]), label, f"loss={self._loss.name!r} needs labels of 0 or more")

    def measure(self) -> WorkerResult:
        losses = self._loss.row_metrics(self._margins, self._examples.targets, self._compact_examples.weights)
        return in_role(self.role, self._metric_sums(self._margins, slice(None), **losses))

    def quantile_input(self, query: QuantileQuery) -> HistogramInput:
        """Return the input whose histograms answer the query."""
        residuals = self._examples.targets - self._margins[0]
        scaled_weights = self._compact_examples.weights * math.ldexp(1.0, self._scales.gradient)
        return digit_input(query, self.histogram_input(), residuals, scaled_weights, self._loss.residual_clip)

    def _reset_margins(self) -> None:
        self._margins = np.repeat(np.array(self.binning.base_margins)[:, None], self._n_rows, axis=1)
        self._grad_hess = np.empty((len(self._margins), self._n_rows if self.role == "train" else 0, 2))
        if start := self._start:
            rows = self._read(self._plan.columns_with([column.name for column in start.inputs()]))
            assert isinstance(start.parameters, Ensemble)
            self._margins[:] = TreePredictor(start.parameters, start.task).margins(rows)[:, self._compact_examples.kept]

    def _start_trees(self, tree_batch: TreeBatch) -> None:
        require(tree_batch.trees == len(self._margins), "each margin needs one tree")
        super()._start_trees(tree_batch)
        self._gradients_and_sums = None

    def _compute_gradients(self) -> tuple[GradientPairs, dict[str, ExactSum]]:
        targets = self._examples.targets
        losses = self._loss.compute_gradients(self._margins, targets, self._compact_examples.weights, self._grad_hess)
        if self._loss.leaf_quantile is not None:
            base_margin = self.binning.base_margins[0]
            smooth_gradients(
                self._margins[0], targets, base_margin, self._loss.residual_clip, self._grad_hess.reshape(-1)
            )
        # Only users see the training loss, so it need not be exact within a shard.
        sums = quantize_gradients(self._grad_hess, self._scales) | {
            self._loss.metric: exact_sum(losses.sum(keepdims=True))
        }
        return GradientPairs(self._grad_hess.view(np.int64).reshape(len(self._grad_hess), -1)), sums

    def _add_leaves(self, leaves: Leaves) -> None:
        for partition in filter(None, (self._in_bag, self._out_of_bag)):
            partition.add_leaves(leaves.nodes, leaves.trees, leaves.values, self._margins)


class BoostingShardHalf(TreeShardHalf[BoostingShard]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> BoostingShard:
        return BoostingShard(self._plan, shard, read, keep, self._start)

    @cached_property
    def _start(self) -> Model | None:
        """The model of a warm start, parsed once for all shards."""
        return read_start(self._plan, Ensemble)

    def _build_histograms(self, step: TreeStep, shards: list[BoostingShard]) -> NodeStats:
        tree_batch = shards[0].tree_batch
        if query := step.quantile_query:
            inputs = in_parallel(lambda shard: shard.quantile_input(query), shards)
            return build_histograms(inputs, query, tree_batch, DIGIT_LAYOUT, n_stats=2)
        assert step.histogram_request is not None
        inputs = [shard.histogram_input() for shard in shards]
        return build_histograms(inputs, step.histogram_request, tree_batch, shards[0].binning.layout, n_stats=2)
