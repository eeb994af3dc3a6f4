import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support.cluster import wait_for
from tests.support.commands import SHARDFIT, fail, succeed
from tests.support.data import customers, read_table, write_csv
from tests.support.isolation import isolated

RAY = Path(sys.executable).with_name("ray")
ADDRESS = "127.0.0.1:6379"
SPEC = {"label": "churn", "ignore": ["spend"], "shard_rows": 500, "params": {"n_estimators": 3200}}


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
    subprocess.run([RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
    from ray.cluster_utils import Cluster  # only now, since it reads those variables as it loads

    nodes, about = Cluster(), {"node_ip_address": "127.0.0.1", "num_cpus": 3, "object_store_memory": 100_000_000}
    nodes.add_node(include_dashboard=False, gcs_server_port=6379, **about)
    node = psutil.Process(nodes.add_node(**about).all_processes["raylet"][0].process.pid)
    assert "no `shardfit up --ray` runs there" in fail("scale", 1, "--ray", ADDRESS, "--port", port, own_process=True)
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
    succeed("scale", 3, "--ray", ADDRESS, "--port", port, own_process=True)
    doomed = [worker for worker, url in await_workers(3).items() if node in process_at(url).parents()]
    wait_for(lambda: len(cluster.events(job, "worker_joined")) == 3, "the third worker's shards")
    for process in [node, *node.children(recursive=True)]:
        process.kill()
    assert doomed
    await_workers(3, without=doomed)  # Ray has placed them on the head
    process_at(cluster.url).kill()
    await_progress()
    succeed("scale", 1, "--ray", ADDRESS, "--port", port, own_process=True)
    await_workers(1)
    assert cluster.model_of(job) == train_locally(TrainingSpec(**SPEC), read_table(source))[0].to_bytes()
    assert len(cluster.events(job, "worker_lost")) >= len(doomed)
    assert len(cluster.events(job, "resumed")) == 1

    aggregator = process_at(cluster.url)
    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 0
    aggregator.wait(60)
