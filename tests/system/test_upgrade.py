"""The manual's upgrade, from real services of release 28190f2. Their source comes from the repository's history."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.commands import ROOT, succeed
from tests.support.data import customers, write_csv
from tests.support.processes import Processes

RELEASE = "28190f2"
ROWS = {"rows": [{"age": 40, "income": 1, "city": None, "noise": 0, "spend": 9}]}


class ReleasedProcesses(Processes):
    def __init__(self, folder, source):
        super().__init__(folder)
        self._path = os.pathsep.join(str(source / root) for root in ("shared", "services"))

    def start_command(self, *arguments, env=None, module="shardfit_cli"):
        return self.spawn([sys.executable, "-m", module, *arguments], {"PYTHONPATH": self._path})


@pytest.mark.system
def test_all_that_the_release_held_is_there_after_the_upgrade(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE, "shared", "services"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository lacks {RELEASE}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    with ReleasedProcesses(tmp_path / "state", tmp_path) as old:
        old.start(workers=1)
        assert old.http.get("/readyz").status_code == 404  # so it is the release that runs
        dataset = old.upload(write_csv(tmp_path / "rows.csv", customers(300)))
        request = {"label": "churn", "learner": "linear", "ignore": ["income"] * 20_001}  # more than is taken today
        finished = old.submit(dataset, **request)
        model = old.model_of(finished)
        old.http.put("/v1/aliases/live", json={"model": old.job(finished)["model"]}).raise_for_status()
        (predicted,) = old.http.post("/v1/models/live/predict", json=ROWS).json()["predictions"]
        old.http.put("/v1/stores/s", json={"type": "dist_async"}).raise_for_status()
        old.http.post("/v1/stores/s/init", json={"values": {"w": [1.5]}}).raise_for_status()
        old.http.put("/v1/streams/s", json={}).raise_for_status()
        old.http.post("/v1/streams/s/examples", content="1 | a\n0 | b").raise_for_status()
        answers = old.http.post("/v1/streams/s/examples?learn=false", content="| a").json()["predictions"]
        for process in (*old.workers, old.aggregator, old.datasplit):
            if process is old.aggregator:
                unfinished = [old.submit(dataset, label="churn", params={"n_estimators": 2}) for _ in range(3)]
            process.send_signal(signal.SIGTERM)
            process.wait()

    old.data.rmdir()
    with Processes(tmp_path / "state") as new:
        new.start(workers=1)
        assert new.model_of(finished) == model
        assert [new.finish(job)["state"] for job in unfinished] == ["succeeded"] * 3
        (now,) = new.http.post("/v1/models/live/predict", json=ROWS).json()["predictions"]
        assert now["probabilities"] == pytest.approx(predicted["probabilities"], rel=1e-12)
        assert new.http.post("/v1/stores/s/pull", json={"keys": ["w"]}).json()["values"] == {"w": [1.5]}
        assert new.http.post("/v1/streams/s/examples?learn=false", content="| a").json()["predictions"] == answers
        assert finished in succeed("list", "--url", new.url)
        succeed("backup", "--out", tmp_path / "backup.zip", "--url", new.url)
