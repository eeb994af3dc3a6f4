"""Numbers as people and spreadsheets write them: 1.5, 1,5, 1,234.50, $12, (12), 12%."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array
from shardfit.formats.cells.arrow_helpers import floats, keep, matches, replace

_SPACES = " \u00a0\u202f"
_ORNAMENT = f"[{_SPACES}]?[$€£¥₹%][{_SPACES}]?"
_GROUP_MARKS = {".": f",'\u2019{_SPACES}", ",": f".'\u2019{_SPACES}"}


def _pattern(decimal: str) -> str:
    point = re.escape(decimal)
    grouped = rf"[1-9]\d{{0,2}}(?:[{_GROUP_MARKS[decimal]}]\d{{3}})+"
    digits = rf"(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
    amount = f"(?:{_ORNAMENT}{digits}|{digits}(?:{_ORNAMENT})?)"
    return (
        rf"[-+\x{{2212}}]?(?:{amount}|(?i:inf|infinity|nan))|{_ORNAMENT}-{digits}"
        rf"|(?:{_ORNAMENT})?\({amount}\)|{digits}-"
    )


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


def are_numbers(cells: pa.Array, decimal: str) -> Array:
    """Return bool[cells]: whether each is a number with this decimal mark."""
    return matches(cells, _PATTERNS[decimal])


def first_rounded(cells: pa.Array) -> int | None:
    """Return the position of the first whole number that float64 cannot hold, such as a code of 19 digits."""
    for row in np.flatnonzero(matches(cells, r"\s*[-+]?\d{16,300}\s*")).tolist():
        number = int(cells[row].as_py())
        if int(float(number)) != number:
            return int(row)
    return None


def are_whole(cells: pa.Array) -> bool:
    """Return whether all the cells are plain whole numbers."""
    return bool(matches(cells, r"[-+]?\d+").all())


def parse_numbers(cells: pa.Array, decimal: str) -> tuple[Array, Array | None]:
    """Return trimmed cells as float64[cells], and bool[cells] of which are numbers, or None if all are."""
    if decimal == ".":
        try:
            return floats(cells.cast(pa.float64())), None
        except pa.ArrowInvalid:
            pass
    valid = are_numbers(cells, decimal)
    plain = replace(keep(cells, valid), f"{_ORNAMENT}|[{_GROUP_MARKS[decimal]}]")
    plain = replace(plain, r"^\((.*)\)$|^(.*)-$|^\x{2212}(.*)$", r"-\1\2\3")
    return floats(pc.replace_substring(plain, ",", ".").cast(pa.float64())), valid
