"""Arrow arrays that have a type of their own, as the columns of Parquet files and of frames do."""

import numpy as np
import pyarrow as pa

from shardfit.formats.cells.arrow_helpers import floats, keep
from shardfit.formats.cells.python_values import MIXED
from shardfit.formats.cells.timestamps import seconds
from shardfit.formats.cells.zones import zone_offsets
from shardfit.messages.datasets import CellKind
from shardfit.messages.rows import NumberColumn

_types = pa.types
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def kind_of_type(data_type: pa.DataType) -> CellKind | None:
    """Return the kind of a type's values, or None for lists, bytes and others that are not one number or string."""
    if _types.is_dictionary(data_type):
        return kind_of_type(data_type.value_type)
    if _types.is_boolean(data_type):
        return "boolean"
    if _types.is_timestamp(data_type) or _types.is_date(data_type):
        return "timestamp"
    if data_type in (pa.string(), pa.large_string(), pa.string_view(), MIXED):
        return "categorical"
    numeric = _types.is_integer(data_type) or _types.is_floating(data_type) or _types.is_decimal(data_type)
    return "numeric" if numeric or (_types.is_temporal(data_type) and hasattr(data_type, "unit")) else None


def is_usable(data_type: pa.DataType) -> bool:
    return kind_of_type(data_type) is not None or _value_type(data_type) == pa.null()


def holds_text(data_type: pa.DataType) -> bool:
    return kind_of_type(data_type) == "categorical"


def may_exceed_floats(data_type: pa.DataType) -> bool:
    """Return whether the type can hold whole numbers that float64 would round."""
    return data_type in (pa.int64(), pa.uint64()) or (_types.is_decimal(data_type) and data_type.scale <= 0)


def zone_of_type(data_type: pa.DataType) -> str | None:
    return getattr(_value_type(data_type), "tz", None)


def without_views(values: pa.Array) -> pa.Array:
    """Return string views, which Polars writes and few of Arrow's functions take, as plain strings."""
    if _value_type(values.type) != pa.string_view():
        return values
    if _types.is_dictionary(values.type):
        return pa.DictionaryArray.from_arrays(values.indices, without_views(values.dictionary))
    return values.cast(pa.large_string())


def typed_numbers(values: pa.Array) -> NumberColumn:
    """Convert numbers, booleans or times. Timestamps, times of day and durations become seconds."""
    values = _decoded(values)
    data_type = values.type
    if _types.is_timestamp(data_type) or _types.is_date(data_type):
        instants = seconds(values)
        zone = zone_of_type(data_type)
        return NumberColumn(values=instants, utc_offsets=zone_offsets(instants, zone) if zone else None)
    if _types.is_temporal(data_type):
        ticks = values.cast(pa.int32() if data_type.bit_width == 32 else pa.int64())
        return NumberColumn(values=floats(ticks) / _TICKS_PER_SECOND[data_type.unit])
    if _types.is_decimal(data_type):  # through text, which rounds correctly
        return NumberColumn(values=floats(values.cast(pa.string()).cast(pa.float64())))
    return NumberColumn(values=floats(values.cast(pa.float32()) if _types.is_boolean(data_type) else values))


def typed_text(values: pa.Array) -> pa.Array:
    """Spell numbers, booleans or times as strings, with null for NaN."""
    values = _decoded(values)
    if _types.is_timestamp(values.type):  # one spelling, whatever unit and zone a file keeps of it
        values = values.cast(pa.timestamp("us", values.type.tz and "UTC"), safe=False)
    if _types.is_floating(values.type):
        values = keep(values, ~np.isnan(floats(values)))
    return values.cast(pa.string())


def _decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if _types.is_dictionary(values.type) else values


def _value_type(data_type: pa.DataType) -> pa.DataType:
    return data_type.value_type if _types.is_dictionary(data_type) else data_type
