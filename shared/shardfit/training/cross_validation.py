"""Cross-validation of any learner: one run for each fold, and then one on all rows.

A job that needs held-out predictions runs here too, even if it has no folds. Each run then ends with a round in which
the shards predict their rows.
"""

from dataclasses import replace

from shardfit.learners.interfaces import LoadShards, UsesLocalShards
from shardfit.learners.metrics.summary import with_fold_summary
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.learners.report import Report
from shardfit.learners.validation.predictions import RowPredictions
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult
from shardfit.training.missing_metrics import name_folds, note_missing_in_folds
from shardfit.training.protocol import EndedRun, NextRun, PredictRows, SavedFolds


def plan_of_run(plan: Plan, run: NextRun) -> Plan:
    """Return the plan for one run, which holds out that run's fold."""
    if not plan.folds:
        return plan
    holdout = (run.fold / plan.folds, (run.fold + 1) / plan.folds)  # past the last fold, it holds no row
    return plan.model_copy(
        update={"holdout": holdout, "fold": run.fold, "params": plan.params | run.params, "folds": 0}
    )


def needs_runs(plan: Plan) -> bool:
    """Return whether the job's update half is a `CrossValidation`, and not the learner's own."""
    return not plan.trials and (bool(plan.folds) or plan.needs_predictions)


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
        self._ended: EndedRun | None = None
        self._predictions: list[RowPredictions] = []
        self._load_shards: LoadShards | None = None
        self._begin_run()

    def use_local_shards(self, load_shards: LoadShards) -> None:
        self._load_shards = load_shards
        if isinstance(self._half, UsesLocalShards):
            self._half.use_local_shards(load_shards)

    def first_step(self) -> NextRun:
        return self._run

    def update(self, result: WorkerResult) -> Message:
        if ended := self._ended:
            self._ended = None
            self._predictions = [*self._predictions, result.get(RowPredictions)]
            return self._end_run(ended)
        if not self._has_begun:
            self._has_begun = True
            return self._half.first_step()
        next_step = self._half.update(result)
        run = self._half.report
        self._copy_progress(run)
        if not isinstance(next_step, Parameters):
            return next_step
        assert run.metrics is not None
        self._keep_warnings(run.warnings)
        best_iteration = run.best_iteration
        if self._is_last_run and self._best_iterations:
            best_iteration = run.iterations[-1].number
        ended = EndedRun.unchecked(parameters=next_step, metrics=run.metrics, best_iteration=best_iteration)
        if roles := self._roles_to_predict():
            self._ended = ended
            return PredictRows.unchecked(parameters=next_step, roles=roles)
        return self._end_run(ended)

    def save(self) -> SavedFolds:
        run = self._half.save() if self._has_begun and not self._ended else None
        return SavedFolds(
            folds=list(self._folds),
            best_iterations=list(self._best_iterations),
            run=run,
            folds_by_warning=dict(self._folds_by_warning),
            ended=self._ended,
            predictions=self._predictions,
        )

    def count_saved_bytes(self) -> int:
        return self._half.count_saved_bytes() + sum(one.count_array_bytes() for one in self._predictions)

    def restore(self, saved: SavedFolds) -> None:
        self._folds = list(saved.folds)
        self._best_iterations = list(saved.best_iterations)
        self._folds_by_warning = dict(saved.folds_by_warning)
        self._ended = saved.ended
        self._predictions = saved.predictions
        self._begin_run()
        if saved.run:
            self._has_begun = True
            self._half.restore(saved.run)

    @property
    def _is_last_run(self) -> bool:
        return len(self._folds) == self._plan.folds

    def _roles_to_predict(self) -> list[str]:
        """Return the rows to predict after this run. The training rows' metrics change if the model is adjusted."""
        has_held_out_rows = not (self._plan.folds and self._is_last_run)
        roles = ["validation"] if has_held_out_rows and self._plan.needs_predictions else []
        return roles + (["train"] if self._is_last_run and self._plan.adjusts_model else [])

    def _begin_run(self) -> None:
        """Make the update half of the next run. After early stopping, the folds decide the last run's settings."""
        self._run = NextRun(fold=len(self._folds))
        if self._is_last_run and self._best_iterations:
            self._run.params = self._learner.settings(**self._plan.params).after_folds(self._best_iterations)
        self._half = self._learner.update_half(plan_of_run(self._plan, self._run))
        if self._load_shards:
            self.use_local_shards(self._load_shards)
        self._has_begun = False
        self._copied_iterations = 0

    def _keep_warnings(self, warnings: list[str]) -> None:
        if self._is_last_run:
            self.report.warnings += warnings + self._warnings_of_folds_alone(warnings)
            return
        for warning in warnings:  # into a new list, since a checkpoint may share the old one
            self._folds_by_warning[warning] = [*self._folds_by_warning.get(warning, []), len(self._folds) + 1]

    def _end_run(self, ended: EndedRun) -> Message:
        """Return the step that announces the next run, or after the last the model's parameters."""
        if self._is_last_run:
            self._finish_report(ended)
            return ended.parameters
        self._folds.append(ended.metrics)
        if ended.best_iteration is not None:
            self._best_iterations.append(ended.best_iteration)
        self._begin_run()
        return self._run

    def _finish_report(self, last: EndedRun) -> None:
        """Complete the job's report from the last run, which is the one that gives the model."""
        from shardfit.learners.validation.held_out import use_predictions  # loads numba

        report = self.report
        report.metrics = last.metrics
        report.folds = self._folds
        report.best_iteration = last.best_iteration
        if self._predictions:
            predictor = self._learner.predictor(last.parameters, self._plan.task)
            use_predictions(self._plan, predictor, RowPredictions.combine(self._predictions), report)
        report.metrics = with_fold_summary(report.metrics, report.folds)
        report.notes += note_missing_in_folds(self._plan.task, report.folds)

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
