"""No Docker engine is needed: the file's own commands and environment run as processes."""

import json
import os
import re
import shutil
import subprocess
import sys

import httpx
import pytest
import yaml

from tests.support.cluster import free_port, wait_for
from tests.support.commands import ROOT
from tests.support.data import customers, write_csv


@pytest.mark.system
def test_the_compose_files_services_train_a_model(processes, tmp_path):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    # What containers would keep apart: each one's port and volume. Only loopback is opened here.
    ports = {"aggregator": httpx.URL(processes.url).port, "datasplit": httpx.URL(processes.datasplit_url).port}
    checks = []
    for name in ("datasplit", "aggregator", "worker", "worker", "worker"):
        service = services[name]
        assert service["environment"]["SHARDFIT_HOST"] == "0.0.0.0"
        own = {
            "SHARDFIT_HOST": "127.0.0.1",
            "SHARDFIT_PORT": str(ports.get(name) or free_port()),
            "SHARDFIT_TOKEN": "sesame",
        }
        env = {name: value for name, value in service["environment"].items() if value and "SHARDFIT_" in name} | own
        port = service["environment"]["SHARDFIT_PORT"]
        words = [
            re.sub(rf"//(\w+):{port}", lambda found: f"//127.0.0.1:{ports[found[1]]}", word)
            for word in service["command"]
        ]
        volumes = {one.split(":")[1]: tmp_path / one.split(":")[0] for one in service["volumes"] if ":" in one}
        child = processes.start_command(*(volumes.get(word, word) for word in words), env=env)
        processes.workers += [child] * (name == "worker")
        checks.append(([sys.executable, *service["healthcheck"]["test"][2:]], os.environ | env))
    for command, env in checks:
        wait_for(lambda: subprocess.run(command, env=env, capture_output=True).returncode == 0, "health")  # noqa: B023

    assert processes.http.get("/v1/cluster").status_code == 401
    processes.http.headers["Authorization"] = "Bearer sesame"
    processes.await_workers()
    dataset = processes.upload(write_csv(tmp_path / "rows.csv", customers(900)))
    job = processes.finish(processes.submit(dataset, label="churn", shard_rows=100, params={"n_estimators": 2}))
    assert (job["state"], len(job["workers"])) == ("succeeded", 3)
    row = {"age": 40, "income": 1, "city": None, "noise": 0, "spend": 9}
    scored = processes.http.post(f"/v1/models/{job['model']}/predict", json={"rows": [row]})
    assert scored.json()["predictions"][0]["prediction"] == "yes"


@pytest.mark.system
def test_docker_compose_accepts_the_file_and_asks_for_a_token():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]

    def configure(**env):
        command = [*compose, "--env-file", os.devnull, "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)

    assert "SHARDFIT_TOKEN is missing a value: set it to a secret" in configure().stderr
    storage = {"SHARDFIT_ALLOW": "s3://sales", "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    services = json.loads(configure(SHARDFIT_TOKEN="sesame", **storage).stdout)["services"]
    assert [name for name, one in services.items() if storage.items() <= one["environment"].items()] == ["datasplit"]
    assert all(one["restart"] == "unless-stopped" and one["healthcheck"] for one in services.values())
    assert [name for name, one in services.items() if "ports" in one] == ["aggregator"]  # so workers can scale
