"""Bounds on what a request may hold, so that reading one takes no more than about ten times the largest body."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, model_validator
from pydantic_core import core_schema

from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.messages.codec import ARROW, JSON, M, decode, read_json_part
from shardfit.util.arrow_ipc import list_unpacked_sizes

MAX_MESSAGE_BYTES = 32 << 20
MAX_BULK_BYTES = 2 << 30
MAX_NAME = 10_000  # characters of a column's name, a path or the like
MAX_VALUES = 500_000  # in a request that holds neither rows nor arrays

_COUNTED_BYTES = 1 << 16
_VALUE_BYTES = 50  # that a number takes once it is parsed
BOUND_KEYWORDS = {"string": "maxLength", "array": "maxItems", "object": "maxProperties"}

_is_request = ContextVar("is_request", default=False)


@dataclass(frozen=True)
class AtMost:
    """The most characters, items or entries of a field in a request. It is checked before they are.

    Unlike pydantic's `max_length` it does not bind stored messages, which an earlier release took without it.
    """

    limit: int

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_before_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        described: dict[str, Any] = handler(schema)
        for choice in described.get("anyOf", [described]):
            for kind, keyword in BOUND_KEYWORDS.items():
                if choice.get("type", kind) == kind:
                    choice[keyword] = self.limit
        return described

    def _check(self, value: object) -> object:
        if isinstance(value, Sized) and len(value) > self.limit and _is_request.get():
            unit = "characters" if isinstance(value, str) else "items"
            raise ValueError(f"it has {len(value):,} {unit}, and may have at most {self.limit:,}")
        return value


Name = Annotated[str, AtMost(MAX_NAME)]


def count_values(text: bytes) -> int:
    """Estimate the values in JSON, without parsing it.

    They are weighed by their memory: a number counts as one, a string or a key as two, and a list or a map as three
    more. Punctuation inside strings is counted too, which a scan that skipped it could not do as quickly.
    """
    counts = np.zeros(256, np.int64)
    for start in range(0, len(text), _COUNTED_BYTES):  # in pieces, so that other threads run in between
        counts += np.bincount(np.frombuffer(text[start : start + _COUNTED_BYTES], np.uint8), minlength=256)
    commas, colons, quotes, lists, maps = counts[list(b',:"[{')].tolist()
    return int(commas + colons + quotes // 2 + 3 * (lists + maps))


def most_values(body_bytes: int) -> int:
    """Return the limit on the values of a request of rows or arrays, given the limit on its body."""
    return 7 * body_bytes // _VALUE_BYTES


def decode_request(kind: type[M], body: bytes | memoryview, media_type: str = JSON, limit: int = MAX_VALUES) -> M:
    """Do as `decode` does for a message from outside. It must keep its fields' bounds, and hold `limit` values."""
    if media_type == ARROW:
        _check_unpacked_size(body)
    if 3 * len(body) > limit and (count := count_values(read_json_part(body, media_type))) > limit:
        error = InvalidInputError if limit == MAX_VALUES else TooLargeError  # no valid settings are that long
        raise error(f"the JSON holds about {count:,} values, and the limit is {limit:,}: send fewer at a time")
    with _keeping_bounds():
        return decode(kind, body, media_type)


class BoundedQuery(BaseModel):
    """A base of the messages that FastAPI reads from a URL's query, so that they keep their fields' bounds too."""

    @model_validator(mode="wrap")
    @classmethod
    def _keep_bounds(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        with _keeping_bounds():
            return validate(fields)


@contextmanager
def _keeping_bounds() -> Iterator[None]:
    token = _is_request.set(True)
    try:
        yield
    finally:
        _is_request.reset(token)


def _check_unpacked_size(body: bytes | memoryview) -> None:
    try:
        unpacked = sum(list_unpacked_sizes(pa.ipc.MessageReader.open_stream(pa.py_buffer(body))))
    except (pa.ArrowException, OSError):
        raise InvalidInputError("not a shardfit message in Arrow IPC form") from None
    if unpacked > max(len(body), MAX_MESSAGE_BYTES):
        raise TooLargeError(f"the compressed arrays unpack to over {MAX_MESSAGE_BYTES:,} bytes: send them as they are")
