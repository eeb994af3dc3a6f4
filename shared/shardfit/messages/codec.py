"""Three encodings of any message: JSON, Arrow IPC, and a packed form for calls within a cluster.

The Arrow form is a stream of one record batch with one row. Its schema's metadata holds the message as JSON,
with each array replaced by `{"buffer": i, "shape": [...]}`, and column i holds that array's elements as a list.

The packed form has the same JSON, and leaves out Arrow's framing, which takes longer than all else for a round's dozen
small arrays. It is never stored, and can change in any release. Each of its parts is padded to a multiple of 8 bytes:

    the length of the next part, as a little-endian uint64
    JSON: [[[dtype, size] of each array], the message]
    the bytes of each array
"""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import orjson
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from shardfit.compute.arrays import Array, frozen, json_lists, require
from shardfit.errors import InvalidInputError, quoted, suggestion

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"
PACKED = "application/vnd.shardfit.packed"

Piece = bytes | memoryview  # of an encoded message

_HEADER = b"shardfit"
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions()  # pyarrow would make them anew from the environment for each message
_ALIGNMENT = 8
_PACKED_DTYPES = {
    dtype.str: dtype for dtype in map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
}
_PACKED_NAMES = {dtype: name for name, dtype in _PACKED_DTYPES.items()}
_MAX_COPIED_BYTES = 4096  # a smaller array is quicker to copy than to send as a piece of its own


def _stop_at_first_errors(schema: object) -> None:
    """Make each list and map in a core schema give up at its first bad item, since each error takes memory."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict", "set"):
            if schema.get("fail_fast"):
                return
            schema["fail_fast"] = True
        for key, part in schema.items():
            if key not in ("default", "metadata"):
                _stop_at_first_errors(part)
    elif isinstance(schema, list | tuple):
        for part in schema:
            _stop_at_first_errors(part)


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    is_bulky: ClassVar[bool] = False
    """Whether a request of this kind holds rows or arrays, and so may have many values."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        schema = handler(source)
        _stop_at_first_errors(schema)
        return schema

    @classmethod
    def of_arrays(cls, *arrays: Array) -> Self:
        """Return a message whose fields, in order, are these arrays from a kernel.

        They are not validated here, but only when they arrive in another process.
        """
        return cls.unchecked(**dict(zip(cls.__pydantic_fields__, map(frozen, arrays), strict=True)))

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """Return a message of fields that are known to be valid, without validating them.

        It is for messages that are made every round, and takes a tenth of the time of `model_construct`.
        """
        message = _blank(cls).__copy__()
        message.__dict__.update(fields)
        message.__pydantic_fields_set__.update(fields)
        return cast(Self, message)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Give a message that an earlier release pickled the fields that have been added since."""
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            if name not in self.__dict__:
                self.__dict__[name] = field.get_default(call_default_factory=True)

    def count_array_bytes(self) -> int:
        arrays: list[Array] = []
        self.model_dump(context=arrays)
        return sum(array.nbytes for array in arrays)


def omitted(default: Any, **constraints: Any) -> Any:
    """Declare a field that is left out of the encoded message while it has its default."""
    return Field(
        default, exclude_if=lambda value: value == default if default is not None else value is None, **constraints
    )


@cache
def _blank(kind: type[Message]) -> Message:
    """Return a message with every field in order, in which those without a default are None."""
    required: dict[str, Any] = {name: None for name, field in kind.model_fields.items() if field.is_required()}
    return kind.model_construct(set(), **required)


class TypedMessage(Message):
    """A message that people write by hand. An unknown field is refused with the nearest known name."""

    advice_by_name: ClassVar[Mapping[str, str]] = {}  # for other programs' names, where spelling would mislead

    @model_validator(mode="before")
    @classmethod
    def _suggest_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        known = cls.model_fields
        for name in fields:
            if name not in known:
                advice = cls.advice_by_name.get(name) or suggestion(name, known)
                raise ValueError(f"unknown setting {quoted(name)}: {advice}")
        return fields


M = TypeVar("M", bound=BaseModel)


def encode(message: BaseModel, media_type: str = JSON) -> memoryview:
    """Return a message in the form of this media type."""
    if media_type == PACKED:
        return memoryview(b"".join(_pack(message)))
    if media_type == JSON:
        return memoryview(orjson.dumps(message.model_dump(), default=_array_to_json))
    arrays: list[Array] = []
    header = message.model_dump_json(context=arrays)
    columns = [_as_list_column(array) for array in arrays]
    batch = pa.record_batch(columns, names=[str(i) for i in range(len(columns))], metadata={_HEADER: header})
    sink = np.empty(sum(array.nbytes for array in arrays) + 4 * len(header) + 512 * (len(columns) + 1), np.uint8)
    stream = pa.FixedSizeBufferWriter(pa.py_buffer(sink))
    with pa.ipc.new_stream(stream, batch.schema, options=_WRITE_OPTIONS) as writer:
        writer.write_batch(batch)
    return sink.data[: stream.tell()]


def encode_pieces(message: BaseModel, media_type: str) -> list[Piece]:
    """Return what `encode` does, in pieces. In packed form, the large ones are views of the message's arrays."""
    return _pack(message) if media_type == PACKED else [encode(message, media_type)]


def decode(kind: type[M], body: bytes | memoryview, media_type: str = JSON) -> M:
    """Parse and validate a message. In Arrow or packed form its arrays are views of `body`."""
    try:
        if media_type == PACKED:
            return validate(kind, *_unpack(body))
        if media_type == ARROW:
            header, arrays = _read_arrow(body)
            return validate(kind, orjson.loads(header), arrays)
        return validate(kind, orjson.loads(body))
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"not valid JSON: {error}") from None


def read_json_part(body: bytes | memoryview, media_type: str) -> bytes:
    """Return the JSON in a message of any form."""
    if media_type == PACKED:
        return bytes(body[_ALIGNMENT : _ALIGNMENT + int.from_bytes(body[:_ALIGNMENT], "little")])
    return _read_arrow(body)[0] if media_type == ARROW else bytes(body)


def validate(kind: type[M], fields: object, buffers: list[Array] | None = None) -> M:
    """Return a message made from plain fields, or raise InvalidInputError. `buffers` are a binary form's arrays."""
    try:
        return kind.model_validate(fields, context=buffers)
    except ValidationError as error:
        raise InvalidInputError(describe_errors(error.errors(include_url=False))) from None


def describe_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Return pydantic's first complaint, as `setting=value: rule`."""
    error = errors[0]
    place = ".".join(quoted(step).strip("'") for step in error["loc"])
    rule = error["msg"].removeprefix("Value error, ")
    if error["type"] != "value_error":
        rule = rule[0].lower() + rule[1:]
    if place and isinstance(error.get("input"), str | int | float):
        place += f"={quoted(error['input'])}"
    return f"{place}: {rule}" if place else rule


def _array_to_json(array: Array) -> Any:
    if not array.ndim or not array.size:
        return json_lists(array)
    if array.dtype.kind == "f":
        if np.isinf(array).any():
            return json_lists(array)
        array = array.astype(np.float64, copy=False)  # float32's short digits would read back as other values
    return orjson.Fragment(orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY))


def _pack(message: BaseModel) -> list[Piece]:
    arrays: list[Array] = []
    fields = message.__pydantic_serializer__.to_json(message, context=arrays)
    header = b"[%b,%b]" % (orjson.dumps([(_PACKED_NAMES[array.dtype], array.size) for array in arrays]), fields)
    pieces: list[Piece] = []
    copied = [len(header).to_bytes(_ALIGNMENT, "little"), header, bytes(-len(header) % _ALIGNMENT)]
    for array in arrays:
        if array.nbytes <= _MAX_COPIED_BYTES:
            copied.append(array.tobytes())
        else:
            pieces += [b"".join(copied), array.ravel().view(np.uint8).data]
            copied = []
        copied.append(bytes(-array.nbytes % _ALIGNMENT))
    return [*pieces, b"".join(copied)]


def _unpack(body: bytes | memoryview) -> tuple[object, list[Array]]:
    """Return the fields of a message in packed form, and its arrays, which are still flat."""
    end = _ALIGNMENT + int.from_bytes(body[:_ALIGNMENT], "little")
    arrays = []
    try:
        layout, fields = orjson.loads(body[_ALIGNMENT:end])
        for name, size in layout:
            require(size >= 0, "a size is negative")
            end += -end % _ALIGNMENT
            arrays.append(np.frombuffer(body, _PACKED_DTYPES[name], size, end))
            end += arrays[-1].nbytes
        require(end + -end % _ALIGNMENT == len(body), "the parts do not fill the body")
    except (ValueError, TypeError, KeyError, OverflowError):
        raise InvalidInputError("not a shardfit message in packed form") from None
    return fields, arrays


def _as_list_column(array: Array) -> pa.Array:
    # from_buffers, because pa.array() imports pandas.
    element, list_type, offsets = _list_layout(array.dtype, array.size)
    values = pa.Array.from_buffers(element, array.size, [None, pa.py_buffer(array.reshape(-1))])
    return pa.Array.from_buffers(list_type, 1, [None, offsets], children=[values])


@lru_cache(1024)  # a job's steps are thousands of small arrays, of few sizes
def _list_layout(dtype: np.dtype[Any], size: int) -> tuple[pa.DataType, pa.DataType, pa.Buffer]:
    """Return the element type, the type and the offsets of a column that holds one list of `size` elements."""
    element = pa.from_numpy_dtype(dtype)
    return element, pa.large_list(element), pa.py_buffer(np.array([0, size], np.int64))


def _read_arrow(body: bytes | memoryview) -> tuple[bytes, list[Array]]:
    """Return the JSON header of a message in Arrow form, and its arrays, which are still flat."""
    try:
        batch = pa.ipc.open_stream(pa.py_buffer(body)).read_next_batch()
        batch.validate()
        return batch.schema.metadata[_HEADER], [np.from_dlpack(column.values) for column in batch.columns]
    except (pa.ArrowException, OSError, StopIteration, LookupError, TypeError, AttributeError, BufferError):
        raise InvalidInputError("not a shardfit message in Arrow IPC form") from None
