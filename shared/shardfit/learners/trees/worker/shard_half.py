"""What the shard halves of boosted trees and of forests share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from shardfit.compute.threads import in_parallel
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import TreeStep
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.stats.results import WorkerResult, combine

SomeShard = TypeVar("SomeShard", bound=TreeShard)


class TreeShardHalf(ABC, Generic[SomeShard]):
    """Answers each step for all of a worker's shards."""

    def statistics(self, step: TreeStep, loaders: Sequence[Callable[[], SomeShard]]) -> WorkerResult:
        """Apply the step to the shards, and return what it asks of them."""
        measured = in_parallel(partial(self._load_and_answer, step), loaders)
        result = combine([result for _, result in measured if result])
        training_shards = [shard for shard, _ in measured if shard.role == "train"]
        if training_shards and (step.histogram_request or step.quantile_query):
            result.add(self._build_histograms(step, training_shards))
        return result

    @abstractmethod
    def _build_histograms(self, step: TreeStep, shards: list[SomeShard]) -> NodeStats: ...

    def _load_and_answer(self, step: TreeStep, load: Callable[[], SomeShard]) -> tuple[SomeShard, WorkerResult | None]:
        shard = load()  # the runner applies the step to a shard as it is taken
        return shard, self._answer(step, shard)

    def _answer(self, step: TreeStep, shard: SomeShard) -> WorkerResult | None:
        """Return whatever the step asks of one shard, other than histograms."""
        if step.sample_rate is not None:
            return shard.survey(step.sample_rate)
        if step.tree_batch or step.scales:
            return shard.gradient_stats()
        if step.histogram_request or step.quantile_query:
            return None
        return shard.measure()
