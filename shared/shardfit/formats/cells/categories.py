"""Matching a category by its value, where programs spell one value in several ways.

pandas writes the category 1 as `1.0` once its column has a gap, and reads `00501` as 501. Each value has one plain
spelling. A model lists the other spellings that its training data had, so that new rows can be given those.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal

import numpy as np

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.messages.datasets import ColumnRules
from shardfit.messages.rows import Rows, TextColumn, as_text

MAX_SPELLINGS = 10_000  # of one column
_MAX_COLLECTED = 200_000
# An exponent needs its sign, as programs write it, since 1E5 is more likely a code.
_NUMBER = re.compile(r"[-+]?(?:\d{1,60}(?:\.\d{0,60})?|\.\d{1,60})(?:[eE][-+]\d\d?)?", re.ASCII)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?", re.ASCII)
_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9]\d*))\.0+", re.ASCII)
_EXACT_INTEGERS = 2**53


def plain_spelling(level: str) -> str | None:
    """Return the plain spelling of a number, a boolean or an ISO time, or None for any other text."""
    if level.isdigit() and level.isascii():
        return level.lstrip("0") or "0"
    if _NUMBER.fullmatch(level):
        digits = f"{Decimal(_shortened(level)):f}"
        digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    if _ISO_TIME.fullmatch(level):
        try:
            moment = datetime.fromisoformat(level)
        except ValueError:
            return None
        if moment.tzinfo and 1 < moment.year < 9999:
            moment = moment.astimezone(UTC)
        return str(moment.date() if moment.timetz() == time() else moment)
    return level.lower() if level.lower() in ("true", "false") else None


def comparison_key(name: str) -> str:
    """Return a name without case, width, spacing and stray punctuation. Signs stay, to tell `A+` from `A-`."""
    bare = unicodedata.normalize("NFKC", name).strip(".,;:!?'\"` ")
    return plain_spelling(name) or plain_spelling(bare) or re.sub(r"[\s_]+|(?<=[a-z])-(?=[a-z])", "", bare.casefold())


def _without_zero_fraction(level: str) -> str:
    return found[1] if (found := _ZERO_FRACTION.fullmatch(level)) else level


def spellings_among(levels: Iterable[str]) -> list[str]:
    """Return the levels that a model lists, and the plain ones that share a value with one of those."""
    plain_of = {level: plain_spelling(level) for level in levels}
    odd = {level: plain for level, plain in plain_of.items() if _is_listed(level, plain)}
    return sorted({*odd, *(plain for plain in odd.values() if plain in plain_of and plain)})


def collect_spellings(chunks: Iterable[Rows], names: Sequence[str]) -> dict[str, list[str]]:
    """Return `spellings_among` each of these categorical columns, apart from those that have too many."""
    collectors = {name: SpellingCollector() for name in names}
    for chunk in chunks:
        for name, collector in collectors.items():
            collector.add(as_text(chunk.column(name)))
    return {name: found for name, collector in collectors.items() if (found := collector.result()) is not None}


class SpellingCollector:
    """Gathers a column's `spellings` from its chunks, in bounded memory."""

    def __init__(self) -> None:
        self._odd: set[str] = set()
        self._plain: set[str] = set()

    def add(self, column: TextColumn) -> None:
        if len(self._odd) > MAX_SPELLINGS:
            return
        for level in column.present_levels():
            if _is_listed(level, plain := plain_spelling(level)):
                self._odd.add(level)
            elif plain and len(self._plain) <= _MAX_COLLECTED:
                self._plain.add(level)

    def result(self) -> list[str] | None:
        """Return None if there are too many to list."""
        if len(self._odd) > MAX_SPELLINGS or (self._odd and len(self._plain) > _MAX_COLLECTED):
            return None
        return spellings_among(self._odd | self._plain) if self._odd else []


class CategoryMatcher:
    """Gives a level the spelling that a model knows it by. `unlisted` respells a level that fits none of `known`."""

    def __init__(self, known: Iterable[str], unlisted: Callable[[str, str], str]) -> None:
        self._known = frozenset(known)
        self._unlisted = unlisted
        self._by_value: dict[str | float, list[str]] = {}
        for level in sorted(self._known):
            if (plain := plain_spelling(level)) is not None:
                self._by_value.setdefault(plain, []).append(level)
                if rounded := _as_rounded_float(plain):
                    self._by_value.setdefault(rounded, []).append(level)

    def match(self, level: str) -> str:
        """An exact spelling wins. Raise InvalidInputError if the level has the value of several others."""
        if level in self._known or (plain := plain_spelling(level)) is None:
            return level
        # A float has lost a long code's last digits, so it fits every code that rounds to it.
        rounded = _as_rounded_float(plain) if not level.lstrip("-+").isdigit() else None
        fits = self._by_value.get(rounded or plain, [])
        if len(fits) > 1:
            raise InvalidInputError(
                f"{quoted(level)} could be any of the categories {listing(fits, 4)}: write it as text, as one of those"
            )
        return fits[0] if fits else self._unlisted(level, plain)


def matcher_for(rules: ColumnRules) -> CategoryMatcher | None:
    """Return the matcher that a column's rules define, or None if they leave its categories as they are spelled."""
    if rules.spellings is not None:
        return CategoryMatcher(rules.spellings, lambda level, plain: plain)
    if rules.drops_zero_fractions:
        return CategoryMatcher([], lambda level, plain: _without_zero_fraction(level))
    return None


def _is_listed(level: str, plain: str | None) -> bool:
    """Return whether the level cannot be told from its value: it is not spelled plainly, or a float would round it."""
    return plain is not None and (plain != level or (len(plain) > 15 and _as_rounded_float(plain) is not None))


def _shortened(number: str) -> str:
    """Return a float32 that was written with all of float64's digits, as 0.10000000149011612 is, with its own."""
    value = float(number)
    if len(number) > 10 and not value.is_integer() and float(np.float32(value)) == value:
        return str(np.float32(value))
    return number


def _as_rounded_float(plain: str) -> float | None:
    """Return the float of a whole number that is too long for floats to tell from its neighbours."""
    return float(plain) if plain.lstrip("-").isdigit() and abs(float(plain)) >= _EXACT_INTEGERS else None
