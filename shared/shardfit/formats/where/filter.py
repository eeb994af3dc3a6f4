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
from shardfit.formats.cells.names import match_names
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.hive_partitions import add_folder_columns, decide_folder_kinds, folder_cells
from shardfit.formats.where.parser import Comparison, Condition, columns_in, parse_condition
from shardfit.messages.datasets import SPARSE_KINDS, TEXT_KINDS, Kind, ReadOptions
from shardfit.messages.rows import Column, TextColumn, as_numbers, as_text

_FALSE, _NULL, _TRUE = np.int8(0), np.int8(1), np.int8(2)  # so that `and` is the least, and `or` the greatest
_SIGNS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Where:
    def __init__(self, text: str, flag: str = "where") -> None:
        self.text = text
        try:
            self._condition = parse_condition(text)
        except InvalidInputError as error:
            raise InvalidInputError(f"{flag} {quoted(text)}: {error}") from None
        self.columns = list(dict.fromkeys(columns_in(self._condition)))

    def others(self) -> "Where":
        return Where(f"({self.text}) is not true")

    def meets(self, chunk: Chunk) -> Array:
        """bool[rows]. A column that the chunk lacks is missing."""
        met: Array = _bounds(self._condition, chunk, (_NULL, _NULL))[0] == _TRUE
        return met

    def select(self, chunk: Chunk) -> Chunk:
        return chunk if (met := self.meets(chunk)).all() else chunk.take(np.flatnonzero(met))

    def may_meet(self, file: SourceFile, options: ReadOptions) -> bool:
        """Going by its `key=value` folders alone."""
        with suppress(InvalidInputError):  # which its rows raise again, if they have no such column of their own
            chunk = add_folder_columns(Chunk.begin(1, []), file, ReadSettings(options=options))
            return bool(_bounds(self._condition, chunk, (_FALSE, _TRUE))[1][0] == _TRUE)
        return True

    def finds_nothing(self) -> InvalidInputError:
        return InvalidInputError(f"no row meets the condition {quoted(self.text, 200)}")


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


def _bounds(condition: Condition, chunk: Chunk, unknown: tuple[np.int8, np.int8]) -> Array:
    """int8[2, rows]: the least and the most that it can be, if a comparison on an absent column is within `unknown`."""
    if isinstance(condition, Comparison):
        name = match_names([condition.column], list(chunk.kinds)).get(condition.column)
        if name is None and unknown[0] != unknown[1]:
            return np.repeat(np.array(unknown)[:, None], chunk.rows.count, axis=1)
        truth = _compare(condition, chunk.rows.column(name or ""), chunk.kinds.get(name or ""))
        return np.stack([truth, truth])
    terms = (_bounds(term, chunk, unknown) for term in condition.terms)
    if condition.word == "not":
        return np.asarray(_TRUE - next(terms)[::-1])
    if condition.word == "is true":
        return np.where(next(terms) == _TRUE, _TRUE, _FALSE)
    return reduce(np.minimum if condition.word == "and" else np.maximum, terms)


def _compare(comparison: Comparison, column: Column, kind: Kind | None) -> Array:
    if kind in SPARSE_KINDS:
        raise InvalidInputError(f"the condition names {quoted(comparison.column)}, which has no one value in a row")
    is_missing = column.codes < 0 if isinstance(column, TextColumn) else np.isnan(as_numbers(column))
    if comparison.operator == "is null":
        return np.where(is_missing, _TRUE, _FALSE)
    if kind is None:
        return np.full(len(column), _NULL)
    wanted = _read_values(comparison, kind)
    if kind in TEXT_KINDS:
        text, given = as_text(wanted), as_text(column)
        levels = [text.levels[code] for code in text.codes]
        if comparison.operator == "in":
            holds = [*map(set(levels).__contains__, given.levels)]
        else:
            holds = [_SIGNS[comparison.operator](level, levels[0]) for level in given.levels]
        met = np.array([*holds, False])[given.codes]
    else:
        numbers = as_numbers(column)
        with np.errstate(over="ignore"):
            values = as_numbers(wanted).astype(numbers.dtype)  # so that a float32's 0.1 equals 0.1
        met = (
            np.isin(numbers, values) if comparison.operator == "in" else _SIGNS[comparison.operator](numbers, values[0])
        )
    return np.where(is_missing, _NULL, np.where(met, _TRUE, _FALSE))


def _read_values(comparison: Comparison, kind: Kind) -> Column:
    """As cells of that kind."""
    about = f"the condition compares {quoted(comparison.column)}, which is {kind}"
    if kind in TEXT_KINDS and comparison.operator[0] in "<>" and comparison.values[0].is_number:
        override = quoted(f"{comparison.column}=numeric")
        raise InvalidInputError(f"{about}, with a number: put that in quotes to order text, or give --kind {override}")
    as_category = f"give --kind {quoted(comparison.column + '=categorical')} to compare it as text"
    try:
        cells = pa.array([value.text for value in comparison.values])
        values = convert_cells(cells, kind, Spelling(verbatim=True, missing=()))
    except BadValueError as error:
        advice = "write it like '2024-12-31'" if kind == "timestamp" else f"correct that, or {as_category}"
        raise InvalidInputError(f"{about}, but {error}: {advice}") from None
    for text, is_number in comparison.values if kind == "numeric" else ():
        is_rounded = re.fullmatch(r"[-+]?\d{16,}", text) and abs(float(text)) >= 2**53
        if is_rounded or (not is_number and re.fullmatch(r"0\d{2,}", text)):  # a month's '07' is a number
            raise InvalidInputError(
                f"{about}, with {quoted(text)}, whose digits a number does not all keep: {as_category}"
            )
    if values.count_missing():
        raise InvalidInputError(f"{about}, with an empty value: write 'is null' or 'is not null'")
    return values
