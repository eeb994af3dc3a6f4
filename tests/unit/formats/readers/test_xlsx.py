import io
import re
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.formats.io import expansion_limit
from shardfit.formats.readers import xlsx
from tests.support.data import read_table
from tests.unit.formats.readers.test_binary_formats import zipped

ROWS = [["n", "city"], [1, "Oslo"], [2.5, "Rome"]]
COLUMNS = {"n": [1, 2.5], "city": ["Oslo", "Rome"]}


def workbook(rows=None, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, own in (sheets or {"Data": rows}).items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in own:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(content, pattern, replacement):
    """The workbook with a change to the XML of its sheet."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    sheet, count = re.subn(pattern, replacement, files["xl/worksheets/sheet1.xml"])
    assert count
    return zipped(files | {"xl/worksheets/sheet1.xml": sheet})


def test_cells_keep_their_types(read):
    rows = [
        ["amount", "code", "paid", "day", "hour", "mixed"],
        [2.9, "A1", True, date(2024, 1, 31), time(0, 1), 1.125],
        [0.1 + 0.7, 7, False, datetime(2024, 1, 31, 0, 0, 1), None, "2,5"],
        ["NA", None, None, None, None, None],
    ]
    assert read(workbook(rows), "upload", separator=";") == {
        "amount": [2.9, pytest.approx(0.8), None],
        "code": ["A1", "7", None],
        "paid": [1, 0, None],
        "day": [1706659200, 1706659201, None],
        "hour": [60, None, None],
        "mixed": [1.125, 2.5, None],
    }


@pytest.mark.parametrize(
    "rows",
    [
        [["Sales report"], ["May 2024"], [], ["n", "city", None, " "], *ROWS[1:]],
        [[], [], *([None, None, *row] for row in ROWS)],
        [["Sales report"], *([None, *row] for row in ROWS)],
        [ROWS[0], [], ROWS[1], [None, " "], ROWS[2], []],
    ],
)
def test_titles_margins_and_blank_rows_are_passed_over(read, rows):
    assert read(workbook(rows)) == COLUMNS


def test_the_flags_for_names_apply(read):
    assert read(workbook(ROWS[1:])) == {"c0": [1, 2.5], "c1": ["Oslo", "Rome"]}
    assert read(workbook(ROWS[1:]), names=["n", "city"]) == COLUMNS
    assert read(workbook([[], ["Printed", "today"], *ROWS]), skip_lines=2) == COLUMNS


def test_several_sheets_need_a_choice(read, tmp_path):
    other = [["a", "b"], [3, 4]]
    assert read(workbook(About=[["Read me"]], Old=other, Data=ROWS, Empty=[], hidden=["Old"])) == COLUMNS
    assert "'Data', and not 'About'" in read_table(tmp_path / "rows.csv").schema.notes[0]
    both = workbook(May=other, June=ROWS)
    assert read(both, sheet="June") == COLUMNS
    with pytest.raises(InvalidInputError, match="'May', 'June': choose one with --sheet"):
        read(both)
    with pytest.raises(InvalidInputError, match="did you mean 'June'"):
        read(both, sheet="Jun")


def test_a_formula_gives_its_saved_value(read):
    content = workbook([ROWS[0], ROWS[1], ["=A2+1.5", "Rome"]])
    assert read(edited(content, rb"</f><v ?/>|</f><v></v>", b"</f><v>2.5</v>")) == COLUMNS
    with pytest.raises(InvalidInputError, match="the formula in A3 has no saved value"):
        read(content)


def test_an_error_cell_is_missing_with_a_note(read, tmp_path):
    assert read(workbook([*ROWS, ["#DIV/0!", "Bern"]]))["n"] == [1, 2.5, None]
    assert "A4 (#DIV/0!)" in read_table(tmp_path / "rows.csv").schema.notes[0]


def test_a_wrong_range_cuts_no_rows_off(read):
    assert read(edited(workbook(ROWS), b"A1:B3", b"A1:A2")) == COLUMNS


def test_faults_are_named(read, monkeypatch):
    with pytest.raises(InvalidInputError, match="no rows"):
        read(workbook([]))
    with pytest.raises(InvalidInputError, match="row 302 has a cell to the right"):
        read(workbook([ROWS[0], *[ROWS[1]] * 300, [1, "Oslo", "stray"]]))
    with pytest.raises(InvalidInputError, match="the workbook is damaged"):
        read(edited(workbook(ROWS), b"</row>", b"</oops>"))
    monkeypatch.setattr(expansion_limit, "ALWAYS_UNPACKED", 1000)
    with pytest.raises(TooLargeError, match="unpacks to over"):
        read(edited(workbook(ROWS), b"<sheetData>", b"<sheetData>" + b" " * 8_000_000))
    monkeypatch.setattr(xlsx, "MAX_CELLS", 5)
    with pytest.raises(TooLargeError, match="5 cells"):
        read(workbook(ROWS))


def test_a_last_row_of_totals_is_passed_over(read):
    rows = [row[::-1] for row in ROWS]
    assert read(workbook([*rows, ["Total", 3.5]]), "rows.xlsx") == COLUMNS
