import json
import shutil
import sys
from datetime import UTC, date, datetime
from urllib.parse import quote

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from shardfit.errors import ForbiddenError, InvalidInputError
from shardfit.formats.io.sources import list_files
from shardfit.formats.readers.parquet import self_contained
from shardfit_datasplit.access import Access
from tests.support.data import all_rows, plain, read_table

LIVE = [(n, 7 if n == 999 else 0, f"0{n % 2}") for n in range(500, 1000)]


def rows_of(source, *names, **options):
    columns = plain(all_rows(read_table(source, **options)))
    return sorted(zip(*(columns[name] for name in names or ("n", "y", "shop")), strict=True))


def commit(table, *actions):
    version = DeltaTable(table).version() + 1
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def action_in(table, kind):
    lines = (table / f"_delta_log/{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    """A table of 1,000 rows, after a delete of 500 and an update."""
    table = tmp_path_factory.mktemp("lake") / "tables" / "sales"
    rows = pa.table({"n": range(1000), "y": [0] * 1000, "shop": ["00", "01"] * 500})
    write_deltalake(table, rows, partition_by=["shop"])
    DeltaTable(table).delete("n < 500")
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).update(new_values={"y": 7}, predicate="n = 999")
    return table


@pytest.fixture(params=["local", "remote"])
def place(request, tmp_path):
    """Returns a folder's source: its own path, or the URI of a copy that only fsspec can reach."""

    def place(folder):
        if request.param == "local":
            return str(folder)
        fsspec.filesystem("memory").put(str(folder), f"/{tmp_path.name}/copy", recursive=True)
        return f"memory://{tmp_path.name}/copy"

    return place


def test_a_delta_table_gives_its_live_rows_however_it_is_named(sales, place):
    lake = place(sales.parent.parent)
    for path in (
        "",
        "/tables/sales",
        "/tables/sales/",
        "/tables/*",
        "/tables/sales/*/*.parquet",
        "/**/*.parquet",
        "/**",
    ):
        assert rows_of(lake + path) == LIVE, path
    for path in ("shop=01", "shop=01/*.parquet", "*=01"):
        assert rows_of(f"{lake}/tables/sales/{path}") == LIVE[1::2], path
    assert rows_of(lake, where="shop != '00'") == LIVE[1::2]
    with pytest.raises(InvalidInputError, match="has no live file at 'shop=02'"):
        rows_of(f"{lake}/tables/sales/shop=02")


def test_a_table_is_found_from_inside_and_through_a_link(sales, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(sales / "shop=01")
    monkeypatch.chdir(sales / "shop=01")
    assert rows_of(".") == rows_of("*.parquet") == rows_of(tmp_path / "link") == rows_of(tmp_path) == LIVE[1::2]


def test_partition_values_keep_their_types(tmp_path, place):
    keys = {
        "text": ["a b/c%20é=", "NA", None],
        "day": [date(2024, 1, 31), None, date(9999, 12, 31)],
        "at": pa.array([datetime(2024, 1, 31, 0, 0, 1, tzinfo=UTC)] * 3, pa.timestamp("us", "UTC")),
        "is new": [True, False, None],
        "size": [-1, None, 3],
        "iso": ["2024-01-31"] * 3,
    }
    write_deltalake(tmp_path / "t", pa.table({"n": [0, 1, 2]} | keys), partition_by=list(keys))
    source = place((tmp_path / "t").rename(tmp_path / "100%20 sure"))
    assert rows_of(source, "n", *keys) == [
        (0, "a b/c%20é=", 1706659200, 1706659201, 1, -1, 1706659200),
        (1, "NA", None, 1706659201, 0, None, 1706659200),
        (2, None, 253402214400, 1706659201, None, 3, 1706659200),
    ]


def test_long_codes_as_partition_values_stay_apart(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [0, 1], "code": [2**62, 2**62 + 1]}), partition_by=["code"])
    assert rows_of(tmp_path, "code") == [(str(2**62),), (str(2**62 + 1),)]


def test_a_column_that_was_added_later_is_missing_in_older_files(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [0]}))
    write_deltalake(tmp_path, pa.table({"n": [1], "city": ["Oslo"]}), mode="append", schema_mode="merge")
    assert rows_of(tmp_path, "n", "city") == [(0, None), (1, "Oslo")]
    uploads = []
    for file in list_files([str(tmp_path)]):
        with self_contained(file) as upload:
            uploads += pq.read_table(upload.location).to_pylist()
    assert sorted(uploads, key=lambda row: row["n"]) == [{"n": 0, "city": None}, {"n": 1, "city": "Oslo"}]


def test_mapped_columns_have_their_current_names(tmp_path):
    rows = pa.table({"n": [0, 1], "old": [5, 6], "dropped": [7, 8], "store": ["01", "02"]})
    write_deltalake(tmp_path, rows, partition_by=["store"], configuration={"delta.columnMapping.mode": "name"})
    metadata = action_in(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"].replace('"old"', '"new"').replace('"store"', '"shop"'))
    del schema["fields"][2]
    commit(tmp_path, {"metaData": metadata | {"schemaString": json.dumps(schema), "partitionColumns": ["shop"]}})
    assert [column.name for column in read_table(tmp_path).schema.columns] == ["n", "new", "shop"]
    assert rows_of(tmp_path, "n", "new", "shop") == [(0, 5, "01"), (1, 6, "02")]
    assert rows_of(tmp_path / "shop=02", "n", "new", "shop") == [(1, 6, "02")]


def test_deletion_vectors_are_refused_once_a_file_has_one(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": range(40)}), configuration={"delta.enableDeletionVectors": "true"})
    assert len(rows_of(tmp_path, "n")) == 40
    added = action_in(tmp_path, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1, "sizeInBytes": 36}
    removed = {"path": added["path"], "dataChange": True}
    commit(tmp_path, {"remove": removed}, {"add": added | {"deletionVector": vector | {"cardinality": 2}}})
    with pytest.raises(InvalidInputError, match=r"Delta table .* has deletion vectors"):
        read_table(tmp_path)


def test_faults_of_a_delta_table_are_named(sales, tmp_path, monkeypatch):
    table = shutil.copytree(sales, tmp_path / "t")
    shutil.make_archive(tmp_path / "t", "zip", table)
    with pytest.raises(InvalidInputError, match="Delta table inside an archive"):
        read_table(f"zip://**/*.parquet::{tmp_path}/t.zip")
    shutil.rmtree(table / "shop=00")
    with pytest.raises(InvalidInputError, match=r"shop=00.*No such file"):
        read_table(table)
    commit(
        table,
        {
            "protocol": {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": ["future"],
                "writerFeatures": ["future"],
            }
        },
    )
    with pytest.raises(InvalidInputError, match=r"Delta table .*future"):
        read_table(table)
    (table / f"_delta_log/{3:020}.json").write_text("{oops")
    with pytest.raises(InvalidInputError, match=r"Delta table .* cannot be read"):
        read_table(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InvalidInputError, match=r"install shardfit\[delta\]"):
        read_table(sales)


@pytest.mark.parametrize("path", ["file://{}/else%20where.parquet", "../else%20where.parquet"])
def test_the_files_that_a_log_names_must_be_allowed(tmp_path, path):
    table = tmp_path / "t"
    write_deltalake(table, pa.table({"n": [0]}))
    pq.write_table(pa.table({"n": [1]}), tmp_path / "else where.parquet")
    commit(table, {"add": action_in(table, "add") | {"path": path.format(quote(str(tmp_path)))}})
    assert rows_of(table, "n") == [(0,), (1,)]
    with pytest.raises(ForbiddenError, match="else where"):
        list_files([str(table)], Access([str(table)]).permit)


def test_a_partition_is_not_read_without_leave_to_read_the_log(sales):
    with pytest.raises(ForbiddenError, match="_delta_log"):
        list_files([str(sales / "shop=01")], Access([str(sales / "shop=01")]).permit)


def test_a_checkpoint_may_not_name_files_outside_the_log(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [0]}))
    checkpoint = tmp_path / f"_delta_log/{0:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json"
    checkpoint.write_text(json.dumps({"sidecar": {"path": f"file://{tmp_path}/other.parquet"}}))
    with pytest.raises(InvalidInputError, match="outside its log"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("format", "metadata"), [("Iceberg", "metadata/00001-a.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")]
)
def test_iceberg_and_hudi_are_refused_by_name(tmp_path, place, format, metadata):
    for name in (metadata, "data/day=1/0.parquet"):
        (tmp_path / "db/t" / name).parent.mkdir(parents=True)
        pq.write_table(pa.table({"n": [0]}), tmp_path / "db/t" / name)
    lake = place(tmp_path / "db")
    for path in ("", "/t", "/t/data", "/t/data/day=1", "/t/data/*/*.parquet", "/**/*.parquet"):
        with pytest.raises(InvalidInputError, match=f"/t' is an Apache {format} table"):
            read_table(lake + path)
    assert rows_of(f"{lake}/t/data/day=1/0.parquet", "n") == [(0,)]


def test_a_folder_called_metadata_makes_no_table(tmp_path, place):
    (tmp_path / "db/metadata").mkdir(parents=True)
    (tmp_path / "db/metadata/a.csv").write_text("n,y\n1,2\n")
    assert rows_of(place(tmp_path / "db"), "n") == [(1,)]
