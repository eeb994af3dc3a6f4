"""Sources that need more than their files' bytes give the same rows by every way in."""

import csv
import io
import json
import zipfile

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from shardfit import Client
from tests.support.commands import succeed
from tests.support.web import WebServer

LABELS = {"01": 10, "1": -5, "NA": 20}
ROWS = "x,y\n1,2\n"


def columns_in(cluster, dataset):
    batch = cluster.http.get(f"/v1/datasets/{dataset}/parts/0?of=1").raise_for_status().json()
    return {
        name: column.get("values") or [column["levels"][code] for code in column["codes"]]
        for name, column in batch["columns"].items()
    }


def write_shops(folder, *shops):
    for shop in shops:
        (folder / f"shop={shop}").mkdir(parents=True)
        (folder / f"shop={shop}/0.csv").write_text(ROWS)
    return folder


@pytest.fixture
def client(shared_cluster):
    with Client(shared_cluster.url) as client:
        yield client


@pytest.fixture(scope="module")
def table(shared_cluster):
    """A Delta table with mapped columns, deleted rows, and partitions that alone decide the label."""
    table = shared_cluster.data / "delta shops"
    shops = [*LABELS] * 40
    rows = pa.table({"n": range(120), "shop": shops, "y": [LABELS[shop] for shop in shops]})
    write_deltalake(table, rows, partition_by=["shop"], configuration={"delta.columnMapping.mode": "name"})
    DeltaTable(table).delete("n >= 60")
    return table


def test_a_delta_table_is_the_same_uploaded_and_registered(shared_cluster, client, table):
    uploaded = columns_in(shared_cluster, client.upload(table).id)
    assert uploaded == columns_in(shared_cluster, shared_cluster.register(table)["id"])
    assert sorted(zip(uploaded["n"], uploaded["shop"], strict=True)) == list(enumerate([*LABELS] * 20))


@pytest.mark.filterwarnings("ignore:.*label .y.")  # that one column decides it is the point here
def test_a_model_scores_a_table_and_its_partitions(client, table):
    model = client.train(table, label="y", ignore=["n"], n_estimators=20, learning_rate=0.5).wait(progress=False)
    assert sorted(model.predict(table).round()) == sorted([*LABELS.values()] * 20)
    for shop, label in LABELS.items():
        assert model.predict(table / f"shop={shop}").round().tolist() == [label] * 20


@pytest.mark.system
def test_the_commands_read_a_delta_table(shared_cluster, table, tmp_path):
    there = f"--url={shared_cluster.url}"
    assert json.loads(succeed("inspect", table, "--json"))["rows"] == 60
    training = ["--label=y", "--ignore=n", "--param=n_estimators=40", "--param=learning_rate=0.5"]
    succeed("train", table, *training, "--out", tmp_path / "here", "--workers=1")
    succeed("train", table, *training, "--out", tmp_path / "there", there)
    succeed("train", table, *training, "--out", tmp_path / "alone")
    assert len({(tmp_path / name).read_bytes() for name in ("here", "there", "alone")}) == 1
    scored = succeed("predict", tmp_path / "here", table, "--keep=shop")
    assert scored == succeed("predict", tmp_path / "here", table, "--keep=shop", there)
    rows = list(csv.DictReader(io.StringIO(scored)))
    assert [round(float(row["prediction"])) for row in rows] == [LABELS[row["shop"]] for row in rows]
    training = ["--label=y", "--param=task=regression", "--workers=1", "--json"]
    partition = succeed("train", table / "shop=01", *training, "--out", tmp_path / "one")
    assert json.loads(partition)["rows"] == 20


def test_a_folder_column_keeps_its_kind_when_only_some_files_are_uploaded(shared_cluster, client, tmp_path):
    dataset = client.upload(write_shops(tmp_path, "01", "02", "A2"), where="shop != 'A2'")
    assert columns_in(shared_cluster, dataset.id)["shop"] == ["01", "02"]
    refusal = shared_cluster.http.post("/v1/uploads?name=k=1/a&folder_kind=k=colour", content=ROWS)
    assert refusal.status_code == 422


def test_a_new_folder_is_parsed_alone_unless_it_changes_its_columns_kind(shared_cluster):
    folder = shared_cluster.data / "growing shops"
    datasets = [shared_cluster.register(write_shops(folder, shop)) for shop in ("01", "02", "A2", "NA")]
    assert [dataset["parsed_files"] for dataset in datasets] == [1, 1, 3, 1]
    assert columns_in(shared_cluster, datasets[1]["id"])["shop"] == [1, 2]
    assert columns_in(shared_cluster, datasets[3]["id"])["shop"] == ["01", "02", "A2", "NA"]


def test_a_member_of_an_archive_is_uploaded_or_read_where_allowed(shared_cluster, client, tmp_path):
    for folder in (tmp_path, shared_cluster.data):
        with zipfile.ZipFile(folder / "two.zip", "w") as archive:
            archive.writestr("a.csv", ROWS)
            archive.writestr("b.csv", "z\n3\n")
    uploaded = client.upload(f"zip://a.csv::{tmp_path}/two.zip").id
    registered = shared_cluster.register(f"zip://a.csv::{shared_cluster.data}/two.zip")["id"]
    assert columns_in(shared_cluster, uploaded) == columns_in(shared_cluster, registered) == {"x": [1], "y": [2]}
    refusal = shared_cluster.http.post("/v1/datasets", json={"sources": [f"zip://a.csv::{tmp_path}/two.zip"]})
    assert refusal.status_code == 403


def test_an_http_source_without_a_version_is_not_cached(own_cluster):
    with WebServer() as web:
        own_cluster.allowed.append(web.url)
        own_cluster.start(workers=0)
        url = web.put("/rows.csv", ROWS.encode())
        assert [own_cluster.register(url)["parsed_files"] for _ in range(2)] == [1, 0]
        web.has_etag = False
        assert [own_cluster.register(url)["parsed_files"] for _ in range(2)] == [1, 1]
        web.put("/rows.csv", ROWS.replace("1", "7").encode())
        assert columns_in(own_cluster, own_cluster.register(url)["id"])["x"] == [7]
