"""The base class of a learner's own statistics. `results` shows how to declare and use one."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, GetJsonSchemaHandler, SerializeAsAny, ValidationInfo

from shardfit.compute.arrays import Floats, require
from shardfit.errors import quoted
from shardfit.messages.codec import Message

_KINDS: dict[str, type["Statistic"]] = {}


class Statistic(Message):
    """Something that shards compute and that can be combined. On the wire it goes by the name of its class."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if _KINDS.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two statistics are called {cls.__name__}")

    @classmethod
    @abstractmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        """Return the statistic of all the shards, given those of two or more disjoint sets of them.

        Neither the order nor the grouping of the parts may change a bit of the answer. Leave the parts unchanged.
        """


class Maximum(Statistic):
    """Base class of maxima, element by element. Negate a number to get its minimum."""

    values: Floats

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        return cls.of_arrays(reduce(np.maximum, [part.values for part in parts]))


def _validate_by_name(statistics: Any, info: ValidationInfo) -> Any:
    """Validate each entry as the class that its key names."""
    require(isinstance(statistics, dict), "expected statistics by name")
    for name in statistics:
        require(name in _KINDS, f"unknown statistic {quoted(name)}")
    return {name: _KINDS[name].model_validate(fields, context=info.context) for name, fields in statistics.items()}


def declared_statistics() -> list[type[Statistic]]:
    """Return the statistics that the imported learners declare, in order of name."""
    return [kind for _, kind in sorted(_KINDS.items()) if kind.__module__.startswith("shardfit.learners.")]


class _SchemaByName:
    """Describes in OpenAPI the statistics that learners declare."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        properties = {kind.__name__: handler(kind.__pydantic_core_schema__) for kind in declared_statistics()}
        return {"type": "object", "properties": properties, "additionalProperties": False}


StatisticsByName = Annotated[dict[str, SerializeAsAny[Statistic]], BeforeValidator(_validate_by_name), _SchemaByName()]
