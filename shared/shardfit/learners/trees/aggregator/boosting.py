"""The update half of gradient boosting."""

from itertools import pairwise

import numpy as np

from shardfit.compute.arrays import Array, require
from shardfit.errors import InvalidInputError
from shardfit.learners.examples import select_examples
from shardfit.learners.interfaces import LoadShards
from shardfit.learners.metrics.evaluator import MOST_RANKED_ROWS, weighted_quantile
from shardfit.learners.metrics.summary import as_loss
from shardfit.learners.model import read_start
from shardfit.learners.plan import Plan
from shardfit.learners.trees import gradient_sampling
from shardfit.learners.trees.aggregator.boosting_params import make_grower_params, make_split_params
from shardfit.learners.trees.aggregator.checkpoint import Best
from shardfit.learners.trees.aggregator.ensemble_builder import join_ensembles
from shardfit.learners.trees.aggregator.growth import GrowerParams
from shardfit.learners.trees.aggregator.trainer import TreeTrainer
from shardfit.learners.trees.binning.choose_features import BinFinder
from shardfit.learners.trees.fixed_point import SizeBounds
from shardfit.learners.trees.kernels import quantiles
from shardfit.learners.trees.kernels.histograms import pack_histograms
from shardfit.learners.trees.kernels.split_scores import SplitParams, leaf_values
from shardfit.learners.trees.losses import TrainingLabels
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble, Loss
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.statistics import GradientSizes, LeafSums, NodeStats
from shardfit.learners.trees.steps import HistogramRequest, Nodes, QuantileQuery, Scales, Splits, TreeBatch, TreeStep
from shardfit.learners.trees.worker.boosting import make_histogram_builder
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import MetricSums, WorkerResult


class Booster(TreeTrainer):
    """Grows one tree for each margin in each iteration."""

    def __init__(self, plan: Plan) -> None:
        self._settings = BoostingSettings(**plan.params)
        super().__init__(plan, self._settings)
        self._loss = self._settings.loss_for(plan.task)
        self._load_shards: LoadShards | None = None
        self._n_margins = plan.task.margins
        self._start: Ensemble | None = None  # the model of a warm start
        model = read_start(plan, Ensemble)
        if model and isinstance(model.parameters, Ensemble):
            self._start = model.parameters
            self._first_iteration = self._start.iterations
        self._n_iterations = max(self._n_iterations, self._first_iteration + 1)

    def use_local_shards(self, load_shards: LoadShards) -> None:
        """Grow each tree without rounds, from the shards in this process."""
        self._load_shards = load_shards

    def update(self, result: WorkerResult) -> TreeStep | Ensemble:
        progress = self._progress
        if progress.leaf_query:
            return self._refit_trees(progress.leaf_query, result.get(LeafSums))
        if progress.quantile_query:
            return self._refine_quantiles(progress.quantile_query, result.get(NodeStats))
        if progress.awaits_best_metrics and progress.best:
            metrics = progress.best.metrics.model_copy(update={"validation": self._summarize(result.validation)})
            progress.best = Best(loss=progress.best.loss, iteration=progress.best.iteration, metrics=metrics)
            return self._finish_model()
        return super().update(result)

    @property
    def _iteration(self) -> int:
        return self._first_iteration + self._builder.trees // self._n_margins

    def _base_margins(self, bin_finder: BinFinder) -> list[float]:
        if self._start:
            return self._start.base_margins

        def quantile(level: float) -> float:
            examples = select_examples(bin_finder.sample, self._plan, "train")
            residuals = examples.targets if examples.offsets is None else examples.targets - examples.offsets
            return weighted_quantile(residuals, examples.weights, level)

        task = self._plan.task
        class_shares = bin_finder.class_shares.tolist() if task.classes else []
        margins = self._loss.base_margins(
            TrainingLabels(task.label.name, bin_finder.mean_label, class_shares, quantile)
        )
        offset = 0.0 if self._loss.leaf_quantiles else bin_finder.typical_offset(self._loss.link)
        return [margin - offset for margin in margins]

    def _summarize(self, sums: MetricSums | None) -> dict[str, float]:
        """Add the mean loss to the standard metrics, whatever its name."""
        metrics = super()._summarize(sums)
        loss = self._loss
        if sums and not loss.is_standard_metric and loss.metric not in metrics and float(sums.weight):
            metrics[loss.metric] = float(sums.errors[loss.metric]) / float(sums.weight)
        return metrics

    def _make_grower_params(self) -> GrowerParams:
        return make_grower_params(self._plan, self._settings, self._binning)

    def _next_tree_batch(self) -> TreeBatch:
        return TreeBatch(first_tree=self._iteration * self._n_margins, trees=self._n_margins)

    def _split_params(self) -> SplitParams:
        params = self._exact_split_params()
        if self._progress.scales and (sample := self._progress.scales.sample):
            weight = gradient_sampling.safe_child_weight(params.min_child_weight, sample, self._sampled_share)
            return params._replace(min_child_weight=weight)
        return params

    def _exact_split_params(self) -> SplitParams:
        """Return how splits are scored on all rows."""
        assert self._progress.scales is not None
        return make_split_params(self._settings, self._progress.scales, self._progress.noise)

    @property
    def _count_bits(self) -> int:
        """The low bits of a hessian that count rows for `min_samples_leaf`."""
        return self._progress.rows.bit_length() if self._settings.min_samples_leaf else 0

    @property
    def _sampled_share(self) -> float:
        """The share of the rows in a gradient-based sample, or 1 if there is none."""
        return self._settings.gradient_based_share(self._progress.rows)

    def _choose_bins(self, bin_finder: BinFinder) -> TreeStep:
        step = super()._choose_bins(bin_finder)
        settings, rows = self._settings, self._progress.rows
        if self._sampled_share < 1 and settings.sampling_method == "auto":
            self.report.notes.append(
                f"Each tree's splits come from a gradient-based sample of about {100 * self._sampled_share:.2g}% "
                f"of the {rows:,} rows, and its leaves from all of them. To split on every row, set subsample=1."
            )
        elif self._sampled_share == 1 and settings.sampling_method == "gradient_based":
            cause = "subsample is 1" if settings.subsample else f"there are only {rows:,}"
            self.report.notes.append(f"sampling_method=gradient_based uses every row, since {cause}.")
        return step

    def _choose_scales(self, sizes: GradientSizes) -> tuple[Scales, float]:
        if self._sampled_share == 1:
            scales, noise = super()._choose_scales(sizes)
            scales.count_bits = self._count_bits
            return scales, noise
        scales = SizeBounds.of(sizes).choose_scales(gradient_sampling.HEADROOM)
        scales.count_bits = self._count_bits
        rows = self._sampled_share * self._progress.rows
        scales.sample = gradient_sampling.choose_thresholds(sizes, self._n_margins, rows, scales)
        return scales, gradient_sampling.estimate_sample_noise(sizes, scales.sample)

    def _request_roots(self) -> HistogramRequest | None:
        return None if self._load_shards else super()._request_roots()

    def _grow_trees(self, result: WorkerResult) -> TreeStep:
        """With the shards in this process, grow the trees to the end. Otherwise take one round's histograms."""
        if not self._load_shards:
            return super()._grow_trees(result)
        builder = make_histogram_builder(self._plan, self._load_shards())
        self._grower.grow_from(builder, self._split_params())
        roots = np.arange(self._n_margins, dtype=np.int32)
        self._diagnose_no_split(lambda: builder.build(Nodes.of_arrays(roots, roots)))
        return self._finish_trees(None)

    def _finish_trees(self, splits: Splits | None) -> TreeStep:
        """Work out the leaves' values. After a gradient-based sample, first ask for their sums over all rows."""
        progress = self._progress
        progress.all_splits = self._grower.finish()
        if self._sampled_share == 1:
            return self._value_leaves()
        progress.leaf_query = self._grower.leaves()
        return TreeStep.unchecked(all_splits=progress.all_splits, leaf_query=progress.leaf_query)

    def _refit_trees(self, leaves: Nodes, answer: LeafSums) -> TreeStep:
        """Take the leaves' sums over all rows, and work out their values from those."""
        self._progress.leaf_query = None
        require(answer.sums.shape == (len(leaves.nodes), 2), "the workers' sums are not those that the step asked for")
        broken = self._grower.refit(leaves.nodes, answer.sums, self._exact_split_params())
        if broken and not self._builder.has_split:
            self._progress.blocking_constraints = broken
        return self._value_leaves()

    def _value_leaves(self) -> TreeStep:
        """Give each leaf Newton's step, or begin the search for the leaves' quantiles."""
        sums = self._grower.sums
        levels = self._loss.leaf_quantiles
        has_rows = sums[: self._n_margins, 1].all()  # with `subsample`, a tree may draw none
        if not (levels and has_rows):
            return self._keep_boosted_trees(self._newton_steps())
        leaves = self._grower.leaves()
        weights = sums[leaves.nodes, 1]
        query = QuantileQuery(nodes=leaves.nodes, trees=leaves.trees, digit=0, prefixes=np.zeros_like(weights))
        self._progress.ranks = np.clip(np.ceil(np.take(levels, leaves.trees) * weights).astype(np.int64), 1, weights)
        self._progress.quantile_query = query
        return TreeStep.unchecked(all_splits=self._progress.all_splits, quantile_query=query)

    def _newton_steps(self) -> Array:
        """Return float64[nodes]: each node's step, within `max_delta_step` and the monotone constraints."""
        sums, params = self._grower.sums, self._exact_split_params()
        if self._sampled_share == 1:
            return leaf_values(sums, self._grower.nodes["bounds"].copy(), params)
        # The bounds under which the trees grew came from the sample's sums, so they are worked out again.
        limit = self._grower_params.max_leaf_value
        values = leaf_values(sums, np.tile([-limit, limit], (len(sums), 1)), params)
        return self._constrain(values) if self._grower_params.monotone.any() else values

    def _keep_boosted_trees(self, values: Array) -> TreeStep:
        """End the trees, given float64[nodes] of values before the learning rate."""
        progress = self._progress
        all_splits, progress.all_splits = progress.all_splits, None
        is_best = bool(progress.best and progress.best.is_banded and progress.best.iteration == self._iteration)
        values = self._settings.learning_rate * values[:, None]
        return self._keep_trees(values, all_splits=all_splits, saves_margins=is_best)

    def _refine_quantiles(self, query: QuantileQuery, stats: NodeStats) -> TreeStep:
        """Take the answer to a quantile query. Return the next query, or the step that holds the leaves' values."""
        progress = self._progress
        histograms = pack_histograms(stats.histograms())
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
        values = np.zeros(len(self._grower.nodes))
        values[query.nodes] = quantiles.number_of(query.prefixes) + shifts
        return self._keep_boosted_trees(self._constrain(values))

    def _constrain(self, values: Array) -> Array:
        """Return float64[nodes]: every node's value, within `max_delta_step` and the monotone constraints.

        `values` is float64[nodes] with the leaves filled in. The others are overwritten with their children's weighted
        mean.
        """
        nodes = self._grower.nodes
        weights = self._grower.sums[:, 1]
        limit = self._grower_params.max_leaf_value
        splits_by_depth = [
            (level[nodes["left"][level] != LEAF], below.reshape(-1, 2))
            for level, below in pairwise(self._grower.levels())
        ]
        for parents, children in reversed(splits_by_depth):
            values[parents] = (values[children] * weights[children]).sum(axis=1) / weights[parents]
        bounds = np.tile([-limit, limit], (len(values), 1))
        for parents, children in splits_by_depth:
            child_bounds = np.repeat(bounds[parents, None], 2, axis=1)
            middles = np.clip(values[children].mean(axis=1), *bounds[parents].T)
            directions = self._grower_params.monotone[nodes["feature"][parents]]
            for direction, lower_child in ((1, 0), (-1, 1)):  # each child's leaves stay on its side of the middle
                own = directions == direction
                child_bounds[own, lower_child, 1] = child_bounds[own, 1 - lower_child, 0] = middles[own]
            bounds[children] = child_bounds
        constrained: Array = np.clip(values, *bounds.T)
        return constrained

    def _stops_early(self, result: WorkerResult, metrics: Metrics) -> bool:
        patience = self._settings.early_stopping_rounds
        if not patience or result.validation is None:
            return False
        name = self._settings.eval_metric or ("ndcg" if self._plan.task.ranking else None)
        if name is None:
            loss = float(result.validation.errors[self._loss.metric])
        elif name in metrics.validation:
            loss = as_loss(name, metrics.validation[name])
        else:
            raise InvalidInputError(f"eval_metric={name!r} is undefined, since all validation rows have one label")
        best = self._progress.best
        if best is None or loss < best.loss:
            is_banded = self._has_rough_ranks(result.validation) and self._iteration < self._n_iterations
            best = Best(loss=loss, iteration=self._iteration, metrics=metrics, is_banded=is_banded)
            self._progress.best = best
        return self._iteration >= best.iteration + patience

    def _has_rough_ranks(self, validation: MetricSums) -> bool:
        """Return whether AUC was left out or came from bands of margins, though the finished model's would not."""
        if len(self._plan.task.classes) > 2:
            return validation.classes is None
        return validation.scores is not None and self._plan.count_rows("validation") <= MOST_RANKED_ROWS

    def _finish_model(self) -> TreeStep | Ensemble:
        """Return the model, or first a step that measures the best iteration exactly."""
        if self._progress.best and self._progress.best.is_banded:
            self._progress.awaits_best_metrics = True
            return TreeStep(restores_margins=True)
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
