"""What the update halves of the linear learner share: the first round and the last."""

from abc import ABC, abstractmethod
from typing import Any

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.learners.label_stats import LabelStats
from shardfit.learners.linear.features.absent_namespaces import note_absent
from shardfit.learners.linear.features.coding import UsedColumn
from shardfit.learners.linear.model.initial_weights import initial_weights
from shardfit.learners.linear.model.weights import LOG_LOSSES, LinearParameters
from shardfit.learners.linear.settings import LinearSettings
from shardfit.learners.linear.steps import (
    ColumnBounds,
    ColumnSums,
    CrossedNamespaces,
    LabelSummary,
    LinearStep,
    SavedLinear,
    SlotNames,
)
from shardfit.learners.metrics.summary import summarize
from shardfit.learners.model import read_start
from shardfit.learners.plan import Plan
from shardfit.learners.report import Report
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult


class LinearTrainer(ABC):
    """An update half that runs the survey and the final round, and leaves those between to its solver."""

    def __init__(self, plan: Plan) -> None:
        self.report = Report()
        self._plan = plan
        self._settings = LinearSettings(**plan.params)
        self._saved = SavedLinear(step=LinearStep(asks="survey"))

    def first_step(self) -> LinearStep:
        return self._saved.step

    def update(self, result: WorkerResult) -> LinearStep | LinearParameters:
        step = self._saved.step
        if step.weights is None or step.labels is None:
            self._prepare(result)
        elif step.asks == "finish":
            self.report.metrics = Metrics(train=summarize(result.train), validation=summarize(result.validation))
            self._finish(self.report.metrics)
            self._warn_if_nothing_was_learned(step.weights, step.labels)
            names = {int(slot): found.name for slot, found in result.get(SlotNames).by_slot.items()}
            return step.weights.with_names(names)
        else:
            self._note_absent_namespaces(result)
            self._continue(step.weights, step.labels, result)
        return self._saved.step

    def save(self) -> SavedLinear:
        return self._saved

    def count_saved_bytes(self) -> int:
        return self._saved.count_array_bytes()

    def restore(self, saved: SavedLinear) -> None:
        self._saved = saved

    @abstractmethod
    def _begin(self, weights: LinearParameters) -> None:
        """Set the solver's first step."""

    @abstractmethod
    def _continue(self, weights: LinearParameters, labels: LabelSummary, result: WorkerResult) -> None:
        """Take the result of one of the solver's steps, and set the next step."""

    @abstractmethod
    def _finish(self, metrics: Metrics) -> None:
        """Report on the final round, and adjust its metrics if need be."""

    def _set_step(self, asks: str, weights: LinearParameters, **saved: Any) -> None:
        """Set the next step, and replace these fields of the saved state."""
        step = self._saved.step.model_copy(update={"asks": asks, "weights": weights})
        self._saved = self._saved.model_copy(update=saved | {"step": step})

    def _note_absent_namespaces(self, result: WorkerResult) -> None:
        """Note them once, although an online solver reports its namespaces with every pass."""
        if crossed := result.find(CrossedNamespaces):
            notes = note_absent(self._settings.interactions, self._plan.task, crossed.present, "training row")
            self.report.notes += [note for note in notes if note not in self.report.notes]

    def _warn_if_nothing_was_learned(self, weights: LinearParameters, labels: LabelSummary) -> None:
        settings = self._settings
        if labels.lowest == labels.highest and not self._plan.start:
            name = quoted(self._plan.task.label.name)
            self.report.warnings.append(
                f"The model has learned nothing from the features: the label {name} is constant."
            )
        elif not weights.values.any():
            if not settings.penalties()[0]:
                cause = "no feature helps to predict the label"
            elif settings.C is not None:
                cause = f"no feature outweighs the L1 penalty of C={settings.C:g} and l1_ratio={settings.l1_ratio:g}"
            else:
                repeats = ", which sgd applies again with each row" if settings.solver == "sgd" else ""
                cause = f"no feature outweighs l1={settings.l1:g}{repeats}"
            self.report.warnings.append(f"Every weight is 0, so every row gets the same prediction: {cause}.")

    def _prepare(self, result: WorkerResult) -> None:
        """Take the survey's result, choose the columns, and start the solver."""
        plan = self._plan
        label_stats = LabelStats(self._plan, result, self.report.notes)
        bounds = result.get(ColumnBounds).values.reshape(-1, 2) * (-1, 1)
        labels = LabelSummary(
            rows=label_stats.rows,
            mean=label_stats.mean_label,
            typical_offset=label_stats.typical_offset("exp" if self._settings.loss in LOG_LOSSES else "identity"),
            lowest=bounds[0, 0],
            highest=bounds[0, 1],
            shares=label_stats.class_shares.tolist(),
            total_weights=label_stats.total_weights,
        )
        if self._settings.loss in LOG_LOSSES and not labels.mean:
            raise InvalidInputError(f"label {quoted(plan.task.label.name)} is 0 in every training row")
        self._saved = SavedLinear(step=LinearStep(asks="survey", labels=labels))
        self.report.prepared = True
        self.report.rows = label_stats.rows
        model = read_start(plan, LinearParameters)
        start = model.parameters if model else None
        assert start is None or isinstance(start, LinearParameters)
        columns = self._choose_columns(result, bounds[1:].tolist(), start) if plan.task.is_table else []
        self._begin(initial_weights(self._settings, plan.task, columns, plan.ignored_indices, start))

    def _choose_columns(
        self, result: WorkerResult, bounds: list[list[float]], start: LinearParameters | None
    ) -> list[UsedColumn]:
        """Return the columns that vary, each with its mean to fill missing numbers. Note the others."""
        columns = []
        unused = []
        known = {column.name for column in start.coding.columns} if start else set()
        sums = result.get(ColumnSums).total().values.tolist()
        for feature, (low, high), (weighted, weight, gaps) in zip(self._plan.task.features, bounds, sums, strict=True):
            if low < high or (low == high and gaps):
                fill = 0.0 if feature.kind in TEXT_KINDS else weighted / weight
                columns.append(UsedColumn.model_validate(feature.model_dump() | {"fill": fill}))
            elif feature.name not in known:
                unused.append(feature.name)
        if not (columns or known):
            raise InvalidInputError("nothing to learn from: no feature has two different values")
        if unused:
            self.report.notes.append(f"Not used, being constant or empty: {listing(unused)}.")
        return columns
