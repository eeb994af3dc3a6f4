"""The update half of gradient boosting."""

import math

import numpy as np

from shardfit._errors import InvalidInputError, listing, quoted
from shardfit.learners._base import Iteration, Plan, Report
from shardfit.learners._features import feature_columns
from shardfit.learners._metrics import summarize
from shardfit.learners._numerics import fixed_point_exponent
from shardfit.learners.trees._assembly import Assembly
from shardfit.learners.trees._binning import bin_offsets, choose_bins
from shardfit.learners.trees._ensemble import Ensemble
from shardfit.learners.trees._grower import Grower
from shardfit.learners.trees._losses import Standing, loss_for
from shardfit.learners.trees._saved import SavedBooster
from shardfit.learners.trees._settings import BoostingSettings
from shardfit.learners.trees._splitting import SplitRules
from shardfit.learners.trees._steps import Binning, FeatureBins, Scales, TreeStep
from shardfit.messages._jobs import Metrics
from shardfit.messages._results import NodeStats, Tally, WorkerResult
from shardfit.messages._rows import SampleBatch, TextColumn

_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 16_000_000
_UNDERFLOW = 1e-290  # covers the squares of tiny labels


class Booster:
    _assembly: Assembly
    _grower: Grower

    def __init__(self, plan: Plan) -> None:
        self.report = Report()
        self._plan = plan
        self._settings = BoostingSettings(**plan.params)
        self._loss = loss_for(plan.task)
        self._binning: Binning | None = None
        self._scales: Scales | None = None
        self._summed_loss = 0.0
        rows = sum(shard.stop - shard.start for shard in plan.shards if shard.role == "train")
        self._sample_rate = min(1.0, min(_SAMPLE_ROWS, _SAMPLE_CELLS / len(plan.task.features)) / rows)

    def first_step(self) -> TreeStep:
        return TreeStep(sample_rate=self._sample_rate)

    def update(self, result: WorkerResult) -> TreeStep | Ensemble:
        if self._binning is None:
            return TreeStep(binning=self._prepare(result))
        if self._scales is None:
            self.report.prepared = True
            return self._begin_tree(TreeStep(), abs(self._binning.base_margin))
        if result.train is not None:  # errors come with each root, and once more after the last tree
            rounding = math.ldexp(self.report.rows, -self._scales.loss)
            self._summed_loss = float(result.train.errors[self._loss.error_name]) + rounding
            self._report_iteration(result)
        return self._assembly.ensemble() if result.node_stats is None else self._grow(result.node_stats)

    def save(self) -> SavedBooster:
        saved = SavedBooster(binning=self._binning, summed_loss=self._summed_loss, scales=self._scales)
        if self._scales:
            saved.grower = self._grower.save()
            saved.finished_trees = self._assembly.ensemble() if len(self._assembly) else None
        return saved

    def restore(self, saved: SavedBooster) -> None:
        self._summed_loss = saved.summed_loss
        if saved.binning:
            self._use_bins(saved.binning)
        if saved.finished_trees:
            self._assembly.restore(saved.finished_trees)
        if saved.scales and saved.grower:
            self._use_scales(saved.scales)
            self._grower.restore(saved.grower)

    def _use_bins(self, binning: Binning) -> None:
        self._binning, self._weight = binning, binning.total_weights["train"]
        self._offsets = bin_offsets(binning.features)
        self._categorical = np.array([bins.edges is None for bins in binning.features])
        self._assembly = Assembly(binning, len(self._plan.task.features))

    def _use_scales(self, scales: Scales) -> None:
        settings, units = self._settings, (math.ldexp(1.0, -scales.gradient), math.ldexp(1.0, -scales.hessian))
        rules = SplitRules(self._offsets, self._categorical, *units, settings.reg_lambda, settings.min_child_weight)
        self._scales, self._grower = scales, Grower(rules, settings.max_depth, settings.learning_rate)

    def _prepare(self, survey: WorkerResult) -> Binning:
        assert survey.train is not None
        self._check_labels(survey.train)
        tallies = {"train": survey.train, "validation": survey.validation}
        for role, tally in (("training", survey.train), ("validation", survey.validation)):
            if tally and tally.unlabelled:
                self.report.notes.append(f"Left out for lack of a label: {tally.unlabelled:,} {role} rows.")
        if survey.sample is None:
            raise InvalidInputError("too few rows have a label and a weight to draw a sample from: drop the others")

        binning = Binning(
            features=self._choose_bins(survey.sample),
            base_margin=self._loss.base_margin(float(survey.train.errors["target"]) / float(survey.train.weight)),
            total_weights={role: float(tally.weight) for role, tally in tallies.items() if tally},
        )
        self._use_bins(binning)
        self._summed_loss = float(survey.train.errors["squared_target"]) + _UNDERFLOW  # the squared loss at margin 0
        self.report.rows = survey.train.rows
        return binning

    def _check_labels(self, train: Tally) -> None:
        task = self._plan.task
        if not train.rows:
            raise InvalidInputError("no training row has both a label and a weight above 0")
        for name, weight in zip(task.classes, ("other_weight", "target"), strict=False):
            if not float(train.errors[weight]):
                raise InvalidInputError(f"every row of class {quoted(name)} has weight 0, which leaves one class")

    def _choose_bins(self, sample: SampleBatch) -> list[FeatureBins]:
        chosen, unusable, crowded = [], [], []
        names = self._plan.feature_names
        for feature, (name, column) in enumerate(zip(names, feature_columns(sample, names), strict=True)):
            if bins := choose_bins(feature, column, self._settings.max_bin):
                chosen.append(bins)
                if isinstance(column, TextColumn) and len(column.present_levels()) >= bins.count:
                    crowded.append(name)
            else:
                unusable.append(name)
        where = " in the sampled rows" if self._sample_rate < 1 else ""
        if not chosen:
            raise InvalidInputError(f"nothing to learn from: no feature has two different values{where}")
        if unusable:
            self.report.notes.append(f"Not used, being constant or empty{where}: {listing(unusable)}.")
        if crowded:
            kept = self._settings.max_bin - 1
            self.report.notes.append(f"Only the {kept} commonest categories are told apart in {listing(crowded)}.")
        return chosen

    def _begin_tree(self, step: TreeStep, largest_change: float) -> TreeStep:
        bounds = self._loss.bounds(Standing(self._weight, self._summed_loss, largest_change))
        gradient, hessian, loss = map(fixed_point_exponent, bounds)
        step.scales = Scales(gradient=gradient, hessian=hessian, loss=loss)
        self._use_scales(step.scales)
        return self._ask_for_nodes(step)

    def _ask_for_nodes(self, step: TreeStep) -> TreeStep:
        return TreeStep(**dict(step) | {"tree": len(self._assembly), "wanted_nodes": self._grower.wanted_nodes()})

    def _grow(self, stats: NodeStats) -> TreeStep:
        expected = self._grower.wanted_nodes()
        if not np.array_equal(stats.nodes, expected) or not np.array_equal(stats.feature_offsets, self._offsets):
            raise InvalidInputError("the workers' histograms are not those that the step asked for")
        step = TreeStep(splits=self._grower.grow(stats.sums))
        if not self._grower.finished:
            return self._ask_for_nodes(step)
        step.leaves = self._grower.leaves()
        self._assembly.add(self._grower)
        if len(self._assembly) == self._settings.n_estimators:
            return step
        return self._begin_tree(step, float(np.abs(step.leaves.values).max()))

    def _report_iteration(self, result: WorkerResult) -> None:
        if trees := len(self._assembly):
            metrics = Metrics(train=summarize(result.train), validation=summarize(result.validation))
            self.report.iterations.append(Iteration(trees, trees / self._settings.n_estimators, metrics))
