"""What is stored of a user's store: its whole state, and the changes since.

A snapshot file is the codec's Arrow form of `Snapshot`, then that form's CRC-32 in four little-endian bytes.
"""

import zlib
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from shardfit.compute.arrays import Array, Int64s, Tensor, require
from shardfit.errors import InvalidInputError
from shardfit.messages.codec import ARROW, Message, decode, encode, omitted
from shardfit.messages.stores import MAX_KEYS, MAX_PARTS, KeyName, Optimizer, Parts, StoreSettings, Version
from shardfit.store.optimizers import STATE_NAMES
from shardfit.store.row_sparse import RowSparse
from shardfit.store.sequences import MAX_CLIENTS

SNAPSHOT_VERSION = 2  # which added compression and the waiting for slow ranks


def snapshot_version_for(settings: StoreSettings) -> int:
    """Return the oldest version of the format that can hold a store with these settings."""
    return 2 if settings.compression or settings.waits_for_slowest else 1


class CountedPush(Message):
    """One key's share of an accepted push. With `rows`, `values` holds only those rows."""

    key: str
    parts: Parts
    values: Tensor
    rows: Int64s | None = None

    def term(self) -> Array | RowSparse:
        """Return what this push adds to its round's sum."""
        return self.values if self.rows is None else RowSparse(self.rows, self.values)


class Change(Message):
    """The effect of a call that was accepted. Applying the same changes in the same order gives the same store."""

    inits: dict[str, Tensor] = {}
    pushes: list[CountedPush] = []
    sender: tuple[str, int] | None = None
    """The client and the sequence number of an asynchronous push."""
    rank: int | None = omitted(None)
    """The rank whose clocks the pushes advance."""
    barrier_parts: list[int] = []
    optimizer: Optimizer | Literal["none"] | None = None
    """The new optimizer. "none" removes the optimizer, and None leaves it as it is."""

    def count_bytes(self) -> int:
        return sum(values.nbytes for values in (*self.inits.values(), *(push.values for push in self.pushes)))


class SavedKey(Message):
    """A `Parameter`, with its key's version and clocks."""

    value: Tensor
    version: Version
    first_digest: str
    steps: Version
    state: dict[str, Tensor]
    clocks: dict[int, Version] = omitted({}, max_length=MAX_PARTS)
    """By rank, from `Clocks`."""


class _SnapshotHeader(Message):
    """The fields that every version of the format has, which are read before the rest."""

    model_config = ConfigDict(extra="ignore")

    format: Literal["shardfit-store"]
    version: int


class Snapshot(_SnapshotHeader):
    """The whole state of a store."""

    settings: StoreSettings
    optimizer: Optimizer | None
    keys: dict[KeyName, SavedKey] = Field(max_length=MAX_KEYS)
    pending: list[CountedPush]
    """The pushes of rounds that have begun and not yet filled."""
    barrier_version: Version
    barrier_parts: list[Parts]
    clients: dict[KeyName, tuple[Version, Annotated[str, Field(pattern="^[0-9a-f]{1,256}$")]]] = Field(
        max_length=MAX_CLIENTS
    )
    """Each client's window from `Sequences`: its highest number, and the mask in hexadecimal."""

    @model_validator(mode="after")
    def _check_states(self) -> Self:
        names = STATE_NAMES[self.optimizer.name] if self.optimizer else set()
        for key in self.keys.values():
            fits = all((one.shape, one.dtype) == (key.value.shape, key.value.dtype) for one in key.state.values())
            require(fits and (not key.state or key.state.keys() == names), "a key's state does not fit its optimizer")
            require(all(0 <= rank < self.settings.parts for rank in key.clocks), "a key has a clock of no rank")
        return self

    def to_bytes(self) -> bytes:
        content = encode(self, ARROW)
        return b"".join([content, zlib.crc32(content).to_bytes(4, "little")])

    @classmethod
    def from_bytes(cls, file: bytes) -> Self:
        content = memoryview(file)[:-4]
        if not content or zlib.crc32(content) != int.from_bytes(file[-4:], "little"):
            raise InvalidInputError("this is not a store's snapshot, or it is damaged or cut short")
        version = decode(_SnapshotHeader, content, ARROW).version
        if version > SNAPSHOT_VERSION:
            raise InvalidInputError(
                f"the snapshot has format version {version}, and this release reads up to {SNAPSHOT_VERSION}: "
                "upgrade shardfit"
            )
        return decode(cls, content, ARROW)
