"""What the shard halves of boosted trees and of forests share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Generic, TypeVar

from shardfit.compute.threads import count_threads, in_parallel
from shardfit.learners.plan import Plan
from shardfit.learners.trees.steps import TreeStep
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.stats.results import NodeStats, WorkerResult, combine

SomeShard = TypeVar("SomeShard", bound=TreeShard)

_ROWS_A_NODE = 8192


class TreeShardHalf(ABC, Generic[SomeShard]):
    _plan: Plan

    def statistics(self, step: TreeStep, shards: Sequence[SomeShard]) -> WorkerResult:
        """Threads share out the shards while there are few histograms to add up, and otherwise the nodes."""
        hands = min(count_threads(), len(shards))
        if hands > 1 and step.wanted and len(step.wanted.nodes) * _ROWS_A_NODE < self._plan.train_rows:
            return combine(in_parallel(lambda hand: self._sum_shards(step, shards[hand::hands]), range(hands)))
        return self._sum_shards(step, shards)

    def _sum_shards(self, step: TreeStep, shards: Sequence[SomeShard]) -> WorkerResult:
        tallied = in_parallel(partial(_tally, step, shards), range(len(shards)))
        result = combine([result for _, result in tallied if result])
        if (step.wanted or step.probe) and (learning := [shard for shard, _ in tallied if shard.role == "train"]):
            result.node_stats = self._sum_nodes(step, learning)
        return result

    @abstractmethod
    def _sum_nodes(self, step: TreeStep, shards: list[SomeShard]) -> NodeStats: ...


def _tally(step: TreeStep, shards: Sequence[SomeShard], number: int) -> tuple[SomeShard, WorkerResult | None]:
    shard = shards[number]
    if step.sample_rate is not None:
        return shard, shard.survey(step.sample_rate)
    if step.planting or step.scales:
        return shard, shard.gauge()
    return shard, None if step.wanted or step.probe else shard.measure()
