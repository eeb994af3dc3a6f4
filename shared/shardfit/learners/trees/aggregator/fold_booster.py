"""Boosts several models at once in one process, each on its own subset of the same binned rows.

On small data a round of `Booster` is mostly Python. Here the trees of all folds are one batch, so they share that cost.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.compute.numerics import derive_seed, hash_to_unit
from shardfit.learners.examples import Examples
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.label_stats import LabelStats, count_examples, sample_rate
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.trees.aggregator.boosting_params import make_grower_params, make_split_params
from shardfit.learners.trees.aggregator.ensemble_builder import EnsembleBuilder
from shardfit.learners.trees.aggregator.grower import Grower
from shardfit.learners.trees.binning.bin_rows import BinnedRows
from shardfit.learners.trees.binning.choose_features import BinFinder
from shardfit.learners.trees.fixed_point import SizeBounds, count_sizes, round_in_place
from shardfit.learners.trees.kernels.partition import GrowingRows, Partition
from shardfit.learners.trees.kernels.routing import route_rows
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs
from shardfit.learners.trees.kernels.split_scores import leaf_values
from shardfit.learners.trees.losses import TrainingLabels
from shardfit.learners.trees.model.ensemble import Ensemble, Loss
from shardfit.learners.trees.sampling import draw_tree_features, tree_keys
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.steps import Binning, TreeBatch, TreeStep
from shardfit.learners.trees.worker.boosting_shard import BoostingShard
from shardfit.learners.trees.worker.build_histograms import HistogramBuilder
from shardfit.stats.results import WorkerResult, combine


class BinnedExamples(NamedTuple):
    """All of a job's examples in their bins, with notes on the features."""

    binning: Binning
    rows: BinnedRows
    notes: list[str]

    @classmethod
    def read(cls, plan: Plan, read: ShardReader, keep: StoreArrays) -> "BinnedExamples":
        """Choose bins, and put the examples in them. The plan is one of boosting that holds nothing out."""
        notes: list[str] = []
        plan = plan.model_copy(update={"shares_bins": False})
        shard = BoostingShard(plan, ShardRange(role="train", start=0, stop=plan.train_rows), read, keep, Memo(), None)
        finder = BinFinder(plan, combine([shard.survey(sample_rate(plan))]), notes)
        bins = finder.choose_bins(plan.params["max_bin"])
        binning = Binning(**bins, base_margins=[0.0] * plan.task.margins, mean_label=0.0, total_weights={})
        shard.apply(TreeStep(binning=binning))
        return cls(binning, shard.binned, notes)


class FoldBooster:
    """Grows a tree for each run and margin in each iteration. The loss must be one whose leaves take Newton's step.

    `training` lists each run's rows, as positions among the examples, whose weights are without class weights. Only
    the first run's trees are kept.
    """

    margins: Array  # float64[runs, margins, rows]
    losses: Array  # float64[runs, rows]: weighted, at those margins

    def __init__(self, plan: Plan, binned: BinnedExamples, examples: Examples, training: list[Array]) -> None:
        self.iteration = 0
        self._plan = plan
        self._settings = BoostingSettings(**plan.params)
        self._loss = self._settings.loss_for(plan.task)
        self._binned = binned
        self._examples = examples
        self._class_factors = np.take(plan.class_weights, examples.targets.astype(int)) if plan.class_weights else None
        self._grower_params = make_grower_params(plan, self._settings, binned.binning)
        self._builder = EnsembleBuilder()
        roots = [rows for rows in training for _ in range(plan.task.margins)]
        self._root_rows = np.concatenate(roots).astype(np.uint32)
        self._root_offsets = offsets_of([*map(len, roots)])
        self._base_margins = np.array([*map(self._find_base_margins, training)])
        self.margins = np.repeat(self._base_margins[:, :, None], len(examples.targets), axis=2)
        if examples.offsets is not None:
            self.margins += examples.offsets
        self.losses = np.empty_like(self.margins[:, 0])
        self._grad_hess = np.empty((*self.margins.shape, 2))
        self._compute_gradients()

    def advance(self) -> None:
        """Add one iteration to every run."""
        settings, layout = self._settings, self._binned.binning.layout
        n_rows = self.margins.shape[2]
        grad_hess = self._grad_hess.reshape(-1, n_rows, 2)
        batch = TreeBatch.unchecked(first_tree=self.iteration * len(grad_hess), trees=len(grad_hess))
        bounds = SizeBounds.of(count_sizes(grad_hess.reshape(1, -1, 2)))
        scales = bounds.choose_scales(headroom=1.0)
        scales.count_bits = n_rows.bit_length() if settings.min_samples_leaf else 0
        split_params = make_split_params(settings, scales, bounds.estimate_noise())

        rows = GrowingRows(self._binned.rows, self._draw_roots(), GradientPairs(round_in_place(grad_hess, scales)))
        features = None
        if settings.colsample_bytree < 1:
            features = draw_tree_features(
                tree_keys(settings.seed, batch), len(layout.column), settings.colsample_bytree
            )
        grower = Grower(self._grower_params, batch)
        grower.grow_from(HistogramBuilder([rows], batch, layout, 2, features), split_params)
        splits, leaves = grower.finish(), grower.leaves()
        values = settings.learning_rate * leaf_values(grower.sums, grower.nodes["bounds"].copy(), split_params)
        routed = route_rows(self._binned.rows, layout, batch.trees, splits, leaves)
        routed.add_leaves(values[leaves.nodes], self.margins.reshape(-1, n_rows))
        self._builder.add(grower, values[:, None], split_params.hessian_unit, self._plan.task.margins)
        self.iteration += 1
        self._compute_gradients()

    def ensemble(self, iterations: int) -> Ensemble:
        """Return the model of the first run, up to this iteration."""
        task, loss = self._plan.task, Loss(name=self._loss.name, shape=self._loss.parameter)
        binning = self._binned.binning.model_copy(update={"base_margins": self._base_margins[0].tolist()})
        return self._builder.ensemble(iterations * task.margins, task, binning, loss)

    def _find_base_margins(self, rows: Array) -> list[float]:
        examples = self._examples.take(rows)
        if self._class_factors is not None:
            examples = replace(examples, weights=examples.weights * self._class_factors[rows])
        fold_plan = self._plan.model_copy(update={"holdout": (0.0, 1.0)})  # so that an error speaks of held-out rows
        stats = LabelStats(fold_plan, WorkerResult(train=count_examples(examples, self._plan)), [])
        labels = TrainingLabels(self._plan.task.label.name, stats.mean_label, stats.class_shares.tolist(), float)
        return [margin - stats.typical_offset(self._loss.link) for margin in self._loss.base_margins(labels)]

    def _compute_gradients(self) -> None:
        targets, weights = self._examples.targets, self._examples.weights
        for margins, grad_hess, losses in zip(self.margins, self._grad_hess, self.losses, strict=True):
            losses[:] = self._loss.compute_gradients(margins, targets, weights, grad_hess)
        if self._class_factors is not None:
            self._grad_hess *= self._class_factors[:, None]

    def _draw_roots(self) -> Partition:
        """Return each tree's rows: those of its run, or the share of them that `subsample` draws."""
        share = self._settings.uniform_share
        if share == 1:
            return Partition(self._root_rows.copy(), self._root_offsets)
        seed = derive_seed(self._settings.seed, "rows", self.iteration)
        drawn = np.flatnonzero(hash_to_unit(seed, np.arange(len(self._root_rows))) < share)
        return Partition(self._root_rows[drawn], drawn.searchsorted(self._root_offsets))
