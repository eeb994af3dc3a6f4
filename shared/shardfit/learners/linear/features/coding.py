"""The part of a linear model that says how rows become hashed features."""

from typing import Annotated

from pydantic import Field

from shardfit.messages.codec import Message
from shardfit.messages.datasets import CellKind


class UsedColumn(Message):
    name: str
    kind: CellKind
    fill: float = 0.0
    """The value that replaces a missing number."""


class LinearCoding(Message):
    """How a row becomes terms, each of which is a slot and a value."""

    bits: int = Field(ge=1, le=32)
    """A slot is this many of a hash's low bits."""
    interactions: list[str]
    constant: bool
    """Whether every row has Vowpal Wabbit's constant feature."""
    columns: list[UsedColumn] = []
    ignored_indices: list[Annotated[int, Field(ge=0, lt=2**63)]] = []
