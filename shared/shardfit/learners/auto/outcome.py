"""From a search's finished trials to its model, its leaderboard and the rest of its report."""

from typing import NamedTuple

from shardfit.errors import InvalidInputError
from shardfit.learners.auto.blending import Blender, best_of, mean_of
from shardfit.learners.auto.predictor import predictor_for
from shardfit.learners.auto.steps import FinishedModel, SavedSearch, TrialResult
from shardfit.learners.metrics.summary import as_loss, with_fold_summary
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.report import Report
from shardfit.learners.validation.held_out import adjust_model, tabulate
from shardfit.learners.validation.predictions import RowPredictions
from shardfit.messages.jobs import Metrics
from shardfit.messages.models import Leaderboard, TrialInfo

# The metrics that trials are compared by unless the user names one. The first that all of them have is taken.
_OWN_METRICS = ("deviance", "pinball", "huber")
_COMMON_METRICS: tuple[str, ...] = ("ndcg", "logloss", "accuracy", "rmse")
_LOSS_SETTINGS = ("loss", "huber_slope", "tweedie_variance_power")


class _Choice(NamedTuple):
    learner: str
    parameters: Parameters
    weights: dict[int, float]  # by trial
    scores: dict[int, float | None]
    predictions: RowPredictions | None
    folds: list[dict[str, float]] | None  # their metrics, unless those are to be measured from the predictions


def choose_metric(plan: Plan, results: list[TrialResult]) -> str:
    """Return the metric by which these trials, none of which has failed, are compared."""
    if asked := plan.params["eval_metric"]:
        return str(asked)
    if plan.task.classes and not plan.searched:
        return "logloss"  # which calibration gives to every trial
    losses = {tuple(map(trial.params.get, _LOSS_SETTINGS)) for trial in plan.trials}
    if plan.searched and len(losses) > 1:  # whose own metrics cannot be compared
        names = _COMMON_METRICS
    else:
        names = ("mae",) if plan.trials[0].params.get("loss") == "absolute" else _OWN_METRICS + _COMMON_METRICS
    return next((name for name in names if all(mean_of(one.folds, name) is not None for one in results)), "rmse")


def conclude(plan: Plan, saved: SavedSearch, report: Report) -> FinishedModel:
    """Return the model of the trials that have ended, and complete the report. Raise an error if all have failed."""
    results = [result for result in saved.results if result.error is None]
    if not results:
        raise InvalidInputError(f"every trial failed, the first because {saved.results[0].error}")
    metric = choose_metric(plan, results)
    if plan.params["eval_metric"] and all(mean_of(result.folds, metric) is None for result in results):
        raise InvalidInputError(f"eval_metric={metric!r} is undefined for every trial's held-out rows")
    choice = _choose_best(plan, results, metric) if plan.searched else _choose_blend(plan, results, metric)
    folds = choice.folds
    if choice.predictions:
        predictor = predictor_for(choice.learner, choice.parameters, None, plan.task)
        scorer = adjust_model(plan, predictor, choice.predictions, report)
        if folds is None or plan.adjusts_model:
            folds = scorer.measure_folds(choice.predictions, plan.folds or 1)
        if plan.keeps_predictions:
            report.held_out_predictions = tabulate(scorer, choice.predictions)
    assert folds is not None
    report.folds = [Metrics(validation=own) for own in folds]
    report.metrics = with_fold_summary(Metrics(), report.folds)
    trials = _rank_trials(plan, saved, choice, metric)
    report.leaderboard = Leaderboard(metric=metric, estimate=mean_of(folds, metric), trials=trials)
    _pass_on_remarks(plan, saved, [result for result in results if choice.weights.get(result.trial)], report)
    fields = {"calibration": report.calibration, "threshold": report.threshold or plan.threshold}
    return FinishedModel.unchecked(learner=choice.learner, parameters=choice.parameters, **fields)


def _choose_blend(plan: Plan, results: list[TrialResult], metric: str) -> _Choice:
    blender = Blender(plan, results)
    mixture = blender.fit()
    numbers = [result.trial for result in results]
    weights = dict(zip(numbers, mixture.weights, strict=True))
    scores = dict(zip(numbers, blender.score_each(metric), strict=True))
    return _Choice("auto", blender.blend(mixture), weights, scores, blender.cross_fit(), None)


def _choose_best(plan: Plan, results: list[TrialResult], metric: str) -> _Choice:
    """Choose one trial. Each fold's metrics are those of the trial that the other folds would have chosen."""
    best = best_of(results, metric)
    assert best.parameters is not None
    folds = best.folds
    if len(folds) > 1:
        folds = [best_of(results, metric, without_fold=fold).folds[fold] for fold in range(len(folds))]
    scores = {result.trial: mean_of(result.folds, metric) for result in results}
    return _Choice(plan.trials[best.trial].learner, best.parameters, {best.trial: 1.0}, scores, best.predictions, folds)


def _rank_trials(plan: Plan, saved: SavedSearch, choice: _Choice, metric: str) -> list[TrialInfo]:
    """Return all the plan's trials: those with a score, best first, and then the others."""
    results = {result.trial: result for result in saved.results}
    trials = []
    for number, trial in enumerate(plan.trials):
        info = TrialInfo(number=number + 1, learner=trial.learner, params=trial.settings)
        if number in results:
            info.score, info.weight = choice.scores.get(number), choice.weights.get(number, 0.0)
            info.iterations = results[number].iterations
            info.detail = results[number].error and f"failed: {results[number].error}"
        elif number in (saved.dropped or ()) and trial.follows is not None:
            info.detail = f"dropped, since trial {trial.follows + 1} did badly"
        else:
            info.detail = "not finished"
        trials.append(info)
    return sorted(trials, key=lambda one: (one.score is None, as_loss(metric, one.score or 0.0)))


def _pass_on_remarks(plan: Plan, saved: SavedSearch, members: list[TrialResult], report: Report) -> None:
    """Report the trials that failed, and what the first trial says of the data or the chosen one of itself."""
    speaker = members[0] if plan.searched else next(result for result in saved.results if result.error is None)
    report.rows = speaker.rows
    report.notes += speaker.notes
    report.warnings += speaker.warnings
    if plan.searched:
        report.best_iteration = speaker.iterations
    failed = [result for result in saved.results if result.error]
    for error in dict.fromkeys(result.error for result in failed):
        numbers = ", ".join(str(result.trial + 1) for result in failed if result.error == error)
        report.notes.append(f"Passed over trial(s) {numbers}, which failed: {error}.")
    if plan.folds < 2 and plan.searched:
        report.notes.append("One holdout both chose the trial and measured it, so its metrics are flattered.")
