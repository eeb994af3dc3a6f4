"""What a sample of cells says about a column's kind, and about how its file spells values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array
from shardfit.errors import quoted
from shardfit.formats.cells.arrow_helpers import matches
from shardfit.formats.cells.casting import Spelling, trim_cells
from shardfit.formats.cells.numbers import are_numbers
from shardfit.formats.cells.timestamps import need_an_order, parse_timestamps
from shardfit.messages.datasets import Kind

SAMPLE_CELLS = 2000  # of a column


@dataclass(frozen=True)
class Guess:
    kind: Kind | None  # None while there is no value to go by
    note: str | None = None


def present_cells(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Return the first cells that hold a value, trimmed."""
    present = trim_cells(cells[: 5 * SAMPLE_CELLS].cast(pa.string()), missing).drop_null()
    if len(present) < SAMPLE_CELLS < len(cells):
        present = trim_cells(cells.cast(pa.string()), missing).drop_null()
    return present[:SAMPLE_CELLS]


def guess_kind(name: str, present: pa.Array, spelling: Spelling) -> Guess:
    """Return the kind that a sample of a column's cells shows, with a note if it may surprise.

    A column that nearly all fits a kind has that kind, so that its few misfits are reported as errors.
    """
    if not len(present):
        return Guess(None)
    numbers = are_numbers(present, spelling.decimal)
    if _nearly_all(numbers):
        percent = matches(present, ".*%").any()
        return Guess("numeric", f"Column {quoted(name)}: 12% is read as 12." if percent else None)
    if _nearly_all(matches(present, "(?i)true|false")):
        return Guess("boolean")
    dated = matches(present, r".*\d[-/. ,].*\d.*")  # a cheap test first
    if _nearly_all(dated) and _nearly_all(_are_timestamps(present, "dmy") | _are_timestamps(present, "mdy")):
        return Guess("timestamp")

    distinct = len(present.unique())
    if 2 * distinct > len(present) and matches(present, r"(?s)\S+(?:\s+\S+){3,}").mean() > 0.5:
        return Guess("text")
    has_one_marker = len(pc.filter(present, pa.array(~numbers)).unique()) == 1
    if distinct > 10 and (has_one_marker or matches(present, r"\W{0,2}\d[\d.,]*\D{0,8}").mean() > 0.5):
        example = quoted(present[int(numbers.argmin())].as_py())
        note = f"Column {quoted(name)} is read as categorical, since {example} is not a number."
        return Guess("categorical", note + (" If it means missing, list it with --missing." if has_one_marker else ""))
    return Guess("categorical")


@dataclass(frozen=True)
class DecimalEvidence:
    """An example of each mark's use, by mark, as a message shows it."""

    shown: dict[str, str]  # in numbers that can be read only with it as the decimal mark
    doubtful: dict[str, str]  # in columns that can be read either way, as 2.900 can
    groups_with_commas: bool

    @property
    def mark(self) -> str | None:
        return next(iter(self.shown)) if len(self.shown) == 1 else None


def weigh_decimal_marks(columns: Mapping[str, pa.Array]) -> DecimalEvidence:
    """Look for the decimal mark in a sample of the columns that may hold numbers."""
    shown: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    groups_with_commas = False
    for name, present in columns.items():
        marked = pc.filter(present, pc.match_substring_regex(present, "[.,]"))[:200] if len(present) else present
        if not len(marked):
            continue
        point = are_numbers(marked, ".")
        comma = are_numbers(marked, ",")
        for mark, fits, other in ((".", point, comma), (",", comma, point)):
            if _nearly_all(fits) and (fits & ~other).any():
                shown.setdefault(mark, _example(name, marked, fits & ~other))
            elif fits.all() and (holds_mark := matches(marked, f".*[{mark}].*")).any():
                doubtful.setdefault(mark, _example(name, marked, holds_mark))
        groups_with_commas |= _nearly_all(point) and bool((point & matches(marked, ".*,.*")).any())
    return DecimalEvidence(shown, doubtful, groups_with_commas)


def choose_date_order(present: pa.Array) -> str | None:
    """Return "dmy" or "mdy" if a sample of a column's dates fits one order better than the other."""
    if not need_an_order(present).any():
        return None
    misfits = {order: int(np.count_nonzero(~_are_timestamps(present, order))) for order in ("dmy", "mdy")}
    return None if misfits["dmy"] == misfits["mdy"] else min(misfits, key=misfits.__getitem__)


def _are_timestamps(present: pa.Array, date_order: str) -> Array:
    return ~np.isnan(parse_timestamps(present, date_order).values)


def _nearly_all(fits: Array) -> bool:
    """Return whether at most a twentieth of the cells, or a single one, do not fit."""
    misfits = len(fits) - int(np.count_nonzero(fits))
    return misfits <= len(fits) / 20 or (misfits == 1 and len(fits) > 2)


def _example(name: str, cells: pa.Array, chosen: Array) -> str:
    return f"column {quoted(name)} holds {quoted(cells[int(chosen.argmax())].as_py())}"
