"""Excel workbooks. A sheet's title and header are found as a CSV file's are, and its cells keep their types."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa

from shardfit.errors import InvalidInputError, ShardfitError, TooLargeError, listing, quoted, suggestion
from shardfit.formats.cells.python_values import mixed_array, plain_cell, spell_cell
from shardfit.formats.chunks import Chunk, Part, ReadSettings
from shardfit.formats.io.expansion_limit import check_expansion
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.csv_dialect import BLANK_ROWS_NOTE, Dialect, find_dialect
from shardfit.formats.readers.record_batches import read_table
from shardfit.formats.readers.totals import describe_totals, may_end_in_totals
from shardfit.messages.datasets import Reading

MAX_CELLS = 10_000_000  # a sheet is held in memory

_TOP_ROWS = 200  # that show a sheet's layout
_MAX_ROWS = 1 << 20  # Excel's own limit


@dataclass
class _Sheet:
    title: str
    rows: dict[int, list[object]] = field(default_factory=dict)  # by number, from 1; blank rows are left out
    errors: list[str] = field(default_factory=list)  # the cells that hold an error, such as #DIV/0!
    valueless: set[tuple[int, int]] = field(default_factory=set)  # row and column of what may be a formula


def read_xlsx(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    notes: list[str] = []
    with file.open() as raw, _library_errors():
        with zipfile.ZipFile(raw) as archive:
            check_expansion(sum(member.file_size for member in archive.infolist()), file.size, "save it as CSV")
        with closing(_open_workbook(raw, has_values=True)) as workbook:
            sheet = _read_sheet(_choose_sheet(workbook, settings.options.sheet, notes))
        # A text is stored once, however many cells have it.
        characters = sum(len(cell) for row in sheet.rows.values() for cell in row if isinstance(cell, str))
        check_expansion(characters, file.size, "save it as CSV")
        _refuse_uncalculated_formulas(raw, sheet)
    if sheet.errors:
        notes.append(f"{len(sheet.errors):,} cell(s) with an error are read as missing, such as {sheet.errors[0]}.")
    skipped = settings.options.skip_lines or 0
    rows = _without_margin({number: row for number, row in sheet.rows.items() if number > skipped})
    dialect = _find_layout(list(rows.values()), settings, may_have_title=settings.options.skip_lines is None)
    if title_lines := dialect.title_lines:
        notes.append(f"Passed over a title of {title_lines} line(s) above the table.")
        skipped = list(rows)[title_lines - 1]
        rows = _without_margin({number: row for number, row in rows.items() if number > skipped})
        dialect = _find_layout(list(rows.values()), settings, may_have_title=False)
    body = list(rows.items())[dialect.lines_before_rows :]
    width = len(dialect.names)
    for number, row in body:
        if len(row) > width:
            raise InvalidInputError(f"row {number} has a cell to the right of the table's {width} column(s)")
    if settings.is_scored and body and body[-1][0] - body[0][0] >= len(body):
        notes.append(BLANK_ROWS_NOTE)
    cells = [row + [None] * (width - len(row)) for _, row in body]
    may_have_totals = cells and may_end_in_totals("\t".join(_spelled(cells[-1])).encode())
    if may_have_totals and (note := describe_totals([*map(_spelled, cells)], are_all_rows=True)):
        notes.append(note)
        cells.pop()
    columns = [mixed_array([row[at] for row in cells]) for at in range(width)]
    reading = Reading(format="xlsx", header=dialect.header is not None, skip_lines=skipped)
    for part in read_table("xlsx", pa.table(columns, dialect.names), file.size, settings):
        yield replace(part, parse=partial(_parse, part, notes), reading=reading)


def _spelled(row: Sequence[object]) -> list[str]:
    """Return the cells as a CSV file would hold them, each on one line."""
    return [" ".join(spell_cell(plain_cell(cell)).splitlines()) for cell in row]


def _parse(part: Part, notes: Sequence[str]) -> Chunk:
    chunk = part.parse()
    chunk.notes += notes
    return chunk


def _open_workbook(raw: BinaryIO, has_values: bool) -> Any:
    """Open a workbook for streaming. Its formula cells hold their saved values, or else the formulas."""
    import openpyxl

    return openpyxl.load_workbook(raw, read_only=True, data_only=has_values, keep_links=False)


def _cells_by_row(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # some writers state too small a range, which would cut rows off
    cells = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells += len(row)
        if cells > MAX_CELLS or number > _MAX_ROWS:
            raise TooLargeError(f"a sheet can have {MAX_CELLS:,} cells in {_MAX_ROWS:,} rows: save it as CSV")
        yield number, row


def _choose_sheet(workbook: Any, wanted: str | None, notes: list[str]) -> Any:
    """Return the sheet of that name, or else the only visible one that holds a table."""
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if wanted is not None:
        if wanted not in sheets:
            raise InvalidInputError(f"it has no sheet {quoted(wanted)}: {suggestion(wanted, sheets)}")
        return sheets[wanted]
    widths = {title: _top_widths(sheet) for title, sheet in sheets.items() if sheet.sheet_state == "visible"}
    filled = [title for title, counts in widths.items() if counts]
    tables = [title for title in filled if sum(count > 1 for count in widths[title]) > 1] or filled
    if not tables:
        raise InvalidInputError("the file has no rows")
    if len(tables) > 1:
        raise InvalidInputError(f"it has the sheets {listing(tables)}: choose one with --sheet")
    if others := [title for title in filled if title != tables[0]]:
        notes.append(f"Read the sheet {quoted(tables[0])}, and not {listing(others)}: see --sheet.")
    return sheets[tables[0]]


def _top_widths(sheet: Any) -> list[int]:
    """Return the number of filled cells in each of a sheet's first rows that are not blank."""
    counts = (sum(cell.value is not None for cell in row) for _, row in _cells_by_row(sheet))
    return list(islice(filter(None, counts), _TOP_ROWS))


def _read_sheet(source: Any) -> _Sheet:
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet = _Sheet(source.title)
    for number, cells in _cells_by_row(source):
        row = [cell.value for cell in cells]
        for position, cell in enumerate(cells):
            if cell.data_type == "e":
                sheet.errors.append(f"{cell.coordinate} ({cell.value})")
            elif cell.value is None and cell.data_type == "n" and cell is not EMPTY_CELL:
                sheet.valueless.add((number, position))
        while row and _is_blank(row[-1]):
            row.pop()
        if row:
            sheet.rows[number] = [None if cell.data_type == "e" else cell.value for cell in cells[: len(row)]]
    return sheet


def _refuse_uncalculated_formulas(raw: BinaryIO, sheet: _Sheet) -> None:
    """Refuse a formula that was saved without its value, as programs other than spreadsheets do."""
    if not sheet.valueless:
        return
    with closing(_open_workbook(raw, has_values=False)) as workbook:
        for number, cells in _cells_by_row(workbook[sheet.title]):
            for position, cell in enumerate(cells):
                if cell.data_type == "f" and (number, position) in sheet.valueless:
                    raise InvalidInputError(
                        f"the formula in {cell.coordinate} has no saved value: open the workbook in Excel and save it"
                    )


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _without_margin(rows: dict[int, list[object]]) -> dict[int, list[object]]:
    """Return the rows without the empty columns to the left of all of them."""
    starts = (at for row in rows.values() for at in islice((at for at, cell in enumerate(row) if cell is not None), 1))
    margin = min(starts, default=0)
    return {number: row[margin:] for number, row in rows.items()} if margin else rows


def _find_layout(rows: Sequence[Sequence[object]], settings: ReadSettings, may_have_title: bool) -> Dialect:
    """Return the layout of the CSV file that the top rows would make, with one line for each row."""
    top = rows[:_TOP_ROWS]
    width = max(map(len, top), default=0)
    text = io.StringIO()
    for row in top:
        csv.writer(text, delimiter="\t").writerow(_spelled(row) + [""] * (width - len(row)))
    options = settings.options
    as_written = {"separator": "\t", "quotes": True, "skip_lines": None if may_have_title else 0}
    known_names = [*settings.expected, *settings.also, *settings.keep, *options.kinds, "label"]
    return find_dialect(text.getvalue(), options.model_copy(update=as_written), known_names, None)


@contextmanager
def _library_errors() -> Iterator[None]:
    try:
        yield
    except ShardfitError:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part causes
        raise InvalidInputError(f"the workbook is damaged: {' '.join(str(error).split())}") from None


# openpyxl warns of styles and extensions that it would lose on saving, and nothing is saved here.
warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
