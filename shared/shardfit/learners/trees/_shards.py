"""The shard half of the tree learners."""

import math
from collections.abc import Iterable

import numpy as np

from shardfit.learners import _metrics
from shardfit.learners._base import Plan, ShardRange, ShardReader
from shardfit.learners._examples import read_examples
from shardfit.learners._features import feature_columns
from shardfit.learners._numerics import exact_sum, hash_to_unit
from shardfit.learners.trees._binning import assign_bins, bin_offsets
from shardfit.learners.trees._histogram import accumulate_all, accumulate_nodes
from shardfit.learners.trees._losses import loss_for
from shardfit.learners.trees._partition import Partition
from shardfit.learners.trees._steps import Binning, Scales, TreeStep
from shardfit.messages._arrays import Array
from shardfit.messages._results import ExactSum, NodeStats, Tally, WorkerResult, combine


class TreeShard:
    """Holds 2 bytes a cell, and 36 bytes a row, or 44 with weights."""

    feature_offsets: Array
    _binning: Binning
    _scales: Scales

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader) -> None:
        self.role = shard.role
        self._plan = plan
        self._read = read
        self._range = shard.start, shard.stop
        self._loss = loss_for(plan.task)
        self._examples = read_examples(read(plan.example_columns), plan.task, plan.weight)
        self._count = len(self._examples.targets)
        self._weight = exact_sum(self._examples.weights)
        self._partition = Partition(self._count)
        self._is_binned = False
        self._loss_tally: Tally | None = None  # set while `_pairs` are those of the current tree

    def apply(self, step: TreeStep) -> None:
        if step.binning:
            if not self._is_binned:
                self._bin_rows(step.binning)
            self._margins = np.full(self._count, step.binning.base_margin)
        if step.splits:
            self._partition.split(step.splits, self._columns)
        if step.leaves:
            self._partition.add_leaves(step.leaves, self._margins)
        if step.scales:
            self._partition = Partition(self._count)
            self._scales, self._loss_tally = step.scales, None

    def rewind(self) -> None:
        """The job chooses the same bins again, so they stay."""
        self._partition, self._loss_tally = Partition(self._count), None

    def survey(self, sample_rate: float) -> WorkerResult:
        targets, weights = self._examples.targets, self._examples.weights
        weighted = weights * targets
        sums = {"target": weighted, "squared_target": weighted * targets, "other_weight": weights - weighted}
        tally = _metrics.tally_errors(weights, sums)
        tally.unlabelled = self._examples.unlabelled
        if self.role == "validation":
            return WorkerResult(validation=tally)
        row_ids = np.arange(*self._range)[self._examples.kept]
        drawn = row_ids[hash_to_unit(self._plan.params["seed"], row_ids) < sample_rate]
        columns = self._plan.columns_with(self._plan.feature_names)
        return WorkerResult(train=tally, sample=self._read(columns, drawn) if len(drawn) else None)

    def add_histograms(self, nodes: Array, sums: Array) -> None:
        """Add this shard's rows to int64[nodes, bins, 2]."""
        self.differentiate()
        flat = sums.reshape(len(nodes), -1)
        if nodes[0] == 0:
            accumulate_all(self._columns, self._slots, self._pairs, flat[0])
        else:
            spans = self._partition.spans(nodes)
            accumulate_nodes(self._cells, self._slots, self._pairs, self._partition.rows, spans, flat)

    def differentiate(self) -> Tally:
        """Gradients are made on demand, so replaying old steps skips them. The loss comes with them."""
        if self._loss_tally is None:
            examples, (gradient, hessian, loss) = self._examples, dict(self._scales).values()
            scales = math.ldexp(1.0, gradient), math.ldexp(1.0, hessian), math.ldexp(1.0, loss)
            units = self._loss.differentiate(self._margins, examples.targets, examples.weights, scales, self._pairs)
            errors = {self._loss.error_name: ExactSum.of_fixed_point(int(units), loss)}
            self._loss_tally = Tally(rows=self._count, weight=self._weight, errors=errors)
        return self._loss_tally

    def measure(self) -> WorkerResult:
        """The sums behind every metric."""
        scored = self._margins, self._examples.targets, self._examples.weights
        if self._plan.task.classes:
            errors = _metrics.classification_errors(*scored)
            scores = _metrics.band_scores(*scored, self._binning.total_weights[self.role])
        else:
            errors, scores = _metrics.regression_errors(*scored, self._binning.base_margin), None
        tally = _metrics.tally_errors(self._examples.weights, errors, scores)
        return WorkerResult(train=tally) if self.role == "train" else WorkerResult(validation=tally)

    def _bin_rows(self, binning: Binning) -> None:
        self._binning = binning
        names = [self._plan.task.features[bins.feature].name for bins in binning.features]
        columns = feature_columns(self._read(self._plan.columns_with(names)), names)
        self._columns = np.empty((len(names), self._count), np.uint8)  # for roots and for partitioning
        for column, bins, out in zip(columns, binning.features, self._columns, strict=True):
            assign_bins(column.take(self._examples.kept), bins, out)
        self._is_binned = True
        self.feature_offsets = bin_offsets(binning.features)
        if self.role == "train":
            self._cells = self._columns.T.flatten()  # row by row, for the other nodes
            self._slots = (2 * self.feature_offsets[:-1]).astype(np.uint64)
            self._pairs = np.empty(2 * self._count, np.int64)


class TreeShardHalf:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, shard: ShardRange, read: ShardReader) -> TreeShard:
        return TreeShard(self._plan, shard, read)

    def statistics(self, step: TreeStep, shards: Iterable[TreeShard]) -> WorkerResult:
        if step.sample_rate is not None:
            return combine([shard.survey(step.sample_rate) for shard in shards])
        if step.binning is not None:
            return combine([WorkerResult() for _ in shards])  # applying it was the work
        if step.wanted_nodes is None:
            return combine([shard.measure() for shard in shards])

        nodes, sums, results = step.wanted_nodes, None, []
        for shard in shards:
            if step.scales:
                results.append(WorkerResult(train=shard.differentiate()) if shard.role == "train" else shard.measure())
            if shard.role == "train":
                if sums is None:
                    sums = np.zeros((len(nodes), shard.feature_offsets[-1], 2), np.int64)
                    trees = np.full(len(nodes), step.tree, np.int32)
                    stats = NodeStats(trees=trees, nodes=nodes, feature_offsets=shard.feature_offsets, sums=sums)
                    results.append(WorkerResult(node_stats=stats))  # a view, which sees the additions below
                shard.add_histograms(nodes, sums)
        return combine(results)
