"""`shardfit train` without a cluster gives what it gives with one."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from shardfit_cli.launchers import in_process, local
from shardfit_worker.shard_storage import SpillBuffer
from tests.support.commands import SHARDFIT, run, succeed
from tests.support.data import customers, fit, write_csv

FEW_TREES = "--label=churn --param=n_estimators=3"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_csv(folder / "rows.csv", customers(600) | {"id": np.arange(600), "month": np.arange(600) % 12})
    write_csv(folder / "held.csv", customers(200, seed=1) | {"month": np.arange(200) % 12})
    (folder / "ragged.csv").write_text("x,churn\n1,a\n2\n3,b\n")
    for day in (1, 2, 3):
        (folder / f"days/day={day}").mkdir(parents=True)
        write_csv(folder / f"days/day={day}/part.csv", customers(100, day))
    (folder / "start.json").write_bytes(fit(customers(600), "churn", n_estimators=2)[0].to_bytes())
    return folder


def outcome(folder, out, command, *more):
    """Return a command's status, output and model, without what depends on timing or names a running cluster."""
    out.unlink(missing_ok=True)
    result = run("train", *command.split(), "--out", out, *more, cwd=folder)
    printed = re.sub(r"with \d worker\(s\) in \S+ s|On the cluster it is .*\n", "", result.stdout)
    if "--json" in command:
        printed = json.loads(printed) | {"model": None}
        printed["seconds"] = list(printed["seconds"])
    told = [line for line in result.stderr.splitlines() if not re.match(r"training +\d\d?%", line)]
    return result.returncode, printed, told, out.read_bytes() if out.exists() else None


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (f"rows.csv {FEW_TREES} --validation=held.csv --param=early_stopping_rounds=1 --shard-rows=250", 0),
        (f"rows.csv {FEW_TREES} --validation-where=month>9 --features=age,city --json", 0),
        (f"rows.csv {FEW_TREES} --param=cv=2 --positive=no --weight=month --json", 0),
        (f"days {FEW_TREES} --where=day<2 --validation-where=day=3 --ignore=spend --json", 0),
        ("rows.csv --init-model=start.json --param=n_estimators=2", 0),
        ("rows.csv --label=spend --learner=linear --ignore=income", 0),
        ("rows.csv --label=spend --learner=linear", 1),  # an infinity, which only a shard finds
        (f"rows.csv {FEW_TREES} --where=month<11 --validation-where=month>9", 1),
        (f"rows.csv {FEW_TREES} --where=month>12", 1),
        (f"rows.csv {FEW_TREES} --weight=noise", 1),
        ("rows.csv --label=chrun", 1),
        (f"ragged.csv {FEW_TREES}", 1),
    ],
)
def test_the_model_and_the_output_are_those_of_a_cluster(folder, tmp_path, shared_cluster, command, status):
    here = outcome(folder, tmp_path / "model", command)
    assert here[0] == status, here[2]
    assert here == outcome(folder, tmp_path / "model", command, "--url", shared_cluster.url)


@pytest.mark.system
@pytest.mark.parametrize(
    "flags", [FEW_TREES, f"{FEW_TREES} --learner=forest --json", "--label=churn --learner=svm --ignore=income"]
)
def test_the_model_and_the_output_are_those_with_workers(folder, tmp_path, flags):
    command = f"rows.csv --validation=held.csv {flags}"
    here = outcome(folder, tmp_path / "model", command)
    assert here[0] == 0, here[2]
    assert here == outcome(folder, tmp_path / "model", command, "--workers=1")


@pytest.mark.parametrize(
    ("flags", "workers"), [("", 0), ("--learner=linear", 0), ("--placement=spread", 1), ("--workers=3", 3)]
)
def test_a_cluster_starts_only_if_asked_for(folder, monkeypatch, flags, workers):
    monkeypatch.setattr(local, "temporary_cluster", lambda workers, allow: sys.exit(f"{workers} workers"))
    monkeypatch.setattr(in_process, "train_in_process", lambda training, allow: sys.exit("0 workers"))
    assert run("train", "rows.csv", "--out=model", *flags.split(), cwd=folder).stderr == f"{workers} workers\n"


def test_shards_past_the_memory_budget_go_to_disk(folder, tmp_path, monkeypatch):
    in_memory = outcome(folder, tmp_path / "model", f"rows.csv {FEW_TREES}")
    spilled = []
    spill = SpillBuffer._spill
    monkeypatch.setattr(SpillBuffer, "_spill", lambda self, array: spilled.append(array.size) or spill(self, array))
    monkeypatch.setattr(in_process, "default_memory_budget", lambda: 0)
    assert outcome(folder, tmp_path / "model", f"rows.csv {FEW_TREES}") == in_memory
    assert spilled


def test_a_small_job_loads_no_library_that_it_does_not_use(folder, tmp_path):
    command = ["train", "rows.csv", *FEW_TREES.split(), "--out", tmp_path / "model"]
    succeed(*command, cwd=folder)  # which compiles any kernel that is not cached
    result = run(*command, cwd=folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0, result.stderr
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numba" in loaded
    assert not loaded & {"pandas.core", "scipy.linalg", "fastapi", "uvicorn", "fsspec"}


@pytest.mark.system
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_training_and_leaves_nothing(folder, tmp_path, how):
    with subprocess.Popen(
        [*SHARDFIT, "train", folder / "rows.csv", "--label=churn", "--out=model", "--param=n_estimators=100000"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as command:
        try:
            assert command.stderr.readline().startswith("training")
            assert not psutil.Process(command.pid).children()
            command.send_signal(how)
            assert "Traceback" not in command.communicate(timeout=60)[1]
        finally:
            command.kill()
    assert command.returncode == 128 + how
    assert not list(tmp_path.iterdir())
