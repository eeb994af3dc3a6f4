"""Users' parameter stores: their settings, and the calls on them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shardfit.compute.arrays import Int64s, Tensor, require
from shardfit.messages.codec import Message, TypedMessage

MAX_PARTS = 4096
MAX_KEYS = 100_000
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"

DType = Literal["float32", "float64", "int64"]
KeyName = Annotated[str, Field(min_length=1, max_length=200)]
Key = Annotated[
    KeyName, BeforeValidator(lambda key: str(key) if type(key) is int else key, json_schema_input_type=KeyName | int)
]
Version = Annotated[int, Field(ge=0, le=2**53)]
Parts = Annotated[list[int], Field(min_length=1, max_length=MAX_PARTS)]
Seconds = Annotated[float, Field(ge=0, le=86_400)]
Values = Annotated[dict[KeyName, Tensor], Field(min_length=1, max_length=MAX_KEYS)]

_SHARED_SETTINGS = {"weight_decay": 0.0, "rescale_grad": 1.0, "clip_gradient": None}
_DEFAULTS = {
    "sgd": {"learning_rate": 0.1, "momentum": 0.0},
    "adam": {"learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "adagrad": {"learning_rate": 0.01, "epsilon": 1e-6},
    "ftrl": {"learning_rate": 0.1, "l1": 0.01, "beta": 1.0},
}


class StoreSettings(TypedMessage):
    type: Literal["dist_sync", "dist_async"]
    parts: int = Field(1, ge=1, le=MAX_PARTS)
    """The number of ranks."""
    durable: bool = True
    """False is faster, and the store is then lost when the aggregator stops."""
    max_staleness: Version | None = None
    """For dist_async: a push that is more versions behind than this is refused."""
    timeout: Seconds = 60
    """How long a round may wait for its parts."""
    update_on_kvstore: bool = True
    """False makes a store that only sums dense values, for ranks that run their own optimizers."""

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        require(self.max_staleness is None or self.type == "dist_async", "max_staleness is for dist_async")
        require(self.update_on_kvstore or self.type == "dist_sync", "dist_async needs update_on_kvstore")
        return self


class OptimizerChanges(TypedMessage):
    learning_rate: float | None = Field(None, ge=0)
    weight_decay: float | None = Field(None, ge=0)
    rescale_grad: float | None = None
    clip_gradient: float | None = Field(None, gt=0)
    momentum: float | None = Field(None, ge=0, lt=1)
    """For sgd."""
    beta1: float | None = Field(None, ge=0, lt=1)
    """For adam, as is beta2."""
    beta2: float | None = Field(None, ge=0, lt=1)
    epsilon: float | None = Field(None, ge=1e-30)
    """For adam and adagrad."""
    l1: float | None = Field(None, ge=0)
    """For ftrl, as is beta."""
    beta: float | None = Field(None, ge=0)


class Optimizer(OptimizerChanges):
    """A setting that is left out takes its default."""

    name: Literal["sgd", "adam", "adagrad", "ftrl"]

    @model_validator(mode="after")
    def _fill_in_defaults(self) -> Self:
        defaults = _DEFAULTS[self.name] | _SHARED_SETTINGS
        for setting in OptimizerChanges.model_fields:
            if getattr(self, setting) is None:
                setattr(self, setting, defaults.get(setting))
            else:
                require(setting in defaults, f"{self.name} has no {setting}: it takes {', '.join(defaults)}")
        require(self.name != "ftrl" or self.learning_rate, "ftrl needs a learning_rate above 0")
        return self


class KeyInfo(Message):
    shape: list[int]
    dtype: DType
    version: int
    wanted: list[int] | None = None
    """In a round that has begun, the parts that have yet to push."""


class StoreSummary(StoreSettings):
    name: str
    state: Literal["ready", "lost"]
    optimizer: Optimizer | None = None


class StoreInfo(StoreSummary):
    keys: dict[str, KeyInfo] = {}
    barrier_version: int = 0
    """How many barriers all parts have passed."""


class Waiting(TypedMessage):
    wait: float = Field(30, ge=0, le=60)
    """Seconds after which the answer is 202, with no values: ask again."""
    timeout: Seconds | None = None
    """Seconds after which the answer is 408. By default the store's, counted from the round's first push."""


class InitRequest(TypedMessage):
    values: Values
    dtype: DType | None = None
    """In JSON, float64 by default."""


class BroadcastRequest(Waiting):
    """One rank gives `values`, and the others name their `keys`."""

    values: dict[KeyName, Tensor] = Field({}, max_length=MAX_KEYS)
    dtype: DType | None = None
    keys: list[Key] = Field([], max_length=MAX_KEYS)


class PushRequest(TypedMessage):
    values: Values
    rows: dict[KeyName, Int64s] = {}
    """For these keys, `values` holds only these rows."""
    summed: bool = False
    """Each value is a list of values, to be summed."""
    parts: Parts | None = None
    """For dist_sync with several parts: the ranks that this push covers."""
    version: Version | dict[KeyName, Version] | None = None
    """The version that the push was computed from. Needed for dist_sync, and with max_staleness."""
    refuse_late: bool = False
    """For dist_sync, on a first attempt: a push for a past version is a 409, since it cannot be a retry."""
    client: KeyName | None = None
    """For dist_async. With `sequence`, which numbers the client's pushes, it makes a retry count once."""
    sequence: Version | None = None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        require((self.client is None) == (self.sequence is None), "give client and sequence together")
        require(self.rows.keys() <= self.values.keys(), "rows names a key that values lacks")
        return self

    def version_of(self, key: str) -> int | None:
        return self.version.get(key) if isinstance(self.version, dict) else self.version


class PushPullRequest(PushRequest, Waiting):
    """The answer holds the pushed keys, or their pushed rows, once the round is complete."""


class PullRequest(Waiting):
    keys: list[Key] = Field(max_length=MAX_KEYS)
    rows: dict[KeyName, Int64s] = {}
    """For these keys, only these rows, in this order."""
    min_version: Version | dict[KeyName, Version] = 0
    """A map may name keys that are only waited for."""

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        require(self.rows.keys() <= set(self.keys), "rows names a key that keys lacks")
        return self

    def versions(self) -> dict[str, int]:
        if isinstance(self.min_version, dict):
            return dict.fromkeys(self.keys, 0) | self.min_version
        return dict.fromkeys(self.keys, self.min_version)


class BarrierRequest(Waiting):
    parts: Parts
    version: Version
    """How many barriers came before this one."""


class Acknowledgement(Message):
    versions: dict[str, int]
    counted: list[str]
    """The keys on which the call had an effect. A repeated or late call has none."""


class Pulled(Message):
    values: dict[str, Tensor]
    versions: dict[str, int]


class BarrierReply(Message):
    version: int
