"""Column names: tidying those of a file, and finding the one that a user means."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from shardfit.errors import InvalidInputError, TooLargeError, quoted, suggestion
from shardfit.messages.datasets import MAX_COLUMNS, Reading


def tidy_names(names: Sequence[str]) -> list[str]:
    """Return the names trimmed and normalised, with c0, c1 and so on for empty ones. Refuse a repeated name."""
    if len(names) > MAX_COLUMNS:
        raise TooLargeError(f"{len(names):,} columns are over the limit of {MAX_COLUMNS:,}")
    tidy = [unicodedata.normalize("NFC", name.strip()) or f"c{position}" for position, name in enumerate(names)]
    for name, count in Counter(tidy).items():
        if count > 1:
            raise InvalidInputError(f"{count} columns are called {quoted(name)}: rename one, or give --names")
    return tidy


def match_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Return the column that each wanted name means, if any.

    Case, and a space for an underscore, count only where they tell two columns apart.
    """
    wanted = list(wanted)
    exact = set(names)
    taken = exact.intersection(wanted)
    loose: dict[str, list[str]] = {}
    for name in names:
        if name not in taken:
            loose.setdefault(_fold(name), []).append(name)
    matches = {}
    for name in wanted:
        if name in exact:
            matches[name] = name
        elif len(loose.get(_fold(name), ())) == 1:
            matches[name] = loose.pop(_fold(name))[0]
    return matches


def find_column(name: str, names: Sequence[str], role: str, readings: Iterable[Reading] = ()) -> str:
    """Return the column that a user means by `name`, or raise an error that calls it by its `role`."""
    if match := match_names([name], names):
        return match[name]
    advice = advice_on_names(names, readings) or suggestion(name, names)
    raise InvalidInputError(f"{role} {quoted(name)} is not a column: {advice}")


def find_label_name(asked: str | None, names: Sequence[str], readings: Iterable[Reading]) -> str | None:
    """Return the column that is asked for, or else the one called label, or None."""
    return match_names(["label"], names).get("label") if asked is None else find_column(asked, names, "label", readings)


def advice_on_names(names: Sequence[str], readings: Iterable[Reading]) -> str | None:
    """Return why a file's columns may not have the names that its user expects, if its reading shows a reason."""
    for reading in readings:
        if reading.separator and len(names) == 1:
            return f"the file reads as one column, {quoted(names[0])}; if it has more, give --separator"
        if reading.header is False and names[0] == "c0":
            return (
                f"the file seems to have no header, so its columns are c0 to {names[-1]}; "
                "give --names, or --header if it has one"
            )
    return None


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold().replace(" ", "_")  # as LightGBM writes names
