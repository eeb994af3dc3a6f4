"""What the shard halves of boosted trees and of forests share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from shardfit.learners.trees._node_stats import NodeSums, Source
from shardfit.learners.trees._shards import TreeShard
from shardfit.learners.trees._steps import TreeStep
from shardfit.messages._results import WorkerResult, combine

SomeShard = TypeVar("SomeShard", bound=TreeShard)


class TreeShardHalf(ABC, Generic[SomeShard]):
    def statistics(self, step: TreeStep, shards: Iterable[SomeShard]) -> WorkerResult:
        if step.sample_rate is not None:
            return combine([shard.survey(step.sample_rate) for shard in shards])
        asks, begins = step.wanted or step.probe, step.planting or step.scales
        if not (asks or begins):
            return combine([shard.measure() for shard in shards])
        results, sums = [], None
        for shard in shards:
            if begins:
                results.append(shard.gauge())
            if asks and shard.role == "train":
                sums = sums or self._begin_sums(step, shard)
                sums.add(self._source(step, shard))
        return combine([*results, WorkerResult(node_stats=sums.result() if sums else None)])

    @abstractmethod
    def _begin_sums(self, step: TreeStep, shard: SomeShard) -> NodeSums: ...

    def _source(self, step: TreeStep, shard: SomeShard) -> Source:
        return shard.source()
