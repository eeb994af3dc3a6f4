"""The rows that meet a condition, and the files whose folders allow any.

Truth has three values, as in SQL: a comparison with a missing value is neither true nor false.
"""

import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.cells.casting import BadValueError, Spelling, convert_cells
from shardfit.formats.cells.categories import matcher_for
from shardfit.formats.cells.names import match_names
from shardfit.formats.cells.numbers import parse_numbers
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.hive_partitions import add_folder_columns, decide_folder_kinds, folder_cells
from shardfit.formats.where.parser import Comparison, Condition, columns_in, parse_condition
from shardfit.messages.datasets import SPARSE_KINDS, TEXT_KINDS, ColumnRules, Kind, ReadOptions, ReadRules
from shardfit.messages.rows import Column, TextColumn, as_numbers, as_text, positions_of

_FALSE, _NULL, _TRUE = np.int8(0), np.int8(1), np.int8(2)  # so that `and` is the least, and `or` the greatest
_SIGNS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Where:
    """A parsed condition. `flag` is what an error calls it. With a model's `rules`, categories are matched by those."""

    def __init__(self, text: str, flag: str = "where", rules: ReadRules | None = None) -> None:
        self.text = text
        try:
            self._condition = parse_condition(text)
        except InvalidInputError as error:
            raise InvalidInputError(f"{flag} {quoted(text)}: {error}") from None
        self.columns = list(dict.fromkeys(columns_in(self._condition)))
        self._rules = rules or ReadRules()

    def others(self) -> "Where":
        """Return the condition that all other rows meet, including those for which this one is null."""
        return Where(f"({self.text}) is not true", rules=self._rules)

    def with_rules(self, rules: ReadRules | None) -> "Where":
        return Where(self.text, rules=rules)

    def meets(self, chunk: Chunk) -> Array:
        """Return bool[rows]: whether each row meets the condition. A column that the chunk lacks is missing."""
        least, _ = self._bounds(self._condition, chunk, absent=(_NULL, _NULL))
        met: Array = least == _TRUE
        return met

    def select(self, chunk: Chunk) -> Chunk:
        met = self.meets(chunk)
        return chunk if met.all() else chunk.take(np.flatnonzero(met))

    def may_meet(self, file: SourceFile, options: ReadOptions) -> bool:
        """Return whether any row of the file could meet the condition, going by its `key=value` folders alone."""
        with suppress(InvalidInputError):  # which its rows raise again, if they have no such column of their own
            chunk = add_folder_columns(Chunk.begin(1, []), file, ReadSettings(options=options))
            _, most = self._bounds(self._condition, chunk, absent=(_FALSE, _TRUE))
            return bool(most[0] == _TRUE)
        return True

    def finds_nothing(self) -> InvalidInputError:
        return InvalidInputError(f"no row meets the condition {quoted(self.text, 200)}")

    def _bounds(self, condition: Condition, chunk: Chunk, absent: tuple[np.int8, np.int8]) -> Array:
        """Return int8[2, rows]: the least and the greatest truth value that the condition can have in each row.

        `absent` gives those two for a comparison on a column that the chunk lacks.
        """
        if isinstance(condition, Comparison):
            name = match_names([condition.column], list(chunk.kinds)).get(condition.column, "")
            if not name and absent[0] != absent[1]:
                return np.repeat(np.array(absent)[:, None], chunk.rows.count, axis=1)
            truth = _compare(condition, chunk.rows.column(name), chunk.kinds.get(name), self._rules.of(name))
            return np.stack([truth, truth])
        terms = (self._bounds(term, chunk, absent) for term in condition.terms)
        if condition.word == "not":
            return np.asarray(_TRUE - next(terms)[::-1])
        if condition.word == "is true":
            return np.where(next(terms) == _TRUE, _TRUE, _FALSE)
        return reduce(np.minimum if condition.word == "and" else np.maximum, terms)


def read_where(text: str | None, flag: str = "where") -> Where | None:
    return None if text is None else Where(text, flag)


def skip_folders(files: Sequence[SourceFile], options: ReadOptions, where: Where | None) -> list[SourceFile]:
    """Return the files whose folders allow a row that meets the condition, with the kinds of their folder columns."""
    files = decide_folder_kinds(files, options)  # first, so that a condition does not change a column's kind
    if where is None:
        return files
    folders = [tuple(folder_cells(file).items()) for file in files]
    allows = {folder: where.may_meet(file, options) for folder, file in dict(zip(folders, files, strict=True)).items()}
    if not any(allows.values()):
        raise where.finds_nothing()
    return [file for file, folder in zip(files, folders, strict=True) if allows[folder]]


def _compare(comparison: Comparison, column: Column, kind: Kind | None, rules: ColumnRules) -> Array:
    """Return int8[rows]: the comparison's truth value in each row."""
    if kind in SPARSE_KINDS:
        raise InvalidInputError(f"the condition names {quoted(comparison.column)}, which has no one value in a row")
    is_missing = column.codes < 0 if isinstance(column, TextColumn) else np.isnan(as_numbers(column))
    if comparison.operator == "is null":
        return np.where(is_missing, _TRUE, _FALSE)
    if kind is None:
        return np.full(len(column), _NULL)
    if kind not in TEXT_KINDS:
        met = _compare_numbers(comparison, as_numbers(column), kind)
    elif comparison.operator[0] in "<>" and comparison.values[0].is_number:
        met = _compare_numbers(comparison, _categories_as_numbers(comparison, as_text(column), kind), "numeric")
    else:
        met = _compare_text(comparison, as_text(column), kind, rules)
    return np.where(is_missing, _NULL, np.where(met, _TRUE, _FALSE))


def _compare_numbers(comparison: Comparison, numbers: Array, kind: Kind) -> Array:
    with np.errstate(over="ignore"):
        values = as_numbers(_read_values(comparison, kind)).astype(numbers.dtype)  # so that a float32's 0.1 equals 0.1
    if comparison.operator == "in":
        return np.isin(numbers, values)
    return np.asarray(_SIGNS[comparison.operator](numbers, values[0]))


def _compare_text(comparison: Comparison, column: TextColumn, kind: Kind, rules: ColumnRules) -> Array:
    literals = as_text(_read_values(comparison, kind))
    values = [literals.levels[code] for code in literals.codes]
    levels = column.levels
    if matcher := matcher_for(rules):
        values = [*map(matcher.match, values)]
        levels = [*map(matcher.match, levels)]
    if comparison.operator == "in":
        holds = [*map(set(values).__contains__, levels)]
    else:
        holds = [_SIGNS[comparison.operator](level, values[0]) for level in levels]
    return np.asarray(np.array([*holds, False])[column.codes])


def _categories_as_numbers(comparison: Comparison, column: TextColumn, kind: Kind) -> Array:
    """Return float64[rows] for ordering categories that are all numbers. Refuse any others."""
    levels = column.present_levels()
    numbers, are_numbers = parse_numbers(pa.array(levels, pa.string()), ".")
    if are_numbers is not None or (np.abs(numbers) >= 2**53).any():
        raise InvalidInputError(
            f"the condition compares {quoted(comparison.column)}, which is {kind}, with a number: put that in quotes "
            f"to order text, or give --kind {quoted(f'{comparison.column}=numeric')}"
        )
    return np.asarray(np.append(numbers, np.nan)[column.recode(positions_of(levels))])


def _read_values(comparison: Comparison, kind: Kind) -> Column:
    """Return the comparison's values, read as cells of that kind."""
    about = f"the condition compares {quoted(comparison.column)}, which is {kind}"
    as_category = f"give --kind {quoted(comparison.column + '=categorical')} to compare it as text"
    try:
        cells = pa.array([value.text for value in comparison.values])
        values = convert_cells(cells, kind, Spelling(verbatim=True, missing=()))
    except BadValueError as error:
        advice = "write it like '2024-12-31'" if kind == "timestamp" else f"correct that, or {as_category}"
        raise InvalidInputError(f"{about}, but {error}: {advice}") from None
    for text, is_number in comparison.values:
        is_rounded = re.fullmatch(r"[-+]?\d{16,}", text) and abs(float(text)) >= 2**53
        has_leading_zeros = not is_number and re.fullmatch(r"0\d{2,}", text)  # a month's '07' is a number
        if kind == "numeric" and (is_rounded or has_leading_zeros):
            raise InvalidInputError(
                f"{about}, with {quoted(text)}, whose digits a number does not all keep: {as_category}"
            )
    if values.count_missing():
        raise InvalidInputError(f"{about}, with an empty value: write 'is null' or 'is not null'")
    return values
