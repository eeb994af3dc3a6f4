"""What planning asks of a data set's rows once the task is known, and what it does with the answers."""

from typing import Annotated

from pydantic import Field

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.learners.plan import Plan
from shardfit.learners.validation.folds import Split, SplitKeys
from shardfit.messages.codec import Message
from shardfit.messages.models import Task


class SurveyRequest(SplitKeys):
    """Asks for a split of a data set, for the range of its times, and for a check of a ranking's queries."""

    is_bulky = True

    task: Task
    shares: list[Annotated[float, Field(gt=0, lt=1)]] = Field([], max_length=100)
    """Of the rows, for each fold. There are none if nothing is held out."""
    advice: str = Field("", max_length=1000)
    """Ends the error for data that is too small to split."""

    @property
    def columns(self) -> list[str]:
        query = self.task.ranking.group.name if self.task.ranking else None
        return list(dict.fromkeys(filter(None, (self.task.label.name, self.group, self.time, query))))


class Survey(Message):
    split: Split | None = None
    held_out_rows: int = 0
    """Those with a label that any fold validates on."""
    times: tuple[float, float] | None = None
    """The first and the last of the rows that have a label."""


def survey_requests(plan: Plan, keys: SplitKeys) -> dict[str, SurveyRequest]:
    """Return what to ask of the training data and of the validation data, by role."""
    request = SurveyRequest(**dict(keys), task=plan.task)
    has_validation_data = any(shard.role == "validation" for shard in plan.shards) and (plan.trials or not plan.holdout)
    roles = ["train", "validation"] if has_validation_data else ["train"]
    checks = request.model_copy(update={"group": None})
    requests = dict.fromkeys(roles, checks) if plan.task.ranking or (keys.time and has_validation_data) else {}
    if plan.holdout:
        request.shares = [plan.holdout[1]] * max(plan.folds, 1)
        if plan.adjusts_model and not (plan.params["cv"] or plan.params["validation_fraction"]):
            undo = "set calibrate=false" if plan.params.get("calibrate") else "leave out tune_threshold"
            request.advice = f": they are for adjusting the model, so set cv lower, or {undo}"
        requests["train"] = request
    return requests


def apply_surveys(plan: Plan, keys: SplitKeys, surveys: dict[str, Survey]) -> Plan:
    """Return the plan with its split. Refuse validation data that is not later than the training data."""
    train, validation = (surveys.get(role, Survey()) for role in ("train", "validation"))
    if train.times and validation.times and validation.times[0] <= train.times[1]:
        raise InvalidInputError(
            f"some validation rows are no later than the last training row, by {quoted(keys.time)}: "
            "choose later ones, or give no time"
        )
    unlearned = sorted({plan.task.classes[absent] for _, absent in train.split.unlearned}) if train.split else []
    notes = [
        f"Some held-out rows of {listing(unlearned)} are predicted by a model that had no row of their class to learn "
        "from. They worsen the metrics, and have no say in calibration or in a blend."
    ]
    return plan.model_copy(update={"split": train.split, "notes": plan.notes + notes * bool(unlearned)})
