import pytest

from shardfit.errors import InvalidInputError
from shardfit.formats.io import byte_ranges

CLEAN = """{"price": 1, "user": {"city": "Köln"}, "day": "2024-01-31", "paid": true, "tags": ["a"]}
{"paid": false, "price": -0.25, "user": null, "day": null, "tags": []}
{"price": null, "user": {"city": "Oslo"}}
"""
VALUES = {
    "price": [1, -0.25, None],
    "user.city": ["Köln", None, "Oslo"],
    "day": [1706659200, None, None],
    "paid": [1, 0, None],
}
UNTIDY = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n  \n"),
    "no final newline": CLEAN.rstrip(),
    "numbers as strings": CLEAN.replace("-0.25", '"-0.25"'),
    "markers": CLEAN.replace('"price": null', '"price": NaN').replace('"day": null', '"day": "N/A"'),
    "escapes": CLEAN.replace("ö", "\\u00f6"),
}


@pytest.mark.parametrize("part_bytes", [10, 1000])
@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_file_reads_as_the_clean_one(read, name, part_bytes, monkeypatch):
    monkeypatch.setattr(byte_ranges, "PART_BYTES", part_bytes)
    assert read(UNTIDY[name], "rows") == VALUES


@pytest.fixture
def below_the_sample(monkeypatch):
    monkeypatch.setattr(byte_ranges, "_HEAD_BYTES", 10)
    return '{"n": 7, "id": 12345678901234567}\n' * 100


def test_a_key_or_a_fraction_that_comes_late(read, below_the_sample):
    columns = read(below_the_sample + '{"n": 1.5, "late": "word"}\n', "rows.jsonl", kinds={"id": "categorical"})
    assert [(values[0], values[-1]) for values in columns.values()] == [
        (7, 1.5),
        ("12345678901234567", None),
        (None, "word"),
    ]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"n": "12O"}', "column 'n': '12O' is not a number"),
        ('{"n": [1]}', "column 'n'"),
        ('{"n": 1', "one whole object on each line"),
        ('{"n": 1}{"n": 2}', "one whole object on each line"),
        ('{"n":\n1}', "one whole object on each line"),
        ('{"n": 1, "n": 2}', "the key 'n' twice"),
        ('{"u.c": 1, "u": {"c": 2}}', "the key 'u.c' twice"),
        ("null", "not an object"),
        ("[1, 2]", "not an object"),
    ],
)
def test_a_fault_is_placed(read, below_the_sample, line, complaint):
    with pytest.raises(InvalidInputError, match=f"line 101: .*{complaint}"):
        read(below_the_sample + line + "\n", "rows.jsonl")


def test_a_json_array_is_told_how_to_become_lines(read):
    with pytest.raises(InvalidInputError, match="jq -c"):
        read('[\n  {"a": 1},\n  {"a": 2}\n]\n', "rows.json")
