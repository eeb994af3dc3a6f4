"""The settings that every learner has, and the questions that planning asks of a learner's settings."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from shardfit.errors import InvalidInputError
from shardfit.learners.parameters import Parameters
from shardfit.messages.codec import TypedMessage, omitted
from shardfit.messages.datasets import MAX_COLUMNS, Kind
from shardfit.messages.jobs import TaskKind
from shardfit.messages.limits import AtMost, Name
from shardfit.messages.models import NamedColumn, Task

ClassWeight = Annotated[float, Field(gt=0, le=1e9)]
MonotoneConstraints = Annotated[dict[Name, Literal[-1, 0, 1]], AtMost(MAX_COLUMNS)]


class AskedTask(NamedTuple):
    """The kind of task that the settings imply."""

    kind: TaskKind
    cause: str  # the setting that asks for it, as a message shows it


def advise(others_by_advice: dict[str, str]) -> dict[str, str]:
    """Invert a table from advice to other programs' names for a setting, which are separated by spaces.

    The result gives the advice for each name that someone might type.
    """
    return {other: advice for advice, others in others_by_advice.items() for other in others.split()}


class Settings(TypedMessage):
    """The settings that every learner has."""

    task: TaskKind | None = None
    """By default, a label of text or with two values means classification."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides every random choice."""
    class_weight: Annotated[dict[Name, ClassWeight], AtMost(MAX_COLUMNS)] | Literal["balanced"] | None = None
    """Factors on the training rows' weights, by class."""
    validation_fraction: float | None = Field(None, gt=0, lt=1)
    """A share of the rows to validate on, and not learn from."""
    cv: int | None = Field(None, ge=2, le=100)
    """Folds to cross-validate on, before the model is trained on all rows."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """The least probability at which the positive class is predicted. By default, the likelier class is."""
    calibrate: bool | None = omitted(None)
    """Whether held-out predictions correct the probabilities or the quantiles. By default, only a list of quantiles."""
    tune_threshold: Literal["f1", "accuracy", "balanced_accuracy"] | None = omitted(None)
    """Chooses the `threshold` at which the held-out predictions are best by this metric."""

    @field_validator("class_weight", mode="wrap")
    @classmethod
    def _explain_class_weight(cls, given: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError('use balanced, or JSON such as {"yes": 5} with factors above 0 and up to 1e9') from None

    @model_validator(mode="after")
    def _check_asked_task(self) -> Self:
        if (asked := self.asked_task()) and self.task not in (None, asked.kind):
            raise ValueError(f"{asked.cause} does not fit task={self.task!r}")
        return self

    @classmethod
    def inherit(cls, inherited: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """Return a warm start's settings, from those of the model to go on from and those that the user gives."""
        return inherited | given

    def for_exposure(self) -> Self:
        """Return the settings with the defaults that follow from an exposure."""
        return self

    def for_input(self, kind: Kind) -> Self:
        """Return the settings with the defaults that follow from the kind of the first feature column."""
        return self

    def asked_task(self) -> AskedTask | None:
        """Return the kind of task that the settings imply, or None to let the label decide."""
        return AskedTask(self.task, f"task={self.task!r}") if self.task else None

    def complete_task(self, task: Task, group: NamedColumn | None, time_spans: dict[str, float]) -> Task:
        """Return the task with what the learner adds to it, such as quantiles. `time_spans` are in seconds."""
        return task

    def check_offsets(self, task: Task) -> None:
        """Refuse the task's offset or exposure, unless the learner can use it."""
        raise InvalidInputError("only boosted trees and linear models take an offset or an exposure")

    def calibrates(self, task: Task, rows: int) -> bool:
        """Return whether the model is calibrated. Refuse to calibrate one that has no probabilities or quantiles."""
        if self.calibrate and not task.classes:
            raise InvalidInputError("calibrate needs classes, or boosting with loss=quantile")
        return bool(self.calibrate)

    def factors_on(self, classes: int) -> list[float]:
        """Return a factor for each class's weight, which multiplies any from `class_weight`."""
        return [1.0] * classes

    def named_features(self) -> list[str]:
        """Return the features that the settings name. They are used even if they look like ids."""
        return []

    def gives_probabilities(self) -> bool:
        """Return whether the model will give probabilities of classes. Call it after `settled`."""
        return True

    def check_threshold(self, task: Task) -> None:
        """Refuse a threshold unless the model has two classes and gives probabilities."""
        name = "tune_threshold" if self.tune_threshold else None if self.threshold is None else "threshold"
        if name and len(task.classes) != 2:
            raise InvalidInputError(f"{name} needs two classes, and the task has {len(task.classes) or 'none'}")
        if name and not (self.gives_probabilities() or self.calibrate):
            raise InvalidInputError(f"{name} needs probabilities: use loss=logistic, or for an SVM probability=true")

    def check_task(self, task: Task, validates: bool) -> None:
        """Refuse a task that the learner cannot do with these settings."""

    def default_shard_rows(self, rows: int, of_data: int) -> int:
        """Return the size of a shard if the user sets none. `of_data` is the size that suits the data set."""
        return of_data

    def settled(self, task: Task, rows: int, shard_rows: int | None) -> Self:
        """Return the settings with the defaults that follow from the task and the data."""
        return self

    def cut_training_rows(self, rows: int, shard_rows: int) -> Sequence[int]:
        """Return the first row of each training shard."""
        return range(0, rows, shard_rows)

    def continuing(self, start: "Parameters", params: dict[str, Any], task: Task) -> dict[str, Any]:
        """Check that training can continue from `start`, a model that was trained with `params`.

        Return the settings to change so that they describe the whole model, and not only the part that is added.
        """
        raise InvalidInputError("only boosted trees and online linear models can go on from a saved model")

    def after_folds(self, best_iterations: list[int]) -> dict[str, Any]:
        """Return the settings to change for the final model, given the iteration at which each fold stopped early."""
        return {}
