"""Streams' TCP ports while processes die and restart, and after a backup is restored."""

import socket

import pytest

import shardfit
from tests.support.cluster import Cluster
from tests.support.commands import succeed
from tests.support.daemons import ask, connect, is_free, netcat, read_to_end
from tests.unit.learners.linear.oracle import batch_of, open_host, random_lines

pytestmark = pytest.mark.system


def test_no_fault_changes_an_answer(processes):
    processes.start(workers=1)
    lines = random_lines(300, 0)
    first, second, third = ("\n".join(lines[start : start + 100]).encode() + b"\n" for start in (0, 100, 200))
    with shardfit.Sender("live", url=processes.url) as sender:
        port = sender.start_daemon(0).port
    with connect(port) as client:
        answers = b"".join(ask(client, line) for line in first.splitlines())
        processes.workers[0].kill()
        processes.workers[0].wait()
        client.sendall(second)
        client.shutdown(socket.SHUT_WR)
        processes.add_workers(1)
        answers += read_to_end(client)
    processes.aggregator.kill()
    processes.aggregator.wait()
    processes.start_aggregator()
    processes.await_workers()
    answers += netcat(port, third)
    assert answers.decode() == open_host().answer(batch_of(lines)).as_lines()
    assert processes.http.get("/v1/streams/live").json()["examples"] == 300


def restart_aggregator(cluster, env=None):
    cluster.aggregator.terminate()
    cluster.aggregator.wait()
    cluster.start_aggregator(env)


def test_only_the_operator_chooses_the_address_and_a_stopped_daemon_stays_stopped(own_cluster):
    own_cluster.start(workers=1)
    http = own_cluster.http
    http.put("/v1/streams/live", json={})
    port = http.put("/v1/daemons/live", json={"port": 0}).json()["port"]
    with connect(port) as client:
        assert ask(client, b"1 | a") == b"0\n"
        restart_aggregator(own_cluster, {"SHARDFIT_DAEMON_HOST": "127.0.0.2"})
        assert read_to_end(client) == b""
    assert (http.get("/v1/daemons/live").json()["host"], is_free(port)) == ("127.0.0.2", True)
    assert netcat(port, b"| a b:2\n", "127.0.0.2") == b"0.506931\n"
    http.delete("/v1/daemons/live")
    restart_aggregator(own_cluster)
    assert (http.get("/v1/daemons").json()["items"], is_free(port)) == ([], True)


def test_a_restored_cluster_starts_although_its_port_is_taken(own_cluster, tmp_path):
    own_cluster.start(workers=1)
    with shardfit.Sender("live", url=own_cluster.url) as sender, Cluster(tmp_path / "restored") as restored:
        port = sender.start_daemon(0).port
        netcat(port, b"1 | a\n")
        succeed("backup", "--out", tmp_path / "backup.zip", "--url", own_cluster.url)
        succeed("restore", tmp_path / "backup.zip", "--state", restored.folder)
        restored.start(workers=1)
        assert f"cannot listen on 127.0.0.1 port {port}" in succeed("list", "daemons", "--url", restored.url)
        sender.delete()
        assert restored.http.put("/v1/daemons/live", json={"port": port}).json()["error"] is None
        assert netcat(port, b"| a b:2\n") == b"0.506931\n"
