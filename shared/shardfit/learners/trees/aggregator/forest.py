"""The update half of random forests."""

import numpy as np

from shardfit.learners.plan import Plan
from shardfit.learners.trees.aggregator.growth import GrowerParams
from shardfit.learners.trees.aggregator.trainer import TreeTrainer
from shardfit.learners.trees.binning.choose_features import BinFinder
from shardfit.learners.trees.kernels.split_scores import ENTROPY, GINI, NEWTON, SplitParams
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.sampling import MAX_SAMPLE_COUNT
from shardfit.learners.trees.settings import ForestSettings, trees_at_once
from shardfit.learners.trees.steps import Splits, TreeBatch, TreeStep


class Forest(TreeTrainer):
    """Grows a batch of independent trees at a time. An iteration is one tree."""

    _headroom = MAX_SAMPLE_COUNT

    def __init__(self, plan: Plan) -> None:
        self._settings = ForestSettings(**plan.params)
        self._n_classes = len(plan.task.classes)
        super().__init__(plan, self._settings)

    @property
    def _iteration(self) -> int:
        return self._builder.trees

    def _base_margins(self, bin_finder: BinFinder) -> list[float]:
        return bin_finder.class_shares.tolist() if self._n_classes > 2 else [bin_finder.mean_label]

    def _make_grower_params(self) -> GrowerParams:
        settings = self._settings
        n_features = len(self._binning.feature_indices)
        n_drawn = settings.features_per_node(n_features, self._plan.task)
        is_weighted = self._plan.weight or self._plan.class_weights
        return GrowerParams(
            seed=settings.seed,
            layout=self._binning.layout,
            n_stats=max(2, self._n_classes),
            max_depth=settings.max_depth,
            root_cells=float(self._plan.train_rows * self._plan.row_cells),
            monotone=np.zeros(n_features, np.int8),
            min_split_weight=0.0 if is_weighted else 2.0,
            is_classification=self._n_classes > 0,
            breaks_ties_randomly=True,
            drawn_features=n_drawn if n_drawn < n_features else 0,
        )

    def _next_tree_batch(self) -> TreeBatch:
        trees = min(trees_at_once(self._plan.train_rows), self._n_iterations - self._iteration)
        return TreeBatch(first_tree=self._iteration, trees=trees)

    def _split_params(self) -> SplitParams:
        settings = self._settings
        mean_weight = self._binning.total_weights["train"] / self._progress.rows
        min_child_weight = (settings.min_samples_leaf - 1e-9) * mean_weight if settings.min_samples_leaf > 1 else 0.0
        if settings.criterion == "entropy":
            criterion = ENTROPY
            noise = mean_weight * 0.5
        elif self._n_classes:
            criterion = GINI if self._n_classes > 2 else NEWTON
            shares = np.array(self._binning.base_margins)
            noise = mean_weight * float((shares * (1 - shares)).mean())
        else:
            criterion = NEWTON
            noise = self._progress.noise
        if settings.bootstrap:
            noise *= 1 + settings.max_samples  # drawing a row twice doubles its part in chance gains
        return SplitParams(
            criterion, *self._units(), min_child_weight, noise=noise, has_random_cuts=self._settings.extra_trees
        )

    def _finish_trees(self, splits: Splits | None) -> TreeStep:
        """Give each node its rows' mean label, or their classes' shares."""
        gradient_unit, hessian_unit = self._units()
        sums = self._grower.sums[:, :-1]
        weights = self._grower.sums[:, -1:]
        if self._n_classes > 2:  # the first class's weight is what the others leave
            sums = np.column_stack([weights[:, 0] - sums.sum(axis=1), sums])
        offset = 0 if self._n_classes else self._binning.mean_label  # shards have subtracted it from the labels
        means = sums / np.maximum(weights, 1) * (gradient_unit / hessian_unit) + offset
        values = np.where(weights > 0, means, self._binning.base_margins)
        return self._keep_trees(values, splits=splits)

    def _ensemble(self) -> Ensemble:
        return self._builder.ensemble(self._iteration, self._plan.task, self._binning, None)
