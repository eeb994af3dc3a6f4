"""Reading rows as a model learned them.

A reader gives the columns their kinds, by the model's rules. `Conversion` then applies the model's missing numbers,
time zones and spellings of categories. Training rows, validation rows, rows to score and a stream's examples all go
through it, so no learner needs to.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardfit.errors import InvalidInputError, RowError, quoted
from shardfit.formats.cells.casting import BadValueError, Spelling, convert_cells, without_numbers
from shardfit.formats.cells.categories import CategoryMatcher, matcher_for
from shardfit.formats.cells.zones import doubt_zone, in_learned_zone
from shardfit.formats.chunks import ReadSettings
from shardfit.learners.features import row_number
from shardfit.learners.parameters import Parameters
from shardfit.messages.datasets import TEXT_KINDS, ReadOptions, ReadRules
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.rows import Column, NumberColumn, Rows, TextColumn, as_numbers, positions_of

SomeRows = TypeVar("SomeRows", bound=Rows)


def read_settings_for(task: Task, columns: Sequence[NamedColumn], options: ReadOptions) -> ReadSettings:
    """Return the settings by which a reader gives these columns the kinds and the rules that a model learned."""
    return ReadSettings(
        options=options,
        expected={column.name: column.kind for column in columns},
        only_expected=True,
        verbatim=[] if task.rules else [column.name for column in columns if column.name != task.label.name],
        rules=task.rules,
        known_numbers=[
            column.name for column in (task.label, *task.features, *task.offset_columns) if column.kind == "numeric"
        ],
    )


class Conversion:
    """Converts rows that were read with a task's kinds. Doing so twice changes nothing.

    `parameters` say which categories a model knows, where its task does not list their spellings.
    """

    def __init__(self, task: Task, parameters: Parameters | None = None, weight: str | None = None) -> None:
        self._task = task
        self._parameters = parameters
        self._rules = task.rules or ReadRules()
        self._kinds = {column.name: column.kind for column in (*task.features, *task.offset_columns, task.label)}
        self._weight = weight
        self._matchers: dict[str, CategoryMatcher | None] = {}

    def apply(self, rows: SomeRows) -> SomeRows:
        """Raise RowError at a value that fits several categories."""
        changed = {
            name: converted
            for name, column in rows.columns.items()
            if (converted := self._convert(rows, name, column)) is not column
        }
        return rows.model_copy(update={"columns": rows.columns | changed}) if changed else rows

    def find_doubts(self, rows: Rows) -> list[str]:
        """Return notes on the unconverted rows' timestamps whose hour may not be the one that was meant."""
        doubts = (
            doubt_zone(name, column, self._rules.of(name))
            for name, column in rows.columns.items()
            if isinstance(column, NumberColumn) and column.utc_offsets is not None and self._task.rules
        )
        return [doubt for doubt in doubts if doubt]

    def match(self, name: str, level: str) -> str:
        """Return the spelling by which the model would know a category of this column."""
        matcher = self._matcher(name)
        return matcher.match(level) if matcher else level

    def _convert(self, rows: Rows, name: str, column: Column) -> Column:
        kind = self._kinds.get(name) or ("numeric" if name == self._weight else None)
        if isinstance(column, TextColumn) and kind in TEXT_KINDS:
            return self._respell(rows, name, column) if kind == "categorical" else column
        if isinstance(column, TextColumn) and name in (self._task.label.name, self._weight):
            column = _parse_levels(rows, name, column)  # its frame declared it a category of numbers
        if isinstance(column, NumberColumn) and kind == "numeric":
            column = without_numbers(column, self._task.missing_numbers)
            return self._match_classes(column) if name == self._task.label.name else column
        if isinstance(column, NumberColumn) and kind == "timestamp":
            return in_learned_zone(column, self._rules.of(name))
        return column

    def _match_classes(self, labels: NumberColumn) -> NumberColumn:
        """Return the labels with the class 0.1 in place of float32's 0.1, or the other way round."""
        classes = self._task.class_numbers()
        if all(number.is_integer() for number in classes):
            return labels
        values = labels.values.astype(np.float64)
        is_unknown = ~np.isin(values, classes)
        with np.errstate(over="ignore"):
            singles = values.astype(np.float32)
            for number in classes:
                values[is_unknown & (singles == np.float32(number))] = number
        return NumberColumn(values=values)

    def _respell(self, rows: Rows, name: str, column: TextColumn) -> TextColumn:
        if (matcher := self._matcher(name)) is None:
            return column
        levels = list(column.levels)
        for code, level in enumerate(levels):
            try:
                levels[code] = matcher.match(level)
            except InvalidInputError as error:
                _refuse_level(rows, name, column, code, error)
        if levels == column.levels:
            return column
        distinct = sorted(set(levels))
        return TextColumn(
            codes=TextColumn(codes=column.codes, levels=levels).recode(positions_of(distinct)), levels=distinct
        )

    def _matcher(self, name: str) -> CategoryMatcher | None:
        if name not in self._matchers:
            self._matchers[name] = self._make_matcher(name)
        return self._matchers[name]

    def _make_matcher(self, name: str) -> CategoryMatcher | None:
        if name == self._task.label.name:
            return CategoryMatcher(self._task.classes, lambda level, plain: level)
        if matcher := matcher_for(self._rules.of(name)):
            return matcher
        if self._parameters is None or name not in (column.name for column in self._parameters.inputs(self._task)):
            return None
        if (levels := self._parameters.categories_by_column().get(name)) is not None:
            return CategoryMatcher(levels, lambda level, plain: level)
        return CategoryMatcher([], _first_known(self._parameters.category_test(name)))


def _first_known(knows: Callable[[list[str]], list[bool]]) -> Callable[[str, str], str]:
    """Return a function that tries a value's usual spellings on a model that keeps no names."""

    @lru_cache(maxsize=1 << 18)
    def respell(level: str, plain: str) -> str:
        spellings = [level, plain, f"{plain}.0"]
        return next(compress(spellings, knows(spellings)), level)

    return respell


def _parse_levels(rows: Rows, name: str, column: TextColumn) -> NumberColumn:
    levels = column.present_levels()
    try:
        numbers = as_numbers(convert_cells(pa.array(levels, pa.string()), "numeric", Spelling()))
    except BadValueError as error:
        _refuse_level(rows, name, column, column.levels.index(levels[error.row]), error)
        raise
    return NumberColumn(values=np.append(numbers, np.nan)[column.recode(positions_of(levels))])


def _refuse_level(rows: Rows, name: str, column: TextColumn, code: int, error: Exception) -> None:
    """Raise RowError at the first row of a level. A selection of rows may have left it with none."""
    if (has_level := column.codes == code).any():
        raise RowError(row_number(rows, int(has_level.argmax())), f"column {quoted(name)}: {error}") from None
