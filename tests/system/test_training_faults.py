"""Real processes die in mid-training. A gate holds the workers at a step, so that each fault lands there."""

import functools
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support import faulty as faulty
from tests.support.cluster import free_port, wait_for
from tests.support.commands import SHARDFIT
from tests.support.data import customers, read_table, write_csv
from tests.support.processes import kill

SHARDS, TREES, MIDDLE = 9, 60, 120
SINGLE_MIDDLE = 20  # a single job takes about one step for each tree
SPEC = {"label": "churn", "ignore": ["spend"], "shard_rows": 500, "params": {"n_estimators": TREES}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("faults") / "customers.csv", customers(500 * SHARDS))


@pytest.fixture(scope="module")
def expected(source):
    return train_locally(TrainingSpec(**SPEC), read_table(source))[0].to_bytes()


@pytest.fixture
def cluster(processes, monkeypatch):
    processes.worker_module = "tests.support.faulty"
    processes.gate = processes.folder / faulty.GATE
    monkeypatch.setenv("FAULTY_FOLDER", str(processes.folder))
    monkeypatch.setenv("SHARDFIT_CHECKPOINT_SECONDS", "0")
    return processes


@pytest.fixture
def halfway(cluster, source):
    """Starts a job, and holds it in the middle."""

    def start(workers):
        cluster.gate.write_text(str(MIDDLE))
        cluster.start(workers)
        job = cluster.submit(cluster.upload(source), **SPEC)
        await_gate(cluster, MIDDLE)
        return job

    return start


def await_gate(cluster, step):
    wait_for((cluster.folder / f"{faulty.REACHED} {step}").exists, f"step {step}")


def finish(cluster, job):
    """The model, and the shares of the workers that hold shards at the end."""
    cluster.gate.unlink()
    model = cluster.model_of(job)
    assert [event["iteration"] for event in cluster.events(job, "iteration")] == list(range(1, TREES + 1))
    return model, [share for share in cluster.job(job)["workers"] if share["shards"]]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.system
def test_survivors_take_over_without_redoing_their_own_shards(cluster, halfway, expected, how):
    job = halfway(workers=3)
    cluster.workers[0].send_signal(how)
    (loss,) = wait_for(lambda: cluster.events(job, "worker_lost"), "the loss")
    assert (loss["step"], loss["message"].endswith("left")) == (MIDDLE, how == signal.SIGTERM)
    model, shares = finish(cluster, job)
    assert model == expected
    assert sorted((share["shards"], share["built"], share["rewound"]) for share in shares) == [(4, 4, 0), (5, 5, 0)]


@pytest.mark.system
def test_with_all_workers_killed_a_job_waits_and_says_why(cluster, halfway, expected):
    job = halfway(workers=3)
    for worker in cluster.workers:
        kill(worker)
    wait_for(lambda: cluster.job(job)["detail"] == "waiting for a worker", "the reason")
    assert [event["step"] for event in cluster.events(job, "worker_lost")] == [MIDDLE] * 3
    cluster.add_workers(1)
    assert finish(cluster, job)[0] == expected


@pytest.mark.system
def test_a_frozen_worker_loses_its_leases_and_comes_back_harmlessly(cluster, halfway, expected):
    job = halfway(workers=2)
    cluster.workers[0].send_signal(signal.SIGSTOP)
    (loss,) = wait_for(lambda: cluster.events(job, "worker_lost"), "the loss")
    cluster.gate.write_text(str(MIDDLE + 60))
    await_gate(cluster, MIDDLE + 60)
    cluster.workers[0].send_signal(signal.SIGCONT)  # it now pushes for a step long past
    cluster.await_workers()
    model, shares = finish(cluster, job)
    assert (model, loss["step"], len(shares)) == (expected, MIDDLE, 2)


@pytest.mark.system
def test_growing_from_one_worker_to_three(cluster, halfway, expected):
    job = halfway(workers=1)
    cluster.add_workers(2)
    for step in range(MIDDLE, 6 * TREES, 3):  # slowly, since this job is over before a worker has loaded its kernels
        cluster.gate.write_text(str(step))
        cluster.http.get(f"/v1/jobs/{job}?wait=0.3")
        if len(cluster.events(job, "worker_joined")) == 3:
            break
    model, shares = finish(cluster, job)
    assert (model, [share["shards"] for share in shares]) == (expected, [3, 3, 3])
    assert [event["step"] > MIDDLE for event in cluster.events(job, "worker_joined")] == [False, True, True]


@pytest.mark.system
def test_the_aggregator_resumes_behind_its_workers_who_keep_their_bins(cluster, halfway, expected, monkeypatch):
    job = halfway(workers=2)
    monkeypatch.setenv("SHARDFIT_CHECKPOINT_SECONDS", "1000")
    for restarts, step in ((1, MIDDLE + 60), (2, MIDDLE + 120)):
        kill(cluster.aggregator)
        cluster.start_aggregator()
        cluster.gate.write_text(str(step))
        await_gate(cluster, step)
        assert len(cluster.events(job, "resumed")) == restarts
    model, shares = finish(cluster, job)
    assert model == expected
    assert all(0 < event["step"] <= MIDDLE for event in cluster.events(job, "resumed"))
    assert all(share["built"] == share["shards"] <= share["rewound"] for share in shares)
    assert not cluster.events(job, "worker_lost")


@pytest.mark.parametrize("victim", ["worker", "aggregator"])
@pytest.mark.system
def test_a_single_job_goes_on_from_its_checkpoint(cluster, source, expected, victim):
    cluster.start(workers=1)
    job = cluster.submit(cluster.upload(source), "single", **SPEC)
    for step in range(SINGLE_MIDDLE, SINGLE_MIDDLE + 12, 3):  # each pause makes a progress report due
        cluster.gate.write_text(str(step))
        await_gate(cluster, step)
        cluster.http.get(f"/v1/jobs/{job}?wait=0.5")
    assert 0 < cluster.job(job)["progress"] < 1
    if victim == "worker":
        kill(cluster.workers[0])
        wait_for(lambda: cluster.job(job)["detail"] == "waiting for a worker", "the reason")
        for reached in cluster.folder.glob(f"{faulty.REACHED} *"):
            reached.unlink()
        cluster.gate.write_text("0")  # which stops the next worker wherever it begins
        cluster.add_workers(1)
        (reached,) = wait_for(lambda: [*cluster.folder.glob(f"{faulty.REACHED} *")], "the next worker")
        assert int(reached.name.split()[-1]) >= SINGLE_MIDDLE
    else:
        kill(cluster.aggregator)
        cluster.start_aggregator()
        (resumed,) = wait_for(lambda: cluster.events(job, "resumed"), "the job")
        assert resumed["step"] >= SINGLE_MIDDLE
    model, shares = finish(cluster, job)
    assert (model, len(shares), cluster.job(job)["placement"]) == (expected, 1, "single")


@pytest.mark.system
def test_small_jobs_run_side_by_side_one_to_a_worker(cluster, source, expected):
    cluster.gate.write_text(str(SINGLE_MIDDLE))
    cluster.start(workers=3)
    dataset = cluster.upload(source)
    jobs = [cluster.submit(dataset, "auto", **SPEC) for _ in range(4)]
    hosts = [wait_for(lambda job=job: cluster.job(job)["workers"], "a host") for job in jobs[:3]]
    assert len({share["worker"] for (share,) in hosts}) == 3
    assert cluster.job(jobs[3])["state"] == "queued"
    cluster.gate.unlink()
    assert [cluster.model_of(job) for job in jobs] == [expected] * 4


@pytest.mark.system
def test_datasplit_is_killed_while_a_survivor_needs_it(cluster, halfway, expected):
    job = halfway(workers=2)
    kill(cluster.datasplit)
    kill(cluster.workers[0])
    cluster.gate.write_text("9999")
    wait_for(lambda: "datasplit is away" in (cluster.job(job)["detail"] or ""), "the reason")
    assert len(cluster.events(job, "iteration")) <= MIDDLE // 6
    cluster.start_datasplit()
    assert finish(cluster, job)[0] == expected


@pytest.mark.system
def test_workers_outlast_an_aggregator_with_the_wrong_token_and_follow_datasplit(cluster, halfway, expected):
    job = halfway(workers=2)
    kill(cluster.aggregator)
    cluster.start_aggregator({"SHARDFIT_TOKEN": "mistyped"})
    cluster.gate.write_text(str(MIDDLE + 60))
    metrics = functools.partial(cluster.http.get, "/metrics", headers={"Authorization": "Bearer mistyped"})
    wait_for(lambda: re.search(r'_count.*status="401"} \d\d', metrics().text), "refused calls")
    for process in (cluster.aggregator, cluster.datasplit, cluster.workers[0]):
        kill(process)
    cluster.datasplit_urls = [f"http://127.0.0.1:{free_port()}"]
    cluster.start_datasplit()
    cluster.start_aggregator()
    wait_for(lambda: cluster.events(job, "worker_lost"), "the loss")
    assert finish(cluster, job)[0] == expected


@pytest.mark.system
def test_a_worker_that_cannot_reach_datasplit_is_left_out(cluster, halfway, expected):
    job = halfway(workers=2)
    barred = cluster.http.get("/v1/cluster").json()["workers"][0]["id"]
    failure = {"worker": barred, "epoch": 1, "detail": "no answer", "from_datasplit": True}
    cluster.http.post(f"/internal/jobs/{job}/failure", json=failure).raise_for_status()
    model, shares = finish(cluster, job)
    assert (model, [share["shards"] for share in shares]) == (expected, [SHARDS])
    assert cluster.job(job)["notes"] == [f"{barred} cannot reach datasplit: no answer"]


@pytest.mark.system
def test_the_train_command_follows_its_job_through_a_restart(cluster, source, expected, tmp_path):
    cluster.gate.write_text(str(MIDDLE))
    cluster.start(workers=1)
    flags = ["--label=churn", "--ignore=spend", f"--param=n_estimators={TREES}", f"--out={tmp_path / 'model'}"]
    command = cluster.start_command("train", source, "--url", cluster.url, "--placement=spread", *flags)
    wait_for(lambda: any(job["progress"] for job in cluster.http.get("/v1/jobs").json()["items"]), "training")
    kill(cluster.aggregator)
    cluster.start_aggregator()
    cluster.gate.unlink()
    assert command.wait(200) == 0
    assert (tmp_path / "model").read_bytes() == expected


@pytest.mark.system
def test_a_job_that_raises_or_kills_its_workers_fails_alone(cluster, source, expected):
    cluster.start(workers=1)
    dataset = cluster.upload(source)
    raising = cluster.submit(dataset, **SPEC | {"params": {"seed": faulty.RAISES}})
    assert "ZeroDivisionError('on purpose')" in cluster.finish(raising)["detail"]
    innocent = cluster.submit(dataset, **SPEC)
    killer = cluster.submit(dataset, **SPEC | {"params": {"seed": faulty.KILLS}})

    def replace_the_dead():
        if cluster.workers[-1].poll() is not None:
            cluster.start_worker()
        return all(cluster.job(job)["state"] not in ("queued", "running") for job in (innocent, killer))

    wait_for(replace_the_dead, "both jobs", 300)
    assert "workers in a row died" in cluster.job(killer)["detail"]
    assert cluster.model_of(innocent) == expected


@pytest.mark.system
def test_jobs_queue_for_memory_and_one_key_makes_one_job(cluster, halfway, monkeypatch):
    monkeypatch.setenv("SHARDFIT_MEMORY_BYTES", "300000")
    first = halfway(workers=1)
    request, headers = cluster.job(first)["request"], {"Idempotency-Key": "nightly"}
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda _: cluster.http.post("/v1/jobs", json=request, headers=headers), range(4))
    (second,) = {reply.json()["id"] for reply in replies}
    assert cluster.http.post("/v1/jobs", json=request | {"ignore": []}, headers=headers).status_code == 409
    wait_for(lambda: "of the workers' memory" in (cluster.job(second)["detail"] or ""), "the reason")
    queued = [second, *(cluster.submit(**request | {"params": {"n_estimators": 1}}) for _ in range(5))]
    kill(cluster.aggregator)
    cluster.start_aggregator()
    wait_for(lambda: cluster.http.post(f"/v1/jobs/{first}/cancel"), "the aggregator")
    cluster.gate.unlink()
    assert [cluster.finish(job)["state"] for job in queued] == ["succeeded"] * 6
    assert sorted(queued, key=lambda job: cluster.events(job, "state")[1]["time"]) == queued


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="fills the disk by a limit on a running process")
@pytest.mark.system
def test_a_full_disk_is_a_clear_error_that_damages_nothing(cluster, halfway, source, expected):
    job = halfway(workers=1)
    for process in (cluster.aggregator, cluster.datasplit):
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (1000, psutil.RLIM_INFINITY))
    assert cluster.finish(job)["detail"] == "the server's disk is full"
    for refusal in (
        cluster.http.post("/v1/uploads", content=source.read_bytes()[:5000]),
        cluster.http.post("/v1/jobs", json=cluster.job(job)["request"]),
        cluster.http.put("/v1/stores/s", json={"type": "dist_sync"}),
    ):
        assert (refusal.status_code, refusal.json()["detail"]) == (507, "the server's disk is full")
    assert cluster.events(job, "state")[-1]["message"] == "failed: the server's disk is full"
    kill(cluster.aggregator)
    cluster.start_aggregator()
    wait_for(lambda: cluster.events(job, "resumed"), "the job")
    assert finish(cluster, job)[0] == expected


@pytest.mark.system
def test_up_restarts_its_children_and_logs_are_json_with_job_ids(tmp_path, processes, source, expected):
    command = [*SHARDFIT, "up", "--workers=1", f"--port={processes.http.base_url.port}", f"--state={tmp_path}/up"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            launcher.stdout.readline()
            job = processes.submit(processes.upload(source), **SPEC)
            wait_for(lambda: processes.events(job, "worker_joined"), "the job")
            for child in psutil.Process(launcher.pid).children():
                child.kill()
            assert processes.model_of(job) == expected
        finally:
            launcher.terminate()
        told = launcher.communicate()[1].splitlines()
    assert sum("is starting again" in line for line in told) == 3
    assert [(line["job"], line["event"]) for line in map(json.loads, told[4:])] == [(job, "worker_lost")]
