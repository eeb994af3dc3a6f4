"""What the shard halves of boosted trees and of forests share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from shardfit.compute.threads import count_threads, in_parallel
from shardfit.learners.plan import Plan
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import TreeStep
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.stats.results import WorkerResult, combine

SomeShard = TypeVar("SomeShard", bound=TreeShard)

_ROWS_A_NODE = 8192  # with fewer, adding up each thread's histograms costs more than it saves


class TreeShardHalf(ABC, Generic[SomeShard]):
    """Answers each step for all of a worker's shards."""

    _plan: Plan

    def statistics(self, step: TreeStep, loaders: Sequence[Callable[[], SomeShard]]) -> WorkerResult:
        """Apply the step to the shards, and return what it asks of them.

        Threads share out the shards while there are few histograms to add up, and otherwise they share out the nodes.
        """
        n_threads = min(count_threads(), len(loaders))
        if (
            n_threads > 1
            and step.histogram_request
            and len(step.histogram_request.nodes) * _ROWS_A_NODE < self._plan.train_rows
        ):
            return combine(
                in_parallel(lambda thread: self._sum_shards(step, loaders[thread::n_threads]), range(n_threads))
            )
        return self._sum_shards(step, loaders)

    def _sum_shards(self, step: TreeStep, loaders: Sequence[Callable[[], SomeShard]]) -> WorkerResult:
        measured = in_parallel(partial(_apply_and_measure, step), loaders)
        result = combine([result for _, result in measured if result])
        training_shards = [shard for shard, _ in measured if shard.role == "train"]
        if training_shards and (step.histogram_request or step.quantile_query):
            result.add(self._build_histograms(step, training_shards))
        return result

    @abstractmethod
    def _build_histograms(self, step: TreeStep, shards: list[SomeShard]) -> NodeStats: ...


def _apply_and_measure(step: TreeStep, load: Callable[[], SomeShard]) -> tuple[SomeShard, WorkerResult | None]:
    """Return one shard with the step applied, and whatever the step asks of it other than histograms."""
    shard = load()  # the runner applies the step to a shard as it is taken
    if step.sample_rate is not None:
        return shard, shard.survey(step.sample_rate)
    if step.tree_batch or step.scales:
        return shard, shard.gradient_stats()
    if step.histogram_request or step.quantile_query:
        return shard, None
    return shard, shard.measure()
