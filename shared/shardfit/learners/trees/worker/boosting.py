"""The shard half of gradient boosting."""

from collections.abc import Sequence
from functools import cached_property

from shardfit.compute.threads import in_parallel
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.model import Model, read_start
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.kernels.quantiles import DIGIT_LAYOUT
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.sampling import draw_tree_features, tree_keys
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import Nodes, TreeStep
from shardfit.learners.trees.worker.boosting_shard import BoostingShard
from shardfit.learners.trees.worker.build_histograms import HistogramBuilder
from shardfit.learners.trees.worker.shard_half import TreeShardHalf
from shardfit.stats.results import WorkerResult


class BoostingShardHalf(TreeShardHalf[BoostingShard]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> BoostingShard:
        return BoostingShard(self._plan, shard, read, keep, memo, self._start)

    @cached_property
    def _start(self) -> Model | None:
        """The model of a warm start, parsed once for all shards."""
        return read_start(self._plan, Ensemble)

    def _answer(self, step: TreeStep, shard: BoostingShard) -> WorkerResult | None:
        if step.leaf_query:
            return WorkerResult.of(shard.sum_leaves(step.leaf_query)) if shard.role == "train" else None
        result = super()._answer(step, shard)
        if shard.role == "train" and (step.scales or step.histogram_request):
            shard.growing_rows()  # now, while the shard's gradients are cached, and on this thread
        return result

    def _build_histograms(self, step: TreeStep, shards: list[BoostingShard]) -> NodeStats:
        if query := step.quantile_query:
            by_tree = []
            for tree, rows in enumerate(zip(*in_parallel(lambda one: one.quantile_input(query), shards), strict=True)):
                leaves = Nodes.of_arrays(query.nodes[query.trees == tree], query.trees[query.trees == tree])
                by_tree.append(
                    HistogramBuilder(list(rows), shards[0].tree_batch, DIGIT_LAYOUT, n_stats=2).build(leaves)
                )
            return NodeStats.concatenate(by_tree)
        assert step.histogram_request is not None
        return make_histogram_builder(self._plan, shards).build(step.histogram_request)


def make_histogram_builder(plan: Plan, shards: Sequence[BoostingShard]) -> HistogramBuilder:
    """Return a builder for the current trees, over the training shards among these."""
    shards = [shard for shard in shards if shard.role == "train"]
    tree_batch, layout = shards[0].tree_batch, shards[0].binning.layout
    features = None
    if (share := plan.params["colsample_bytree"]) < 1:
        features = draw_tree_features(tree_keys(plan.params["seed"], tree_batch), len(layout.column), share)
    rows = [shard.growing_rows() for shard in shards]
    shards[0].follow_splits(rows)
    return HistogramBuilder(rows, tree_batch, layout, 2, features)
