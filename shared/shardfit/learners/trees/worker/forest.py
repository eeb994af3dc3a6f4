"""The shard half of random forests."""

from dataclasses import replace

import numpy as np

from shardfit.compute.arrays import Array, require
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.label_stats import in_role
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.fixed_point import count_sizes, round_in_place
from shardfit.learners.trees.kernels.partition import GrowingRows, Partition, split_rows
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs
from shardfit.learners.trees.sampling import draw_features, poisson_cdf
from shardfit.learners.trees.settings import ForestSettings
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Leaves, TreeStep
from shardfit.learners.trees.worker.build_histograms import HistogramBuilder
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.learners.trees.worker.shard_half import TreeShardHalf
from shardfit.stats.results import MetricSums, WorkerResult, combine


class ForestShard(TreeShard):
    """A shard in a forest, whose margins are the sums of all trees' leaves.

    Trees learn from the rows that they draw; the others, and validation rows, only follow the splits. It holds 1 byte
    for each dense cell, and for each row 5 bytes for each growing tree.
    """

    _in_bag: Partition | None
    _out_of_bag: Partition | None
    _gradients: GradientPairs | None

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> None:
        super().__init__(plan, shard, read, keep, memo)
        settings = ForestSettings(**plan.params)
        self._link = "probability" if plan.task.classes else "identity"
        self._sample_count_cdf = poisson_cdf(settings.max_samples) if settings.bootstrap else None

    def gradient_stats(self) -> WorkerResult:
        """Send the gradients' size only before the first trees, since they never change. Later, send metrics."""
        if self._n_trees or self.role == "validation":
            return self.measure()
        result = WorkerResult(train=MetricSums(rows=self._n_rows, weight=self._weight))
        result.add(count_sizes(self._grad_hess()))
        return result

    def growing_rows(self) -> GrowingRows:
        """Return the rows that the current trees drew, in their latest nodes."""
        assert self._in_bag
        self._gradients = self._gradients or self._round_gradients()
        return GrowingRows(self._binned, self._in_bag, replace(self._gradients, sample_counts=self._sample_counts))

    def measure(self) -> WorkerResult:
        result = in_role(self.role, self._metric_sums(self._margins / max(self._n_trees, 1)))
        if self.role == "validation" or self._sample_count_cdf is None:
            return result
        rows = np.flatnonzero(self._out_of_bag_sums[-1])
        metric_sums = self._metric_sums(
            self._out_of_bag_sums[:-1].take(rows, axis=1) / self._out_of_bag_sums[-1, rows], rows
        )
        return combine([result, WorkerResult(out_of_bag=metric_sums)])

    def _metric_sums(self, margins: Array, rows: Array | slice = slice(None)) -> MetricSums:
        """Return the metric sums of some rows, given their margins, which are float64[margins, those rows]."""
        examples = self._compact_examples
        return self._evaluator().measure(margins, examples.targets[rows], examples.weights[rows], {})

    def _reset_margins(self) -> None:
        self._n_trees = 0
        self._margins = np.zeros((len(self.binning.base_margins), self._n_rows))
        # For each row, the sums of the leaves of the trees that did not draw it, and then how many trees those are.
        self._out_of_bag_sums = np.zeros((len(self._margins) + 1, self._n_rows if self.role == "train" else 0))

    def _grad_hess(self) -> Array:
        """Return float64[1, rows, 2], in which weighted labels stand in for gradients, and weights for hessians.

        All trees share them. In regression the label is taken about its mean.
        """
        targets, weights = self._examples.targets, self._compact_examples.weights
        labels = weights if self._plan.task.classes else weights * (targets - self.binning.mean_label)
        return np.column_stack([labels, weights])[None]

    def _round_gradients(self) -> GradientPairs:
        """With classes, a row's weight goes to the statistic of its class, and the first class has none."""
        targets, n_classes = self._examples.targets, len(self._plan.task.classes)
        fixed = round_in_place(self._grad_hess(), self._scales)
        if n_classes:
            fixed[0, ::2] = fixed[0, 1::2] * (targets > 0)
        if n_classes > 2:
            return GradientPairs(fixed, stat_index=np.maximum(targets - 1, 0).astype(np.uint16))
        return GradientPairs(fixed)

    def _forget_rounding(self) -> None:
        self._gradients = None

    def _start_trees(self) -> None:
        """Draw each new tree's rows, and put every row in its root."""
        self._in_bag = self._out_of_bag = None
        self._sample_counts = np.empty((0, 0), np.uint8)
        if self.role == "validation":
            self._out_of_bag = Partition.of_all(self._n_rows, self.tree_batch.trees)
        elif self._sample_count_cdf is None:
            self._in_bag = Partition.of_all(self._n_rows, self.tree_batch.trees)
        else:
            self._sample_counts = self._draw_rows(self._sample_count_cdf)
            self._in_bag = Partition.of([np.flatnonzero(counts > 0) for counts in self._sample_counts])
            self._out_of_bag = Partition.of([np.flatnonzero(counts == 0) for counts in self._sample_counts])

    def _follow_trees(self, step: TreeStep) -> None:
        if step.splits:
            partitions = filter(None, (self._in_bag, self._out_of_bag))
            split_rows([GrowingRows(self._binned, one) for one in partitions], step.splits, self.binning.layout)
        if step.leaves:
            self._add_leaves(step.leaves)

    def _add_leaves(self, leaves: Leaves) -> None:
        self._n_trees += self.tree_batch.trees
        first_margins = np.zeros(len(leaves.nodes), np.int32)
        for partition in filter(None, (self._in_bag, self._out_of_bag)):
            partition.add_leaves(leaves.nodes, first_margins, leaves.values, self._margins)
        if self._in_bag and self._out_of_bag:
            counted = np.column_stack([leaves.values, np.ones(len(first_margins))])
            self._out_of_bag.add_leaves(leaves.nodes, first_margins, counted, self._out_of_bag_sums)


class ForestShardHalf(TreeShardHalf[ForestShard]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._settings = ForestSettings(**plan.params)

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> ForestShard:
        return ForestShard(self._plan, shard, read, keep, memo)

    def _build_histograms(self, step: TreeStep, shards: list[ForestShard]) -> NodeStats:
        request = step.histogram_request
        assert request is not None
        task = self._plan.task
        binning = shards[0].binning
        n_features = len(binning.feature_indices)
        n_drawn = self._settings.features_per_node(n_features, task)
        drawn = None
        if n_drawn < n_features:
            require(len(request.keys) == len(request.draws) == len(request.nodes), "a node has no key")
            drawn = draw_features(request.keys, n_features, n_drawn, request.draws)
        rows = [shard.growing_rows() for shard in shards]
        builder = HistogramBuilder(rows, shards[0].tree_batch, binning.layout, max(2, len(task.classes)))
        return builder.build(request, drawn)
