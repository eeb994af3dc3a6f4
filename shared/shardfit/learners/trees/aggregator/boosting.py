"""The update half of gradient boosting."""

from itertools import pairwise

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError
from shardfit.learners.examples import select_examples
from shardfit.learners.model import read_start
from shardfit.learners.plan import Plan
from shardfit.learners.trees.aggregator.checkpoint import Best
from shardfit.learners.trees.aggregator.ensemble_builder import join_ensembles
from shardfit.learners.trees.aggregator.grower import GrowerParams, split_bounds
from shardfit.learners.trees.aggregator.trainer import TreeTrainer
from shardfit.learners.trees.binning.choose_features import BinFinder
from shardfit.learners.trees.kernels import quantiles
from shardfit.learners.trees.kernels.histograms import pack_histograms
from shardfit.learners.trees.kernels.splitting import NEWTON, SplitParams, leaf_values
from shardfit.learners.trees.losses import TrainingLabels
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble, Loss
from shardfit.learners.trees.model.features import table_features
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import QuantileQuery, Splits, TreeBatch, TreeStep
from shardfit.messages.jobs import Metrics
from shardfit.messages.sparse import index_of_name
from shardfit.stats.results import MetricSums, WorkerResult

_LOWER_IS_BETTER = ("logloss", "rmse", "mae")


class Booster(TreeTrainer):
    """Grows one tree for each margin in each iteration."""

    def __init__(self, plan: Plan) -> None:
        self._settings = BoostingSettings(**plan.params)
        super().__init__(plan, self._settings)
        self._loss = self._settings.loss_for(plan.task)
        self._n_margins = plan.task.margins
        self._start: Ensemble | None = None  # the model of a warm start
        model = read_start(plan, Ensemble)
        if model and isinstance(model.parameters, Ensemble):
            self._start = model.parameters
            self._first_iteration = self._start.iterations
        self._n_iterations = max(self._n_iterations, self._first_iteration + 1)

    def update(self, result: WorkerResult) -> TreeStep | Ensemble:
        if self._progress.quantile_query:
            return self._refine_quantiles(self._progress.quantile_query, result.get(NodeStats))
        return super().update(result)

    @property
    def _iteration(self) -> int:
        return self._first_iteration + self._builder.trees // self._n_margins

    def _base_margins(self, bin_finder: BinFinder) -> list[float]:
        if self._start:
            return self._start.base_margins

        def quantile(level: float) -> float:
            examples = select_examples(bin_finder.sample, self._plan, "train")
            return quantiles.weighted_quantile(examples.targets, examples.weights, level)

        task = self._plan.task
        class_shares = bin_finder.class_shares.tolist() if task.classes else []
        return self._loss.base_margins(TrainingLabels(task.label.name, bin_finder.mean_label, class_shares, quantile))

    def _summarize(self, sums: MetricSums | None) -> dict[str, float]:
        """Add the mean loss to the standard metrics, whatever its name."""
        metrics = super()._summarize(sums)
        loss = self._loss
        if sums and not loss.is_standard_metric and loss.metric not in metrics and float(sums.weight):
            metrics[loss.metric] = float(sums.errors[loss.metric]) / float(sums.weight)
        return metrics

    def _make_grower_params(self) -> GrowerParams:
        settings = self._settings
        feature_indices = self._binning.feature_indices
        positions = {feature.name: at for at, feature in enumerate(table_features(self._plan.task))}
        monotone = np.zeros(len(feature_indices), np.int8)
        for name, direction in settings.monotone_constraints.items():
            monotone[feature_indices == positions.get(name, index_of_name(name))] = direction
        shares = settings.colsample_bytree, settings.colsample_bylevel, settings.colsample_bynode
        return GrowerParams(
            seed=settings.seed,
            layout=self._binning.layout,
            n_stats=2,
            max_depth=settings.max_depth,
            root_cells=self._plan.train_rows * self._plan.row_cells,
            monotone=monotone,
            max_leaves=settings.max_leaves,
            depthwise=settings.grow_policy == "depthwise",
            max_leaf_value=self._loss.max_delta_step or np.inf,
            feature_shares=shares,
        )

    def _next_tree_batch(self) -> TreeBatch:
        return TreeBatch(first_tree=self._iteration * self._n_margins, trees=self._n_margins)

    def _split_params(self) -> SplitParams:
        settings = self._settings
        penalties = settings.reg_lambda, settings.reg_alpha, settings.gamma
        return SplitParams(NEWTON, *self._units(), settings.min_child_weight, *penalties, self._progress.noise)

    def _finish_trees(self, splits: Splits | None) -> TreeStep:
        """Give each leaf Newton's step, or begin the search for the leaves' quantiles."""
        levels = self._grower.levels()
        sums = self._grower.sums
        quantile = self._loss.leaf_quantile
        has_rows = sums[0, 1] > 0  # with `subsample`, a tree may draw none
        if quantile is None or not has_rows:
            values = leaf_values(sums, self._grower.nodes["bounds"], self._split_params())
            return self._keep_trees(splits, levels, self._settings.learning_rate * values[:, None])
        leaves = self._leaf_ids(levels).astype(np.int32)
        weights = sums[leaves, 1]
        query = QuantileQuery(
            nodes=leaves, trees=np.zeros_like(leaves), digit=0, prefixes=np.zeros(len(leaves), np.int64)
        )
        self._progress.ranks = np.clip(np.ceil(quantile * weights).astype(np.int64), 1, weights)
        self._progress.quantile_query = query
        return TreeStep(splits=splits, quantile_query=query)

    def _refine_quantiles(self, query: QuantileQuery, stats: NodeStats) -> TreeStep:
        """Take the answer to a quantile query. Return the next query, or the step that holds the leaves' values."""
        progress = self._progress
        histograms = pack_histograms([stats.histograms()])
        if query.digit == quantiles.DIGITS:  # the answer is each leaf's sum of clipped residuals, and its weight
            gradient_unit, hessian_unit = self._units()
            mean_residuals = histograms.sums[:, 0] / histograms.sums[:, 1] * (gradient_unit / hessian_unit)
            return self._keep_quantile_leaves(query, mean_residuals)
        assert progress.ranks is not None
        digits, progress.ranks = quantiles.next_digits(histograms, progress.ranks)
        prefixes = quantiles.extend(query.prefixes, digits)
        query = QuantileQuery(nodes=query.nodes, trees=query.trees, digit=query.digit + 1, prefixes=prefixes)
        if query.digit == quantiles.DIGITS and not self._loss.residual_clip:
            return self._keep_quantile_leaves(query, 0.0)
        progress.quantile_query = query
        return TreeStep(quantile_query=query)

    def _keep_quantile_leaves(self, query: QuantileQuery, shifts: Array | float) -> TreeStep:
        """End the tree, with each leaf at its quantile plus its shift."""
        self._progress.quantile_query = None
        self._progress.ranks = None
        levels = self._grower.levels()
        values = np.zeros(len(self._grower.nodes))
        values[query.nodes] = quantiles.number_of(query.prefixes) + shifts
        return self._keep_trees(None, levels, self._settings.learning_rate * self._constrain(levels, values)[:, None])

    def _constrain(self, levels: list[Array], values: Array) -> Array:
        """Return float64[nodes]: every node's value, within `max_delta_step` and the monotone constraints.

        `values` is float64[nodes] with the leaves filled in. The others are overwritten with their children's weighted
        mean.
        """
        nodes = self._grower.nodes
        weights = self._grower.sums[:, 1]
        limit = self._grower_params.max_leaf_value
        splits_by_depth = [
            (level[nodes["left"][level] != LEAF], below.reshape(-1, 2)) for level, below in pairwise(levels)
        ]
        for parents, children in reversed(splits_by_depth):
            values[parents] = (values[children] * weights[children]).sum(axis=1) / weights[parents]
        bounds = np.tile([-limit, limit], (len(values), 1))
        for parents, children in splits_by_depth:
            child_bounds = np.repeat(bounds[parents, None], 2, axis=1)
            middles = np.clip(values[children].mean(axis=1), *bounds[parents].T)
            split_bounds(child_bounds, self._grower_params.monotone[nodes["feature"][parents]], middles)
            bounds[children] = child_bounds
        constrained: Array = np.clip(values, *bounds.T)
        return constrained

    def _stops_early(self, result: WorkerResult, metrics: Metrics) -> bool:
        patience = self._settings.early_stopping_rounds
        if not patience or result.validation is None:
            return False
        name = self._settings.eval_metric
        if name is None:
            loss = float(result.validation.errors[self._loss.metric])
        elif name in metrics.validation:
            loss = metrics.validation[name] if name in _LOWER_IS_BETTER else -metrics.validation[name]
        else:
            raise InvalidInputError(f"eval_metric={name!r} is undefined, since all validation rows have one label")
        best = self._progress.best
        if best is None or loss < best.loss:
            best = Best(loss=loss, iteration=self._iteration, metrics=metrics)
            self._progress.best = best
        return self._iteration >= best.iteration + patience

    def _finish_model(self) -> Ensemble:
        self.report.warnings += self._loss.check_steps(self._settings.n_estimators * self._settings.learning_rate)
        return super()._finish_model()

    def _ensemble(self) -> Ensemble:
        """Return the warm start's trees and the new ones, up to the best iteration if early stopping chose one."""
        n_kept = self._iteration
        if best := self._progress.best:
            n_kept = best.iteration
            self.report.metrics = best.metrics
            self.report.best_iteration = best.iteration
        if self._start and n_kept == self._first_iteration:
            return self._start
        n_trees = (n_kept - self._first_iteration) * self._n_margins
        loss = Loss(name=self._loss.name, shape=self._loss.parameter)
        grown = self._builder.ensemble(n_trees, self._plan.task, self._binning, loss)
        return join_ensembles([self._start, grown] if self._start else [grown])
