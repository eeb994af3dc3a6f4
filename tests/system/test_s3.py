import gzip
import io
import json
import sys
from pathlib import Path

import boto3
import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aiobotocore.client import AioBaseClient
from botocore.exceptions import ClientError
from deltalake import DeltaTable, write_deltalake
from sklearn import metrics

from shardfit.errors import InvalidInputError
from shardfit.formats.io.sources import list_files
from tests.support.cluster import free_port, wait_for
from tests.support.commands import code_under, fail, run, run_in_bash, succeed
from tests.support.data import payments
from tests.support.processes import Processes

ROWS = b"x,label\n" + b"1,a\n2,b\n" * 20
TOKEN = "sesame"

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A cluster, a client of moto's server on loopback, and the environment that points at that server."""
    with Processes(tmp_path_factory.mktemp("s3")) as cluster, pytest.MonkeyPatch.context() as patch:
        url = f"http://127.0.0.1:{(port := free_port())}"
        env = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_DEFAULT_REGION": "us-east-1"}
        env |= {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}
        cluster.http.headers["Authorization"] = f"Bearer {TOKEN}"
        for name, value in (env | {"SHARDFIT_TOKEN": TOKEN}).items():
            patch.setenv(name, value)
        cluster.spawn([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port])
        cluster.allowed.append("s3://sales/open")
        cluster.allowed.append("s3://fraud")
        cluster.writable.append("s3://fraud/scores")
        cluster.start(workers=2, env={"SHARDFIT_PREDICT_TOKEN": "score"})
        wait_for(lambda: httpx.get(url, trust_env=False), "moto")
        client = boto3.client("s3")
        for bucket in ("sales", "fraud"):
            client.create_bucket(Bucket=bucket)
        yield cluster, lambda key, content, bucket="sales": client.put_object(Bucket=bucket, Key=key, Body=content)


def test_a_prefix_is_read_once_and_again_when_an_object_changes(s3):
    cluster, put = s3
    put("open/days/day=1/part-0.csv", ROWS)
    put("open/days/day=2/part-0.csv.gz", gzip.compress(ROWS))
    put("open/days/_SUCCESS", b"")
    first = cluster.register("s3://sales/open/days")
    assert (first["rows"], [column["name"] for column in first["columns"]]) == (80, ["x", "label", "day"])
    assert cluster.register("s3://sales/open/days/*/part-*")["parsed_files"] == 0
    put("open/days/day=1/part-0.csv", ROWS.replace(b"1", b"7"))
    again = cluster.register("s3://sales/open/days/")
    assert again["parsed_files"] == 1
    assert cluster.http.get(f"/v1/datasets/{again['id']}/rows/0").json()["values"] == {"x": 7, "label": "a", "day": 1}


@pytest.mark.parametrize("path", ["open-secret/a.csv", "open/../open-secret/a.csv", "open*/a.csv", "", "open/a::b"])
def test_only_the_allowed_prefix_is_read(s3, path):
    cluster, put = s3
    put("open-secret/a.csv", ROWS)
    assert cluster.http.post("/v1/datasets", json={"sources": [f"s3://sales/{path}"]}).status_code == 403


@pytest.mark.system
def test_commands_take_uris(s3, tmp_path):
    cluster, put = s3
    put("open/rows.csv", ROWS)
    for name, where in (("alone", []), ("here", ["--workers", 1]), ("there", ["--url", cluster.url])):
        result = run("train", "s3://sales/open/rows.csv", "--out", tmp_path / name, "--param", "n_estimators=2", *where)
        assert result.returncode == 0, result.stderr
    assert len({(tmp_path / name).read_bytes() for name in ("alone", "here", "there")}) == 1
    assert len(run("predict", tmp_path / "here", "s3://sales/open/rows.csv").stdout.splitlines()) == 41
    assert "no data file found" in run("inspect", "s3://sales/open/absent.csv").stderr


def test_an_empty_object_does_not_hide_the_folder_of_its_name(s3):
    cluster, put = s3
    for key in ("open/marked", "open/marked/day=1", "open/marked/day=2/"):
        put(key, b"")
    put("open/marked/day=1/part-0.csv", ROWS)
    for source in ("marked", "marked/", "marke*", "marked/*"):
        assert cluster.register(f"s3://sales/open/{source}")["rows"] == 40


def test_tables_under_a_prefix(s3, tmp_path):
    cluster, put = s3
    write_deltalake(tmp_path, pa.table({"n": range(100), "shop": ["a b", "c/d"] * 50}), partition_by=["shop"])
    DeltaTable(tmp_path).delete("n < 60")
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        put(f"open/lake/delta/{path.relative_to(tmp_path)}", path.read_bytes())
    for source, rows in (("", 40), ("/delta/", 40), ("/delta/*/*.parquet", 40), ("/delta/shop=a%20b", 20)):
        assert cluster.register(f"s3://sales/open/lake{source}")["rows"] == rows
    put("open/iceberg/metadata/v1.metadata.json", b"{}")
    put("open/iceberg/data/0.csv", ROWS)
    assert "Iceberg table" in fail("inspect", "s3://sales/open/iceberg/data")


def test_an_expired_token_is_named(s3, monkeypatch):
    _, put = s3
    put("open/expiring.csv", ROWS)
    (file,) = list_files(["s3://sales/open/expiring.csv"])

    async def refuse(client, operation, parameters):
        bare, whole = {"Code": "400", "Message": "Bad Request"}, {"Code": "ExpiredToken", "Message": "token expired"}
        raise ClientError({"Error": bare if operation == "HeadObject" else whole}, operation)

    with file.open() as content:
        monkeypatch.setattr(AioBaseClient, "_make_api_call", refuse)
        for attempt in (content.read, file.is_unchanged, lambda: list_files([file.location])):
            with pytest.raises(InvalidInputError, match="token expired"):
                attempt()


def read_object(key):
    return boto3.client("s3").get_object(Bucket="fraud", Key=key)["Body"].read()


def test_the_nightly_job_of_the_manual_parses_only_the_new_day(s3, tmp_path):
    cluster, put = s3
    titles = "Each night", "The application", "Going back"
    nightly, application, rollback = (code_under("docs/production.md", title) for title in titles)
    days, models = {day: payments(30_000, day) for day in range(1, 8)}, []
    env = {"SHARDFIT_URL": cluster.url, "SHARDFIT_PREDICT_TOKEN": "score"}

    def arrive(folder, day):
        pq.write_table(pa.table(days[day]), content := io.BytesIO())
        put(f"{folder}/day=2026-03-0{day}/part-0.parquet", content.getvalue(), "fraud")

    for day in range(1, 6):
        arrive("payments", day)
    for today in (6, 7):
        arrive("payments", today)
        arrive("pending", today)
        run_in_bash(nightly, tmp_path, env | {"TODAY": f"2026-03-0{today}", "CUTOFF": f"2026-03-0{today - 1}"})
        report = json.loads((tmp_path / "report.json").read_text())
        assert (report["files"], report["parsed_files"], report["rows"]) == (
            today,
            6 if today == 6 else 1,
            30_000 * (today - 2),
        )
        assert any("unique ids: 'payment_id'" in note for note in report["notes"])
        models.append(report["model"])
        assert json.loads(run_in_bash(application, tmp_path, env))["model"] == models[-1]

    assert read_object("scores/2026-03-07/_SUCCESS") == b""
    scored = pq.read_table(pa.py_buffer(read_object("scores/2026-03-07/part-00000.parquet")))
    assert scored["payment_id"].to_pylist() == days[6]["payment_id"] + days[7]["payment_id"]
    succeed(
        "predict", tmp_path / "tonight.json", "s3://fraud/pending", "--keep=payment_id", "--out=s3://fraud/here.parquet"
    )
    assert pq.read_table(pa.py_buffer(read_object("here.parquet"))).equals(scored)

    truth, flagged = (
        np.array(days[6]["outcome"] + days[7]["outcome"]) == "fraud",
        np.array(scored["prediction"]) == "fraud",
    )
    assert 0.0015 < truth.mean() < 0.0025
    expected = {"precision": metrics.precision_score(truth, flagged), "recall": metrics.recall_score(truth, flagged)}
    expected["average_precision"] = metrics.average_precision_score(truth, scored["p_fraud"])
    evaluated = json.loads(
        succeed("evaluate", "fraud", "s3://fraud/payments", "--where=day >= 2026-03-06", "--json", env=env)
    )
    assert evaluated["confusion_matrix"] == metrics.confusion_matrix(truth, flagged).tolist()
    assert {name: evaluated["metrics"][name] for name in expected} == pytest.approx(expected, rel=1e-12)
    assert {name: report["metrics"]["validation"][name] for name in expected} == pytest.approx(expected, rel=1e-12)

    run_in_bash(rollback, tmp_path, env)
    assert json.loads(run_in_bash(application, tmp_path, env))["model"] == models[0]
    scoring = ["predict", "fraud", "s3://fraud/pending", "--out"]
    assert "is not empty" in fail(*scoring, "s3://fraud/scores/2026-03-07", env=env)
    assert "--allow-write" in fail(*scoring, "s3://fraud/payments/new", env=env)


def test_a_prediction_that_fails_halfway_leaves_no_object(s3, tmp_path):
    _, put = s3
    put("halfway/1.csv", ROWS)
    put("halfway/2.csv", ROWS + b"oops,a\n")
    succeed("train", "s3://sales/halfway/1.csv", "--out", tmp_path / "model", "--param=n_estimators=2")
    assert "'oops'" in fail("predict", tmp_path / "model", "s3://sales/halfway", "--out=s3://sales/out.csv")
    assert "no data file found" in fail("inspect", "s3://sales/out.csv")
