"""The model file. It holds nothing but what the data and the settings decide, so equal models are equal bytes."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import orjson
from pydantic import SerializeAsAny

from shardfit.errors import InvalidInputError
from shardfit.learners.interfaces import Parameters, Settings
from shardfit.learners.registry import find_learner
from shardfit.messages.codec import Message, encode, validate
from shardfit.messages.models import NamedColumn, Task

FORMAT_VERSION = 2  # version 1 has no reading rules


class _ModelFile(Message):
    format: Literal["shardfit-model"]
    version: int
    learner: str
    params: dict[str, Any]
    task: Task
    parameters: SerializeAsAny[Any]


@dataclass(frozen=True)
class Model:
    learner: str
    params: dict[str, Any]
    task: Task
    parameters: Parameters

    @property
    def threshold(self) -> float | None:
        return self.params.get("threshold")

    def with_threshold(self, threshold: float | None) -> "Model":
        """Return the model that training with this threshold would have given."""
        checked = validate(Settings, {"threshold": threshold}).threshold
        settings = validate(find_learner(self.learner).settings, self.params | {"threshold": checked})
        settings.check_threshold(self.task)
        return replace(self, params=self.params | {"threshold": checked})

    def inputs(self) -> list[NamedColumn]:
        return self.parameters.inputs(self.task)

    def to_bytes(self) -> bytes:
        file = _ModelFile(format="shardfit-model", version=FORMAT_VERSION if self.task.rules else 1, **vars(self))
        return bytes(encode(file)) + b"\n"

    @classmethod
    def from_bytes(cls, content: bytes) -> "Model":
        try:
            fields = orjson.loads(content)
        except orjson.JSONDecodeError as error:
            raise InvalidInputError(f"not a shardfit model, or one that was cut short: {error.msg}") from None
        if not isinstance(fields, dict) or fields.get("format") != "shardfit-model":
            raise InvalidInputError("not a shardfit model")
        if isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
            raise InvalidInputError(
                f"the model has format version {fields['version']}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade shardfit"
            )
        try:
            file = validate(_ModelFile, fields)
            parameters = validate(find_learner(file.learner).parameters, file.parameters)
            parameters.check_task(file.task)
            validate(Settings, {"threshold": file.params.get("threshold")}).check_threshold(file.task)
        except ValueError as error:
            raise InvalidInputError(f"the model is damaged: {error}") from None
        return cls(file.learner, file.params, file.task, parameters)
