"""Columns that come with types of their own, as Parquet's do."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardfit._errors import quoted
from shardfit.formats._base import ColumnPlan
from shardfit.formats._cells import floats, keep
from shardfit.formats._inference import guess_kind, present_cells
from shardfit.formats._timestamps import seconds
from shardfit.messages._datasets import TEXT_KINDS, Kind
from shardfit.messages._rows import Column, NumberColumn, missing_column

_types = pa.types


def kind_of_type(data_type: pa.DataType) -> Kind | None:
    """None for lists, structs, bytes and other types that are not one number or one string."""
    if _types.is_dictionary(data_type):
        return kind_of_type(data_type.value_type)
    if _types.is_boolean(data_type):
        return "boolean"
    if _types.is_timestamp(data_type) or _types.is_date(data_type):
        return "timestamp"
    if _types.is_string(data_type) or _types.is_large_string(data_type) or _types.is_string_view(data_type):
        return "categorical"
    numeric = _types.is_integer(data_type) or _types.is_floating(data_type) or _types.is_decimal(data_type)
    return "numeric" if numeric or (_types.is_temporal(data_type) and hasattr(data_type, "unit")) else None


def convert_typed(plan: ColumnPlan, values: pa.Array, notes: list[str]) -> tuple[Column, Kind | None]:
    if values.null_count == len(values):
        return missing_column(len(values)), plan.kind
    own = kind_of_type(values.type)
    if own != "categorical" and _types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if own != "categorical" and plan.kind in (None, own):
        return NumberColumn(values=_as_numbers(values)), own
    if own in ("boolean", "timestamp") and plan.kind == "numeric":
        return NumberColumn(values=_as_numbers(values)), plan.kind

    if _types.is_floating(values.type):
        values = keep(values, ~np.isnan(floats(values)))
    if not _types.is_dictionary(values.type):
        values = values.cast(pa.string())
    if plan.kind is None:  # a string stays a string, even if it spells a number
        guessed = guess_kind(plan.name, present_cells(values[:10_000], ()), plan.spelling).kind
        plan = replace(plan, kind=guessed if guessed in ("text", "timestamp") else "categorical")
        if guessed == "numeric":
            override = quoted(plan.source + "=numeric")
            notes.append(f"Column {quoted(plan.name)} is stored as text, so it is categorical: see --kind {override}.")
    if plan.kind not in TEXT_KINDS:
        plan = plan.decide(present_cells(values, plan.spelling.missing), notes)
    return plan.convert(values, notes)


def _as_numbers(values: pa.Array) -> np.ndarray:
    data_type = values.type
    if _types.is_timestamp(data_type) or _types.is_date(data_type):
        return seconds(values)
    if _types.is_temporal(data_type):  # a time of day or a duration
        ticks = values.cast(pa.int32() if data_type.bit_width == 32 else pa.int64())
        return floats(ticks) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[data_type.unit]
    if _types.is_decimal(data_type):  # through text, which rounds correctly
        return floats(values.cast(pa.string()).cast(pa.float64()))
    return floats(values.cast(pa.float32()) if _types.is_boolean(data_type) else values)
