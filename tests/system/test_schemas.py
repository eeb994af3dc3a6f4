"""schemathesis calls every operation of the three specs, on processes of this test's own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from shardfit.messages.limits import BOUND_KEYWORDS
from tests.support.commands import ROOT
from tests.support.data import customers, write_csv

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def without_large_bounds(schema):
    """schemathesis takes minutes to build values on either side of those. `test_large_requests` tries them."""
    return {key: value for key, value in schema.items() if not (key in BOUND_KEYWORDS.values() and value >= 1000)}


@pytest.mark.system
@pytest.mark.parametrize("service", ["aggregator", "datasplit", "worker"])
def test_no_answer_is_a_server_error_or_off_its_schema(processes, tmp_path, service):
    processes.allowed.clear()  # so that no generated source is opened
    processes.writable.clear()
    processes.start(workers=1)
    dataset = processes.upload(write_csv(tmp_path / "rows.csv", customers(200)))
    job = processes.finish(processes.submit(dataset, label="churn", params={"n_estimators": 2}))
    processes.http.put("/v1/stores/s", json={"type": "dist_async"})
    processes.http.post("/v1/stores/s/init", json={"values": {"0": 0}})
    (worker,) = processes.http.get("/v1/cluster").json()["workers"]
    url = {"aggregator": processes.url, "datasplit": processes.datasplit_url, "worker": worker["url"]}[service]
    real = {"dataset": dataset, "job": job["id"], "model": job["model"], "name": "s"}
    settings = "[parameters]\n" + "".join(f'"path.{name}" = "{value}"\n' for name, value in real.items())
    (tmp_path / "schemathesis.toml").write_text(settings + '"query.wait" = 0\n')
    described = json.loads((ROOT / f"openapi/{service}.json").read_text(), object_hook=without_large_bounds)
    (spec := tmp_path / "spec.json").write_text(json.dumps(described))

    command = [Path(sys.executable).with_name("schemathesis"), "run", spec, "--url", url]
    command += [
        "--checks",
        CHECKS,
        "--seed=0",
        "--max-examples=25",
        "--phases=coverage,fuzzing",
        "--request-timeout=90",
    ]
    command += ["--suppress-health-check=all", "--generation-database=none"]
    # Deletions come after all that needs the resources. Heartbeats and rosters come last, so that no service passes a
    # call on to a generated URL. So do broadcasts, which would each wait for a second rank.
    last = ["send_heartbeat", "follow_roster", "broadcast_values"]
    for selection in (
        ["--exclude-method=DELETE", *(f"--exclude-operation-id={name}" for name in last)],
        ["--include-method=DELETE"] if service != "worker" else [],
        [f"--include-operation-id-regex={'|'.join(last)}"] if service != "worker" else [],
    ):
        if selection:
            result = subprocess.run([*command, *selection], cwd=tmp_path, capture_output=True, text=True, timeout=900)
            assert result.returncode == 0, result.stdout[-16_000:] + result.stderr
