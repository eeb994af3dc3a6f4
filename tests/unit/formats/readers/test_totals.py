import pytest

from shardfit.formats.io import byte_ranges
from tests.support.data import read_table

ROWS = "shop;sold;price\nEsso;2;1,5\nShell;3;2,25\nAral;5;\n"


@pytest.mark.parametrize("last", ["Total;10;3,75", "GRAND TOTAL:;;3,75\n;;", '"Summe";10;1,9'])
def test_a_last_row_of_totals_is_passed_over_with_a_note(read, tmp_path, last):
    assert read(ROWS + last + "\n") == read(ROWS, "clean.csv")
    assert "holds the totals" in read_table(tmp_path / "rows.csv").schema.notes[0]


@pytest.mark.parametrize("rows", ["Total;4;1,5", "Total;1;1\nTotal;11;4,75", "Total;10;3,75\nBP;1;1"])
def test_a_category_called_total_is_a_row(read, rows):
    assert read(ROWS + rows + "\n")["shop"].count("Total") == rows.count("Total")


def test_totals_are_found_below_a_file_of_several_parts_and_in_a_column_of_numbers(read, monkeypatch):
    monkeypatch.setattr(byte_ranges, "PART_BYTES", 64)
    assert read("year,sold\n" + "2024,2\n" * 50 + "Total,100\n") == {"year": [2024] * 50, "sold": [2] * 50}


def test_a_no_break_space_is_a_space(read):
    assert read("city,n\nSão\u00a0Paulo,1\nSão Paulo,2\n")["city"] == ["São Paulo"] * 2
