"""Detects how a delimited file is laid out: its separator, any title above the table, and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import Any

import pyarrow as pa

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.casting import Spelling
from shardfit.formats.cells.inference import guess_kind, present_cells
from shardfit.formats.cells.names import match_names, tidy_names
from shardfit.formats.io.byte_ranges import MAX_RECORD_BYTES
from shardfit.formats.io.sources import HEADER_FILE
from shardfit.messages.datasets import TEXT_KINDS, ReadOptions

BLANK_ROWS_NOTE = "Rows in which every cell is empty were passed over, and have no prediction."

_SEPARATORS = "\t;|,"  # in order of preference, since a comma may also be a decimal mark
_LAYOUT_RECORDS = 200
_MAX_TITLE_RECORDS = 30
_VOTING_COLUMNS = 40
_END = "\0end"  # is read after the last line, and lands inside a cell if a quote is still open there

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))


@dataclass(frozen=True)
class Record:
    """One row of a delimited file. It spans several lines if a quoted cell holds a line end."""

    line: int  # its first, from 1
    last_line: int
    cells: list[str]
    closed: bool = True  # False if the text ends inside its quotes

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(1 for cell in self.cells if cell.strip())


@dataclass(frozen=True)
class Dialect:
    """The layout of a delimited file. `header` holds the header's cells as written, and `names` the tidied names."""

    separator: str
    names: list[str]
    fields: int  # in a row: one more than `names` where rows end with a separator
    header: list[str] | None
    title_lines: int
    lines_before_rows: int


def read_records(
    text: str, separator: str, quotes: bool | None = None, is_one_column: bool = False
) -> Iterator[Record]:
    """Yield the records that have anything in them but spaces and separators.

    In a file of one column `""` is a record too, since that is how pandas writes a missing value there.
    """
    lines = chain(io.StringIO(text, newline=""), [_END])
    all_lines = io.StringIO(text, newline="").readlines() if is_one_column else []
    quoting: Any = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)
    line = 1
    for cells in reader:
        is_missing_value = is_one_column and cells == [""] and all_lines[line - 1].strip() == '""'
        if cells != [_END] and ("".join(cells).strip() or is_missing_value):
            yield Record(line, reader.line_num, cells, closed=not cells[-1].endswith(_END))
        line = reader.line_num + 1


def find_dialect(sample: str, options: ReadOptions, known_names: Sequence[str], header_line: str | None) -> Dialect:
    """Return the layout that the top of a file shows, within what the options state.

    `known_names` are columns that the user or a model expects, which give a header away. `header_line` holds the names,
    if they are kept in a file of their own.
    """
    separator = options.separator or max(
        _SEPARATORS, key=lambda one: _count_even_records(_first_records(sample, one, options))
    )
    records = _first_records(sample, separator, options)
    if not records:
        raise InvalidInputError("the file has no rows")
    spelling = Spelling.stated_in(options)
    first = 0 if options.skip_lines is not None else _count_title_records(records, spelling, known_names)
    top, *body = records[first:]
    has_header = options.header
    stated = options.names
    stated_in = "--names"
    if header_line and not stated:
        stated = [cell for one in read_records(header_line, separator) for cell in one.cells]
        stated_in = HEADER_FILE
        has_header = has_header or top.cells == stated
    if has_header is None:
        has_header = _is_header(top, body, spelling, known_names)
    if has_header is None:  # text throughout: names do not recur as values
        has_header = not any(a == b != "" for row in body for a, b in zip(top.cells, row.cells, strict=False))

    rows = body if has_header else [top, *body]
    width = len(top.cells)
    while width > len(stated or [""]) and _are_empty([top, *body], width - 1):
        width -= 1  # a trailing separator makes no column
    names = top.cells[:width] if has_header else [""] * width
    if stated:
        if len(stated) != width:
            raise InvalidInputError(f"{stated_in} gives {len(stated)} names, and the file has {width} columns")
        names = stated
    fields = _commonest_width(rows) if rows else width
    return Dialect(
        separator=separator,
        names=tidy_names(names),
        fields=fields if fields > width and _are_empty(rows, width) else width,
        header=top.cells[:width] if has_header else None,
        title_lines=records[first - 1].last_line if first else options.skip_lines or 0,
        lines_before_rows=top.last_line if has_header else top.line - 1,
    )


def _first_records(sample: str, separator: str, options: ReadOptions) -> list[Record]:
    """Return the sample's first whole records, after any lines that the options skip."""
    skipped = options.skip_lines or 0
    lines = io.StringIO(sample, newline="")
    for _ in range(skipped):
        lines.readline()
    records = list(islice(read_records(lines.read(), separator, options.quotes), _LAYOUT_RECORDS))
    if len(records) > 1 and not records[-1].closed:  # the sample ends there
        records.pop()
    return [Record(one.line + skipped, one.last_line + skipped, one.cells) for one in records]


def _are_empty(rows: Sequence[Record], start: int) -> bool:
    """Return whether every cell from position `start` on is blank in all the rows."""
    return not any("".join(row.cells[start:]).strip() for row in rows)


def _commonest_width(records: Sequence[Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width > 1))


def _count_even_records(records: Sequence[Record]) -> int:
    """Return how many records have the commonest number of cells, or one fewer. One cell counts for nothing."""
    width = _commonest_width(records) if records else 1
    if width == 1:
        return 0
    return sum(len(record.cells) in (width, width - 1) and len(record.cells) > 1 for record in records)


def _count_title_records(records: list[Record], spelling: Spelling, known_names: Sequence[str]) -> int:
    """Return how many records stand above the table.

    A record that could be part of the table counts as a title only if a sure header follows it.
    """
    width = _commonest_width(records)
    candidates = records[: min(_MAX_TITLE_RECORDS, len(records) - 1)]
    if width == 1:
        return 0

    def count_while(is_title: list[bool]) -> int:
        return [*is_title, False].index(False)

    lone_cells = count_while(
        [len(one.cells) == 1 or (one.cells[0].startswith("#") and len(one.cells) != width) for one in candidates]
    )
    unlike_rows = count_while([len(one.cells) != width or 2 * one.filled <= width for one in candidates])
    for count in range(unlike_rows, lone_cells, -1):
        top = records[count]
        if 2 * top.filled > width and _is_header(top, records[count + 1 :], spelling, known_names):
            return count
    return lone_cells


def _is_header(top: Record, body: list[Record], spelling: Spelling, known_names: Sequence[str]) -> bool | None:
    """Return whether `top` names the columns, judged by its cells not being of their columns' kinds.

    Return None if there is no column of numbers, dates or booleans to judge by.
    """
    cells = [cell.strip() for cell in top.cells]
    if match_names(known_names, cells) or (len(cells) > 2 and cells == [str(n) for n in range(len(cells))]):
        return True  # 0,1,2 is what pandas writes for unnamed columns
    if not body:
        body = [top]
    elif _has_run_of_years(cells) and not any(_has_run_of_years(row.cells) for row in body):
        return True
    names = values = 0  # the columns whose top cell looks like each
    has_fraction = False
    for position in sorted({*range(len(cells))[:_VOTING_COLUMNS], len(cells) - 1}):
        own = present_cells(pa.array([cells[position]], pa.string()), spelling.missing)
        column = pa.array([row.cells[position] for row in body if position < len(row.cells)], pa.string())
        kind = _kind_with_either_mark(present_cells(column, spelling.missing)) if len(own) else None
        if kind is None:
            continue
        if _kind_with_either_mark(own) == kind:
            values += 1
            has_fraction |= bool(re.search(r"\d[.,]\d", cells[position]))
        else:
            names += 1
    if has_fraction and names < values:  # a row with one misfit, which is then reported
        return False
    return None if not names and not values else names > 0


def _has_run_of_years(cells: list[str]) -> bool:
    """Return whether two neighbouring cells are consecutive years, as in the header `country,2019,2020`."""
    years = [int(cell) if re.fullmatch(r"\s*(19|20)[0-9][0-9]\s*", cell) else 0 for cell in cells]
    return any(one + 1 == following for one, following in pairwise(years))


def _kind_with_either_mark(present: pa.Array) -> str | None:
    """Return the cells' kind with a decimal point or else a decimal comma, or None if they are text either way."""
    kinds = (guess_kind("", present, Spelling(decimal=mark)).kind for mark in ".,")
    return next((kind for kind in kinds if kind not in TEXT_KINDS), None)
