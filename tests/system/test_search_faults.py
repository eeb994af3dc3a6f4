"""A search on real processes, which die, restart, or are told to keep the best so far."""

import json

import pytest

import shardfit
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support.cluster import wait_for
from tests.support.commands import fail, succeed
from tests.support.data import customers_for, read_table, write_csv
from tests.support.processes import kill

pytestmark = pytest.mark.system

SPEC = {"label": "y", "learner": "auto"}
ENDLESS = {"label": "y", "search": {"n_estimators": [2, 3, 100_000]}, "params": {"max_depth": 2}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("search") / "rows.csv", customers_for("tier", 3000, finite=True))


@pytest.fixture(scope="module")
def expected(source):
    return train_locally(TrainingSpec(**SPEC), read_table(source))[0].to_bytes()


def await_trials(processes, job, count):
    wait_for(lambda: len(processes.events(job, "iteration")) >= count, f"{count} trials")


@pytest.mark.parametrize(("workers", "killed"), [(1, 0), (3, 0), (3, 1)])
def test_workers_and_their_deaths_change_no_byte(processes, source, expected, workers, killed):
    processes.start(workers)
    job = processes.submit(processes.upload(source), placement="spread", **SPEC)
    await_trials(processes, job, 1)
    for worker in processes.workers[:killed]:
        kill(worker)
    assert processes.model_of(job) == expected
    assert len(processes.events(job, "worker_lost")) == killed


@pytest.mark.parametrize("placement", ["spread", "single"])
def test_a_restart_loses_no_finished_trial_and_cancelling_keeps_the_best(processes, source, placement):
    processes.start(1)
    job = processes.submit(processes.upload(source), placement=placement, **ENDLESS)
    await_trials(processes, job, 2)
    pushes = processes.job(job)["workers"][0]["pushes"]
    wait_for(lambda: processes.job(job)["workers"][0]["pushes"] > pushes + 1, "the checkpoint")
    for process in (processes.workers[0], processes.aggregator):
        kill(process)
    processes.start_aggregator()
    wait_for(lambda: processes.job(job)["detail"] == "waiting for a worker", "the job to resume")
    assert "succeeded, with the model" in succeed("cancel", job, "--keep-best", "--url", processes.url)
    trials = json.loads(processes.model_of(job))["leaderboard"]["trials"]
    assert [(one["params"]["n_estimators"], one["detail"]) for one in trials] == [
        (3, None),
        (2, None),
        (100_000, "not finished"),
    ]
    assert "after 2 of 3 trials, since it was cancelled" in processes.job(job)["warnings"][0]


def test_a_job_with_no_best_so_far_runs_on(processes, source):
    processes.start(1)
    with shardfit.Client(processes.url) as client:
        for fields, cause in (
            ({"n_estimators": 10**5}, "only a search"),
            ({"search": {"n_estimators": [10**5]}}, "no trial"),
        ):
            job = client.train(source, "y", max_depth=2, **fields)
            wait_for(lambda job=job: processes.events(job.id, "worker_joined"), "the job to start")
            assert cause in fail("cancel", job.id, "--keep-best", "--url", processes.url)
            assert processes.job(job.id)["state"] == "running"
            job.cancel()
