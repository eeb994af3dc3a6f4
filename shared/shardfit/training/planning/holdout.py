"""Decides how a job validates: on other data, on a holdout or on folds, and what its user should know of that."""

from typing import NamedTuple

from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.learners.plan import Plan
from shardfit.learners.settings import Settings
from shardfit.learners.validation.predictions import MOST_PREDICTIONS, share_predicted
from shardfit.messages.jobs import TrainingSpec

_OWN_FOLDS = 5  # for a job that needs held-out predictions, and was given no way to validate
_ROWS_FOR_ONE_FOLD = 100_000  # from here on, the first of those folds is enough


class Holdout(NamedTuple):
    share: float  # of the rows that each run holds out; 0 for none
    folds: int  # runs before the one on all rows


def choose_holdout(settings: Settings, spec: TrainingSpec, rows: int, has_validation_data: bool) -> Holdout:
    ways = sum(map(bool, (has_validation_data, settings.validation_fraction, settings.cv)))
    if ways > 1:
        inherited = settings.validation_fraction and "validation_fraction" not in spec.params
        advice = ": the model to go on from has a fraction, so set validation_fraction=null" if inherited else ""
        raise InvalidInputError(f"give only one of validation data, validation_fraction and cv{advice}")
    if not ways and spec.held_out_predictions:
        raise InvalidInputError("held-out predictions need cv, validation_fraction or validation data")
    if not ways and (settings.calibrate or settings.tune_threshold):
        return Holdout(1 / _OWN_FOLDS, _OWN_FOLDS if rows < _ROWS_FOR_ONE_FOLD else 1)
    return Holdout(1 / settings.cv, settings.cv) if settings.cv else Holdout(settings.validation_fraction or 0.0, 0)


def check_holdout(plan: Plan, spec: TrainingSpec) -> list[str]:
    """Refuse more held-out predictions than can be kept, and return notes on how the job validates."""
    if plan.keeps_predictions and share_predicted(plan, "validation") < 1:
        raise TooLargeError(
            f"a job keeps at most {MOST_PREDICTIONS:,} held-out predictions, counting one for each class or quantile"
        )
    validates = any(shard.role == "validation" for shard in plan.shards)
    notes = []
    if plan.folds and not plan.params["cv"]:
        notes.append(
            f"To have held-out predictions for {'calibration' if plan.params.get('calibrate') else 'the threshold'}, "
            f"the job trains {plan.folds} more time(s), each without a fifth of the rows."
        )
    if plan.adjusts_model and plan.start and plan.holdout:
        notes.append("If the model to go on from has learned these rows, they are not held out, and mislead.")
    if spec.time and not validates:
        notes.append("The time has no effect without cv, validation_fraction or validation data.")
    if spec.group and not (plan.holdout or plan.task.ranking):
        notes.append("The group has no effect without cv or validation_fraction, except that it is not a feature.")
    if (spec.group or spec.time) and plan.params.get("bootstrap"):
        notes.append("Out-of-bag metrics take no account of groups or times.")
    return notes
