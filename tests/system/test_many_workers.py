"""Real workers that combine for each other, or that are slow. A gate holds them at a step while a fault is set up."""

import re
import signal
import socket
import ssl

import httpx
import psutil
import pytest

from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support import faulty
from tests.support.cluster import free_port, wait_for
from tests.support.data import customers, read_table, write_csv
from tests.support.tls import write_certificates

pytestmark = pytest.mark.system

WORKERS, MIDDLE = 7, 60
SPEC = {"label": "churn", "ignore": ["spend"], "shard_rows": 200, "params": {"n_estimators": 30}}
TABLE_ONLY = {"ignore": ["spend", "age", "income"]}  # without their missing and infinite values
OTHER_SPECS = [
    SPEC | {"learner": "forest", "params": {"n_estimators": 5, "max_depth": 6}},
    SPEC | TABLE_ONLY | {"learner": "linear", "params": {}},
    SPEC | TABLE_ONLY | {"learner": "linear", "params": {"solver": "sgd", "replicas": 9, "passes": 3}},
    SPEC | TABLE_ONLY | {"learner": "svm", "params": {"rank": 10}},
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("many") / "customers.csv", customers(2800))


@pytest.fixture
def cluster(processes, monkeypatch):
    processes.worker_module = "tests.support.faulty"
    monkeypatch.setenv("FAULTY_FOLDER", str(processes.folder))
    return processes


@pytest.fixture
def patient(monkeypatch):
    """So many workers take turns on the cores that one could pass for slow."""
    monkeypatch.setenv("SHARDFIT_LEASE_SECONDS", "12")


def expected(source, spec=SPEC):
    return train_locally(TrainingSpec(**spec), read_table(source))[0].to_bytes()


def count_answered_pushes(cluster, url):
    metrics = cluster.http.get(f"{url}/metrics").text
    return sum(map(float, re.findall(r'_count\{operation="pushpull_\w+",status="200"\} (\S+)', metrics)))


def find_parents(cluster):
    """Return the URLs of the workers that have combined for others."""
    urls = [worker["url"] for worker in cluster.http.get("/v1/cluster").json()["workers"]]
    return [url for url in urls if count_answered_pushes(cluster, url)]


def process_at(cluster, url):
    def ports_of(worker):
        return {one.laddr.port for one in psutil.Process(worker.pid).net_connections() if one.status == "LISTEN"}

    return next(worker for worker in cluster.workers if httpx.URL(url).port in ports_of(worker))


def test_workers_combine_over_tls_with_the_token_for_every_learner(cluster, source, tmp_path, patient):
    write_certificates(tmp_path)
    env = {"SSL_CERT_FILE": str(tmp_path / "authority.pem"), "SHARDFIT_TLS_CERT": str(tmp_path / "service.pem")}
    env |= {"SHARDFIT_TOKEN": "sesame", "SHARDFIT_THREADS": "2"}
    cluster.url, *cluster.datasplit_urls = (
        url.replace("http", "https") for url in (cluster.url, cluster.datasplit_url)
    )
    cluster.http.close()
    trusted = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
    cluster.http = httpx.Client(base_url=cluster.url, verify=trusted, headers={"Authorization": "Bearer sesame"})
    cluster.start(WORKERS, env)
    dataset = cluster.upload(source)
    job = cluster.submit(dataset, **SPEC)
    assert cluster.model_of(job) == expected(source)
    pushes = sum(share["pushes"] for share in cluster.job(job)["workers"])
    assert count_answered_pushes(cluster, cluster.url) < 0.5 * pushes  # two of every seven reach it
    for spec in OTHER_SPECS:
        assert cluster.model_of(cluster.submit(dataset, **spec)) == expected(source, spec)
    parent = find_parents(cluster)[0]
    assert parent.startswith("https:")
    refusal = cluster.http.post(
        f"{parent}/internal/jobs/{job}/parents/any/pushpull", headers={"Authorization": "Bearer other"}
    )
    assert refusal.status_code == 401


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_parent_that_dies_or_freezes_changes_no_byte(cluster, source, how, patient):
    (gate := cluster.folder / faulty.GATE).write_text(str(MIDDLE))
    cluster.start(WORKERS)
    job = cluster.submit(cluster.upload(source), **SPEC)
    wait_for((cluster.folder / f"{faulty.REACHED} {MIDDLE}").exists, "the middle")
    process_at(cluster, find_parents(cluster)[0]).send_signal(how)
    gate.unlink()
    assert cluster.model_of(job) == expected(source)
    assert sum(share["shards"] > 0 for share in cluster.job(job)["workers"]) <= WORKERS - 1


@pytest.mark.parametrize("way", ["refused", "silent", "wrong worker"])
def test_workers_that_cannot_reach_each_other_push_to_the_aggregator(cluster, source, way, patient):
    with socket.create_server(("127.0.0.1", 0)) as never_accepts:
        port = never_accepts.getsockname()[1] if way == "silent" else free_port()
        env = {"SHARDFIT_ADVERTISE": f"http://127.0.0.1:{port}"}
        cluster.start(4, env)
        own_port = port if way == "wrong worker" else free_port()
        cluster.workers.append(cluster._launch("worker", env, aggregator=cluster.url, port=own_port))
        cluster.await_workers()
        job = cluster.submit(cluster.upload(source), **SPEC)
        assert cluster.model_of(job) == expected(source)
    shares = cluster.job(job)["workers"]
    assert len(shares) == 5
    assert count_answered_pushes(cluster, cluster.url) >= sum(share["pushes"] for share in shares)
    assert not cluster.events(job, "worker_lost")
    if way == "wrong worker":  # each child finds out once, and not in every round
        metrics = cluster.http.get(f"http://127.0.0.1:{port}/metrics").text
        assert sum(map(float, re.findall(r'_count\{operation="pushpull_\w+",status="4\d\d"\} (\S+)', metrics))) < 10


def test_a_slow_worker_sheds_its_shards_and_wins_them_back(cluster, source):
    def notes():
        return [event["message"] for event in cluster.events(job, "note")]

    def shares():
        return sorted(share["shards"] for share in cluster.job(job)["workers"])

    spec = SPEC | {"params": {"n_estimators": 400}}
    cluster.start(2)
    paces = [cluster.folder / f"{faulty.PACE} {worker.pid}" for worker in cluster.workers]
    paces[0].write_text("2")
    paces[1].write_text("20")
    job = cluster.submit(cluster.upload(source), **spec)
    wait_for(lambda: any("sheds all its shards" in note for note in notes()) and shares() == [0, 14], "shedding")
    paces[1].write_text("2")
    wait_for(lambda: any("has recovered" in note for note in notes()) and shares()[0] >= 5, "recovery")
    for pace in paces:
        pace.write_text("0")
    assert cluster.model_of(job) == expected(source, spec)
    assert (len(cluster.events(job, "worker_joined")), cluster.events(job, "worker_lost")) == (2, [])
