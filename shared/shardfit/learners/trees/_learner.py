"""The tree learners, as the registry lists them."""

from shardfit.learners._base import Learner, Plan, ShardHalf, UpdateHalf
from shardfit.learners.trees._ensemble import Ensemble
from shardfit.learners.trees._saved import SavedBooster
from shardfit.learners.trees._settings import BoostingSettings
from shardfit.learners.trees._steps import TreeStep


def _count_bytes(plan: Plan) -> int:
    return (2 * len(plan.task.features) + 44) * sum(shard.stop - shard.start for shard in plan.shards)


def _shard_half(plan: Plan) -> ShardHalf:
    from shardfit.learners.trees._shards import TreeShardHalf

    return TreeShardHalf(plan)


def _booster(plan: Plan) -> UpdateHalf:
    from shardfit.learners.trees._booster import Booster

    return Booster(plan)


BOOSTED_TREES = Learner(BoostingSettings, TreeStep, SavedBooster, Ensemble, _count_bytes, _shard_half, _booster)
