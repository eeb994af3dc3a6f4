"""The row of totals that spreadsheets put below a table, which is no row of data."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardfit.errors import quoted
from shardfit.formats.cells.casting import MISSING_MARKERS, trim_cells
from shardfit.formats.cells.numbers import parse_numbers

_TITLE = r"(?:grand |sub)?(?:totals?|totale|totaal|sum|summe|somme|gesamt|gesamtergebnis|ergebnis):?"
_LAST_LINE_BYTES = 1 << 16
_ROUNDING = 0.005  # of a total that is shown with fewer digits than it has


def may_end_in_totals(text: bytes) -> bool:
    """Return whether the last line of some delimited text begins with a word such as `Total`."""
    lines = text[-_LAST_LINE_BYTES:].rstrip(b' \t\r\n",;|').splitlines()
    return bool(lines) and re.match(rb"(?i)\W*%b\W" % _TITLE.encode(), lines[-1]) is not None


def describe_totals(rows: Sequence[Sequence[str]], are_all_rows: bool) -> str | None:
    """Return a note if the last row holds totals, or else None.

    It does if its first filled cell is a word such as `Total` that no row above has there, its other cells are
    numbers or empty, and one of those is the sum of its column. Without all the rows, it need only exceed their sum.
    """
    filled = {at: cell.strip() for at, cell in enumerate(rows[-1]) if cell.strip()} if len(rows) > 2 else {}
    if len(filled) < 2:
        return None
    position, title = next(iter(filled.items()))
    if not re.fullmatch(_TITLE, title, re.IGNORECASE) or any(row[position].strip() == title for row in rows[:-1]):
        return None
    del filled[position]
    for decimal in ".,":
        columns = [_as_numbers([row[at] for row in rows], decimal) for at in filled]
        if not any(np.isnan(column[-1]) for column in columns) and any(_adds_up(one, are_all_rows) for one in columns):
            return f"Passed over the last row, {quoted(title)}, which holds the totals of the rows above it."
    return None


def _as_numbers(cells: list[str], decimal: str) -> np.ndarray:
    return parse_numbers(trim_cells(pa.array(cells, pa.string()), MISSING_MARKERS), decimal)[0]


def _adds_up(column: np.ndarray, are_all_rows: bool) -> bool:
    """A sum says little unless several of the rows above add to it."""
    above = column[:-1][np.isfinite(column[:-1])]
    total = float(above.sum())
    if np.count_nonzero(above) < 2:
        return False
    return math.isclose(column[-1], total, rel_tol=_ROUNDING) if are_all_rows else column[-1] >= total > 0
