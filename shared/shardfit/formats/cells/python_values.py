"""Python values as an Arrow array, for rows that come as JSON, as dicts or from a spreadsheet.

Such a column may mix numbers with text. A number must stay a number even where text has a decimal comma, so each cell
is held as its text and a flag that says whether it was a number.
"""

from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.messages.datasets import Cell

MIXED = pa.struct([("text", pa.string()), ("is_number", pa.bool_())])

_JSON_INTEGERS = range(-(2**63), 2**64)


class NumberText(str):
    """A JSON number, with the spelling that it has in its file."""


def plain_cell(value: Any) -> Cell:
    """Return a value as JSON would hold it: None if it is missing, ISO text for a date, and seconds for a duration.

    Raise TypeError for anything that is not one value, such as a list.
    """
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value.astype("datetime64[us]"))
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return None if value != value else value
    if isinstance(value, int):
        return value if int(value) in _JSON_INTEGERS else str(value)
    if value is None or isinstance(value, str):
        return value
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if type(value).__name__ == "Period":
        return plain_cell(value.to_timestamp())
    if type(value).__name__ == "Interval":  # what pd.cut makes
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not a number, a boolean, a date or text")


def spell_cell(cell: Cell) -> str:
    """Return a JSON value as a CSV file would hold it. A whole number has no fraction."""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    return cell if isinstance(cell, str) else "" if cell is None else str(cell)


def mixed_array(values: Sequence[object]) -> pa.Array:
    """Return the values as an array of type MIXED. Raise TypeError as `plain_cell` does."""
    cells = [value if isinstance(value, str) else plain_cell(value) for value in values]
    text = pa.array([spell_cell(cell) for cell in cells], pa.string())
    is_number = [isinstance(cell, int | float | NumberText) for cell in cells]
    return pa.StructArray.from_arrays([text, pa.array(is_number, pa.bool_())], fields=list(MIXED))


def as_cells(values: pa.Array, decimal: str = ".") -> pa.Array:
    """Return the text of a MIXED array, with its numbers written with this decimal mark. Others stay as they are."""
    if values.type != MIXED:
        return values
    text, is_number = values.flatten()
    return text if decimal == "." else pc.if_else(is_number, pc.replace_substring(text, ".", decimal), text)


def written_cells(values: pa.Array) -> pa.Array:
    """Return the cells that were text in their source. Only those can show how it writes numbers and dates."""
    if values.type != MIXED:
        return values
    text, is_number = values.flatten()
    return text.filter(pc.invert(is_number))
