"""A worker behind a proxy that refuses some of its calls for good."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support.commands import run
from tests.support.data import customers, write_csv

SPEC = {"label": "churn", "shard_rows": 100, "params": {"n_estimators": 2}}


@contextmanager
def proxy_to(url, status, refused):
    """Yield the URL of a proxy that answers with this status to any path that holds `refused`."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(ConnectionError, httpx.TransportError):  # the services are stopping
                if refused in self.path:
                    return self.send_error(status)
                answer = http.request(self.command, self.path, content=body, headers=dict(self.headers))
                self.send_response(answer.status_code)
                self.send_header("Content-Type", answer.headers.get("content-type", ""))
                self.end_headers()
                self.wfile.write(answer.content)

        do_GET = do_POST = do_DELETE = forward

        def log_message(self, *arguments):
            pass

    with (
        httpx.Client(base_url=url, timeout=60, trust_env=False) as http,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("status", [401, 413])
def test_a_job_goes_on_without_the_worker_or_fails_with_the_cause(own_cluster, tmp_path, status):
    cluster = own_cluster
    cluster.start(workers=0)
    dataset = cluster.upload(write_csv(tmp_path / "rows.csv", customers(400)))
    with proxy_to(cluster.url, status, "/pushpull") as proxy:
        cluster.workers.append(cluster._launch("worker", None, aggregator=proxy))
        cluster.await_workers()
        alone = cluster.finish(cluster.submit(dataset, **SPEC))
        assert alone["state"] == "failed"
        assert f"pushpull answered {status}" in alone["detail"]
        cluster.add_workers(1)
        helped = cluster.finish(cluster.submit(dataset, **SPEC))
    assert helped["state"] == "succeeded"
    assert [f"answered {status}" in note for note in helped["notes"] if "was refused" in note] == [True]


def test_a_worker_whose_heartbeats_are_refused_stops_and_says_why():
    with proxy_to("http://127.0.0.1", 401, "/") as proxy:
        result = run("worker", "--aggregator", proxy, own_process=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: {proxy}/internal/heartbeats answered 401 Unauthorized")
