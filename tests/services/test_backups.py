"""Backups of a running cluster, and bringing them up elsewhere."""

import itertools
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardfit
from tests.support.cluster import Cluster, wait_for
from tests.support.commands import fail, succeed
from tests.support.data import columns_of, customers, fit, write_csv

X = np.random.default_rng(0).normal(size=(50, 2))


def test_a_backup_under_load_has_all_that_was_acknowledged_before_it(own_cluster, tmp_path):
    cluster, http = own_cluster, own_cluster.http
    cluster.start(workers=1, env={"SHARDFIT_STREAM_LOG_BYTES": "1"})
    model = fit(columns_of(X, X[:, 0]), n_estimators=1)[0]
    dataset = cluster.upload(write_csv(tmp_path / "rows.csv", customers(200)))
    job = cluster.submit(dataset, label="churn", params={"n_estimators": 1})
    trained = cluster.model_of(job)
    for name in ("durable", "volatile"):
        http.put(f"/v1/stores/{name}", json={"type": "dist_async", "durable": name == "durable"}).raise_for_status()
        http.post(f"/v1/stores/{name}/init", json={"values": {"w": [0.0]}}).raise_for_status()
        http.put(f"/v1/stores/{name}/optimizer", json={"name": "sgd", "learning_rate": 1}).raise_for_status()
    http.put("/v1/streams/s", json={"params": {"bits": 8}}).raise_for_status()

    def add_model(number):
        http.put(f"/v1/aliases/a{number}", json={"model": cluster.add_model(model)}).raise_for_status()
        http.delete(f"/v1/models/{cluster.add_model(model)}").raise_for_status()

    def push(number):
        for name in ("durable", "volatile"):
            http.post(f"/v1/stores/{name}/push", json={"values": {"w": [-1.0]}}).raise_for_status()

    def learn(number):
        http.post("/v1/streams/s/examples", content=f"1 | a{number}").raise_for_status()

    acknowledged = dict.fromkeys((add_model, push, learn), 0)
    ended = threading.Event()

    def repeat(change):
        for number in itertools.takewhile(lambda _: not ended.is_set(), itertools.count()):
            change(number)
            acknowledged[change] += 1

    with ThreadPoolExecutor() as pool, shardfit.Client(cluster.url) as client:
        running = [pool.submit(repeat, change) for change in acknowledged]
        try:
            wait_for(lambda: min(acknowledged.values()) >= 5, "the load")
            before = dict(acknowledged)
            client.backup(tmp_path / "backup.zip")
        finally:
            ended.set()
    assert [one.result() for one in running] == [None] * 3
    wait_for(lambda: not list(cluster.folder.glob("aggregator/backup-*")), "the draft to go")

    with Cluster(tmp_path / "elsewhere") as restored:
        succeed("restore", tmp_path / "backup.zip", "--state", restored.folder)
        restored.start(workers=1)
        http = restored.http
        assert restored.model_of(job) == trained
        for number in range(before[add_model]):
            assert http.get(f"/v1/models/a{number}/file").content == model.to_bytes()
        assert all(
            http.get(f"/v1/models/{one['id']}/file").is_success for one in http.get("/v1/models").json()["items"]
        )
        for name in ("durable", "volatile"):
            pulled = http.post(f"/v1/stores/{name}/pull", json={"keys": ["w"]}).json()
            assert pulled["values"]["w"] == [pulled["versions"]["w"]] >= [before[push]]
        assert http.get("/v1/streams/s").json()["examples"] >= before[learn]
        learn("more")


@pytest.fixture(scope="module")
def backup(shared_cluster, tmp_path_factory):
    path = tmp_path_factory.mktemp("backup") / "backup.zip"
    succeed("backup", "--out", path, "--url", shared_cluster.url)
    return path


def test_an_aggregator_by_itself_finds_a_restored_state_and_nothing_is_overwritten(backup, own_cluster):
    state = own_cluster.folder / "aggregator"
    succeed("restore", backup, "--state", state)
    own_cluster.start_aggregator()
    assert [path.name for path in state.iterdir()] == ["aggregator"]
    for folder in (state, state / "aggregator"):
        assert "already holds a cluster's state" in fail("restore", backup, "--state", folder)


def with_member(name, content):
    def change(backup, path):
        with zipfile.ZipFile(backup) as old, zipfile.ZipFile(path, "w") as new:
            for member, data in ({one: old.read(one) for one in old.namelist()} | {name: content}).items():
                new.writestr(member, data)

    return change


LATER = {"format": "shardfit-backup", "version": 2, "release": "9", "created_at": "2030-01-01T00:00:00Z", "more": 1}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda backup, path: path.write_bytes(backup.read_bytes()[:-100]), "or was cut short"),
        (lambda backup, path: path.write_bytes(backup.read_bytes().replace(b"CREATE", b"create")), "is damaged"),
        (with_member("../outside", "x"), "is damaged"),
        (with_member("backup.json", json.dumps(LATER)), "upgrade shardfit"),
    ],
)
def test_a_bad_backup_is_refused_and_leaves_nothing(backup, tmp_path, change, cause):
    change(backup, tmp_path / "bad.zip")
    assert cause in fail("restore", tmp_path / "bad.zip", "--state", tmp_path / "state")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.zip"]
