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
from shardfit.learners.trees.kernels.splitting import NEWTON, SplitParams, leaf_values
from shardfit.learners.trees.losses import TrainingLabels
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble, Loss
from shardfit.learners.trees.model.features import table_features
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.statistics import NodeStats
from shardfit.learners.trees.steps import QuantileQuery, Splits, TreeBatch, TreeStep
from shardfit.messages.jobs import Metrics
from shardfit.messages.sparse import index_of_name
from shardfit.stats.histograms import pack_histograms
from shardfit.stats.results import MetricSums, WorkerResult

_LOWER_IS_BETTER = ("logloss", "rmse", "mae")


class Booster(TreeTrainer):
    def __init__(self, plan: Plan) -> None:
        self._settings = BoostingSettings(**plan.params)
        super().__init__(plan, self._settings)
        self._loss = self._settings.loss_for(plan.task)
        self._margins = plan.task.margins
        start = model.parameters if (model := read_start(plan, Ensemble)) else None
        self._start = [start] if isinstance(start, Ensemble) else []
        self._first_iteration = sum(one.iterations for one in self._start)
        self._n_iterations = max(self._n_iterations, self._first_iteration + 1)

    def update(self, result: WorkerResult) -> TreeStep | Ensemble:
        if self._progress.quantile_query:
            return self._refine_quantiles(self._progress.quantile_query, result.get(NodeStats))
        return super().update(result)

    @property
    def _iteration(self) -> int:
        return self._first_iteration + self._builder.trees // self._margins

    def _base_margins(self, bin_finder: BinFinder) -> list[float]:
        if self._start:
            return self._start[0].base_margins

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
        settings, feature_indices = self._settings, self._binning.feature_indices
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
        return TreeBatch(first_tree=self._iteration * self._margins, trees=self._margins)

    def _split_params(self) -> SplitParams:
        settings = self._settings
        penalties = settings.reg_lambda, settings.reg_alpha, settings.gamma
        return SplitParams(NEWTON, *self._units(), settings.min_child_weight, *penalties, self._progress.noise)

    def _finish_trees(self, splits: Splits | None) -> TreeStep:
        levels, sums, level = self._grower.levels(), self._grower.sums, self._loss.leaf_quantile
        if level is None or not sums[0, 1]:  # or the tree drew no row
            values = self._settings.learning_rate * leaf_values(
                sums, self._grower.nodes["bounds"], self._split_params()
            )
            return self._keep_trees(splits, levels, values[:, None])
        leaves = self._leaf_ids(levels).astype(np.int32)
        weights = sums[leaves, 1]
        self._progress.ranks = np.clip(np.ceil(level * weights).astype(np.int64), 1, weights)
        self._progress.quantile_query = QuantileQuery(
            nodes=leaves, trees=0 * leaves, digit=0, prefixes=np.zeros(len(leaves), np.int64)
        )
        return TreeStep(splits=splits, quantile_query=self._progress.quantile_query)

    def _refine_quantiles(self, quantile_query: QuantileQuery, stats: NodeStats) -> TreeStep:
        progress, steps, packed = (
            self._progress,
            np.zeros(len(quantile_query.nodes)),
            pack_histograms([stats.histograms()]),
        )
        if quantile_query.digit < quantiles.DIGITS:
            assert progress.ranks is not None
            digits, progress.ranks = quantiles.next_digits(packed, progress.ranks)
            prefixes = quantiles.extend(quantile_query.prefixes, digits)
            quantile_query = QuantileQuery(
                nodes=quantile_query.nodes,
                trees=quantile_query.trees,
                digit=quantile_query.digit + 1,
                prefixes=prefixes,
            )
            if quantile_query.digit < quantiles.DIGITS or self._loss.residual_clip:
                progress.quantile_query = quantile_query
                return TreeStep(quantile_query=quantile_query)
        else:
            steps = packed.sums[:, 0] / packed.sums[:, 1] * (self._units()[0] / self._units()[1])
        progress.quantile_query = progress.ranks = None
        levels, values = self._grower.levels(), np.zeros(len(self._grower.nodes))
        values[quantile_query.nodes] = quantiles.number_of(quantile_query.prefixes) + steps
        return self._keep_trees(None, levels, self._settings.learning_rate * self._constrain(levels, values)[:, None])

    def _constrain(self, levels: list[Array], values: Array) -> Array:
        """From the leaves' values to all nodes', within the bounds that the settings put on them."""
        nodes, weights, largest = self._grower.nodes, self._grower.sums[:, 1], self._grower_params.max_leaf_value
        families = [(one[nodes["left"][one] != LEAF], below.reshape(-1, 2)) for one, below in pairwise(levels)]
        for parents, children in reversed(families):
            values[parents] = (values[children] * weights[children]).sum(axis=1) / weights[parents]
        bounds = np.tile([-largest, largest], (len(values), 1))
        for parents, children in families:
            parted = np.repeat(bounds[parents, None], 2, axis=1)
            middles = np.clip(values[children].mean(axis=1), *bounds[parents].T)
            split_bounds(parted, self._grower_params.monotone[nodes["feature"][parents]], middles)
            bounds[children] = parted
        constrained: Array = np.clip(values, *bounds.T)
        return constrained

    def _stops_early(self, result: WorkerResult, metrics: Metrics) -> bool:
        if not (patience := self._settings.early_stopping_rounds) or result.validation is None:
            return False
        loss, best = float(result.validation.errors[self._loss.metric]), self._progress.best
        if name := self._settings.eval_metric:
            if name not in metrics.validation:
                raise InvalidInputError(f"eval_metric={name!r} is undefined, since all validation rows have one label")
            loss = metrics.validation[name] * (1 if name in _LOWER_IS_BETTER else -1)
        if best is None or loss < best.loss:
            best = self._progress.best = Best(loss=loss, iteration=self._iteration, metrics=metrics)
        return self._iteration >= best.iteration + patience

    def _finish_model(self) -> Ensemble:
        self.report.warnings += self._loss.check_steps(self._settings.n_estimators * self._settings.learning_rate)
        return super()._finish_model()

    def _ensemble(self) -> Ensemble:
        kept = self._iteration
        if best := self._progress.best:
            self.report.metrics, self.report.best_iteration, kept = best.metrics, best.iteration, best.iteration
        if kept == self._first_iteration:
            return self._start[0]
        trees = (kept - self._first_iteration) * self._margins
        loss = Loss(name=self._loss.name, shape=self._loss.parameter)
        return join_ensembles([*self._start, self._builder.ensemble(trees, self._plan.task, self._binning, loss)])
