"""The messages of users' parameter stores: their settings, and the calls on them."""

import base64
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from shardfit.compute.arrays import Int64s, Tensor, UInt8s, require
from shardfit.messages.codec import Message, TypedMessage, omitted
from shardfit.messages.limits import MAX_MESSAGE_BYTES, AtMost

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
Values = Annotated[dict[KeyName, Tensor], Field(min_length=1), AtMost(MAX_KEYS)]
RowsByKey = Annotated[dict[KeyName, Int64s], AtMost(MAX_KEYS)]
Versions = Annotated[Version | dict[KeyName, Version], AtMost(MAX_KEYS)]

_BYTES_SCHEMA = {
    "anyOf": [
        {"type": "string", "maxLength": MAX_MESSAGE_BYTES},
        {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 255}, "maxItems": MAX_MESSAGE_BYTES},
    ]
}
_DEFAULT_THRESHOLD = 0.5
_SHARED_SETTINGS = {"weight_decay": 0.0, "rescale_grad": 1.0, "clip_gradient": None}
_DEFAULTS = {
    "sgd": {"learning_rate": 0.1, "momentum": 0.0},
    "adam": {"learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "adagrad": {"learning_rate": 0.01, "epsilon": 1e-6},
    "ftrl": {"learning_rate": 0.1, "l1": 0.01, "beta": 1.0},
}


class _ListedSettings(TypedMessage):
    """The settings that a list of stores shows. It must gain none, since released clients would refuse the list."""

    type: Literal["dist_sync", "dist_async"]
    """`dist_sync` updates a key once every rank has pushed. `dist_async` applies each push as it arrives."""
    parts: int = Field(1, ge=1, le=MAX_PARTS)
    """The number of ranks."""
    durable: bool = True
    """Whether the store is kept on disk. False is faster, but the store is then lost when the aggregator stops."""
    max_staleness: Version | None = None
    """For dist_async only. By default, a push that was computed more than this many versions ago is refused."""
    timeout: Seconds = 60
    """The seconds that a round may wait for all its ranks to push."""
    update_on_kvstore: bool = True
    """False makes a store that only sums dense values, for ranks that run their own optimizers."""

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        require(self.max_staleness is None or self.type == "dist_async", "max_staleness is for dist_async")
        require(self.update_on_kvstore or self.type == "dist_sync", "dist_async needs update_on_kvstore")
        return self


class StoreSettings(_ListedSettings):
    """How a parameter store combines the pushes of its ranks."""

    staleness_mode: Literal["refuse", "wait"] = omitted("refuse")
    """With `wait`, a rank that is more than `max_staleness` pushes ahead of the slowest waits for it."""
    compression: Literal["2bit", "float16"] | None = omitted(None)
    """The form in which ranks may compress their pushes. The Python client then does so."""
    compression_threshold: float = omitted(_DEFAULT_THRESHOLD, ge=1e-30, le=1e30)
    """For 2bit only. Each number is sent as this, as its negative, or as zero."""

    @model_validator(mode="after")
    def _check_modes(self) -> Self:
        require(
            not self.waits_for_slowest or self.max_staleness is not None, "staleness_mode 'wait' needs max_staleness"
        )
        is_default = self.compression_threshold == _DEFAULT_THRESHOLD
        require(is_default or self.compression == "2bit", "compression_threshold is for the compression '2bit'")
        return self

    @property
    def waits_for_slowest(self) -> bool:
        return self.staleness_mode == "wait"

    def named(self) -> dict[str, object]:
        """Return the settings that were given, which a store that exists must match."""
        given = {name: getattr(self, name) for name in sorted(self.model_fields_set)}
        return {name: value for name, value in given.items() if name != "compression" or value}  # null is unset

    def listed(self) -> dict[str, object]:
        """Return the settings that a `StoreSummary` has."""
        return {name: getattr(self, name) for name in _ListedSettings.model_fields}


class _OptimizerSettings(TypedMessage):
    learning_rate: float | None = Field(None, ge=0)
    weight_decay: float | None = Field(None, ge=0)
    rescale_grad: float | None = None
    clip_gradient: float | None = Field(None, gt=0)
    momentum: float | None = Field(None, ge=0, lt=1)
    """For sgd only."""
    beta1: float | None = Field(None, ge=0, lt=1)
    """For adam only."""
    beta2: float | None = Field(None, ge=0, lt=1)
    """For adam only."""
    epsilon: float | None = Field(None, ge=1e-30)
    """For adam and adagrad only."""
    l1: float | None = Field(None, ge=0)
    """For ftrl only."""
    beta: float | None = Field(None, ge=0)
    """For ftrl only."""


class OptimizerChanges(_OptimizerSettings):
    """New values for some of an optimizer's settings. One that is null or left out stays as it is."""

    # Null cannot mean this, since released clients send null for every setting that they leave alone.
    clear: Annotated[list[Literal["clip_gradient"]], Field(max_length=1)] | None = omitted(None)
    """The settings to turn off."""

    @model_validator(mode="after")
    def _check_cleared(self) -> Self:
        for setting in self.clear or ():
            require(getattr(self, setting) is None, f"give {setting} a value or clear it, not both")
        return self


class Optimizer(_OptimizerSettings):
    """The rule by which pushed gradients update a store's values. A setting that is left out takes its default."""

    name: Literal["sgd", "adam", "adagrad", "ftrl"]

    @model_validator(mode="after")
    def _fill_in_defaults(self) -> Self:
        defaults = _DEFAULTS[self.name] | _SHARED_SETTINGS
        for setting in _OptimizerSettings.model_fields:
            if getattr(self, setting) is None:
                setattr(self, setting, defaults.get(setting))
            else:
                require(setting in defaults, f"{self.name} has no {setting}: it takes {', '.join(defaults)}")
        require(self.name != "ftrl" or self.learning_rate, "ftrl needs a learning_rate above 0")
        return self


class KeyInfo(Message):
    """The shape and the current version of one key's value."""

    shape: list[int]
    dtype: DType
    version: int
    wanted: list[int] | None = None
    """The ranks that have yet to push, or null if no rank has pushed in this round."""


class StoreSummary(_ListedSettings):
    """A store's main settings and its state, without its keys."""

    name: str
    state: Literal["ready", "lost"]
    optimizer: Optimizer | None = None


class StoreInfo(StoreSummary, StoreSettings):
    """A store's settings, state and keys."""

    keys: dict[str, KeyInfo] = {}
    barrier_version: int = 0
    """How many barriers all the ranks have passed."""


class Waiting(TypedMessage):
    wait: float = Field(30, ge=0, le=60)
    """The seconds to wait before answering 202, with no values. After a 202, send the request again."""
    timeout: Seconds | None = None
    """The seconds after which the answer is 408. The default is the store's, counted from the round's first push."""


class InitRequest(TypedMessage):
    """Creates keys, and gives each its first value."""

    is_bulky = True

    values: Values
    dtype: DType | None = None
    """The type of the values. Values that are sent as JSON are float64 unless this says otherwise."""

    def list_keys(self) -> list[str]:
        return list(self.values)


class BroadcastRequest(Waiting):
    """Gives every rank the same first values. One rank sends `values`, and the others name those `keys`."""

    is_bulky = True

    values: Annotated[dict[KeyName, Tensor], AtMost(MAX_KEYS)] = {}
    dtype: DType | None = None
    keys: list[Key] = Field([], max_length=MAX_KEYS)


def _from_base64(data: object) -> object:
    if not isinstance(data, str):
        return data
    try:
        return np.frombuffer(base64.b64decode(data, validate=True), np.uint8)
    except ValueError:
        raise ValueError("the text is not base64") from None


class CompressedValues(TypedMessage):
    """The values of some keys, in the form of the store's `compression`."""

    # One array for all keys, since Arrow's framing of an array outweighs the 2-bit form of a thousand numbers.
    keys: list[Key] = Field(min_length=1, max_length=MAX_KEYS)
    data: Annotated[UInt8s, BeforeValidator(_from_base64), WithJsonSchema(_BYTES_SCHEMA)]
    """The bytes of each key in turn, as base64 or as a list. Each key begins on a new byte."""


class PushRequest(TypedMessage):
    """Sends one value, such as a gradient, for each of some keys."""

    is_bulky = True

    values: Annotated[dict[KeyName, Tensor], AtMost(MAX_KEYS)] = {}
    rows: RowsByKey = {}
    """Row numbers by key. For a key that is named here, the push holds only these rows."""
    summed: bool = False
    """If true, each entry of `values` is a list of values, and their sum is pushed."""
    parts: Parts | None = None
    """The ranks that this push covers. With several ranks, dist_sync needs it, and so does `staleness_mode` `wait`."""
    version: Versions | None = None
    """The version that the push was computed from. Needed for dist_sync, and where max_staleness refuses."""
    refuse_late: bool = False
    """For dist_sync. Set it on a first attempt, which cannot be a retry, to get a 409 if the version has passed."""
    client: KeyName | None = None
    """For dist_async. A name for the sender. Together with `sequence`, it makes a retried push count only once."""
    sequence: Version | None = None
    """The number of this push among those of its `client`."""
    compressed: CompressedValues | None = omitted(None)
    """For a store with `compression`. The values of more keys, or of all of them."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        require((self.client is None) == (self.sequence is None), "give client and sequence together")
        keys = self.list_keys()
        require(keys, "values: give a value for at least one key")
        require(len(set(keys)) == len(keys), "compressed.keys names a key twice, or one that values has")
        require(self.rows.keys() <= set(keys), "rows names a key that values lacks")
        return self

    def list_keys(self) -> list[str]:
        return [*self.values, *(self.compressed.keys if self.compressed else ())]

    def version_of(self, key: str) -> int | None:
        return self.version.get(key) if isinstance(self.version, dict) else self.version


class PushPullRequest(PushRequest, Waiting):
    """A push whose answer holds the new values of the pushed keys, or rows, once the round is complete."""


class PullRequest(Waiting):
    """Asks for the values of some keys."""

    is_bulky = True

    keys: list[Key] = Field(max_length=MAX_KEYS)
    rows: RowsByKey = {}
    """Row numbers by key. For a key that is named here, the answer holds only these rows, in this order."""
    min_version: Versions = 0
    """The version to wait for, for all keys or by key. A map may also name keys to wait for without pulling them."""
    parts: Parts | None = omitted(None)
    """For `staleness_mode` `wait`. The one rank that pulls, which waits while it is too far ahead on these keys."""

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        require(self.rows.keys() <= set(self.keys), "rows names a key that keys lacks")
        return self

    def versions(self) -> dict[str, int]:
        """Return the version to wait for, by key."""
        if isinstance(self.min_version, dict):
            return dict.fromkeys(self.keys, 0) | self.min_version
        return dict.fromkeys(self.keys, self.min_version)


class BarrierRequest(Waiting):
    """Says that some ranks have reached a barrier, and waits for the others."""

    parts: Parts
    version: Version
    """How many barriers came before this one."""


class Acknowledgement(Message):
    """The answer to a push or an init, with each key's version after it."""

    versions: dict[str, int]
    counted: list[str]
    """The keys on which the call had an effect. A repeated or late call has none."""


class Pulled(Message):
    """Values by key, and the version of each."""

    values: dict[str, Tensor]
    versions: dict[str, int]


class BarrierReply(Message):
    version: int
    """How many barriers all the ranks have passed."""
