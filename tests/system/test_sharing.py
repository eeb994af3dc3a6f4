"""A cluster that several people share: too large a job, a frozen worker, a full disk, long queues and many models."""

import errno
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.cluster import wait_for
from tests.support.data import columns_of, customers, fit, write_csv
from tests.support.isolation import call, isolated
from tests.support.memory import capped, needs_proc
from tests.support.processes import kill

pytestmark = pytest.mark.system

BUDGET = {"SHARDFIT_MEMORY_BYTES": "300000000"}
X = np.random.default_rng(0).normal(size=(200, 2))
ROW = dict.fromkeys(columns_of(X), 0.5)


def small_model():
    return fit(columns_of(X, X[:, 0] > 0), n_estimators=2)[0]


def register_classes(cluster, rows, classes):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    labels = pa.array([f"class {number}" for number in range(classes)]).take(np.arange(rows) % classes)
    pq.write_table(pa.table(columns_of(x) | {"label": labels}), path := cluster.data / f"{rows}-{classes}.parquet")
    return cluster.register(path)["id"]


@needs_proc
def test_what_cannot_fit_is_refused_with_what_it_needs(processes):
    processes.start(workers=2, env=BUDGET)
    dataset = register_classes(processes, 200_000, 500)
    requests = [{"learner": learner} for learner in ("gbt", "forest", "linear", "svm")]
    requests += [{"learner": "linear", "params": {"solver": "sgd", "bits": 28}}, {"placement": "single"}]
    requests += [{"search": {"max_depth": [2, 3]}, "params": {"validation_fraction": 0.01}}]
    with capped(100, *processes.workers):
        replies = [processes.http.post("/v1/jobs", json={"dataset": dataset, **request}) for request in requests]
        replies.append(processes.http.put("/v1/streams/s", json={"params": {"bits": 28}}))
    for reply in replies:
        assert reply.status_code == 413, reply.text
        assert "and the largest budget is 300.0 MB: use --memory-bytes" in reply.json()["detail"]
    assert replies[0].json()["detail"] == (
        "the job needs 1,401.6 MB of memory on each of 2 workers, and the largest budget is 300.0 MB: "
        "use --memory-bytes 1602000000 or more, or 11 such workers, or fewer rows or classes"
    )
    assert processes.http.get("/v1/jobs").json()["items"] == processes.http.get("/v1/streams").json()["items"] == []


@needs_proc
@pytest.mark.parametrize(
    ("rows", "classes", "learner", "params"),
    [
        (180_000, 50, "gbt", {"n_estimators": 2, "max_depth": 3}),
        (250_000, 50, "forest", {"n_estimators": 4, "max_depth": 3}),
        (200_000, 90, "linear", {"max_iter": 3}),
        (140_000, 2, "svm", {"rank": 200}),
    ],
)
def test_a_job_that_just_fits_keeps_to_the_budget(processes, rows, classes, learner, params):
    processes.start(workers=1, env=BUDGET | {"SHARDFIT_THREADS": "2"})
    request = {"placement": "auto", "learner": learner, "params": params}
    processes.model_of(processes.submit(register_classes(processes, 1000, 3), **request))  # which loads the kernels
    dataset = register_classes(processes, rows, classes)
    with capped(300 + 150, *processes.workers):  # with the buffers of a fixed size
        processes.model_of(processes.submit(dataset, **request))


def test_a_job_waits_for_memory_once_too_few_workers_are_left(processes):
    processes.start(workers=2, env={"SHARDFIT_MEMORY_BYTES": "80000000"})
    job = processes.submit(register_classes(processes, 40_000, 100), params={"n_estimators": 8, "max_depth": 2})
    wait_for(lambda: len(processes.events(job, "worker_joined")) == 2, "both workers")
    kill(processes.workers[0])
    wait_for(lambda: "waiting for the workers' memory: it needs 112.6 MB" in (processes.job(job)["detail"] or ""), "it")
    processes.add_workers(1, {"SHARDFIT_MEMORY_BYTES": "80000000"})
    assert processes.finish(job)["state"] == "succeeded"


def test_streams_share_a_workers_budget(processes):
    processes.start(workers=1, env={"SHARDFIT_MEMORY_BYTES": "400000000", "SHARDFIT_LEASE_SECONDS": "2"})

    def send(name):
        processes.http.put(f"/v1/streams/{name}", json={"params": {"bits": 23}}).raise_for_status()
        return processes.http.post(f"/v1/streams/{name}/examples", content="1 | a")

    assert send("first").is_success
    assert "the stream needs 335.5 MB of memory, and no worker has that free" in send("second").json()["detail"]
    processes.http.delete("/v1/streams/first").raise_for_status()
    assert send("second").is_success


@pytest.mark.parametrize("cause", ["worker", "stream"])
def test_jobs_that_find_no_room_let_others_pass(processes, cause):
    budget = {"SHARDFIT_MEMORY_BYTES": "100000000"}
    processes.start(workers=int(cause == "stream"), env=budget)
    if cause == "stream":
        processes.http.put("/v1/streams/s", json={"params": {"bits": 21}}).raise_for_status()
        processes.http.post("/v1/streams/s/examples", content="1 | a").raise_for_status()
    dataset = register_classes(processes, 30_000, 50 if cause == "stream" else 300)
    large = [processes.submit(dataset, "auto", params={"n_estimators": 1}) for _ in range(3)]
    small = processes.submit(register_classes(processes, 3000, 2), "auto", params={"n_estimators": 300})
    processes.add_workers(int(cause == "worker"), budget)
    assert processes.model_of(small)
    reason = "which streams or other jobs hold" if cause == "stream" else "the largest budget is 100.0 MB"
    assert reason in processes.job(large[0])["detail"]
    processes.add_workers(1)
    assert len({processes.model_of(job) for job in large}) == 1


def test_another_worker_answers_for_a_frozen_one_before_its_lease_ends(processes):
    processes.start(workers=2, env={"SHARDFIT_LEASE_SECONDS": "50"})
    path = f"/v1/models/{processes.add_model(small_model())}/predict"
    processes.workers[0].send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(12) as pool:  # so many that some are sent to the frozen one
        replies = list(pool.map(lambda _: processes.http.post(path, json={"rows": [ROW], "explain": True}), range(12)))
    assert [reply.status_code for reply in replies] == [200] * 12
    assert len(processes.http.get("/v1/cluster").json()["workers"]) == 2


def check_a_full_disk(cluster, fill, free, restart):
    """Fill the services' disk, and check that all but new work goes on."""
    cluster.start(workers=1)
    http = cluster.http
    dataset, spare = (cluster.upload(write_csv(cluster.data / f"{n}.csv", customers(300))) for n in range(2))
    jobs = [cluster.submit(dataset, label="churn", params={"n_estimators": 2}) for _ in range(2)]
    old, kept = (cluster.finish(job)["model"] for job in jobs)
    live = cluster.add_model(small_model())
    for alias, model in (("live", old), ("live", live), ("unused", kept)):
        http.put(f"/v1/aliases/{alias}", json={"model": model}).raise_for_status()
    for name in ("gone", "kept"):
        http.put(f"/v1/stores/{name}", json={"type": "dist_async"}).raise_for_status()
        http.post(f"/v1/stores/{name}/init", json={"values": {"w": [1.5]}}).raise_for_status()
        http.put(f"/v1/streams/{name}", json={}).raise_for_status()
    deleted = [f"models/{old}", f"jobs/{jobs[0]}", f"datasets/{spare}", "aliases/unused", "stores/gone", "streams/gone"]

    def check_reading():
        for request in ({"rows": [ROW]}, {"rows": [ROW], "explain": True}):
            http.post("/v1/models/live/predict", json=request).raise_for_status()
        assert http.post("/v1/stores/kept/pull", json={"keys": ["w"]}).json()["values"] == {"w": [1.5]}
        assert http.get(f"/v1/datasets/{dataset}/rows/0").is_success
        assert cluster.model_of(jobs[1])
        assert [http.get(f"/v1/{path}").status_code for path in deleted] == [404] * len(deleted)
        assert http.get("/v1/aliases/live").json()["earlier"] == []

    fill()
    assert http.post("/v1/models", content=small_model().to_bytes()).status_code == 507
    for path in deleted:
        fill()  # as another program would
        http.delete(f"/v1/{path}").raise_for_status()
    check_reading()
    for stop in (kill, lambda process: (process.send_signal(signal.SIGTERM), process.wait())):
        stop(cluster.aggregator), stop(cluster.datasplit)
        fill()
        restart()
        wait_for(lambda: http.get("/v1/datasets").is_success, "the services")
        cluster.await_workers()
        check_reading()
    assert "the disk is full" in http.get("/readyz").json()["detail"]
    free()
    assert http.get("/readyz").is_success
    assert cluster.model_of(cluster.submit(dataset, label="churn", params={"n_estimators": 2}))
    check_reading()
    assert not list(cluster.folder.glob("aggregator/deleted*"))


@isolated
def test_a_full_disk_leaves_predicting_reading_deleting_and_restarting(processes):
    call(f"mount -t tmpfs -o size=64m tmpfs {processes.folder}")
    processes.data.mkdir()
    filler = processes.folder / "filler"

    def fill():
        with filler.open("ab", 0) as file, pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
            file.writelines(itertools.repeat(bytes(1 << 16)))

    check_a_full_disk(
        processes, fill, filler.unlink, lambda: (processes.start_datasplit(), processes.start_aggregator())
    )


def test_a_job_of_two_trees_does_not_wait_for_two_of_a_hundred_thousand(processes):
    processes.start(workers=1)
    dataset = processes.upload(write_csv(processes.data / "rows.csv", customers(2000)))
    long = [processes.submit(dataset, "auto", label="churn", params={"n_estimators": 100_000}) for _ in range(3)]
    assert processes.model_of(processes.submit(dataset, "auto", label="churn", params={"n_estimators": 2}))
    seen = [processes.job(job) for job in long]
    assert [job["state"] for job in seen] == ["running", "running", "queued"]
    assert (seen[2]["queue_position"], seen[2]["detail"]) == (1, "waiting for earlier jobs")
