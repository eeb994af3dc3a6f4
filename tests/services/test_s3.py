import gzip
import sys

import boto3
import httpx
import pytest

from tests.processes import Processes, free_port, run, wait_for

ROWS = b"x,label\n" + b"1,a\n2,b\n" * 20

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A cluster, a client of moto's server on loopback, and the environment that points at that server."""
    with Processes(tmp_path_factory.mktemp("s3")) as cluster, pytest.MonkeyPatch.context() as patch:
        url = f"http://127.0.0.1:{(port := free_port())}"
        env = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_DEFAULT_REGION": "us-east-1"}
        env |= {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}
        for name, value in env.items():
            patch.setenv(name, value)
        cluster.spawn([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port])
        cluster.allowed.append("s3://sales/open")
        cluster.start(workers=1)
        wait_for(lambda: httpx.get(url, trust_env=False), "moto")
        client = boto3.client("s3")
        client.create_bucket(Bucket="sales")
        yield cluster, lambda key, content: client.put_object(Bucket="sales", Key=key, Body=content)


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
    for name, where in (("here", ["--workers", 1]), ("there", ["--url", cluster.url])):
        result = run("train", "s3://sales/open/rows.csv", "--out", tmp_path / name, "--param", "n_estimators=2", *where)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()
    assert len(run("predict", tmp_path / "here", "s3://sales/open/rows.csv").stdout.splitlines()) == 41
    assert "no data file found" in run("inspect", "s3://sales/open/absent.csv").stderr
