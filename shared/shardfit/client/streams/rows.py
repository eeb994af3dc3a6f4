"""Encode a mapping as an example for a stream."""

from typing import Any

import orjson

from shardfit.client.streams.window import ExampleBlock
from shardfit.errors import InvalidInputError
from shardfit.formats.cells.python_values import plain_cell


def row_block(row: object, source: str, number: int) -> ExampleBlock:
    """Encode a mapping as one JSON example. Errors call it by `source` and `number`."""
    if not hasattr(row, "items"):
        raise InvalidInputError(f"{source} {number} is a {type(row).__name__}, and not a line or a mapping")
    try:
        cells = {str(key): _as_cell(key, value) for key, value in row.items()}
        return ExampleBlock("json", orjson.dumps(cells), 1, source, number)
    except (ValueError, orjson.JSONEncodeError) as error:
        raise InvalidInputError(f"{source} {number}: {error}") from None


def _as_cell(key: object, value: Any) -> object:
    try:
        cell = plain_cell(value)
    except TypeError:
        raise ValueError(
            f"{key!r} is a {type(value).__name__}: use numbers and text, and write a namespace as 'space^name'"
        ) from None
    if isinstance(cell, float) and abs(cell) == float("inf"):  # which JSON would turn into a missing value
        raise ValueError(f"{key!r} is {cell}, and a stream needs finite values")
    return cell
