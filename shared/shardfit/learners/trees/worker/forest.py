"""The shard half of random forests."""

import numpy as np

from shardfit.compute.arrays import require
from shardfit.learners.interfaces import ShardReader, StoreArrays
from shardfit.learners.label_stats import in_role
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.fixed_point import quantize_gradients
from shardfit.learners.trees.kernels.shard_pointers import NO_LANES, GradientPairs
from shardfit.learners.trees.sampling import draw_features, poisson_odds
from shardfit.learners.trees.settings import ForestSettings
from shardfit.learners.trees.steps import Leaves, TreeStep
from shardfit.learners.trees.worker.build_histograms import sum_nodes
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.learners.trees.worker.shard_half import TreeShardHalf
from shardfit.stats.results import ExactSum, NodeStats, WorkerResult, combine


class ForestShard(TreeShard):
    """Its margins are sums of leaves. Holds 1 byte a dense cell, and for each row 5 bytes a growing tree."""

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        super().__init__(plan, shard, read, keep)
        settings = ForestSettings(**plan.params)
        self._link = "probability" if plan.task.classes else "identity"
        self._odds = poisson_odds(settings.max_samples) if settings.bootstrap else None

    def gauge(self) -> WorkerResult:
        return self.measure() if self._trees else super().gauge()

    def measure(self) -> WorkerResult:
        result = in_role(self.role, self._tally(self._margins / max(self._trees, 1)))
        if self.role == "validation" or self._odds is None:
            return result
        rows = np.flatnonzero(self._undrawn[-1])
        tally = self._tally(self._undrawn[:-1].take(rows, axis=1) / self._undrawn[-1, rows], rows)
        return combine([result, WorkerResult(out_of_bag=tally)])

    def _terms(self) -> GradientPairs:
        return super()._terms()._replace(times=self._times)

    def _begin(self) -> None:
        self._trees, self._margins = 0, np.zeros((len(self.binning.centre), self._count))
        # The leaves of the trees that did not draw a row, and then their number.
        self._undrawn = np.zeros((len(self._margins) + 1, self._count if self.role == "train" else 0))

    def _derive(self) -> tuple[GradientPairs, dict[str, ExactSum]]:
        targets, weights, classes = self._examples.targets, self._stored.weights, len(self._plan.task.classes)
        pairs = np.column_stack([weights if classes else weights * (targets - self.binning.mean_label), weights])
        sums, fixed = quantize_gradients(pairs, self._scales), pairs.view(np.int64)
        if classes:
            fixed[:, 0] = fixed[:, 1] * (targets > 0)
        lanes = np.maximum(targets - 1, 0).astype(np.uint16) if classes > 2 else NO_LANES
        return GradientPairs(fixed.reshape(1, -1), lanes=lanes), sums

    def _add_leaves(self, leaves: Leaves) -> None:
        self._trees += self.planting.trees
        firsts = np.zeros(len(leaves.nodes), np.int32)
        for partition in filter(None, (self._learning, self._following)):
            partition.add_leaves(leaves.nodes, firsts, leaves.values, self._margins)
        if self._learning and self._following:
            counted = np.column_stack([leaves.values, np.ones(len(firsts))])
            self._following.add_leaves(leaves.nodes, firsts, counted, self._undrawn)


class ForestShardHalf(TreeShardHalf[ForestShard]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._settings = ForestSettings(**plan.params)

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> ForestShard:
        return ForestShard(self._plan, shard, read, keep)

    def _sum_nodes(self, step: TreeStep, shards: list[ForestShard]) -> NodeStats:
        shard, sources = shards[0], [shard.source() for shard in shards]
        assert step.wanted is not None
        task, features = self._plan.task, len(shard.binning.sources)
        count = self._settings.count_drawn(features, task)
        keys, draws = step.wanted.keys, step.wanted.draws
        require(count == features or len(keys) == len(draws) == len(step.wanted.nodes), "a node has no key")
        drawn = draw_features(keys, features, count, draws) if count < features else None
        return sum_nodes(sources, step.wanted, shard.planting, shard.binning.layout, max(2, len(task.classes)), drawn)
