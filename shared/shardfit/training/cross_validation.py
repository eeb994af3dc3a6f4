"""Cross-validation of any learner: one run for each fold, and then one on all rows."""

from dataclasses import replace
from statistics import fmean

from shardfit.learners.interfaces import LoadShards, UsesLocalShards
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.learners.report import Report
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult
from shardfit.training.missing_metrics import name_folds, note_missing_in_folds
from shardfit.training.protocol import NextRun, SavedFolds


def plan_of_run(plan: Plan, run: NextRun) -> Plan:
    """Return the plan for one run, which holds out that run's fold."""
    holdout = (run.fold / plan.folds, (run.fold + 1) / plan.folds)  # past the last fold, it holds no row
    return plan.model_copy(update={"holdout": holdout, "params": plan.params | run.params, "folds": 0})


class CrossValidation:
    """An update half that runs the learner's own once for each fold, and then once on all rows."""

    _has_begun: bool  # false from announcing a run until its first step

    def __init__(self, plan: Plan) -> None:
        self.report = Report()
        self._plan = plan
        self._learner = find_learner(plan.learner)
        self._folds: list[Metrics] = []
        self._best_iterations: list[int] = []
        self._folds_by_warning: dict[str, list[int]] = {}
        self._load_shards: LoadShards | None = None
        self._begin_run()

    def use_local_shards(self, load_shards: LoadShards) -> None:
        self._load_shards = load_shards
        if isinstance(self._half, UsesLocalShards):
            self._half.use_local_shards(load_shards)

    def first_step(self) -> NextRun:
        return self._run

    def update(self, result: WorkerResult) -> Message:
        if not self._has_begun:
            self._has_begun = True
            return self._half.first_step()
        next_step = self._half.update(result)
        run = self._half.report
        self._copy_progress(run)
        if not isinstance(next_step, Parameters):
            return next_step
        if len(self._folds) == self._plan.folds:
            self._finish_report(run)
            return next_step
        self._end_fold(run)
        self._begin_run()
        return self._run

    def save(self) -> SavedFolds:
        run = self._half.save() if self._has_begun else None
        return SavedFolds(
            folds=list(self._folds),
            best_iterations=list(self._best_iterations),
            run=run,
            folds_by_warning=dict(self._folds_by_warning),
        )

    def count_saved_bytes(self) -> int:
        return self._half.count_saved_bytes()

    def restore(self, saved: SavedFolds) -> None:
        self._folds = list(saved.folds)
        self._best_iterations = list(saved.best_iterations)
        self._folds_by_warning = dict(saved.folds_by_warning)
        self._begin_run()
        if saved.run:
            self._has_begun = True
            self._half.restore(saved.run)

    def _begin_run(self) -> None:
        """Make the update half of the next run. After early stopping, the folds decide the last run's settings."""
        self._run = NextRun(fold=len(self._folds))
        if len(self._best_iterations) == self._plan.folds:
            self._run.params = self._learner.settings(**self._plan.params).after_folds(self._best_iterations)
        self._half = self._learner.update_half(plan_of_run(self._plan, self._run))
        if self._load_shards:
            self.use_local_shards(self._load_shards)
        self._has_begun = False
        self._copied_iterations = 0

    def _end_fold(self, run: Report) -> None:
        assert run.metrics is not None
        self._folds.append(run.metrics)
        for warning in run.warnings:  # into a new list, since a checkpoint may share the old one
            self._folds_by_warning[warning] = [*self._folds_by_warning.get(warning, []), len(self._folds)]
        if run.best_iteration is not None:
            self._best_iterations.append(run.best_iteration)

    def _finish_report(self, run: Report) -> None:
        """Complete the job's report from that of the last run, which is the one on all rows."""
        assert run.metrics is not None
        self.report.metrics = run.metrics.model_copy(update={"cross_validation": _means(self._folds)})
        self.report.folds = self._folds
        self.report.best_iteration = run.iterations[-1].number if self._best_iterations else None
        self.report.warnings += run.warnings + self._warnings_of_folds_alone(run.warnings)
        self.report.notes += note_missing_in_folds(self._plan.task, self._folds)

    def _warnings_of_folds_alone(self, of_all_rows: list[str]) -> list[str]:
        """Return the warnings that some folds' models have, and the model of all rows has not."""
        return [
            f"In {name_folds(folds)} of {self._plan.folds}: {warning}"
            for warning, folds in self._folds_by_warning.items()
            if warning not in of_all_rows
        ]

    def _copy_progress(self, run: Report) -> None:
        """Copy a run's new iterations to the job's report, with progress as a share of all runs."""
        report = self.report
        done = len(self._folds)
        folds = self._plan.folds
        report.prepared |= run.prepared
        if done == folds:
            report.rows = run.rows or report.rows
            report.notes += [note for note in run.notes if note not in report.notes]
        for iteration in run.iterations[self._copied_iterations :]:
            progress = (done + iteration.progress) / (folds + 1)
            report.iterations.append(replace(iteration, progress=progress, fold=done + 1 if done < folds else None))
        self._copied_iterations = len(run.iterations)


def _means(folds: list[Metrics]) -> dict[str, float]:
    """Return each validation metric's mean over the folds that have it."""
    names = dict.fromkeys(name for fold in folds for name in fold.validation)
    return {name: fmean(fold.validation[name] for fold in folds if name in fold.validation) for name in names}
