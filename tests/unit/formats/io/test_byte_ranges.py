import csv
import io
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from shardfit.formats.io import byte_ranges
from shardfit.formats.io.byte_ranges import cut_parts, lines_end
from shardfit.formats.readers.csv_kernels import scan_quoted
from tests.support.data import all_rows, plain, read_table

LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
CELLS = st.text('ab é,"\n\r', max_size=6)


def csv_rows(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def csv_text(rows, line_end):
    lines = (",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows)
    return line_end.join(lines)


def cut(text, records_end, part_bytes):
    parts = list(cut_parts(io.BytesIO(text).read, records_end, part_bytes=part_bytes))
    assert all(text[part.offset :].startswith(part.text) for part in parts)
    assert sum(len(part.text) for part in parts) == len(text)
    return [part.text for part in parts]


@given(st.text("ab\n\r", max_size=60), st.integers(1, 70))
def test_each_line_is_in_one_part(text, part_bytes):
    parts = cut(text.encode(), lines_end, part_bytes)
    assert [line for part in parts for line in part.splitlines()] == text.encode().splitlines()


@given(st.lists(st.lists(CELLS, min_size=1, max_size=3), max_size=8), LINE_ENDS, st.integers(1, 80))
def test_each_quoted_record_is_whole_in_one_part(rows, line_end, part_bytes):
    parts = cut(csv_text(rows, line_end).encode(), lambda text: scan_quoted(text, ",")[0], part_bytes)
    assert [row for part in parts for row in csv_rows(part.decode())] == rows


@given(st.text('a,"\n\r', max_size=40), st.integers(1, 45))
def test_stray_quotes_are_cut_as_the_csv_module_reads_them(text, part_bytes):
    parts = cut(text.encode(), lambda text: scan_quoted(text, ",")[0], part_bytes)
    assert [row for part in parts for row in csv_rows(part.decode())] == csv_rows(text)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=4).filter(any), LINE_ENDS, st.integers(1, 100))
def test_a_folder_gives_the_same_rows_for_any_size_of_part(tmp_path_factory, sizes, line_end, part_bytes):
    folder, note, ids = tmp_path_factory.mktemp("parts"), 'said "no",\ntwice', iter(range(100))
    for number, size in enumerate(sizes):
        rows = [["id", "note"], *([str(next(ids)), note] for _ in range(size))]
        (folder / f"{number}.csv").write_bytes(csv_text(rows, line_end).encode())
    with patch.object(byte_ranges, "PART_BYTES", part_bytes):
        columns = plain(all_rows(read_table(folder)))
    assert columns == {"id": list(range(sum(sizes))), "note": [note] * sum(sizes)}
