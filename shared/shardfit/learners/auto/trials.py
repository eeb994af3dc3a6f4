"""Runs one trial in this process: its folds, and then all rows. A trial is a generator, so that it can be paused."""

import math
from collections.abc import Generator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.learners.auto.members import MEMBERS
from shardfit.learners.auto.portfolio import MOST_FOLDED_ROWS, MOST_HELD_CELLS
from shardfit.learners.auto.rows import SharedRows
from shardfit.learners.auto.steps import TrialResult
from shardfit.learners.examples import read_examples, select_examples
from shardfit.learners.interfaces import Shard, UsesLocalShards
from shardfit.learners.margins import MarginScorer
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan, Trial
from shardfit.learners.report import Report
from shardfit.learners.trees.aggregator.fold_booster import BinnedExamples, FoldBooster
from shardfit.learners.validation.predictions import RowPredictions, predict_rows
from shardfit.messages.codec import Message
from shardfit.stats.results import combine

T = TypeVar("T")
Pausable = Generator[None, None, T]

# An iteration counts as better only if it gains both these shares, of the best loss so far and of the first.
_LEAST_GAIN, _LEAST_GAIN_OF_FIRST = 1e-4, 2e-5
_MORE_ITERATIONS = 1.15  # all rows bear more than the folds did


def run_trial(plan: Plan, number: int, rows: SharedRows) -> Pausable[TrialResult]:
    """Return the trial's result, or the error that ended it if that came from its settings or its data."""
    is_small = plan.train_rows <= MOST_FOLDED_ROWS and plan.train_rows * plan.row_cells <= MOST_HELD_CELLS
    run = (
        _boost_all_folds if is_small and not plan.searched and plan.trials[number].learner == "gbt" else _run_each_fold
    )
    try:
        return (yield from run(plan, number, rows))
    except (InvalidInputError, TooLargeError, ArithmeticError, np.linalg.LinAlgError) as error:
        return TrialResult(trial=number, error=str(error))


def _plan_of_run(plan: Plan, trial: Trial, fold: int | None, **params: Any) -> Plan:
    """Return the plan of the trial's run with this fold held out, or else on all rows."""
    fields: dict[str, Any] = {
        "learner": trial.learner,
        "params": trial.params | params,
        "class_weights": trial.class_weights,
    }
    fields |= {"shards": trial.shards, "trials": [], "folds": 0, "fold": fold or 0, "shares_bins": not plan.task.time}
    if fold is None:
        fields |= {"holdout": None, "shards": [shard for shard in trial.shards if shard.role == "train"]}
    return plan.model_copy(update=fields)


def _run_each_fold(plan: Plan, number: int, rows: SharedRows) -> Pausable[TrialResult]:
    """Train as a job with `cv` would."""
    trial = plan.trials[number]
    learner = MEMBERS[trial.learner]
    folds, best_iterations, predictions = [], [], []
    for fold in range(plan.folds or 1):
        run = _plan_of_run(plan, trial, fold)
        parameters, report = yield from _train(run, rows)
        assert report.metrics is not None
        folds.append(report.metrics.validation)
        best_iterations += [report.best_iteration] if report.best_iteration is not None else []
        if plan.needs_predictions:
            predictor = learner.predictor(parameters, plan.task)
            readers = [rows.reader(range(one.start, one.stop)) for one in run.shards if one.role == "validation"]
            predictions += [predict_rows(run, "validation", read, parameters, predictor) for read in readers]
    changed = learner.settings(**trial.params).after_folds(best_iterations) if best_iterations else {}
    parameters, report = yield from _train(_plan_of_run(plan, trial, None, **changed), rows)
    return TrialResult.unchecked(
        trial=number,
        parameters=parameters,
        iterations=changed.get("n_estimators"),
        folds=folds,
        predictions=RowPredictions.combine(predictions) if predictions else None,
        rows=report.rows,
        notes=report.notes,
        warnings=report.warnings,
    )


def _train(plan: Plan, rows: SharedRows) -> Pausable[tuple[Parameters, Report]]:
    """Run the rounds between a learner's two halves."""
    learner = MEMBERS[plan.learner]
    shard_half, update_half = learner.shard_half(plan), learner.update_half(plan)
    shards = [
        shard_half.open(one, rows.reader(range(one.start, one.stop)), rows.keep, rows.memo) for one in plan.shards
    ]
    if isinstance(update_half, UsesLocalShards):
        update_half.use_local_shards(lambda: shards)
    step = update_half.first_step()
    while not isinstance(step, Parameters):
        result = shard_half.statistics(step, [partial(_with_step, shard, step) for shard in shards])
        step = update_half.update(combine([result]))
        yield
    return step, update_half.report


def _with_step(shard: Shard, step: Message) -> Shard:
    shard.apply(step)
    return shard


def _boost_all_folds(plan: Plan, number: int, rows: SharedRows) -> Pausable[TrialResult]:
    """Boost on all rows and on each fold's at once, until the loss of all held-out rows together stops falling."""
    trial = plan.trials[number]
    whole = _plan_of_run(plan, trial, None)
    read = rows.reader(range(plan.train_rows))
    binned = rows.once(("bins", whole.params["max_bin"]), partial(BinnedExamples.read, whole, read, rows.keep))
    batch = read(plan.example_columns)
    examples = read_examples(batch, plan.task, plan.weight)
    row_ids = batch.row_ids[examples.kept]

    def positions(fold: int, role: str) -> Array:
        chosen = select_examples(batch, _plan_of_run(plan, trial, fold), role)
        return np.asarray(row_ids.searchsorted(batch.row_ids[chosen.kept]))

    folds = range(plan.folds or 1)
    held_out = [positions(fold, "validation") for fold in folds]
    booster = FoldBooster(whole, binned, examples, [np.arange(len(row_ids)), *(positions(k, "train") for k in folds)])
    stopping = _EarlyStopping(booster, held_out)
    patience, most = whole.params["early_stopping_rounds"], whole.params["n_estimators"]
    while booster.iteration < min(max(stopping.best_iteration + patience, stopping.kept_iterations), most):
        booster.advance()
        stopping.note_iteration()
        yield

    iterations = min(stopping.kept_iterations, most)
    ensemble = booster.ensemble(iterations)
    chosen = np.concatenate(held_out)
    fold_numbers = np.repeat(np.arange(len(folds), dtype=np.int32), [*map(len, held_out)])
    by_row = row_ids[chosen], examples.targets[chosen], examples.weights[chosen]
    predictions = RowPredictions.of_arrays(fold_numbers, *by_row, np.hstack(stopping.margins).T.copy())
    scorer = MarginScorer(MEMBERS["gbt"].predictor(ensemble, plan.task), plan.task, plan.threshold)
    return TrialResult.unchecked(
        trial=number,
        parameters=ensemble,
        iterations=iterations,
        folds=scorer.measure_folds(predictions, len(folds)),
        predictions=predictions,
        rows=len(row_ids),
        notes=binned.notes,
    )


class _EarlyStopping:
    """Follows the held-out loss of a booster whose run k + 1 holds out fold k.

    Each fold's margins are kept from the iteration that was best for the other folds, so that stopping does not flatter
    them.
    """

    def __init__(self, booster: FoldBooster, held_out: list[Array]) -> None:
        self.best_iteration = 0
        self.margins = [np.empty(0)] * len(held_out)
        self._booster = booster
        self._held_out = held_out
        self._best_loss = np.inf
        self._least_gain = _LEAST_GAIN_OF_FIRST * self._fold_losses().sum()
        self._best_of_others = np.full(len(held_out), np.inf)

    @property
    def kept_iterations(self) -> int:
        """The number for the run on all rows."""
        return max(math.floor(_MORE_ITERATIONS * self.best_iteration), 1)

    def _fold_losses(self) -> Array:
        by_fold = zip(self._booster.losses[1:], self._held_out, strict=True)
        return np.array([losses.take(rows).sum() for losses, rows in by_fold])

    def note_iteration(self) -> None:
        booster = self._booster
        losses = self._fold_losses()
        total = losses.sum()
        if not np.isfinite(total):
            raise InvalidInputError("the held-out loss is not finite")
        if total < self._best_loss * (1 - _LEAST_GAIN) - self._least_gain:
            self._best_loss, self.best_iteration = total, booster.iteration
        of_others = total - losses if len(losses) > 1 else losses
        for fold in np.flatnonzero(of_others < self._best_of_others).tolist():
            self._best_of_others[fold] = of_others[fold]
            self.margins[fold] = booster.margins[fold + 1].take(self._held_out[fold], axis=1)
