"""The kernel that splits plain text, against Arrow's reader."""

import random

import pytest

from shardfit.errors import InvalidInputError
from shardfit.formats.readers import csv, csv_kernels
from shardfit.messages.codec import ARROW, encode
from tests.support.data import all_rows, read_table

NUMBERS = ["1", "-0", "+2.5", ".5", "5.", "1e5", "-1.5E-300", "0.1234567890123456789", "123456789012.5", "1e999"]
GAPS = ["", "NA", " NA", "nan", "inf", "-Infinity"]
FAULTS = [" 7", "7 ", "-", "1e", "1.2.3", "x", "0x10", "1_000", "9007199254740993", "1,2", "\n", "\udcff"]


def random_file(draw):
    """Return a table whose first rows are tidy, so that they fix the kinds, and whose others may not be."""
    cells = NUMBERS + GAPS * draw.randint(0, 1)
    rows = [["1.5", "Oslo", "2", "2024-01-31", "0.5"]] * 3
    rows += [
        [draw.choice(cells), draw.choice(["Köln", "", " a ", "NA"]), str(draw.randrange(9)), "2024-02-01", "NA"]
        for _ in range(draw.randint(0, 20))
    ]
    if draw.random() < 0.4:
        rows = [*rows, ["1", "a", "2", "", "3"]]
        rows[-1][draw.choice([0, 1, 2, 4])] = draw.choice(FAULTS)
    separator, end = draw.choice(",;|\t"), draw.choice(["\n", "\r\n", "\r", "\n\n"])
    lines = [separator.join(row) for row in [["x", "city", "count", "day", "z"], *rows]]
    return (end.join(lines) + draw.choice([end, ""])).encode(errors="surrogateescape")


def outcome(path, **options):
    """Return the rows' bytes as they would be cached, and the notes, or else the error."""
    try:
        table = read_table(path, **options)
    except InvalidInputError as error:
        return str(error)
    return bytes(encode(all_rows(table), ARROW)), table.schema.notes


@pytest.mark.parametrize("options", [{}, {"kinds": {"x": "numeric", "z": "numeric"}}, {"missing": ["5.", "NA"]}])
def test_the_kernel_gives_the_same_bytes_and_errors_as_arrow(options, tmp_path, monkeypatch):
    split = []
    split_plain = csv_kernels.split_plain
    monkeypatch.setattr(csv_kernels, "split_plain", lambda *given: split.append(split_plain(*given)) or split[-1])
    draw = random.Random(0)
    path = tmp_path / "rows.csv"
    for _ in range(60):
        path.write_bytes(random_file(draw))
        monkeypatch.setattr(csv, "_LARGE_PART", 1 << 30)
        expected = outcome(path, **options)
        monkeypatch.setattr(csv, "_LARGE_PART", 0)
        assert outcome(path, **options) == expected, path.read_bytes()
    if "missing" in options:  # a marker that is a number is left to Arrow
        assert not split
    else:
        assert sum(map(bool, split)) > 25
        assert None in split
