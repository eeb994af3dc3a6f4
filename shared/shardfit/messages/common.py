"""The messages and field types that every service uses."""

from typing import Annotated, Generic, TypeVar

from pydantic import Field

from shardfit.messages.codec import Message, TypedMessage

Item = TypeVar("Item")
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$", max_length=64)]
MODEL_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"  # an id or an alias
ModelName = Annotated[str, Field(pattern=MODEL_NAME, max_length=64)]
Title = Annotated[str, Field(min_length=1, max_length=255)]  # a name for people to read


class Page(Message, Generic[Item]):
    items: list[Item]
    next_offset: int | None = None
    """The `offset` of the next page, or null on the last one."""


class Renaming(TypedMessage):
    name: Title | None


class Remedy(Message):
    """A reading option that may put an error right."""

    option: str
    """Its name in `options`."""
    choices: list[str]
    """The values that the error suggests, if any. Those of `kinds` are written COLUMN=KIND."""


class Problem(Message):
    """An error, as RFC 9457 defines it."""

    type: str
    title: str
    status: int
    detail: str
    wanted: list[int] | None = None
    """For a refused push or a timeout, the parts that have yet to be counted."""
    remedies: list[Remedy] | None = None


class Health(Message):
    service: str
    release: str
