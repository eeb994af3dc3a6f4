"""Each service on a host of its own, with its own address and disk."""

import sys

import httpx

from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support import faulty as faulty
from tests.support.cluster import wait_for
from tests.support.commands import ROOT, SHARDFIT, succeed
from tests.support.data import customers, read_table, write_csv
from tests.support.isolation import Network, isolated

SPEC = {"label": "churn", "ignore": ["spend"], "shard_rows": 500, "params": {"n_estimators": 40}}
ROW = {"age": 30, "income": 1e4, "city": "city 3", "noise": 0}


@isolated
def test_a_cut_link_changes_no_byte_and_nothing_needs_a_shared_disk(processes, tmp_path):
    (private := tmp_path / "private").mkdir()
    source, gate = write_csv(private / "customers.csv", customers(3000)), processes.folder / faulty.GATE
    network, cluster = Network(processes), processes
    datasplit, aggregator, *workers = (network.add_host(private) for _ in range(4))
    cluster.url, token = f"http://{aggregator.address}:8700", {"SHARDFIT_TOKEN": "sesame"}
    cluster.http.base_url, cluster.http.headers["Authorization"] = cluster.url, "Bearer sesame"
    env = token | {"SHARDFIT_HOST": "0.0.0.0", "SHARDFIT_PORT": "8700", "SHARDFIT_STATE": str(private / "state")}
    env |= {"TMPDIR": str(private), "FAULTY_FOLDER": str(cluster.folder)}
    cluster.spawn([*datasplit.within, *SHARDFIT, "datasplit"], env)
    cluster.spawn([*aggregator.within, *SHARDFIT, "aggregator", f"--datasplit=http://{datasplit.address}:8700"], env)
    for host in workers:
        command = [sys.executable, ROOT / "tests/support/faulty.py", "worker", f"--aggregator={cluster.url}"]
        cluster.workers.append(cluster.spawn([*host.within, *command], env))
    cluster.await_workers()
    wait_for(lambda: cluster.http.get("/v1/datasets").is_success, "datasplit")
    advertised = {httpx.URL(worker["url"]).host for worker in cluster.http.get("/v1/cluster").json()["workers"]}
    assert advertised == {host.address for host in workers}

    gate.write_text("60")
    job = cluster.submit(cluster.upload(source), **SPEC)
    wait_for((cluster.folder / f"{faulty.REACHED} 60").exists, "step 60")
    workers[0].set_link("down")
    gate.write_text("120")
    wait_for((cluster.folder / f"{faulty.REACHED} 120").exists, "step 120, with one worker")
    wait_for(lambda: cluster.events(job, "worker_lost"), "the end of its lease")
    workers[0].set_link("up")
    cluster.await_workers()
    gate.unlink()
    assert cluster.model_of(job) == train_locally(TrainingSpec(**SPEC), read_table(source))[0].to_bytes()
    assert len(cluster.events(job, "worker_lost")) == 1

    model = cluster.job(job)["model"]
    assert cluster.http.post(f"/v1/models/{model}/predict", json={"rows": [ROW], "explain": True}).is_success
    (tmp_path / "model.json").write_bytes(cluster.model_of(job))
    assert succeed("predict", model, source, "--url", cluster.url, env=token) == succeed(
        "predict", tmp_path / "model.json", source
    )
    assert list(private.iterdir()) == [source]
