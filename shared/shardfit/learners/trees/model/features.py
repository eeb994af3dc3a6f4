"""What trees split on: columns, parts of timestamps, the words and lengths of texts, or LIBSVM's indices."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, cast

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.features import feature_columns
from shardfit.learners.trees.model.terms import find_terms
from shardfit.messages.codec import Message, omitted
from shardfit.messages.datasets import SPARSE_KINDS, CellKind
from shardfit.messages.models import Task
from shardfit.messages.rows import Column, NumberColumn, Rows, TextColumn, as_numbers, as_text
from shardfit.messages.sparse import name_of_index

Part = Literal["hour", "weekday", "day", "month", "yearday", "calendarday", "length"]

OTHER_LEVEL = ""  # no category is empty
NEAR_ZERO = float(np.float32(1e-35))  # up to which LightGBM takes a number for 0

_DAY = 86400
# The days that a column must span for each part. In a shorter span a part hardly repeats, and is only the time again.
TIME_PARTS = {"hour": 0, "weekday": 0, "day": 59, "month": 364, "yearday": 364, "calendarday": 729}
_UNLISTED_PARTS = {"timestamp": ["hour", "weekday"]}  # of models from before tasks listed them
_LAST_DAY = 1e9  # from 1970, either way
_CALENDAR_DAYS = [f"{month:02}-{day:02}" for month in range(1, 13) for day in range(1, 32)]


class TreeFeature(Message):
    column: str
    kind: CellKind
    part: Part | None = None
    """A text's length in characters, or a part of a timestamp in the zone of the task's rules, or else in UTC.

    Monday is 0. Days of the month, months and days of the year count from 1. The calendar day is a category such
    as `12-25`, by which one split can take all the holidays.
    """
    levels: list[str] = []
    """Of a categorical feature: the names that a split's `categories` count in. An empty one, which only an
    imported model has, stands for every category that is not listed."""
    term: str | None = omitted(None)
    """A word, or two with a space between them. The feature is 1 for a text that holds it, and otherwise 0."""
    zero_is_missing: bool = omitted(False)
    """As in a LightGBM model with `zero_as_missing`."""

    @property
    def name(self) -> str:
        if self.term is not None:
            return f"has({self.column}, {self.term})"
        return f"{self.part}({self.column})" if self.part else self.column

    @property
    def is_categorical(self) -> bool:
        return self.kind == "categorical" or self.part == "calendarday"

    @property
    def title(self) -> str:
        """What importances and SHAP values are listed under. All features of a text go by its column."""
        return self.column if self.kind == "text" else self.name


def choose_parts(task: Task, time_spans: dict[str, float]) -> dict[str, list[str]]:
    """Return a new task's `parts`, given the seconds that each column of timestamps spans."""
    parts = {one.name: ["length"] for one in task.features if one.kind == "text"}
    for name in (one.name for one in task.features if one.kind == "timestamp"):
        parts[name] = [part for part, days in TIME_PARTS.items() if time_spans.get(name, 0) >= days * _DAY]
    return parts


def table_features(task: Task) -> list[TreeFeature]:
    """Return what trees may split on, apart from terms: the columns other than free text, and then their parts."""
    columns = [TreeFeature(column=one.name, kind=one.kind) for one in task.features if one.kind not in SPARSE_KINDS]
    parts = [
        TreeFeature(column=one.column, kind=one.kind, part=cast(Part, part))
        for one in columns
        for part in task.parts.get(one.column, _UNLISTED_PARTS.get(one.kind, ()))
    ]
    names = {one.name for one in task.features}
    return [one for one in columns if one.kind != "text"] + [part for part in parts if part.name not in names]


def term_features(terms: dict[str, list[str]]) -> list[TreeFeature]:
    """Return a feature for each of these terms, which are listed by column."""
    return [TreeFeature(column=column, kind="text", term=term) for column, own in terms.items() for term in own]


def indexed_feature(index: int) -> TreeFeature:
    """Return the feature for one of LIBSVM's indices."""
    return TreeFeature(column=name_of_index(index), kind="numeric")


def read_features(rows: Rows, features: Sequence[TreeFeature], absent: float = 0.0) -> Iterator[Column]:
    """Yield each feature's values in these rows. Terms of one column that are side by side are found in one pass.

    `absent` is the value of an index that a sparse row leaves out.
    """
    columns = feature_columns(rows, [feature.column for feature in features if feature.term is None], absent)
    for text, run in groupby(features, lambda feature: None if feature.term is None else feature.column):
        if text is None:
            yield from (_part_of(next(columns), feature.part) for feature in run)
        else:
            yield from _read_terms(rows, text, [feature.term or "" for feature in run])


def _read_terms(rows: Rows, column: str, terms: list[str]) -> Iterator[NumberColumn]:
    holders, found = find_terms(as_text(rows.column(column)), terms)
    order = found.argsort()
    for own in np.split(holders[order], np.searchsorted(found[order], np.arange(1, len(terms)))):
        values = np.zeros(rows.count, np.float32)
        values[own] = 1
        yield NumberColumn.unchecked(values=values)


def _part_of(column: Column, part: Part | None) -> Column:
    if part is None:
        return column
    if part == "length":
        text = as_text(column)
        return NumberColumn(values=np.array([*map(len, text.levels), np.nan], np.float32)[text.codes])
    clock_times = as_numbers(column).astype(np.float64)
    if isinstance(column, NumberColumn) and column.utc_offsets is not None:
        clock_times += column.utc_offsets
    with np.errstate(invalid="ignore"):
        hours = np.floor(clock_times / 3600)
        if part == "hour":
            return NumberColumn(values=hours % 24)
        days = hours // 24
        if part == "calendarday":
            codes = 31 * (_calendar_part(days, "month") - 1) + _calendar_part(days, "day") - 1
            return TextColumn(codes=np.nan_to_num(codes, nan=-1).astype(np.int32), levels=_CALENDAR_DAYS)
        return NumberColumn(
            values=(days + 3) % 7 if part == "weekday" else _calendar_part(days, part)
        )  # from a Thursday


def _calendar_part(days: Array, part: Part) -> Array:
    """Return float64[rows]: the month, or the day of the month or of the year, given the days since 1970."""
    is_date = np.abs(days) < _LAST_DAY
    dates = np.where(is_date, days, 0).astype(np.int64).astype("datetime64[D]")
    unit, period = {"day": ("D", "M"), "month": ("M", "Y"), "yearday": ("D", "Y")}[part]
    elapsed = dates.astype(f"datetime64[{unit}]") - dates.astype(f"datetime64[{period}]")
    return np.where(is_date, elapsed.astype(np.int64) + 1, np.nan)
