"""The order of the rounds, which boosted trees and forests share.

In each round `TreeTrainer.update` makes a `TreeStep`. Each worker applies it to its shards (`TreeShard.apply`) and
pushes statistics (`TreeShardHalf.statistics`). Their sum over all shards is the input of the next `update`.

A job begins with two rounds:

  1. `first_step` sends `sample_rate`. Shards count their labels and send a sample (`TreeShard.survey`).
  2. `_choose_bins` sends `binning` and the first `tree_batch`. Shards bin their rows, compute gradients, and send
     only how large those are (`gradient_stats`).

Then each iteration of boosting, or each batch of a forest's trees, goes through these stages:

  3. `_choose_scales` picks fixed-point `scales` from the gradients' sizes, and in gradient-based sampling the
     thresholds too. If they have changed, as they do at first, they go out with a `histogram_request` for the roots.
     Shards round their gradients to integers, and sum them by node, feature and bin (`HistogramBuilder`).
  4. `_grow_trees` gives the histograms to `Grower.grow`, which finds each node's best split. The step holds the
     `splits` and a `histogram_request` for the children. Shards move their rows to the children (`split_rows`) and send
     their histograms. This repeats, about once for each level, until no node waits. If the shards are in this process,
     boosting asks for no histograms, and does all of this stage within one update (`Grower.grow_from`).
  5. `_finish_trees` works out the leaves' values. After a gradient-based sample, a `leaf_query` first fetches their
     sums over all rows (`Booster._refit_trees`). A loss whose leaves are quantiles takes three or four rounds of
     `quantile_query` (`Booster._refine_quantiles`).
  6. `_keep_trees` sends the splits, the `leaves`, the next `tree_batch`, the same scales and a request for the roots.
     Shards add the leaves to their margins and compute new gradients (`BoostingLoss.compute_gradients`). They answer
     with metric sums, the gradients' sizes and the roots' histograms. `_report_iteration` reports the metrics and may
     stop early. Otherwise the scales usually still fit, so stage 3 is skipped and the job goes on at 4.

After the last iteration, stage 6 asks for no histograms. Shards then send every metric (`TreeShard.measure`), and
`_finish_model` returns the `Ensemble`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from shardfit.compute.arrays import Array
from shardfit.learners.label_stats import sample_rate
from shardfit.learners.metrics.summary import summarize
from shardfit.learners.plan import Plan
from shardfit.learners.report import Iteration, Report
from shardfit.learners.trees.aggregator.checkpoint import Progress, SavedTrees
from shardfit.learners.trees.aggregator.ensemble_builder import EnsembleBuilder
from shardfit.learners.trees.aggregator.grower import Grower
from shardfit.learners.trees.aggregator.growth import GrowerParams
from shardfit.learners.trees.aggregator.no_split import explain_no_split
from shardfit.learners.trees.binning.choose_features import BinFinder
from shardfit.learners.trees.fixed_point import SizeBounds
from shardfit.learners.trees.kernels.split_scores import SplitParams
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.settings import TreeSettings
from shardfit.learners.trees.statistics import GradientSizes, NodeStats
from shardfit.learners.trees.steps import Binning, HistogramRequest, Leaves, Scales, Splits, TreeBatch, TreeStep
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import MetricSums, WorkerResult


class TreeTrainer(ABC):
    """The update half of a tree learner. `Booster` and `Forest` fill in the abstract methods."""

    _headroom = 1.0  # the most that a row's gradient and hessian are multiplied by
    _first_iteration = 0  # how many iterations a warm start brings
    _binning: Binning
    _grower_params: GrowerParams
    _grower: Grower

    def __init__(self, plan: Plan, settings: TreeSettings) -> None:
        self.report = Report()
        self._plan = plan
        self._n_iterations = settings.n_estimators
        self._max_bin = settings.max_bin
        self._progress = Progress()
        self._builder = EnsembleBuilder()

    def first_step(self) -> TreeStep:
        return TreeStep(sample_rate=sample_rate(self._plan))

    def update(self, result: WorkerResult) -> TreeStep | Ensemble:
        """Take all shards' answer to the latest step. Return the next step, or the finished model."""
        progress = self._progress
        if progress.binning is None:
            return self._choose_bins(BinFinder(self._plan, result, self.report.notes))
        self.report.prepared = True
        self.report.rows = progress.rows
        if result.train is not None:  # metric sums come when trees begin, and once more after the last
            is_last = self._report_iteration(result)
            if is_last:
                return self._finish_model()
            if sizes := result.find(GradientSizes):
                scales, progress.noise = self._choose_scales(sizes)
                if scales != progress.scales:  # any histograms in this result were rounded at the wrong scale
                    progress.scales = scales
                    return TreeStep(scales=scales, histogram_request=self._request_roots())
        return self._grow_trees(result)

    def save(self) -> SavedTrees:
        saved = SavedTrees(progress=self._progress.model_copy())
        if self._progress.binning:
            saved.builder = self._builder.save()
            saved.grower = self._grower.save()
        return saved

    def count_saved_bytes(self) -> int:
        return self._builder.count_bytes() + self._grower.count_bytes() if self._progress.binning else 0

    def restore(self, saved: SavedTrees) -> None:
        self._progress = saved.progress.model_copy()
        if saved.progress.binning and saved.builder and saved.grower:
            self._binning = saved.progress.binning
            self._grower_params = self._make_grower_params()
            self._builder.restore(saved.builder)
            self._grower = Grower(self._grower_params, saved.grower.tree_batch)
            self._grower.restore(saved.grower)

    @property
    @abstractmethod
    def _iteration(self) -> int:
        """The number of finished iterations, including those of a warm start."""

    @abstractmethod
    def _base_margins(self, bin_finder: BinFinder) -> list[float]:
        """Return the margins before any tree."""

    @abstractmethod
    def _make_grower_params(self) -> GrowerParams:
        """Return how the trees grow. The bins are known by this time."""

    @abstractmethod
    def _next_tree_batch(self) -> TreeBatch:
        """Return the trees to grow next."""

    @abstractmethod
    def _split_params(self) -> SplitParams:
        """Return how splits are scored, at the current scales."""

    @abstractmethod
    def _finish_trees(self, splits: Splits | None) -> TreeStep:
        """Work out the leaves' values, and pass them to `_keep_trees` in this round or a later one.

        `splits` are the trees' last, which the shards have yet to hear of.
        """

    @abstractmethod
    def _ensemble(self) -> Ensemble:
        """Return the model's trees."""

    def _summarize(self, sums: MetricSums | None) -> dict[str, float]:
        return summarize(sums)

    def _stops_early(self, result: WorkerResult, metrics: Metrics) -> bool:
        return False

    def _units(self) -> tuple[float, float]:
        """Return the gradient and the hessian that the fixed-point integer 1 stands for."""
        assert self._progress.scales is not None
        return math.ldexp(1.0, -self._progress.scales.gradient), math.ldexp(1.0, -self._progress.scales.hessian)

    def _choose_bins(self, bin_finder: BinFinder) -> TreeStep:
        """Return the step that tells the shards the bins, and starts the first trees."""
        self._binning = Binning(
            **bin_finder.choose_bins(self._max_bin),
            base_margins=self._base_margins(bin_finder),
            mean_label=bin_finder.mean_label,
            total_weights=bin_finder.total_weights,
        )
        progress = self._progress
        progress.binning = self._binning
        progress.rows = bin_finder.rows
        progress.has_constant_label = bin_finder.has_constant_label
        # A warm start is measured before it gains a tree, since early stopping may find nothing better.
        progress.reported_iteration = max(self._first_iteration - 1, 0)
        self._grower_params = self._make_grower_params()
        self._grower = Grower(self._grower_params, self._next_tree_batch())
        return TreeStep(binning=self._binning, tree_batch=self._grower.tree_batch)

    def _choose_scales(self, sizes: GradientSizes) -> tuple[Scales, float]:
        """Return the scales for gradients of these sizes, and what a split then gains on average by chance."""
        bounds = SizeBounds.of(sizes)
        return bounds.choose_scales(self._headroom), bounds.estimate_noise()

    def _request_roots(self) -> HistogramRequest | None:
        """Return the request that goes with new trees or scales."""
        return self._grower.next_request()

    def _grow_trees(self, result: WorkerResult) -> TreeStep:
        """Split the nodes whose histograms have come. Return a step that asks for more, or that ends the trees."""
        stats = result.get(NodeStats)
        splits = self._grower.grow(stats, self._split_params())
        self._diagnose_no_split(lambda: stats)
        if self._grower.finished:
            return self._finish_trees(splits)
        return TreeStep.unchecked(splits=splits, histogram_request=self._grower.next_request())

    def _diagnose_no_split(self, root_stats: Callable[[], NodeStats]) -> None:
        """If no tree has a split so far, find out why from the roots' histograms."""
        if not (self._progress.blocking_constraints or self._has_split()):
            blocking = self._grower.find_blocking_constraints(root_stats(), self._split_params())
            self._progress.blocking_constraints = blocking

    def _report_iteration(self, result: WorkerResult) -> bool:
        """Report the latest iteration's metrics, unless that is done. Return whether training ends with it."""
        if self._iteration <= self._progress.reported_iteration:
            return False
        self._progress.reported_iteration = self._iteration
        metrics = Metrics(
            train=self._summarize(result.train),
            validation=self._summarize(result.validation),
            out_of_bag=self._summarize(result.out_of_bag),
        )
        self.report.metrics = metrics
        if self._iteration > self._first_iteration:
            share_done = (self._iteration - self._first_iteration) / (self._n_iterations - self._first_iteration)
            self.report.iterations.append(Iteration(self._iteration, share_done, metrics))
        return self._stops_early(result, metrics) or self._iteration >= self._n_iterations

    def _has_split(self) -> bool:
        return self._builder.has_split or len(self._grower.nodes) > self._grower.tree_batch.trees

    def _finish_model(self) -> TreeStep | Ensemble:
        """Return the model, and warn if it has no split."""
        ensemble = self._ensemble()
        if not ensemble.features:
            progress = self._progress
            warning = explain_no_split(self._plan, progress.blocking_constraints, progress.has_constant_label)
            self.report.warnings.append(warning)
        return ensemble

    def _keep_trees(self, values: Array, **fields: Any) -> TreeStep:
        """Add the grown trees to the model. Return the step that ends them and starts the next, if any.

        `values` is float64[nodes, leaf width]. `fields` are more of the step's, such as the splits that shards lack.
        """
        found = self._grower.leaves()
        leaves = Leaves.of_arrays(found.nodes, found.trees, values[found.nodes])
        self._builder.add(self._grower, values, self._units()[1])
        if self._iteration == self._n_iterations:
            return TreeStep.unchecked(leaves=leaves, **fields)
        self._grower = Grower(self._grower_params, self._next_tree_batch())
        return TreeStep.unchecked(
            leaves=leaves,
            tree_batch=self._grower.tree_batch,
            scales=self._progress.scales,
            histogram_request=self._request_roots(),
            **fields,
        )
