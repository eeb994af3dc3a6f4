"""NumPy arrays as pydantic fields.

Kernels check no bounds, so a field fixes its dtype and rank, and its message checks lengths and ranges.
Validated arrays are contiguous and read-only whatever their origin, so each kernel compiles once.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import core_schema

Array = NDArray[Any]

MAX_ITEMS = 2**31 - 1  # along one axis. No body has room for more.

_INFINITIES = {np.inf: "Infinity", -np.inf: "-Infinity"}


@dataclass(frozen=True)
class _ArrayField:
    """Tells pydantic how to validate, serialise and describe an array of a fixed rank."""

    dtypes: tuple[str, ...]  # JSON is read as the first
    ndim: int = 1

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(_serialize, info_arg=True)
        return core_schema.with_info_plain_validator_function(self._validate, serialization=serializer)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        items: dict[str, Any] = {"type": "integer"}
        if self.dtypes[0].startswith("float"):
            infinity = {"type": "string", "enum": list(_INFINITIES.values())}
            items = {"anyOf": [{"type": "number"}, {"type": "null"}, infinity]}
        for _ in range(self.ndim):
            items = {"type": "array", "items": items, "maxItems": MAX_ITEMS}
        return items

    def _validate(self, value: Any, info: core_schema.ValidationInfo) -> Array:
        if isinstance(value, dict) and isinstance(info.context, list):
            value = _from_buffer(value, info.context)
        elif isinstance(value, list):
            value = self._from_json(value)
        if not isinstance(value, np.ndarray):
            raise ValueError("expected an array")
        if value.dtype not in self.dtypes or value.ndim != self.ndim:
            wanted = f"{self.ndim}-dimensional {' or '.join(self.dtypes)}"
            raise ValueError(f"expected {wanted}, not {value.ndim}-dimensional {value.dtype}")
        return frozen(value)

    def _from_json(self, value: list[Any]) -> Array:
        dtype = np.dtype(self.dtypes[0])
        if not value:
            return np.empty((0,) * self.ndim, dtype)
        require(dtype.kind == "f" or not _holds_text(value), "expected whole numbers")
        try:
            array = np.array(value, dtype)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"expected a rectangular array of {dtype}") from None
        if dtype.kind != "f" and array.size and np.array(value).dtype.kind not in "iu":
            raise ValueError("expected whole numbers")
        return array


class Untyped(np.ndarray[Any, Any]):
    """Numbers that came with no dtype, as JSON's do. A store casts them to the dtype of the key that they are for."""


class _TensorField(_ArrayField):
    """An array field of any shape."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        lists = {"type": "array", "items": {"maxItems": MAX_ITEMS}, "maxItems": MAX_ITEMS}
        return {"anyOf": [{"type": "number"}, lists], "description": "Nested lists of numbers"}

    def _validate(self, value: Any, info: core_schema.ValidationInfo) -> Array:
        if isinstance(value, dict) and isinstance(info.context, list):
            value = _from_buffer(value, info.context)
        tensor = as_tensor(value)
        if tensor.dtype not in self.dtypes:  # not `require`, since naming a dtype takes longer than all else here
            raise ValueError(f"use {', '.join(self.dtypes)}, not {tensor.dtype}")
        return frozen(tensor)


def as_tensor(value: Any) -> Array:
    """Return an array as it is, and numbers or nested lists of them as an `Untyped` array."""
    if hasattr(value, "dtype"):
        array: Array = value if isinstance(value, Untyped) else np.asarray(value)
        return array
    require(not _holds_text(value), "use only finite numbers, and no null or text")
    try:
        tensor = np.array(value)
    except ValueError:
        raise ValueError("its lists differ in length") from None
    require(tensor.dtype.kind in "if", "use only finite numbers, and no null or text")
    return tensor.view(Untyped)


def _holds_text(value: Any) -> bool:
    """Return whether nested lists hold a string. NumPy would make every element as long as the longest."""
    level = [value]
    while list in (types := set(map(type, level))) and str not in types:
        level = [*chain.from_iterable(one for one in level if isinstance(one, list))]
    return str in types


def frozen(array: Array) -> Array:
    """Return a read-only, contiguous and aligned view of the array, copying it only if need be."""
    view: Array = (array if array.flags.c_contiguous and array.flags.aligned else array.copy()).view()
    view.flags.writeable = False
    return view


def address_of(array: Array) -> int:
    """Return the address of a contiguous array's first element, or 0 if it is empty."""
    assert array.flags.c_contiguous
    return array.ctypes.data if array.size else 0


def _from_buffer(reference: dict[str, Any], buffers: list[Array]) -> Array:
    try:
        array: Array = buffers[reference["buffer"]].reshape(reference["shape"])
    except (LookupError, TypeError):
        raise ValueError("refers to no buffer of this message") from None
    return array


def _serialize(array: Array, info: core_schema.SerializationInfo[Any]) -> Any:
    if isinstance(info.context, list):
        info.context.append(array)
        return {"buffer": len(info.context) - 1, "shape": array.shape}
    return json_lists(array) if info.mode == "json" else array


def json_lists(array: Array) -> Any:
    """Return nested lists in which NaN is null and infinities are strings, since JSON has neither."""
    if array.dtype.kind != "f":
        return array.tolist()
    cells = array.astype(object)
    cells[np.isnan(array)] = None
    for infinity, name in _INFINITIES.items():
        cells[array == infinity] = name
    return cells.tolist()


def require(condition: object, problem: str) -> None:
    """Raise ValueError unless the condition holds. In a validator, pydantic reports it as a fault of the message."""
    if not condition:
        raise ValueError(problem)


def within(array: Array, low: float, high: float) -> bool:
    """Return whether low <= element < high for every element."""
    return array.size == 0 or bool(np.minimum.reduce(array, None) >= low and np.maximum.reduce(array, None) < high)


def are_offsets(offsets: Array, total: int) -> bool:
    """Return whether `offsets` cuts `total` items into consecutive runs."""
    if offsets.size == 0 or offsets[0] != 0 or offsets[-1] != total:
        return False
    return bool((offsets[1:] >= offsets[:-1]).all())


def offsets_of(sizes: Array | list[int]) -> Array:
    """Return int64[runs + 1]: where each run begins, then where the last ends. Sizes 2, 3 give 0, 2, 5."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: Array, stops: Array) -> Array:
    """Concatenate the ranges from each start up to its stop. Starts 0, 7 and stops 2, 9 give 0, 1, 7, 8."""
    offsets = offsets_of(stops - starts)
    numbers: Array = np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])
    return numbers


Floats = Annotated[Array, _ArrayField(("float64", "float32"))]
Tensor = Annotated[Array, _TensorField(("float32", "float64", "int64"))]
Float64s = Annotated[Array, _ArrayField(("float64",))]
Int32s = Annotated[Array, _ArrayField(("int32",))]
Int64s = Annotated[Array, _ArrayField(("int64",))]
# Sparse entries come in the narrowest type that holds them, which more than halves indicator data.
EntryIndices = Annotated[Array, _ArrayField(("uint32", "uint16"))]
EntryValues = Annotated[Array, _ArrayField(("float64", "float32", "uint8"))]
UInt8s = Annotated[Array, _ArrayField(("uint8",))]
Float64Matrix = Annotated[Array, _ArrayField(("float64",), 2)]
Int64Matrix = Annotated[Array, _ArrayField(("int64",), 2)]
