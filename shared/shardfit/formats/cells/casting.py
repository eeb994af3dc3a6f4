"""Turning cells of text into a column of a given kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.cells.arrow_helpers import flags, floats, keep, matches, replace
from shardfit.formats.cells.numbers import are_numbers, parse_numbers
from shardfit.formats.cells.timestamps import need_an_order, parse_timestamps
from shardfit.messages.datasets import TEXT_KINDS, FileOptions, Kind
from shardfit.messages.rows import Column, NumberColumn, TextColumn

MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "Null", r"\N", "NaN", "nan", "NaT", "?")

_EITHER_MARK = r"\D*[1-9]\d{0,2},\d{3}\D*"
_BOOLEANS = ["false", "true", "0", "1", "no", "yes", "f", "t", "n", "y", "0.0", "1.0"]  # false and true in turn


@dataclass(frozen=True)
class Spelling:
    """How a source writes its values: its markers of missing values, decimal mark and order of dates."""

    missing: tuple[str, ...] = MISSING_MARKERS
    decimal: str = "."
    date_order: str | None = None
    decimal_assumed: bool = False  # no cell has shown it, so 1,234 cannot be read
    verbatim: bool = False  # markers of missing values are ordinary categories
    keeps_spaces: bool = False  # a no-break space within text differs from an ordinary one
    takes_booleans: bool = False  # true and false are the numbers 1 and 0

    @classmethod
    def stated_in(cls, options: FileOptions) -> "Spelling":
        """Return the spelling that the options state, with the defaults for the rest."""
        missing = MISSING_MARKERS if options.missing is None else tuple(options.missing)
        return cls(missing, options.decimal or ".", options.date_order)


class BadValueError(InvalidInputError):
    """A cell does not fit its column's kind. The reader knows the place, and adds it."""

    def __init__(self, cause: str, row: int, flag: str | None, advice: str = "") -> None:
        super().__init__(f"{cause}; {advice}" if advice else cause)
        self.cause = cause
        self.row = row
        self.flag = flag  # that would make the cell readable, if there is one


@lru_cache(maxsize=64)
def marker_numbers(markers: tuple[str, ...], decimal: str) -> list[float]:
    """Return those of the markers of missing values that are numbers, such as -999."""
    numbers = parse_numbers(pa.array(markers, pa.string()), decimal)[0]
    return sorted(set(numbers[np.isfinite(numbers)].tolist()))


def without_numbers(column: NumberColumn, markers: Sequence[float]) -> NumberColumn:
    """Return the column with NaN in place of these numbers, however they were spelled or stored."""
    if not markers:
        return column
    with np.errstate(over="ignore"):
        is_marker = np.isin(column.values, np.array(markers, column.values.dtype))
    return NumberColumn(values=np.where(is_marker, np.nan, column.values))


def trim_cells(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Return the cells without surrounding spaces, and with null for the empty ones and these markers."""
    cells = pc.utf8_trim_whitespace(cells)
    absent = flags(pc.is_in(cells, pa.array(["", *missing], cells.type)))
    return keep(cells, ~absent) if absent.any() else cells


def convert_cells(cells: pa.Array, kind: Kind, spelling: Spelling) -> Column:
    """Convert an array of strings, or a dictionary of them. Raise BadValueError at the first cell that does not fit."""
    if kind in TEXT_KINDS:
        return _code_text(cells, () if spelling.verbatim else spelling.missing, spelling.keeps_spaces)
    cells = trim_cells(cells.cast(pa.string()), spelling.missing)
    if kind == "numeric":
        column, valid = _convert_numbers(cells, spelling)
    else:
        column = parse_timestamps(cells, spelling.date_order) if kind == "timestamp" else _convert_booleans(cells)
        valid = ~np.isnan(column.values)
    if valid is not None and (bad := ~valid & flags(cells.is_valid())).any():
        raise _explain(cells, int(bad.argmax()), kind, spelling)
    return column


def _convert_numbers(cells: pa.Array, spelling: Spelling) -> tuple[NumberColumn, Array | None]:
    """Return the column, and which cells are numbers, or None if all are."""
    values, valid = parse_numbers(cells, spelling.decimal)
    if valid is not None and spelling.decimal_assumed and (doubts := matches(cells, _EITHER_MARK)).any():
        detail = f"the mark in {quoted(cells[int(doubts.argmax())].as_py())} may be decimal or for thousands"
        raise BadValueError(detail, int(doubts.argmax()), "--decimal '.' or ','")
    if valid is not None and spelling.takes_booleans and (booleans := matches(cells, "(?i)true|false")).any():
        values = np.where(booleans, _convert_booleans(cells).values, values)
        valid = valid | booleans
    return NumberColumn(values=values), valid


def _convert_booleans(cells: pa.Array) -> NumberColumn:
    positions = floats(pc.index_in(pc.utf8_lower(cells), pa.array(_BOOLEANS)))
    return NumberColumn(values=(positions % 2).astype(np.float32))


def spell_value(number: float, kind: Kind) -> str:
    """Return the name of the class that a number stands for, in a column of this kind."""
    if kind == "boolean":
        return "true" if number else "false"
    if kind == "timestamp" and -6e10 < number < 2.5e11:  # datetime's years
        return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=number)).isoformat()
    return repr(number + 0.0).removesuffix(".0")


def _code_text(cells: pa.Array, missing: tuple[str, ...], keeps_spaces: bool) -> TextColumn:
    """Return the cells as codes into their distinct values, which are trimmed and normalised."""
    raw = cells.dictionary_encode()
    tidy = trim_cells(raw.dictionary, missing)  # each distinct cell once
    if not flags(pc.string_is_ascii(raw.dictionary)).all():
        tidy = pc.utf8_normalize(tidy, "NFC")  # macOS writes é as two characters
        tidy = tidy if keeps_spaces else replace(tidy, "[\u00a0\u202f]", " ")  # as text copied from the web has
    levels = tidy.dictionary_encode()
    recoded = np.append(_codes(levels), np.int32(-1))
    return TextColumn(codes=recoded[_codes(raw)], levels=levels.dictionary.to_pylist())


def _codes(coded: pa.DictionaryArray) -> Array:
    return np.asarray(coded.indices.cast(pa.int32()).fill_null(-1))


def _explain(cells: pa.Array, row: int, kind: Kind, spelling: Spelling) -> BadValueError:
    """Return the error for a cell that does not fit, with the flag that would make it readable."""
    cell = cells.slice(row, 1)
    shown = quoted(cells[row].as_py())
    if kind == "numeric":
        other = "," if spelling.decimal == "." else "."
        if are_numbers(cell, other)[0]:
            detail = f"{shown} is not a number with {spelling.decimal!r} as the decimal mark"
            return BadValueError(detail, row, f"--decimal {other!r}")
        return BadValueError(f"{shown} is not a number", row, None)
    if kind == "boolean":
        return BadValueError(f"{shown} is not true or false", row, None)
    if spelling.date_order is None and need_an_order(cell)[0]:
        return BadValueError(f"{shown} may have its day or its month first", row, "--date-order dmy or mdy")
    other = "mdy" if spelling.date_order == "dmy" else "dmy"
    if not parse_timestamps(cell, other).count_missing():
        first = "day" if other == "mdy" else "month"
        return BadValueError(f"{shown} is not a date with the {first} first", row, f"--date-order {other}")
    return BadValueError(f"{shown} is not a date or time", row, None)
