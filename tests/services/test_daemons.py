"""Streams' TCP ports, as netcat and other clients of Vowpal Wabbit's daemon use them."""

import json
import re
import socket
from contextlib import ExitStack, suppress

import pytest

import shardfit
from shardfit_aggregator.streams import daemon_clients, daemons
from tests.support.cluster import free_port, wait_for
from tests.support.commands import fail, run, succeed
from tests.support.daemons import ask, connect, is_free, netcat, read_to_end
from tests.unit.learners.linear.oracle import batch_of, open_host, random_lines


@pytest.fixture
def name(request):
    return re.sub(r"\W", "", request.node.name)[-50:].lstrip("_")


@pytest.fixture
def sender(shared_cluster, name):
    with shardfit.Sender(name, url=shared_cluster.url) as sender:
        yield sender
    shared_cluster.http.delete(f"/v1/streams/{name}")


def write_without_reading(connection):
    """Send lines with long answers until the aggregator takes no more for a while."""
    connection.settimeout(0.3)
    with suppress(TimeoutError):
        while True:
            connection.sendall((b"'" + b"t" * 50_000 + b" | a\n") * 10)


def test_netcat_gets_every_answer_and_the_stream_learns_its_lines(sender, shared_cluster, name):
    lines = random_lines(6000, 0)
    expected = open_host().answer(batch_of(lines)).as_lines()
    assert netcat(sender.start_daemon(0).port, "\n".join(lines).encode()).decode() == expected
    assert shared_cluster.http.get(f"/v1/streams/{name}").json()["examples"] == 6000


def test_each_line_is_answered_at_once_and_shares_the_stream_with_other_senders(sender):
    with connect(sender.start_daemon(0).port) as client:
        assert ask(client, b"1 | a") == b"0\n"
        sender.send(["0 | a b:2"])
        assert ask(client, b"1 | a:") == b"error: line 2: 'a:' has nothing after its colon\n"
        assert ask(client, b"1 2 'third| a") == b"0.339590 third\n"
        changed = sender.start_daemon(0, learn=False)
        assert (changed.port, changed.clients) == (client.getpeername()[1], 1)
        assert [ask(client, b"0 | a b") for _ in range(2)] == [b"0.642637\n"] * 2


def test_stalled_clients_hold_up_nobody_and_stopping_learns_no_half_line(sender):
    port = sender.start_daemon(0).port
    with connect(port) as unfinished, connect(port) as deaf:
        unfinished.sendall(b"1 | a b:2")
        write_without_reading(deaf)
        assert netcat(port, b"1 | a\n") == b"0\n"
        assert sender.describe_daemon().clients == 2
        sender.stop_daemon()
        assert read_to_end(unfinished) == b""
        sender.start_daemon(port)
        wait_for(lambda: sender.describe_daemon().clients == 0, "their tasks to end")
    assert netcat(port, b"| a b:2\n") == b"0.506931\n"


def test_a_web_page_cannot_make_a_browser_train_the_stream(sender):
    port = sender.start_daemon(0).port
    with connect(port) as browser:
        browser.sendall(b"POST / HTTP/1.1\r\nContent-Type: text/plain\r\nContent-Length: 6\r\n\r\n1 | a\n")
        assert read_to_end(browser) == b""
    assert netcat(port, b"| a\n") == b"0\n"


def test_rest_turns_it_on_and_off_and_the_stream_looks_as_before_to_earlier_clients(sender, shared_cluster, name):
    http, path = shared_cluster.http, f"/v1/daemons/{name}"
    before = http.get(f"/v1/streams/{name}").json()
    assert (http.get(path).status_code, http.delete(path).status_code) == (404, 404)
    first = http.put(path, json={"port": 0}).json()
    assert first | {"port": 0} == {
        "stream": name,
        "host": "127.0.0.1",
        "port": 0,
        "learn": True,
        "clients": 0,
        "error": None,
    }
    assert http.get(path).json() == http.put(path, json={"port": first["port"]}).json() == first
    assert first in http.get("/v1/daemons").json()["items"]
    assert http.get(f"/v1/streams/{name}").json() == before

    moved = http.put(path, json={"port": free_port()}).json()["port"]
    assert is_free(first["port"])
    with connect(moved) as client:
        assert ask(client, b"| a") == b"0\n"
        assert http.delete(f"/v1/streams/{name}").status_code == 204
        assert read_to_end(client) == b""
    assert (is_free(moved), http.get(path).status_code) == (True, 404)


def test_what_cannot_be_opened_is_refused_with_its_cause(sender, shared_cluster, name, monkeypatch):
    http = shared_cluster.http
    port = sender.start_daemon(0).port
    with socket.create_server(("127.0.0.1", 0)) as other_program:
        taken = other_program.getsockname()[1]
        with pytest.raises(shardfit.ConflictError, match=f"cannot listen on 127.0.0.1 port {taken}: .* in use"):
            sender.start_daemon(taken)
    assert (sender.describe_daemon().port, netcat(port, b"| a")) == (port, b"0\n")

    http.put(f"/v1/streams/{name}2", json={})
    http.put(f"/v1/streams/{name}3", json={"columns": {"age": "numeric"}})
    for suffix, settings, status, cause in [
        (2, {"port": port}, 409, f"port {port} belongs to the daemon of stream '{name}'"),
        (2, {"port": 80}, 422, "port=80: use 1024 or above"),
        (2, {"host": "127.0.0.2"}, 422, "unknown setting 'host'"),
        (3, {"port": 0}, 422, "the stream has columns"),
        (4, {"port": 0}, 404, "no such stream"),
    ]:
        refused = http.put(f"/v1/daemons/{name}{suffix}", json=settings)
        assert (refused.status_code, cause in refused.json()["detail"]) == (status, True), refused.text
    monkeypatch.setattr(daemons, "MAX_DAEMONS", 1)
    assert http.put(f"/v1/daemons/{name}2", json={"port": 0}).status_code == 413


def test_the_command_line_starts_lists_and_stops_it(shared_cluster, name):
    url = f"--url={shared_cluster.url}"
    assert "no such stream" in fail("daemon", "--name", name, "--port=0", "--predict-only", url)
    started = run("daemon", "--name", name, "--port=0", "--classes=3", "--json", url)
    assert started.stderr.startswith("Created the stream")
    port = json.loads(started.stdout)["port"]
    assert netcat(port, b"3 | a\n'why| a\n") == b"1\n3 why\n"
    changed = succeed("daemon", "--name", name, f"--port={port}", "--predict-only", url)
    assert f"only predicts on the aggregator's 127.0.0.1 port {port}" in changed
    assert re.search(rf"{name} +127.0.0.1 +{port} +only predicted", succeed("list", "daemons", url))
    assert f"port {port} belongs" in fail("daemon", "--name", f"{name}2", f"--port={port}", url)
    assert shared_cluster.http.get(f"/v1/streams/{name}2").status_code == 404
    port = free_port()  # a setting that is left out stays as it is
    assert "only predicts" in succeed("daemon", "--name", name, f"--port={port}", url)
    assert f"learns on the aggregator's 127.0.0.1 port {port}" in succeed("daemon", "--name", name, "--learn", url)
    succeed("delete", f"daemon/{name}", url)
    assert (is_free(port), shared_cluster.http.get(f"/v1/streams/{name}").json()["examples"]) == (True, 2)


@pytest.mark.system
@pytest.mark.parametrize(("stall_seconds", "gives_way"), [("3600", False), ("0.2", True)])
def test_at_the_limit_only_stalled_clients_give_their_places(own_cluster, monkeypatch, stall_seconds, gives_way):
    monkeypatch.setattr(daemon_clients, "MAX_CLIENTS", 2)
    own_cluster.start(workers=1, env={"SHARDFIT_STALL_SECONDS": stall_seconds})
    with shardfit.Sender("live", url=own_cluster.url) as sender, ExitStack() as stack:
        port = sender.start_daemon(0).port
        unfinished, deaf = (stack.enter_context(connect(port)) for _ in range(2))
        unfinished.sendall(b"1 | a")
        write_without_reading(deaf)
        if not gives_way:
            assert b"at most 2 clients" in read_to_end(stack.enter_context(connect(port)))
            assert ask(unfinished, b" b") == b"0\n"
            return

        def is_served():
            with suppress(ConnectionError):
                return ask(stack.enter_context(connect(port)), b"| a") == b"0\n"

        def is_deaf_disconnected():
            is_served()
            return deaf.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

        wait_for(is_served, "a place")
        assert read_to_end(unfinished) == b""
        wait_for(is_deaf_disconnected, "the place of the client that never reads")
