"""Streams while their processes die, freeze and restart."""

import signal
import socket

import httpx
import psutil
import pytest

import shardfit
from tests.support.cluster import wait_for
from tests.unit.learners.linear.oracle import batch_of, open_host, random_lines

pytestmark = pytest.mark.system

SETTINGS = {"interactions": "ab", "bits": 10, "l2": 1e-4}


def host_of(processes):
    worker = processes.http.get("/v1/streams/live").json()["worker"]
    (url,) = [one["url"] for one in processes.http.get("/v1/cluster").json()["workers"] if one["id"] == worker]
    for process in (one for one in processes.workers if one.poll() is None):
        if any(one.laddr.port == httpx.URL(url).port for one in psutil.Process(process.pid).net_connections()):
            return process, url
    raise AssertionError("no process hosts it")


def test_no_fault_changes_a_prediction(processes):
    env = {"SHARDFIT_LEASE_SECONDS": "2", "SHARDFIT_STREAM_LOG_BYTES": "2000000"}
    processes.start(workers=2, env=env)
    # Long lines make batches that are worth reading ahead.
    lines, predictions, frozen = [line + " " * 5000 for line in random_lines(6000, 0)], [], []

    def kill_host():
        host_of(processes)[0].kill()

    def freeze_host():
        processes.add_workers(1, env)
        frozen.extend(host_of(processes))
        frozen[0].send_signal(signal.SIGSTOP)

    def thaw_it():
        frozen[0].send_signal(signal.SIGCONT)
        wait_for(lambda: "shardfit_worker_streams 0.0" in httpx.get(f"{frozen[1]}/metrics").text, "it to be fenced")

    def restart_aggregator():
        processes.aggregator.kill()
        processes.aggregator.wait()
        processes.start_aggregator(env)

    def kill_every_worker():
        for worker in processes.workers:
            worker.kill()
            worker.wait()
        processes.add_workers(1, env)

    faults = {700: kill_host, 1700: freeze_host, 2700: thaw_it, 3700: restart_aggregator, 4700: kill_every_worker}

    def examples():
        for number, line in enumerate(lines):
            faults.pop(number, lambda: None)()  # while the window's batches are in flight
            yield line

    with shardfit.Sender("live", url=processes.url, params=SETTINGS, window=200, batch=20) as sender:
        predictions += (answer.prediction for answer in sender.answers(examples()))
    assert predictions == open_host(**SETTINGS).answer(batch_of(lines)).predictions
    assert processes.http.get("/v1/streams/live").json()["examples"] == len(lines)
    assert len([*(processes.folder / "aggregator/streams").iterdir()]) == 2
    assert sum(path.stat().st_size for path in (processes.folder / "aggregator").rglob("*.batches")) < 2_500_000


def test_clients_that_stall_expire_and_block_nobody(processes):
    processes.start(workers=1, env={"SHARDFIT_STALL_SECONDS": "3"})
    processes.http.put("/v1/streams/live", json={})
    head = "POST {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n1 | a\n"
    beginnings = [
        "",
        "POST /v1/str",
        head.format("/v1/streams/live/examples?sender=s&sequence=0"),
        head.format("/v1/uploads"),
    ]
    stalled = [socket.create_connection(("127.0.0.1", httpx.URL(processes.url).port), 60) for _ in beginnings]
    for connection, beginning in zip(stalled, beginnings, strict=True):
        connection.sendall(beginning.encode())
    assert processes.http.post("/v1/streams/live/examples?sender=s&sequence=0", content="0 | b").is_success
    for connection, status in zip(stalled, [b"", b"", b"408", b"408"], strict=True):
        with connection, connection.makefile("rb") as answer:
            assert answer.read()[9:12] == status
    assert processes.http.get("/v1/streams/live").json()["examples"] == 1
