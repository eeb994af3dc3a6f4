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


def start_ray(tmp_path, monkeypatch, head_cpus, other_cpus):
    """Start two nodes. Return the Ray cluster, which must be kept, and the process of the second node."""
    # Even with its reports off, Ray asks which cloud it is on unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    for name, value in {"HOME": tmp_path, "RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}.items():
        monkeypatch.setenv(name, str(value))
    subprocess.run([RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
    from ray.cluster_utils import Cluster  # only now, since it reads those variables as it loads

    nodes, about = Cluster(), {"node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
    nodes.add_node(include_dashboard=False, gcs_server_port=6379, num_cpus=head_cpus, **about)
    return nodes, psutil.Process(nodes.add_node(num_cpus=other_cpus, **about).all_processes["raylet"][0].process.pid)


@isolated
def test_by_default_each_node_has_one_worker_and_more_workers_combine(processes, tmp_path, monkeypatch):
    def await_workers(count):
        return wait_for(
            lambda: len(seen := cluster.http.get("/v1/cluster").json()["workers"]) == count and seen, "them"
        )

    def train():
        job = cluster.submit(cluster.upload(source), **spec)
        assert cluster.model_of(job) == train_locally(TrainingSpec(**spec), read_table(source))[0].to_bytes()
        return cluster.job(job)["workers"]

    cluster, port, source = processes, httpx.URL(processes.url).port, write_csv(tmp_path / "rows.csv", customers(3000))
    spec = SPEC | {"params": {"n_estimators": 20}}
    _nodes, _ = start_ray(tmp_path, monkeypatch, head_cpus=2, other_cpus=4)
    command = [*SHARDFIT, "up", "--ray", ADDRESS, f"--port={port}", f"--state={tmp_path / 'state'}"]
    monkeypatch.setenv("SHARDFIT_LEASE_SECONDS", "60")  # so that no worker passes for slow while it loads its kernels
    up = cluster.spawn(command)
    assert sorted(worker["threads"] for worker in await_workers(2)) == [2, 4]
    assert sorted(share["shards"] for share in train()) == [2, 4]
    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 0

    cluster.spawn([*command, "--workers=5"])
    urls = [worker["url"] for worker in await_workers(5)]
    assert len(train()) == 5
    assert sum("pushpull_through_parent" in cluster.http.get(f"{url}/metrics").text for url in urls) >= 2


@isolated
def test_resizing_and_losing_a_node_or_the_aggregator_change_no_byte(processes, tmp_path, monkeypatch):
    cluster, port, source = processes, httpx.URL(processes.url).port, write_csv(tmp_path / "rows.csv", customers(3000))
    _nodes, node = start_ray(tmp_path, monkeypatch, head_cpus=3, other_cpus=3)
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
