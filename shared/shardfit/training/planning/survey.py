"""What planning asks of a data set's rows once the task is known, and what it does with the answers."""

from typing import Annotated

from pydantic import Field

from shardfit.errors import InvalidInputError, quoted
from shardfit.learners.plan import Plan
from shardfit.learners.validation.folds import Split, SplitKeys
from shardfit.messages.codec import Message
from shardfit.messages.models import Task


class SurveyRequest(SplitKeys):
    """Asks for a split of a data set, for the range of its times, and for a check of a ranking's queries."""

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
    times: tuple[float, float] | None = None
    """The first and the last of the rows that have a label."""


def survey_requests(plan: Plan, keys: SplitKeys) -> dict[str, SurveyRequest]:
    """Return what to ask of the training data and of the validation data, by role."""
    request = SurveyRequest(**dict(keys), task=plan.task)
    if plan.holdout:
        if plan.adjusts_model and not (plan.params["cv"] or plan.params["validation_fraction"]):
            undo = "set calibrate=false" if plan.params.get("calibrate") else "leave out tune_threshold"
            request.advice = f": they are for adjusting the model, so set cv lower, or {undo}"
        return {"train": request.model_copy(update={"shares": [plan.holdout[1]] * max(plan.folds, 1)})}
    roles = {shard.role for shard in plan.shards}
    compares_times = keys.time and "validation" in roles
    request.group = None
    return dict.fromkeys(sorted(roles), request) if plan.task.ranking or compares_times else {}


def apply_surveys(plan: Plan, keys: SplitKeys, surveys: dict[str, Survey]) -> Plan:
    """Return the plan with its split. Refuse validation data that is not later than the training data."""
    train, validation = (surveys.get(role, Survey()) for role in ("train", "validation"))
    if train.times and validation.times and validation.times[0] <= train.times[1]:
        raise InvalidInputError(
            f"some validation rows are no later than the last training row, by {quoted(keys.time)}: "
            "choose later ones, or give no time"
        )
    return plan.model_copy(update={"split": train.split})
