"""pushpull beside a bare FastAPI echo of the same bytes, which runs this module as its server."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import httpx
import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response

import shardfit
from benchmarks.harness import Figures, Options, medians, print_markdown
from shardfit.transport.connection import map_transport_errors
from shardfit.transport.retry import retry
from shardfit_cli.launchers.local import LocalCluster, temporary_cluster
from shardfit_service.addresses import http_url, listen

Call = Callable[[], object]

# Bytes a call, clients, and calls by each.
CASES = {"1 kB": (1 << 10, 1, 1000), "64 MB": (64 << 20, 1, 4), "1 kB, 64 clients": (1 << 10, 64, 30)}


def run(options: Options) -> None:
    rows = []
    with temporary_cluster(0, []) as cluster, echo_server() as echo_url:
        for case, (size, clients, calls) in CASES.items():
            values = np.ones(size // 4, np.float32)
            callers = {
                "echo": [_echoing(echo_url, values.tobytes()) for _ in range(clients)],
                "fast": [_pushing(cluster, values, rank, clients, durable=False) for rank in range(clients)],
                "durable": [_pushing(cluster, values, rank, clients, durable=True) for rank in range(clients)],
            }
            results = medians({name: partial(_time, each, calls) for name, each in callers.items()}, options.repeats)
            echo = results.pop("echo")["ms"]
            rows.append(
                [case, f"{echo:.2f}", *(f"{one['ms']:.2f} ({one['ms'] / echo:.2f} x)" for one in results.values())]
            )
    print_markdown(["", "Bare echo, ms a call", "pushpull", "Durable pushpull"], rows)


def _echoing(url: str, content: bytes) -> Call:
    return partial(httpx.Client(trust_env=False, verify=False, timeout=60).post, url, content=content)


def _pushing(cluster: LocalCluster, values: np.ndarray, rank: int, parts: int, durable: bool) -> Call:
    settings = {"url": cluster.url, "token": cluster.token, "rank": rank, "parts": parts, "durable": durable}
    store = shardfit.Store("dist_sync", name=f"{values.size}-{parts}-{durable}", **settings)
    store.init({"w": values})
    return partial(store.pushpull, {"w": values}, out={"w": values.copy()})


def _time(callers: list[Call], calls: int) -> Figures:
    def repeat(call: Call, times: int) -> None:
        for _ in range(times):
            call()

    with ThreadPoolExecutor(len(callers)) as pool:
        list(pool.map(partial(repeat, times=1), callers))
        started = time.perf_counter()
        list(pool.map(partial(repeat, times=calls), callers))
        return {"ms": 1000 * (time.perf_counter() - started) / (calls * len(callers))}


@contextmanager
def echo_server() -> Iterator[str]:
    with listen("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    url = http_url("127.0.0.1", port)
    with subprocess.Popen([sys.executable, "-m", __name__, str(port)]) as server:
        try:
            retry(map_transport_errors(url)(_echoing(url, b"")), timeout=60)
            yield url
        finally:
            server.kill()


async def _echo(request: Request) -> Response:
    return Response(await request.body())


if __name__ == "__main__":
    (app := FastAPI()).post("/")(_echo)
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", timeout_keep_alive=75)
