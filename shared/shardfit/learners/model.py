"""The model file. It holds nothing but what the data and the settings decide, so equal models are equal bytes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import orjson
from pydantic import SerializeAsAny

from shardfit.compute.arrays import require
from shardfit.errors import InvalidInputError
from shardfit.learners.parameters import Calibration, Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.settings import Settings
from shardfit.messages.codec import Message, encode, omitted, validate
from shardfit.messages.models import Leaderboard, ModelInfo, NamedColumn, Task

# Version 1 has no reading rules. Version 2 has no offsets, rankings, quantiles, parts, calibration or blends.
FORMAT_VERSION = 3


class _ModelFile(Message):
    format: Literal["shardfit-model"]
    version: int
    learner: str
    params: dict[str, Any]
    task: Task
    parameters: SerializeAsAny[Any]
    calibration: Calibration | None = omitted(None)
    leaderboard: Leaderboard | None = omitted(None)


@dataclass(frozen=True)
class Model:
    """A trained model: its learner's name, its settings (`params`), its task, and what it learned (`parameters`)."""

    learner: str
    params: dict[str, Any]
    task: Task
    parameters: Parameters
    calibration: Calibration | None = None
    leaderboard: Leaderboard | None = None
    version: int = FORMAT_VERSION  # a model that was read from a file keeps that file's

    @property
    def threshold(self) -> float | None:
        return self.params.get("threshold")

    def inputs(self) -> list[NamedColumn]:
        """Return the columns that predictions depend on."""
        features = self.parameters.inputs(self.task)
        return features + [column for column in self.task.offset_columns if column not in features]

    def to_bytes(self) -> bytes:
        """Return the model's file."""
        return bytes(encode(_ModelFile(format="shardfit-model", **vars(self)))) + b"\n"

    def describe(self, model_id: str, content: bytes) -> ModelInfo:
        """Return the description of the model whose file is `content`, without what only its job knows."""
        importances = self.parameters.importances()
        return ModelInfo(
            id=model_id,
            created_at=datetime.now(UTC),
            job=None,
            learner=self.learner,
            params=self.params,
            task=self.task,
            importances={name: one.gain for name, one in importances.items()},
            splits={name: one.splits for name, one in importances.items()},
            weights=self.parameters.top_weights(),
            leaderboard=self.leaderboard,
            bytes=len(content),
            sha256=hashlib.sha256(content).hexdigest(),
        )


def read_model(content: bytes, parameters_type: Callable[[str], type[Parameters]]) -> Model:
    """Parse and check a model file. `parameters_type` returns the class of the named learner's parameters."""
    try:
        fields = orjson.loads(content)
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"not a shardfit model, or one that was cut short: {error.msg}") from None
    if not isinstance(fields, dict) or fields.get("format") != "shardfit-model":
        raise InvalidInputError("not a shardfit model, nor one of XGBoost's or LightGBM's")
    if isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
        raise InvalidInputError(
            f"the model has format version {fields['version']}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade shardfit"
        )
    try:
        file = validate(_ModelFile, fields)
        parameters = validate(parameters_type(file.learner), file.parameters)
        parameters.check_task(file.task)
        if file.calibration:
            require(len(file.calibration.shifts) == file.task.margins, "the calibration does not fit the margins")
        validate(Settings, {"threshold": file.params.get("threshold")}).check_threshold(file.task)
    except ValueError as error:
        raise InvalidInputError(f"the model is damaged: {error}") from None
    return Model(file.learner, file.params, file.task, parameters, file.calibration, file.leaderboard, file.version)


def read_start(plan: Plan, parameters_type: type[Parameters]) -> Model | None:
    """Return the model from which a job continues training, if there is one. It is of the job's own learner."""
    return read_model(plan.start.encode(), lambda learner: parameters_type) if plan.start else None
