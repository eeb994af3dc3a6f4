import signal
import sys
from pathlib import Path

import httpx
import psutil

from shardfit.messages._jobs import TrainingSpec
from shardfit.training._local import train_locally
from tests.data import customers, read_table, write_csv
from tests.isolation import isolated
from tests.processes import SHARDFIT, fail, succeed, wait_for

ADDRESS = "127.0.0.1:6379"
SPEC = {"label": "churn", "ignore": ["spend"], "shard_rows": 500, "params": {"n_estimators": 2500}}


def start_node(cluster, name, *flags):
    command = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--block",
        "--disable-usage-stats",
        "--node-ip-address=127.0.0.1",
    ]
    node = cluster.spawn([*command, "--num-gpus=0", "--object-store-memory=100000000", *flags])
    wait_for(lambda: any(one.name() == "raylet" for one in psutil.Process(node.pid).children()), f"Ray's {name}")
    return psutil.Process(node.pid)


def process_at(url):
    port = httpx.URL(url).port
    return psutil.Process(
        next(one.pid for one in psutil.net_connections() if one.status == "LISTEN" and one.laddr.port == port)
    )


@isolated
def test_resizing_and_losing_a_node_or_the_aggregator_change_no_byte(processes, tmp_path, monkeypatch):
    # Even with its reports off, Ray asks which cloud it is on unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    for name, value in {"HOME": tmp_path, "RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}.items():
        monkeypatch.setenv(name, str(value))
    cluster, port, source = processes, httpx.URL(processes.url).port, write_csv(tmp_path / "rows.csv", customers(3000))
    start_node(cluster, "head", "--head", "--include-dashboard=false", "--num-cpus=3")
    node = start_node(
        cluster, "second", f"--address={ADDRESS}", "--num-cpus=3", "--min-worker-port=20000", "--max-worker-port=21000"
    )
    assert "no `shardfit up --ray` runs there" in fail("scale", 1, "--ray", ADDRESS, "--port", port)
    up = cluster.spawn(
        [*SHARDFIT, "up", "--ray", ADDRESS, "--workers=2", f"--port={port}", f"--state={tmp_path / 'state'}"]
    )

    def await_workers(count, without=()):
        def find():
            urls = {worker["id"]: worker["url"] for worker in cluster.http.get("/v1/cluster").json()["workers"]}
            return len(urls) == count and urls.keys().isdisjoint(without) and urls

        return wait_for(find, f"{count} workers")

    def await_progress():
        seen = wait_for(lambda: cluster.job(job), "the aggregator")["progress"]
        wait_for(lambda: cluster.job(job)["progress"] > seen, "progress")

    await_workers(2)
    job = cluster.submit(cluster.upload(source), **SPEC)
    await_progress()
    succeed("scale", 3, "--ray", ADDRESS, "--port", port)
    doomed = [worker for worker, url in await_workers(3).items() if node in process_at(url).parents()]
    wait_for(lambda: len(cluster.events(job, "worker_joined")) == 3, "the third worker's shards")
    for process in [node, *node.children(recursive=True)]:
        process.kill()
    assert doomed
    await_workers(3, without=doomed)  # Ray has placed them on the head
    process_at(cluster.url).kill()
    await_progress()
    succeed("scale", 1, "--ray", ADDRESS, "--port", port)
    await_workers(1)
    assert cluster.model_of(job) == train_locally(TrainingSpec(**SPEC), read_table(source))[0].to_bytes()
    assert len(cluster.events(job, "worker_lost")) >= len(doomed)
    assert len(cluster.events(job, "resumed")) == 1

    aggregator = process_at(cluster.url)
    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 0
    aggregator.wait(60)
