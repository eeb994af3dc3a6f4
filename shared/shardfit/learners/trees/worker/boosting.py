"""The shard half of gradient boosting."""

import math
from functools import cached_property

import numpy as np

from shardfit.compute.arrays import require
from shardfit.compute.numerics import exact_sum
from shardfit.compute.threads import in_parallel
from shardfit.learners.examples import refuse_negative_labels
from shardfit.learners.interfaces import ShardReader, StoreArrays
from shardfit.learners.label_stats import in_role
from shardfit.learners.model import Model, read_start
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.fixed_point import quantize_gradients
from shardfit.learners.trees.kernels.quantiles import DIGIT_LAYOUT, digits_of, level_of
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs, HistogramInput
from shardfit.learners.trees.losses import ERROR_NAMES, differentiate, row_losses, smooth_gradients
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.model.predictor import TreePredictor
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.steps import Leaves, QuantileQuery, TreeBatch, TreeStep
from shardfit.learners.trees.worker.build_histograms import sum_nodes
from shardfit.learners.trees.worker.shard import TreeShard
from shardfit.learners.trees.worker.shard_half import TreeShardHalf
from shardfit.stats.results import ExactSum, NodeStats, WorkerResult


class BoostingShard(TreeShard):
    """Holds 2 bytes a dense cell, and for each row 8 bytes and 28 a margin."""

    _keeps_row_major = True

    def __init__(
        self, plan: Plan, shard: ShardRange, read: ShardReader, keep: StoreArrays, start: Model | None
    ) -> None:
        super().__init__(plan, shard, read, keep)
        settings = BoostingSettings(**plan.params)
        self._loss, self._start = settings.loss_for(plan.task), start
        self._link = self._loss.link
        self._largest_step = settings.largest_step()
        self._odds = np.array([1 - settings.subsample]) if settings.subsample < 1 else None
        if self._link == "exp" and (self._examples.targets < 0).any():
            label = plan.task.label.name
            refuse_negative_labels(read([label]), label, f"loss={self._loss.name!r} needs labels of 0 or more")

    def measure(self) -> WorkerResult:
        losses = row_losses(self._loss, self._margins, self._examples.targets, self._stored.weights)
        return in_role(self.role, self._tally(self._margins, slice(None), **losses))

    def probe(self, probe: QuantileQuery) -> HistogramInput:
        residuals, weights = self._examples.targets - self._margins[0], self._stored.weights
        return digits_of(
            probe, self.source(), residuals, weights * math.ldexp(1.0, self._scales.gradient), self._loss.shape
        )

    def _begin(self) -> None:
        self._margins = np.repeat(np.array(self.binning.centre)[:, None], self._count, axis=1)
        self._pairs = np.empty((len(self._margins), self._count if self.role == "train" else 0, 2))
        if start := self._start:
            rows = self._read(self._plan.columns_with([column.name for column in start.inputs()]))
            assert isinstance(start.parameters, Ensemble)
            self._margins[:] = TreePredictor(start.parameters, start.task).margins(rows)[:, self._stored.kept]

    def _plant(self, planting: TreeBatch) -> None:
        require(planting.trees == len(self._margins), "each margin needs one tree")
        super()._plant(planting)
        self._derived = None

    def _derive(self) -> tuple[GradientPairs, dict[str, ExactSum]]:
        losses = differentiate(
            self._loss, self._margins, self._examples.targets, self._stored.weights, self._pairs, self._largest_step
        )
        if level_of(self._loss) is not None:
            smooth_gradients(self._loss, self._margins[0], self._examples.targets, self.binning.centre[0], self._pairs)
        # Only users see the training loss, so it need not be exact within a shard.
        sums = quantize_gradients(self._pairs, self._scales) | {
            ERROR_NAMES[self._loss.name]: exact_sum(losses.sum(keepdims=True))
        }
        return GradientPairs(self._pairs.view(np.int64).reshape(len(self._pairs), -1)), sums

    def _add_leaves(self, leaves: Leaves) -> None:
        for partition in filter(None, (self._learning, self._following)):
            partition.add_leaves(leaves.nodes, leaves.trees, leaves.values, self._margins)


class BoostingShardHalf(TreeShardHalf[BoostingShard]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> BoostingShard:
        return BoostingShard(self._plan, shard, read, keep, self._start)

    @cached_property
    def _start(self) -> Model | None:
        return read_start(self._plan, Ensemble)

    def _sum_nodes(self, step: TreeStep, shards: list[BoostingShard]) -> NodeStats:
        planting, layout = shards[0].planting, shards[0].binning.layout
        if probe := step.probe:
            return sum_nodes(in_parallel(lambda shard: shard.probe(probe), shards), probe, planting, DIGIT_LAYOUT, 2)
        assert step.wanted is not None
        return sum_nodes([shard.source() for shard in shards], step.wanted, planting, layout, lanes=2)
