"""One of three real datasplits is killed or frozen. A gate holds it at work, so that the fault lands there."""

import signal
import ssl

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import faulty, gated_datasplit
from tests.support.cluster import free_port, wait_for
from tests.support.commands import SHARDFIT, succeed
from tests.support.data import fit, payments, read_table, write_days
from tests.support.processes import kill
from tests.support.tls import write_certificates

SPEC = {"label": "y", "shard_rows": 400, "params": {"n_estimators": 3}}
LEAD, FOLLOWER = 0, 2  # positions among the live datasplits
FAULTS = [
    pytest.param(LEAD, signal.SIGKILL, id="lead-killed"),
    pytest.param(FOLLOWER, signal.SIGKILL, id="follower-killed", marks=pytest.mark.system),
    pytest.param(LEAD, signal.SIGSTOP, id="lead-frozen", marks=pytest.mark.system),
    pytest.param(FOLLOWER, signal.SIGSTOP, id="follower-frozen", marks=pytest.mark.system),
]


@pytest.fixture
def cluster(processes, monkeypatch):
    monkeypatch.setenv("FAULTY_FOLDER", str(processes.folder))
    processes.datasplit_module = "tests.support.gated_datasplit"
    processes.start(workers=0, datasplits=3)
    return processes


def expected_model(days):
    return fit(read_table(days), shard_rows=400, n_estimators=3)[0].to_bytes()


def hold(cluster, position, gate):
    """Return a live datasplit's process, which will stop at this gate, and the gate's file."""
    victim = cluster.datasplits[cluster.live_datasplits()[position]]
    (path := cluster.folder / f"{gate} {victim.pid}").touch()
    return victim, path


def await_hold(cluster):
    wait_for((cluster.folder / gated_datasplit.REACHED).exists, "the gate")


@pytest.mark.parametrize(("position", "fault"), FAULTS)
def test_a_loss_during_a_read_changes_no_byte(cluster, position, fault):
    days = write_days(cluster.data / "days")
    victim, gate = hold(cluster, position, gated_datasplit.PARSING)
    dataset = cluster.http.post("/v1/datasets", json={"sources": [str(days)]}).json()["id"]
    job = cluster.submit(dataset, **SPEC)
    await_hold(cluster)
    victim.send_signal(fault)
    cluster.add_workers(1)
    assert cluster.model_of(job) == expected_model(days)
    assert len(cluster.live_datasplits()) == 2
    if fault == signal.SIGSTOP:  # it wakes in the middle of a read that the others have finished
        gate.unlink()
        victim.send_signal(signal.SIGCONT)
        cluster.await_datasplits()
        kill(cluster.datasplits[cluster.live_datasplits()[LEAD]])
        assert cluster.model_of(cluster.submit(dataset, **SPEC)) == expected_model(days)


@pytest.mark.parametrize(("position", "fault"), FAULTS)
def test_a_loss_during_a_job_changes_no_byte(cluster, position, fault):
    days = write_days(cluster.data / "days")
    job = cluster.submit(cluster.register(days)["id"], **SPEC)
    victim, _ = hold(cluster, position, gated_datasplit.SERVING)
    cluster.add_workers(2)
    await_hold(cluster)
    victim.send_signal(fault)
    assert cluster.model_of(job) == expected_model(days)
    assert cluster.job(job)["notes"] == []  # no worker was left out
    assert sum("the datasplit at" in event["message"] for event in cluster.events(job, "note")) == 1


@pytest.mark.system
def test_a_read_goes_on_after_the_aggregator_restarts_without_the_lead(cluster):
    days = write_days(cluster.data / "days")
    lead, _ = hold(cluster, LEAD, gated_datasplit.PARSING)
    job = cluster.submit(cluster.http.post("/v1/datasets", json={"sources": [str(days)]}).json()["id"], **SPEC)
    await_hold(cluster)
    kill(cluster.aggregator)
    kill(lead)
    cluster.start_aggregator()
    cluster.add_workers(1)
    assert cluster.model_of(job) == expected_model(days)


@pytest.mark.system
def test_a_data_set_is_deleted_while_another_datasplit_reads_it(cluster):
    _, gate = hold(cluster, FOLLOWER, gated_datasplit.PARSING)
    dataset = cluster.http.post("/v1/datasets", json={"sources": [str(write_days(cluster.data / "days"))]}).json()["id"]
    await_hold(cluster)
    cluster.http.delete(f"/v1/datasets/{dataset}").raise_for_status()
    gate.unlink()
    assert [cluster.http.get(f"{url}/v1/datasets").json()["items"] for url in cluster.datasplit_urls] == [[]] * 3
    wait_for(lambda: not list(cluster.folder.glob("datasplit*/cache/*")), "empty caches")


@pytest.mark.system
@pytest.mark.parametrize(
    ("has_out", "fault"), [(True, signal.SIGKILL), (False, signal.SIGKILL), (True, signal.SIGSTOP)]
)
def test_a_scoring_job_outlasts_the_lead(cluster, tmp_path, has_out, fault):
    for day in range(3):
        pq.write_table(pa.table(payments(200_000, day)), cluster.data / f"{day}.parquet")
    model = fit(payments(20_000), "outcome", positive="fraud", n_estimators=2)[0]
    (tmp_path / "model.json").write_bytes(model.to_bytes())
    (gate := cluster.folder / faulty.GATE).write_text("1")
    cluster.worker_module = "tests.support.faulty"
    cluster.add_workers(1)
    out = cluster.results / "tonight"
    job = cluster.score(model=cluster.add_model(model), sources=[str(cluster.data)], out=str(out) if has_out else None)
    wait_for((cluster.folder / f"{faulty.REACHED} 1").exists, "the second part")
    cluster.datasplits[cluster.live_datasplits()[LEAD]].send_signal(fault)
    gate.unlink()
    ended = cluster.finish(job)
    assert (ended["state"], ended["rows"]) == ("succeeded", 600_000), ended["detail"]
    parts = [
        (out / name).read_text() if has_out else cluster.http.get(f"/v1/jobs/{job}/parts/{name}").text
        for name in ended["output"]["parts"]
    ]
    joined = parts[0] + "".join(part.partition("\n")[2] for part in parts[1:])
    is_equal = joined == succeed("predict", tmp_path / "model.json", cluster.data)  # too long to show a difference
    assert is_equal


@pytest.mark.system
def test_datasplits_call_each_other_over_tls_with_the_token(processes, tmp_path):
    write_certificates(tmp_path)
    env = {"SSL_CERT_FILE": str(tmp_path / "authority.pem"), "SHARDFIT_TOKEN": "sesame"}
    port, *ports = (free_port() for _ in range(3))
    url = f"https://127.0.0.1:{port}"
    processes.datasplit_urls = [f"https://127.0.0.1:{one}" for one in ports]
    env["SHARDFIT_DATASPLIT"] = ",".join(processes.datasplit_urls)
    for command in (
        *(["datasplit", "--port", one, "--state", tmp_path / str(one), "--allow", processes.data] for one in ports),
        ["aggregator", "--port", port, "--state", tmp_path / "aggregator"],
        ["worker", "--aggregator", url],
    ):
        processes.spawn([*SHARDFIT, *command, "--tls-cert", tmp_path / "service.pem"], env)
    processes.http.close()
    trusted = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
    processes.http = httpx.Client(base_url=url, verify=trusted, headers={"Authorization": "Bearer sesame"}, timeout=120)
    wait_for(lambda: len(processes.live_datasplits()) == 2, "the datasplits")
    days = write_days(processes.data / "days", files=6)
    assert processes.model_of(processes.submit(processes.register(days)["id"], **SPEC)) == expected_model(days)
    refused = processes.http.get(f"{processes.datasplit_urls[1]}/internal/records", headers={"Authorization": ""})
    assert refused.status_code == 401
