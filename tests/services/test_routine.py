"""An operator's routine: readiness, metrics, retention, and jobs' priorities and time limits."""

import re
import socket

import httpx
import pytest

import shardfit
from tests.support.cluster import wait_for
from tests.support.commands import fail, succeed
from tests.support.data import customers, write_csv

SMALL = {"label": "churn", "params": {"n_estimators": 1}}
ROW = {"age": 40, "income": 1, "city": None, "noise": 0, "spend": 9}


@pytest.fixture
def source(tmp_path):
    return write_csv(tmp_path / "rows.csv", customers(300))


def read_metric(cluster, name):
    return float(re.search(rf"^shardfit_{re.escape(name)} (.+)", cluster.http.get("/metrics").text, re.M)[1])


def test_readiness_names_what_is_lacking_and_metrics_count_what_happened(own_cluster, source):
    cluster = own_cluster
    cluster.start_aggregator()
    refusal = cluster.http.get("/readyz")
    assert refusal.status_code == 503
    assert refusal.json()["detail"] == "datasplit is away, or its disk is full; no worker has joined"
    cluster.start_datasplit()
    cluster.add_workers(1)
    (worker,) = cluster.http.get("/v1/cluster").json()["workers"]
    for url in (cluster.url, cluster.datasplit_url, worker["url"]):
        wait_for(lambda: cluster.http.get(f"{url}/readyz").is_success, url)  # noqa: B023
        assert "shardfit_disk_free_bytes " in cluster.http.get(f"{url}/metrics").text

    model = cluster.finish(cluster.submit(cluster.upload(source), **SMALL))["model"]
    for _ in range(3):
        cluster.http.post(f"/v1/models/{model}/predict", json={"rows": [ROW]}).raise_for_status()
    assert read_metric(cluster, f'predictions_total{{model="{model}"}}') == 3
    assert (read_metric(cluster, "queue_wait_seconds_count"), read_metric(cluster, "workers_lost_total")) == (1, 0)
    with pytest.raises(httpx.ReadTimeout):  # a worker that hangs up
        cluster.http.post("/internal/heartbeats", json={"worker": worker | {"id": "w"}, "jobs": []}, timeout=0.2)
    wait_for(lambda: read_metric(cluster, "workers_lost_total") == 1, "the loss")
    cluster.http.delete(f"/v1/models/{model}").raise_for_status()
    assert model not in cluster.http.get("/metrics").text


def test_retention_removes_what_is_old_and_unused_but_no_aliased_model(own_cluster, source):
    cluster, http = own_cluster, own_cluster.http
    cluster.start(workers=1)
    old, busy = cluster.upload(source), cluster.upload(source)
    earlier, live, unused = (cluster.finish(cluster.submit(old, **SMALL))["model"] for _ in range(3))
    for model in (earlier, live):
        http.put("/v1/aliases/live", json={"model": model}).raise_for_status()
    cluster.workers[0].terminate()
    cluster.workers[0].wait()
    waiting = cluster.submit(busy, **SMALL)

    def restart(days):
        cluster.aggregator.terminate()
        cluster.aggregator.wait()
        cluster.start_aggregator({f"SHARDFIT_{kind}_RETENTION_DAYS": days for kind in ("JOB", "DATASET", "MODEL")})

    def list_ids():
        return [
            [one["id"] for one in http.get(f"/v1/{kind}").json()["items"]] for kind in ("jobs", "datasets", "models")
        ]

    restart(days="")
    assert [*map(len, list_ids())] == [4, 2, 3]
    restart(days="1e-6")
    wait_for(lambda: list_ids() == [[waiting], [busy], [live, earlier]], f"{unused} and the rest to go")


def test_a_priority_and_a_time_limit_work_from_python_and_the_command_line(own_cluster, source, tmp_path):
    own_cluster.start(workers=1, env={"SHARDFIT_MAX_RUNNING_JOBS": "1"})
    train = ["train", source, "--label", "churn", "--param", "n_estimators=100000"]
    with shardfit.Client(own_cluster.url) as client:
        dataset = client.upload(source)
        first, usual = (client.train(dataset, "churn", n_estimators=100_000) for _ in range(2))
        wait_for(lambda: first.refresh().state == "running", "the first job")
        succeed(*train, "--priority", "1", "--detach", "--url", client.url)
        urgent = client.train(dataset, "churn", n_estimators=100_000, priority=2, time_limit=0.01)
        wait_for(lambda: [job.queue_position for job in client.jobs()] == [1, 2, 3, None], "the places")
        assert re.search(rf"{usual.id} +training +queued \(3\)", succeed("list", "--url", client.url))
        first.cancel()
        with pytest.raises(shardfit.JobFailedError, match=r"the job reached its time_limit of 0\.01 s"):
            urgent.wait(progress=False)
    assert "reached its time_limit" in fail(*train, "--time-limit", "0.01", "--out", tmp_path / "model.json")


def test_a_search_ends_with_a_model_at_the_jobs_time_limit_and_a_scoring_job_fails(shared_cluster, source):
    dataset = shared_cluster.upload(source)
    search = {"search": {"max_depth": list(range(1, 30))}, "time_limit": 1e-6}
    job = shared_cluster.finish(shared_cluster.submit(dataset, "single", **SMALL, **search))
    assert "since it reached its time_limit" in job["warnings"][-1]
    scoring = shared_cluster.finish(shared_cluster.score(model=job["model"], dataset=dataset, time_limit=1e-6))
    assert scoring["detail"] == "the job reached its time_limit of 1e-06 s"


def test_headers_without_an_end_are_refused(shared_cluster):
    with socket.create_connection(("127.0.0.1", shared_cluster.http.base_url.port), 60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\nLong: ")
        with pytest.raises(ConnectionError):  # noqa: PT012
            for _ in range(10_000):
                connection.sendall(b"a" * 10_000)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"ignore": [1] * 20_001}, "ignore: it has 20,001 items, and may have at most 20,000"),
        ({"label": "a" * 10_001}, "it has 10,001 characters, and may have at most 10,000"),
        ({"params": {"monotone_constraints": dict.fromkeys(range(20_001))}}, "it has 20,001 items"),
    ],
)
def test_a_fields_length_is_checked_before_its_items(shared_cluster, request_, cause):
    assert cause in shared_cluster.http.post("/v1/jobs", json={"dataset": "d"} | request_).json()["detail"]
