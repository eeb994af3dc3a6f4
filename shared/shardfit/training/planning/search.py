"""Plans a search: a plan for each trial as if it were a job of its own, and one for them all."""

from collections.abc import Callable
from typing import Any

from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.learners.auto.portfolio import MOST_FOLDED_ROWS, Candidate, choose_candidates
from shardfit.learners.auto.settings import AutoSettings, SearchSettings
from shardfit.learners.auto.space import list_points
from shardfit.learners.plan import Plan, ShardRange, Trial
from shardfit.learners.registry import find_learner
from shardfit.learners.trees.settings import check_eval_metric
from shardfit.learners.validation.predictions import MOST_PREDICTIONS
from shardfit.messages.codec import validate
from shardfit.messages.jobs import TrainingSpec

_FOLDS = 5
_HELD_OUT_ROWS = 100_000  # of large data, and at most a fifth of it
_SLOTS_A_TRIAL = 4  # more slots than trials, so that each worker's share has one for each thread that it can use
_MOST_SLOTS = 512
# Of the settings of auto, those that its trials have too.
_SHARED = ("seed", "class_weight", "cv", "validation_fraction")

PlanJob = Callable[[TrainingSpec], Plan]
"""Plans a job on the search's training data."""


def settings_of_trials(spec: TrainingSpec) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the settings that all trials of a job with `--search` have, and those that each adds."""
    assert spec.search is not None
    of_learner = find_learner(spec.learner).settings.model_fields
    of_search_alone = SearchSettings.model_fields.keys() - of_learner.keys()
    given = {name: value for name, value in spec.params.items() if name not in of_search_alone}
    return given, list_points(spec.search, given, _read_search_settings(spec).effort, given.get("seed", 0))


def _read_search_settings(spec: TrainingSpec) -> SearchSettings:
    return validate(
        SearchSettings, {name: spec.params[name] for name in SearchSettings.model_fields & spec.params.keys()}
    )


def plan_search(spec: TrainingSpec, rows: int, validation_rows: int, plan_job: PlanJob) -> Plan:
    """Return the plan of a job of `--learner auto`, or with `--search`."""
    params = spec.params
    if limits := [limit for limit in (spec.time_limit, _read_search_settings(spec).time_limit) if limit]:
        params = params | {"time_limit": min(limits)}
    if not (params.get("cv") or params.get("validation_fraction")):
        is_large = rows > MOST_FOLDED_ROWS
        params = params | ({"validation_fraction": min(0.2, _HELD_OUT_ROWS / rows)} if is_large else {"cv": _FOLDS})
    spec = spec.model_copy(update={"params": params})
    plan = _plan_space(spec, plan_job) if spec.search else _plan_portfolio(spec, plan_job)
    assert plan.holdout is not None
    if plan.needs_predictions and rows * (1 if plan.folds else plan.holdout[1]) * plan.task.margins > MOST_PREDICTIONS:
        raise TooLargeError(
            f"a search keeps at most {MOST_PREDICTIONS:,} held-out predictions of each trial, counting one for each "
            "class: hold fewer rows out, with validation_fraction"
        )
    slots = range(min(_SLOTS_A_TRIAL * len(plan.trials), _MOST_SLOTS))
    plan.shards = [ShardRange(role="train", start=0, stop=rows, slot=slot) for slot in slots]
    if validation_rows:
        plan.shards.append(ShardRange(role="validation", start=0, stop=validation_rows))
        plan.notes.append("The search holds out training rows. The validation data only measures its outcome.")
    return plan


def _plan_portfolio(spec: TrainingSpec, plan_job: PlanJob) -> Plan:
    plan = plan_job(spec)
    candidates = choose_candidates(AutoSettings(**plan.params), plan)
    numbers = {name: number for number, name in enumerate(candidates)}
    shared = {name: plan.params[name] for name in _SHARED} | {"task": plan.task.kind}
    for candidate in candidates.values():
        params = shared | candidate.settings
        own = plan_job(spec.model_copy(update={"learner": candidate.learner, "params": params, "shard_rows": None}))
        plan.trials = [*plan.trials, _as_trial(candidate, own, numbers.get(candidate.follows or ""))]
    return plan


def _plan_space(spec: TrainingSpec, plan_job: PlanJob) -> Plan:
    given, points = settings_of_trials(spec)
    plans = [plan_job(spec.model_copy(update={"params": given | point, "search": None})) for point in points]
    if any(plan.task != plans[0].task for plan in plans):
        raise InvalidInputError("search: some trials would learn another task than others, so they cannot be compared")
    trials = [_as_trial(Candidate(spec.learner, point), own, None) for point, own in zip(points, plans, strict=True)]
    settings = _read_search_settings(spec)
    check_eval_metric(settings.eval_metric, plans[0].task)
    params = plans[0].params | settings.model_dump()
    return plans[0].model_copy(update={"learner": "auto", "searched": True, "params": params, "trials": trials})


def _as_trial(candidate: Candidate, plan: Plan, follows: int | None) -> Trial:
    return Trial(
        learner=candidate.learner,
        settings=candidate.settings,
        params=plan.params,
        class_weights=plan.class_weights,
        shards=plan.shards,
        follows=follows,
    )
