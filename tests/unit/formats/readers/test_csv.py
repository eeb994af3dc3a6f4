import bz2
import gzip
import zipfile

import pyarrow as pa
import pytest

from shardfit.errors import InvalidInputError, ShardfitError, TooLargeError
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io import byte_ranges, expansion_limit
from shardfit.formats.io.sources import list_files
from shardfit.formats.readers import csv
from shardfit.formats.table import Table
from shardfit.messages.datasets import ReadOptions
from tests.support.data import all_rows, plain, read_table

CLEAN = """price,city,day,paid,y
1234.5,Köln,2024-01-31,true,a
-0.25,"New York, NY",2024-02-01,false,b
,Oslo,,true,a
7,,2024-12-25,,b
"""
VALUES = {
    "price": [1234.5, -0.25, None, 7],
    "city": ["Köln", "New York, NY", "Oslo", None],
    "day": [1706659200, 1706745600, None, 1735084800],
    "paid": [1, 0, 1, None],
    "y": ["a", "b", "a", "b"],
}


def separated(separator, text=CLEAN):
    return text.replace(", NY", "\0").replace(",", separator).replace("\0", ", NY")


def dated(*spellings):
    text = CLEAN
    for iso, spelling in zip(("2024-01-31", "2024-02-01", "2024-12-25"), spellings, strict=True):
        text = text.replace(iso, spelling)
    return text


HEADER, BODY = CLEAN.split("\n", 1)
UNTIDY = {
    "tabs": separated("\t"),
    "pipes": separated("|"),
    "decimal commas": separated(";").replace(".", ","),
    "decimal commas and thousands": separated(";").replace(".", ",").replace("1234", "1.234"),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "thousands and currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("a\n", "a\r\n"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("a\n", "a\n\n   \n,,,,\n , ,\n"),
    "title": "Sales report\n\nExported:,today\n" + CLEAN,
    "padded title": "Sales report,,,,\n,,,,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + separated(";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a trailing separator in the header": HEADER + ",\n" + BODY,
    "spaces after separators": separated(", "),
    "markers": CLEAN.replace(",Oslo,,", "NA,Oslo,N/A,").replace("7,,2024-12-25,,", "7,?,2024-12-25,null,"),
    "repeated header": CLEAN.replace("b\n,", f"b\n{HEADER}\n,"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "capital booleans": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "day first": dated("31/01/2024", "01/02/2024", "25/12/2024"),
    "month first": dated("1/31/24 12:00 AM", "2/1/24 12:00 AM", "12/25/24 12:00 AM"),
    "dotted dates": dated("31.01.2024", "01.02.2024", "25.12.2024"),
    "named months": dated("31-Jan-2024", '"February 1, 2024"', "25 Dec 2024"),
    "zones": dated("2024-01-31T00:00:00Z", "2024-02-01 05:30:00+05:30", "2024/12/24 19:00 -0500"),
}


@pytest.mark.parametrize("small_part", [0, 1 << 20], ids=["arrow", "python"])
@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_file_reads_as_the_clean_one(read, name, small_part, monkeypatch):
    monkeypatch.setattr(csv, "_SMALL_PART", small_part)
    assert read(UNTIDY[name]) == read(CLEAN) == VALUES


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lambda text: pa.compress(text, "zstd", asbytes=True)])
def test_compression_is_recognised_from_the_content(read, pack):
    assert read(pack(CLEAN.encode())) == VALUES
    with pytest.raises(InvalidInputError, match="cannot be read"):
        read(pack(CLEAN.encode())[:-9])


def test_a_zip_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("rows.csv", CLEAN)
        archive.writestr("__MACOSX/._rows.csv", "junk")
    assert plain(all_rows(read_table(tmp_path / "rows.zip"))) == VALUES
    with zipfile.ZipFile(tmp_path / "rows.zip", "a") as archive:
        archive.writestr("more.csv", CLEAN)
    with pytest.raises(InvalidInputError, match="holds 2 files"):
        read_table(tmp_path / "rows.zip")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_has_to_be_stated(read, encoding):
    with pytest.raises(InvalidInputError, match=r"not UTF-8.*--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == VALUES


def test_without_a_header_columns_are_numbered_or_named(read):
    assert read(BODY) == {f"c{n}": values for n, values in enumerate(VALUES.values())}
    assert read(BODY, names=list(VALUES)) == read("a,b,c,d,e\n" + BODY, names=list(VALUES)) == VALUES
    assert read("2023,2024\n1,2\n", header=True) == {"2023": [1], "2024": [2]}


def test_empty_cells_and_markers_are_missing_and_markers_can_be_replaced(read):
    assert read("a,b,y\n1,,0\n2,NA,1")["b"] == [None, None]
    assert read("a,b\nNA,NA\n1,2") == {"a": [None, 1], "b": [None, 2]}
    assert read("country,n\nNA,-99\nDE,1\n", missing=["-99"]) == {"country": ["NA", "DE"], "n": [None, 1]}


def test_a_stated_kind_keeps_codes_as_they_are_written(read):
    assert read("zip,y\n007,1\n7,2\n", kinds={"ZIP": "categorical"})["zip"] == ["007", "7"]


def test_timestamps_keep_their_seconds(read):
    assert read("t,y\n2024-01-31 00:00:01,1\n31 Jan 2024 00:00:02.5,2\n")["t"] == [1706659201, 1706659202.5]


@pytest.mark.parametrize(
    ("text", "complaint", "flag", "settled"),
    [
        ("x,y\n01/02/2024,1\n", "--date-order", {"date_order": "dmy"}, 1706745600),
        ('x,y\n"1,234",1\n', "--decimal", {"decimal": "."}, 1234),
        ("x;y\n1.234;1\n", "--decimal", {"decimal": ","}, 1234),
        ("x;y\n1,5;2.5\n", "--decimal", {"decimal": ","}, 1.5),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, text, complaint, flag, settled):
    with pytest.raises(InvalidInputError, match=complaint):
        read(text)
    assert read(text, **flag)["x"] == [settled]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a,b,y\n1,2,3\n4,5\n6,7,8\n", "line 3: 2 field"),
        ("a,b,y\n1,2,3\n4,,5,\n6,7,8\n", "line 3: 4 field"),
        ("a,b,y\n1,2,3,4\n5,6,7,8\n", "line 2: 4 field"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2: a quote is never closed"),
        ("a,a\n1,2\n", "2 columns are called 'a'"),
        ("a,y\n1,1\n2,1\n12O,1\n", "line 4: column 'a': '12O' is not a number"),
        ("a,y\n2024-01-01,1\n2024-01-02,1\n2024-02-30,1\n", "line 4: column 'a': '2024-02-30' is not a date"),
        ("unknown,5.5,0\n" + "1,2.5,1\n" * 9, "line 1: column 'c0': 'unknown' is not a number"),
        ("Sales, 2024\na,y\n" + "1,0\n" * 9, "line 2: .*--skip-lines"),
        ("a;y\n" + "1;0\n" * 3000 + "1,234;0\n", "line 3002: .*--decimal"),
        ("\n \n", "no rows"),
    ],
)
def test_a_fault_is_placed(read, text, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        read(text)


@pytest.mark.parametrize("small_part", [0, 1 << 20], ids=["arrow", "python"])
def test_stray_quotes_swallow_no_rows(read, small_part, monkeypatch):
    monkeypatch.setattr(csv, "_SMALL_PART", small_part)
    text = 'name,n\nw,0\n"Weird,1\nw,2\n7 inch",3\nw,4\n'
    with pytest.raises(InvalidInputError, match=r"line 3: .*--no-quotes"):
        read(text)
    assert read(text, quotes=False)["name"] == ["w", '"Weird', "w", '7 inch"', "w"]
    assert read(text, quotes=True)["n"] == read('name,n\nw,0\n"Hello, you\nthere",3\nw,4\n')["n"] == [0, 3, 4]


def test_years_can_be_names(read):
    assert list(read("country,2019,2020\nDE,0.5,0.25\nFR,1,2\n")) == ["country", "2019", "2020"]


@pytest.mark.system
def test_what_comes_a_million_rows_down(read):
    top = "n,late,y\r\n" + "7,,1\r\n" * 1_000_000
    last = {name: values[-1] for name, values in read(top + "1.5,word,0\r\n").items()}
    assert last == {"n": 1.5, "late": "word", "y": 0}
    with pytest.raises(InvalidInputError, match=r"rows.csv', line 1000002: column 'n': '12O'.*--kind 'n=categorical'"):
        read(top + "12O,,0\r\n")


def test_limits_refuse(read, monkeypatch):
    with pytest.raises(TooLargeError, match="20,001 columns"):
        read(",".join(f"x{n}" for n in range(20_001)) + "\n" + "1," * 20_000 + "1\n")
    monkeypatch.setattr(expansion_limit, "ALWAYS_UNPACKED", 1000)
    with pytest.raises(TooLargeError, match="unpacks to over"):
        read(bz2.compress(b"a,b\n" + b"1,2\n" * 100_000))
    monkeypatch.setattr(byte_ranges, "PART_BYTES", 100)
    monkeypatch.setattr(byte_ranges, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(ShardfitError, match="line 3: a record is over") as refusal:
        read("a,b\n1,x\n2," + "x" * 5000 + "\n")
    assert refusal.value.status == 413


@pytest.mark.parametrize("is_scored", [True, False])
def test_a_repeated_header_is_noted_where_it_would_shift_predictions(is_scored, tmp_path):
    (tmp_path / "rows.csv").write_text(CLEAN + BODY + CLEAN)
    files = list_files([str(tmp_path / "rows.csv")])
    schema = Table.in_memory(files, ReadSettings(options=ReadOptions(), is_scored=is_scored)).schema
    assert (schema.rows, sum("repeat the header" in note for note in schema.notes)) == (12, is_scored)
