"""The shard half of random forests."""

import numpy as np

from shardfit.compute.arrays import require
from shardfit.learners.interfaces import ShardReader, StoreArrays
from shardfit.learners.label_stats import in_role
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.fixed_point import quantize_gradients
from shardfit.learners.trees.kernels.shard_pointers import NO_STAT_INDEX, GradientPairs
from shardfit.learners.trees.sampling import draw_features, poisson_cdf
from shardfit.learners.trees.settings import ForestSettings
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Leaves, TreeStep
from shardfit.learners.trees.worker.build_histograms import build_histograms
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.learners.trees.worker.shard_half import TreeShardHalf
from shardfit.stats.results import ExactSum, WorkerResult, combine


class ForestShard(TreeShard):
    """A shard in a forest, whose margins are the sums of all trees' leaves.

    It holds 1 byte for each dense cell, and for each row 5 bytes for each growing tree.
    """

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        super().__init__(plan, shard, read, keep)
        settings = ForestSettings(**plan.params)
        self._link = "probability" if plan.task.classes else "identity"
        self._sample_count_cdf = poisson_cdf(settings.max_samples) if settings.bootstrap else None

    def gradient_stats(self) -> WorkerResult:
        """Send the gradients' size only before the first trees, since they never change. Later, send metrics."""
        return self.measure() if self._n_trees else super().gradient_stats()

    def measure(self) -> WorkerResult:
        result = in_role(self.role, self._metric_sums(self._margins / max(self._n_trees, 1)))
        if self.role == "validation" or self._sample_count_cdf is None:
            return result
        rows = np.flatnonzero(self._out_of_bag_sums[-1])
        metric_sums = self._metric_sums(
            self._out_of_bag_sums[:-1].take(rows, axis=1) / self._out_of_bag_sums[-1, rows], rows
        )
        return combine([result, WorkerResult(out_of_bag=metric_sums)])

    def _gradient_pairs(self) -> GradientPairs:
        return super()._gradient_pairs()._replace(sample_counts=self._sample_counts)

    def _reset_margins(self) -> None:
        self._n_trees = 0
        self._margins = np.zeros((len(self.binning.base_margins), self._n_rows))
        # For each row, the sums of the leaves of the trees that did not draw it, and then how many trees those are.
        self._out_of_bag_sums = np.zeros((len(self._margins) + 1, self._n_rows if self.role == "train" else 0))

    def _compute_gradients(self) -> tuple[GradientPairs, dict[str, ExactSum]]:
        """Stand in for gradients with weighted labels, and for hessians with weights. All trees share them.

        In regression the label is taken about its mean. With classes, a row's weight goes to the statistic of its
        class, and the first class has none.
        """
        targets, weights = self._examples.targets, self._compact_examples.weights
        n_classes = len(self._plan.task.classes)
        grad_hess = np.column_stack([weights if n_classes else weights * (targets - self.binning.mean_label), weights])
        sums = quantize_gradients(grad_hess, self._scales)
        fixed = grad_hess.view(np.int64)
        if n_classes:
            fixed[:, 0] = fixed[:, 1] * (targets > 0)
        stat_index = np.maximum(targets - 1, 0).astype(np.uint16) if n_classes > 2 else NO_STAT_INDEX
        return GradientPairs(fixed.reshape(1, -1), stat_index=stat_index), sums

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

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> ForestShard:
        return ForestShard(self._plan, shard, read, keep)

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
        inputs = [shard.histogram_input() for shard in shards]
        return build_histograms(inputs, request, shards[0].tree_batch, binning.layout, max(2, len(task.classes)), drawn)
