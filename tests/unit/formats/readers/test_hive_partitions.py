import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardfit.errors import InvalidInputError
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import SourceFile, list_files
from shardfit.formats.table import Table
from shardfit.messages.datasets import ReadOptions
from tests.support.data import all_rows, plain, read_table


@pytest.fixture
def folder(tmp_path):
    def fill(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return fill


def columns_of(*sources):
    return plain(all_rows(read_table(*sources)))


def test_files_are_read_in_name_order_without_headers_or_markers(folder):
    files = {"part-1": "a,y\n3,4\n", "part-0": "a,y\n1,2", "part-2": "", "_SUCCESS": "", ".part-0.crc": b"\xff\0"}
    root = folder(files | {"_temporary/part-3": "a,y\n9,9\n"})
    assert columns_of(root) == columns_of(root / "*") == columns_of(root / "**/part-*") == {"a": [1, 3], "y": [2, 4]}
    assert columns_of(root / "part-1", root / "part-0") == {"a": [3, 1], "y": [4, 2]}
    with pytest.raises(InvalidInputError, match="part-9"):
        columns_of(root / "part-0", root / "part-9")


def test_columns_are_matched_by_name_across_formats(folder):
    root = folder({"1.csv": "a,b\n1,x\n", "2.csv.gz": gzip.compress(b"b;a;c\ny;2;7\n"), "3.jsonl": '{"a": 3}'})
    pq.write_table(pa.table({"c": [8], "a": [4]}), root / "4.parquet")
    assert columns_of(root) == {"a": [1, 2, 3, 4], "b": ["x", "y", None, None], "c": [None, 7, None, 8]}


def test_a_conflict_names_both_files(folder):
    root = folder({"1.csv": "a,y\n1,1\n", "2.csv": "a,y\nx,1\n"})
    with pytest.raises(InvalidInputError, match=r"'a' is categorical in '.*2.csv' but numeric in '.*1.csv'.*--kind"):
        columns_of(root)


def test_key_value_folders_become_columns(folder):
    names = ["day=2024-01-31/city=New%20York/part-0", "day=2024-02-01/city=__HIVE_DEFAULT_PARTITION__/part-0"]
    columns = columns_of(folder(dict.fromkeys(names, "a,y\n1,2\n")))
    assert columns == {"a": [1, 1], "y": [2, 2], "day": [1706659200, 1706745600], "city": ["New York", None]}


def test_a_header_file_names_the_columns(folder):
    root = folder({".pig_header": "diagnosis|radius\n", "part-00": "M|1.5\nB|2\n"})
    assert columns_of(root) == columns_of(root / "part-00") == {"diagnosis": ["M", "B"], "radius": [1.5, 2]}


def test_files_with_different_orders_of_dates_are_noted(folder):
    root = folder({"1.csv": "day,y\n13/01/2024,1\n", "2.csv": "day,y\n01/13/2024,1\n"})
    assert "day first" in read_table(root).schema.notes[0]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["NA"], {}, ["NA"]),
        (["DE", "NA", "__HIVE_DEFAULT_PARTITION__"], {}, ["DE", "NA", None]),
        (["DE", "NA"], {"missing": ["NA"]}, ["DE", None]),
        (["01", "A2"], {}, ["01", "A2"]),
        (["01", "02", "03", "A2"], {}, ["01", "02", "03", "A2"]),
        (["01", "02", "NA"], {}, [1, 2, None]),
        (["01", "none"], {"missing": ["none"]}, [1, None]),
        (["01", "02"], {"kinds": {"shop": "categorical"}}, ["01", "02"]),
        (["2024-01-31", "latest"], {}, ["2024-01-31", "latest"]),
        (["01", "A2"], {"where": "shop != 'A2'"}, ["01"]),
        (["01", "1", "A2"], {"where": "shop = '1'"}, ["1"]),
    ],
)
def test_a_folder_column_has_the_kind_that_all_its_values_fit(folder, values, options, expected):
    root = folder({f"shop={value}/part-0": "a,y\n1,2\n" for value in values})
    assert plain(all_rows(read_table(root, **options)))["shop"] == expected


def test_a_file_that_an_earlier_release_listed_keeps_its_rows_and_its_key(folder):
    (listed,) = list_files([str(folder({"country=NA/part-0": "a,y\n1,2\n"}))])
    stored = SourceFile(**listed.model_dump(include={"location", "name", "size", "stamp", "header"}))
    assert plain(all_rows(Table.in_memory([stored], ReadSettings(options=ReadOptions()))))["country"] == [None]
    assert stored.is_unchanged()
    assert stored.identify_reading() == []


def test_a_folder_may_have_a_value_that_ends_like_a_temporary_file(folder):
    root = folder({"site=a.download/0": "a,y\n1,2\n", "site=b.tmp/0": "a,y\n1,2\n"})
    assert columns_of(root)["site"] == columns_of(root / "*")["site"] == ["a.download", "b.tmp"]


def test_temporary_files_are_left_out(folder):
    endings = ["._COPYING_", ".crdownload", ".part", ".partial", ".tmp", ".inprogress", "~", ".download/1.csv"]
    others = [".1.csv.Gh4xQ2", "._k=v.csv", "~$1.xlsx", "Thumbs.db", "k=v_$folder$", ".spark-staging-1/k=v/1.csv"]
    root = folder(dict.fromkeys([*(f"1.csv{ending}" for ending in endings), *others], "a,y\n9,9\n"))
    folder({"0.part": "a,y\n1,2\n", "tmp/1.csv": "a,y\n3,4\n"})
    assert columns_of(root) == columns_of(root / "*") == columns_of(root / "**/*") == {"a": [1, 3], "y": [2, 4]}
    assert columns_of(root / "1.csv.tmp") == columns_of(root / "*.tmp") == {"a": [9], "y": [9]}
