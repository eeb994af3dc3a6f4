"""What a sample of cells says about a column's kind, and about how its file spells values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit._errors import InvalidInputError, quoted
from shardfit.formats._cells import matches
from shardfit.formats._kinds import Spelling, trim_cells
from shardfit.formats._numbers import are_numbers
from shardfit.formats._timestamps import need_an_order, parse_timestamps
from shardfit.messages._arrays import Array
from shardfit.messages._datasets import Kind

SAMPLE_CELLS = 2000  # of a column


@dataclass(frozen=True)
class Guess:
    kind: Kind | None  # None while there is no value to go by
    note: str | None = None


def present_cells(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    return trim_cells(cells.cast(pa.string()), missing).drop_null()[:SAMPLE_CELLS]


def guess_kind(name: str, present: pa.Array, spelling: Spelling) -> Guess:
    """A column that nearly all fits a kind has that kind, so that its few misfits are reported as errors."""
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


def choose_decimal(columns: Mapping[str, pa.Array], separator: str) -> str | None:
    """The file's decimal mark, from the cells that can be read with only one of the two, if there are any."""
    evidence: dict[str, str] = {}
    either_way: dict[str, str] = {}
    for name, present in columns.items():
        marked = pc.filter(present, pc.match_substring_regex(present, "[.,]"))[:200]
        if not len(marked):
            continue
        point, comma = are_numbers(marked, "."), are_numbers(marked, ",")
        for mark, fits, other in ((".", point, comma), (",", comma, point)):
            if _nearly_all(fits) and (fits & ~other).any():
                evidence.setdefault(mark, _example(name, marked, fits & ~other))
            elif fits.all() and (holds_mark := matches(marked, f".*[{mark}].*")).any():
                either_way.setdefault(mark, _example(name, marked, holds_mark))
    if len(evidence) == 2:
        raise InvalidInputError(f"{evidence['.']} but {evidence[',']}: give the decimal mark with --decimal")
    if evidence:
        return next(iter(evidence))
    if doubt := either_way.get(",") or (separator == ";" and either_way.get(".")):
        raise InvalidInputError(f"{doubt}, whose mark may be decimal or for thousands: give --decimal '.' or ','")
    return None


def choose_date_order(columns: Mapping[str, pa.Array]) -> str | None:
    """Day or month first, if the dates in these columns of timestamps allow only one."""
    misfits = dict.fromkeys(("dmy", "mdy"), 0)
    for present in columns.values():
        if need_an_order(present).any():
            for order in misfits:
                misfits[order] += int(np.count_nonzero(~_are_timestamps(present, order)))
    return None if misfits["dmy"] == misfits["mdy"] else min(misfits, key=misfits.__getitem__)


def _are_timestamps(present: pa.Array, date_order: str) -> Array:
    return ~np.isnan(parse_timestamps(present, date_order)[0])


def _nearly_all(fits: Array) -> bool:
    misfits = len(fits) - int(np.count_nonzero(fits))
    return misfits <= len(fits) / 20 or (misfits == 1 and len(fits) > 2)


def _example(name: str, cells: pa.Array, chosen: Array) -> str:
    return f"column {quoted(name)} holds {quoted(cells[int(chosen.argmax())].as_py())}"
