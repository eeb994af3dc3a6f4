"""The messages and field types that every service uses."""

from typing import Annotated, Generic, TypeVar

from pydantic import Field

from shardfit.messages.codec import Message

Item = TypeVar("Item")
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$", max_length=64)]
MODEL_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"  # an id or an alias
ModelName = Annotated[str, Field(pattern=MODEL_NAME, max_length=64)]


class Page(Message, Generic[Item]):
    items: list[Item]
    next_offset: int | None = None
    """The `offset` of the next page, or null on the last one."""


class Problem(Message):
    """An error, as RFC 9457 defines it."""

    type: str
    title: str
    status: int
    detail: str
    wanted: list[int] | None = None
    """For a refused push or a timeout, the parts that have yet to be counted."""


class Health(Message):
    service: str
    release: str
