"""What a job first asks of its columns: which hold unique ids or give the label away, and their spellings.

Rows are drawn by their position, so the answers do not depend on files, formats or chunks.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import Array
from shardfit.formats.cells.arrow_helpers import matches
from shardfit.formats.cells.casting import spell_value
from shardfit.formats.cells.categories import collect_spellings, comparison_key
from shardfit.formats.cells.names import match_names
from shardfit.formats.cells.words import UNSPACED_LETTER
from shardfit.formats.schema.summaries import summarize_column
from shardfit.formats.table import Table
from shardfit.messages.datasets import SPARSE_KINDS, TEXT_KINDS, BatchRequest, ColumnInfo, ColumnSummary, Profile
from shardfit.messages.rows import Column, Rows, TextColumn, as_numbers, as_text

_SAMPLE_ROWS = 4000
_SAMPLE_CELLS = 400_000
_SUMMARY_CHARACTERS = 1 << 24  # of one column of long texts
_SUMMARY_COLUMNS = 2000  # at a time
_LEAST_ROWS = 40
_LEAST_CLASS_ROWS = 5
_MOST_NUMBERED_CLASSES = 20
_REPEATS = 0.01  # the share of ids that may recur, as rows that were exported twice do
_CHANCE_REPEATS = 250  # numbers that chance would repeat this often are unique by design
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|key|idx|index|rowid|rownum)$|^id[\W_]|^unnamed)|[a-z]I[dD]$")
_LEAKING_SKILL = 0.9
_MOST_COMPARED_CATEGORIES = 2000  # of one column
_UNSPACED_TEXT = f"(?s)(?:.*?{UNSPACED_LETTER}){{8}}.*"


def profile_columns(table: Table, label: str, weight: str | None) -> Profile:
    """Return the label's counts, the columns of ids, those that give the label away, and what others hold."""
    profile = _find_ids_and_leaks(table, label)
    names = [one.name for one in table.schema.columns if one.kind == "categorical" and one.name not in profile.ids]
    levels: dict[str, set[str]] = {name: set() for name in names}
    ranges = {one.name: (np.inf, -np.inf) for one in table.schema.columns if one.kind == "timestamp"}

    def chunks() -> Iterator[Rows]:
        """Yield the chunks and note their levels and times. One pass serves all, as rows may come from afar."""
        for _, chunk in table.chunks([*names, *ranges]):
            for name, (first, last) in ranges.items():
                times = as_numbers(chunk.column(name))
                times = times[np.isfinite(times)]
                ranges[name] = float(times.min(initial=first)), float(times.max(initial=last))
            for name, seen in levels.items():
                if len(seen) <= _MOST_COMPARED_CATEGORIES:
                    seen.update(as_text(chunk.column(name)).present_levels())
            yield chunk

    profile.spellings = collect_spellings(chunks() if names or ranges else (), names)
    profile.lookalikes = _find_lookalikes(levels)
    profile.time_spans = {name: max(last - first, 0.0) for name, (first, last) in ranges.items()}
    profile.summaries = _summarize_columns(table, label, weight)
    return profile


def _summarize_columns(table: Table, label: str, weight: str | None) -> dict[str, ColumnSummary]:
    """Summarise a sample of each column. No column's sample depends on which others there are."""
    columns = [one for one in table.schema.columns if one.name != label]
    if any(one.kind in SPARSE_KINDS for one in columns):
        return {}
    by_size: dict[int, list[ColumnInfo]] = {}
    for column in columns:
        affordable = _SUMMARY_CHARACTERS * table.schema.rows // (column.characters or 1)
        by_size.setdefault(min(max(affordable, 1), _SAMPLE_ROWS), []).append(column)
    summaries: dict[str, ColumnSummary] = {}
    for size, alike in by_size.items():
        row_ids = _draw_learned(table, label, weight, size)
        for start in range(0, len(alike), _SUMMARY_COLUMNS):
            some = alike[start : start + _SUMMARY_COLUMNS]
            sample = _read(table, [one.name for one in some], row_ids)
            summaries |= {one.name: summarize_column(sample.column(one.name), one.kind) for one in some}
    return summaries


def _draw_learned(table: Table, label: str, weight: str | None, size: int) -> Array:
    """Return a sample's rows that have a label and a weight other than 0, or all of its rows if none has."""
    row_ids = _draw(table.schema.rows, size)
    weights = [*match_names([weight] if weight else [], [one.name for one in table.schema.columns]).values()]
    sample = _read(table, [*dict.fromkeys([label, *weights])], row_ids)
    is_learned = ~np.isnan(_as_values(sample.column(label)))
    for name in weights:
        is_learned &= _as_values(sample.column(name)) != 0
    return row_ids[is_learned] if is_learned.any() else row_ids


def _find_lookalikes(levels: dict[str, set[str]]) -> dict[str, list[str]]:
    """Return, for each column that has any, the first two categories that look like spellings of one another."""
    lookalikes: dict[str, list[str]] = {}
    for name, seen in levels.items():
        by_key: dict[str, str] = {}
        for level in sorted(seen) if len(seen) <= _MOST_COMPARED_CATEGORIES else ():
            if (first := by_key.setdefault(comparison_key(level), level)) != level:
                lookalikes.setdefault(name, [first, level])
    return lookalikes


def _find_ids_and_leaks(table: Table, label: str) -> Profile:
    profile = Profile(labels=table.count_values(label))
    kinds = {one.name: one.kind for one in table.schema.columns}
    columns = [one for one in table.schema.columns if one.name != label and one.kind != "text"]
    counts = profile.labels.counts
    if not set(SPARSE_KINDS).isdisjoint(kinds.values()) or (counts is None and kinds[label] in TEXT_KINDS):
        return profile
    are_classes = counts is not None and (kinds[label] in TEXT_KINDS or len(counts) <= _MOST_NUMBERED_CLASSES)
    size = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // len(kinds), 5 * _LEAST_ROWS))
    drawn = _draw_by_class(table, label, counts, size) if counts and are_classes else _draw(table.schema.rows, size)
    sample = _read(table, [label, *(one.name for one in columns)], drawn)
    distinct = [one for one in columns if _may_be_id(one, sample.column(one.name))]
    profile.texts = [one.name for one in distinct if _is_unspaced_text(sample.column(one.name))]
    profile.ids = _find_ids(table, [one for one in distinct if one.name not in profile.texts])
    labels = _as_values(sample.column(label))
    if (
        len(labelled := np.flatnonzero(~np.isnan(labels))) >= _LEAST_ROWS
        and (labels[labelled] != labels[labelled[0]]).any()
    ):
        detector = _LeakageDetector(labels[labelled], are_classes)
        profile.telling = [
            one.name for one in columns if detector.skill(sample.column(one.name).take(labelled)) >= _LEAKING_SKILL
        ]
    return profile


def _draw(rows: int, size: int) -> Array:
    """Return the ids of about `size` of the rows, in order."""
    return np.arange(rows) if rows <= size else np.unique((_scatter(np.arange(size)) * rows).astype(np.int64))


def _scatter(row_ids: Array) -> Array:
    """Return a number from 0 to 1 for each row id. They are spread evenly, and follow no period of the rows."""
    return np.asarray(row_ids * 0.6180339887498949 % 1)


def _draw_by_class(table: Table, label: str, counts: dict[str, int], size: int) -> Array:
    """Return the ids of about `size` rows, equally many of each class, so that a rare class is seen."""
    kind = next(one.kind for one in table.schema.columns if one.name == label)
    rates = {name: size / len(counts) / count for name, count in counts.items() if count >= _LEAST_CLASS_ROWS}
    drawn = []
    for first, chunk in table.chunks([label]):
        if isinstance(column := chunk.column(label), TextColumn):
            names = column.levels
            codes = column.codes
        else:
            numbers = np.unique(as_numbers(column))
            names = [spell_value(one, kind) if one == one else "" for one in numbers.tolist()]
            codes = np.searchsorted(numbers, as_numbers(column))
        row_ids = np.arange(first, first + chunk.count)
        drawn.append(row_ids[_scatter(row_ids) < np.array([*(rates.get(name, 0) for name in names), 0])[codes]])
    return np.concatenate(drawn)


def _read(table: Table, columns: list[str], row_ids: Array) -> Rows:
    return table.read(BatchRequest(start=0, stop=table.schema.rows, columns=columns, row_ids=row_ids))


def _as_values(column: Column) -> Array:
    """Return float[rows]: the numbers, or the codes of text, with NaN for missing values."""
    return np.where(column.codes < 0, np.nan, column.codes) if isinstance(column, TextColumn) else as_numbers(column)


def _may_be_id(info: ColumnInfo, sample: Column) -> bool:
    values = _as_values(sample)
    values = values[~np.isnan(values)]
    are_whole = bool(np.isfinite(values).all() and (values == np.floor(values)).all())
    return info.kind in ("numeric", "categorical") and are_whole and len(np.unique(values)) >= 0.9 * len(values)


def _is_unspaced_text(sample: Column) -> bool:
    """Return whether most cells are sentences in a script such as Chinese, which a reader takes for single words."""
    levels = sample.present_levels() if isinstance(sample, TextColumn) else []
    return bool(levels and matches(pa.array(levels, pa.string()), _UNSPACED_TEXT).mean() > 0.5)


def _find_ids(table: Table, columns: list[ColumnInfo]) -> list[str]:
    """Return the columns whose values hardly ever recur.

    A sample's values are counted in all rows, since a customer's id may be unique within each day's file.
    """
    if not columns:
        return []
    sample = _read(table, [one.name for one in columns], _draw(table.schema.rows, _SAMPLE_ROWS))
    sampled: dict[str, set[str] | Array] = {}
    for info in columns:
        column = sample.column(info.name)
        if len(column) - column.count_missing() < _LEAST_ROWS:
            continue
        if info.kind == "categorical":
            sampled[info.name] = set(as_text(column).present_levels())
            continue
        numbers = np.unique(as_numbers(column)[~np.isnan(as_numbers(column))]).astype(np.float64)
        are_unique_by_design = (table.schema.rows - info.missing) ** 2 >= 2 * _CHANCE_REPEATS * np.ptp(numbers)
        if _ID_NAME.search(info.name) or are_unique_by_design:
            sampled[info.name] = numbers
    rows_allowed = {name: len(values) * (1 + _REPEATS) for name, values in sampled.items()}
    for _, chunk in table.chunks(list(rows_allowed)):
        for name in list(rows_allowed):
            rows_allowed[name] -= _count(chunk.column(name), sampled[name])
            if rows_allowed[name] < 0:
                del rows_allowed[name]
        if not rows_allowed:
            break
    return list(rows_allowed)


def _count(column: Column, values: set[str] | Array) -> int:
    """Return how many of the column's rows hold one of these values, which are sorted if they are numbers."""
    if isinstance(values, set):
        text = as_text(column)
        return int(text.level_counts()[np.fromiter(map(values.__contains__, text.levels), np.bool_)].sum())
    numbers = as_numbers(column)
    return int(np.count_nonzero(values[np.searchsorted(values[:-1], numbers)] == numbers))


class _LeakageDetector:
    """Guesses each row's label from the other rows with its value, or else from those with the nearest number."""

    def __init__(self, labels: Array, are_classes: bool) -> None:
        _, self._codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self._classes = len(counts) if are_classes else 0
        self._weights = 1 / counts[self._codes]
        ranks = (np.cumsum(counts) - counts / 2)[self._codes]
        self._ranks = ranks - ranks.mean()

    def skill(self, column: Column) -> float:
        """Return how well the column alone predicts the label: 0 for chance, and 1 if every guess is right."""
        values = _as_values(column)
        distinct, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
        asked = groups
        if not isinstance(column, TextColumn) and len(distinct) > 1:
            with np.errstate(over="ignore"):
                gaps = np.r_[
                    np.inf, np.nan_to_num(np.diff(distinct.astype(np.float64)), nan=np.finfo(float).max), np.inf
                ]
            asked = np.where(sizes[groups] > 1, groups, groups + np.where(gaps[1:] < gaps[:-1], 1, -1)[groups])
        is_own = asked == groups
        is_alone = (asked == groups) & (sizes[groups] == 1)
        if not self._classes:
            sums = np.bincount(groups, self._ranks)[asked] - is_own * self._ranks
            guesses = sums / np.maximum(sizes[asked] - is_own, 1)
            return float(1 - np.square(self._ranks - guesses).sum() / np.square(self._ranks).sum())
        chance = 1 / self._classes
        own = is_own * self._weights
        votes = np.bincount(groups * self._classes + self._codes, self._weights, len(sizes) * self._classes)
        agreeing = votes[asked * self._classes + self._codes] - own
        voting = np.bincount(groups, self._weights)[asked] - own
        hits = np.divide(agreeing, voting, out=np.full(len(values), chance), where=~is_alone)
        return float((np.average(hits, weights=self._weights) - chance) / (1 - chance))
