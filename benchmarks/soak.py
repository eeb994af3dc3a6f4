"""Half an hour of mixed jobs, uploads, invalid requests and killed workers, while an application predicts."""

import multiprocessing
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import httpx
import numpy as np
import psutil

from benchmarks.harness import Options, anonymous_megabytes, find_services, print_markdown
from benchmarks.sources import NAMES, generate, write
from shardfit.client.rest import ClusterClient
from shardfit.errors import ShardfitError
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import JobRequest, ScoringRequest
from shardfit.messages.models import PredictReply, PredictRequest
from shardfit.transport.keepalive import KeepAliveClient
from shardfit_cli.launchers.local import LocalCluster, temporary_cluster

_SECONDS, _IDLE_SECONDS = 1800, 30
_WORKERS = 2
_PREDICTION_PAUSE_SECONDS = 0.02
_ROUTES = {"One row, in the aggregator": False, "One row explained, in a worker": True}
_JOBS = [
    {"params": {"n_estimators": 150}, "placement": "spread"},
    {"params": {"n_estimators": 100}, "placement": "single"},
    {"params": {"n_estimators": 2}, "priority": 1},
    {"learner": "forest", "params": {"n_estimators": 10, "max_depth": 8}},
    {"learner": "linear", "placement": "spread"},
    {"learner": "svm", "params": {"rank": 50}},
    {"search": {"max_depth": [2, 3, 4]}, "params": {"n_estimators": 20, "cv": 2}},
]
_INVALID = [
    ("/v1/jobs", '{"dataset": "d", "ignore": [%s1]}' % ("1," * 1_000_000)),
    ("/v1/jobs", '{"dataset": "d", "params": {"max_dept": 3}}'),
    ("/v1/models/live/predict", '{"rows": [%s{}]}' % ("{}," * 10_000_000)),
    ("/v1/models/live/predict", '{"rows": [{"nothing": 1}]}'),
    ("/v1/models", "[" * 1_000_000),
    ("/v1/datasets", "a,b\n1,2,3\n" * 1000),
]


def run(options: Options) -> None:
    write(examples := generate(100_000, seed=1), source := options.scratch / "rows.parquet")
    write(generate(20_000, seed=2), upload := options.scratch / "upload.parquet")
    row = dict(zip(NAMES, examples[0][0].tolist(), strict=True))
    counts: Counter[str] = Counter()
    with (
        temporary_cluster(_WORKERS, [str(options.scratch)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
        httpx.Client(base_url=cluster.url, headers={"Authorization": f"Bearer {cluster.token}"}, timeout=120) as http,
        ProcessPoolExecutor(len(_ROUTES), multiprocessing.get_context("spawn")) as application,
    ):
        dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(source)]))).id
        requests: list[JobRequest | ScoringRequest] = [JobRequest(dataset=dataset, **one) for one in _JOBS]
        client.point_alias("live", client.await_job(client.submit(requests[1])).model or "")
        requests.append(ScoringRequest(model="live", dataset=dataset))
        expected = [_run_job(client, request) for request in requests]

        def predict_for(seconds: float) -> list[tuple[list[float], int]]:
            return list(application.map(partial(_predict, cluster.url, cluster.token, row, seconds), _ROUTES.values()))

        def run_job() -> None:
            number = random.randrange(len(requests))
            counts["right jobs" if _run_job(client, requests[number]) == expected[number] else "wrong jobs"] += 1

        def upload_file() -> None:
            made = http.post("/v1/datasets", content=upload.read_bytes()).raise_for_status()
            http.delete(f"/v1/datasets/{made.json()['id']}").raise_for_status()
            counts["uploads"] += 1

        def send_invalid() -> None:
            path, body = random.choice(_INVALID)
            counts["invalid requests refused" if http.post(path, content=body).is_client_error else "not refused"] += 1

        def kill_worker() -> None:
            _replace_worker(cluster)
            counts["workers killed"] += 1

        memory: list[list[float]] = []
        sample_memory = partial(_sample_memory, memory)
        predict_for(3)  # which loads the kernels
        idle = predict_for(_IDLE_SECONDS)
        pauses = [(run_job, 1), (run_job, 1), (run_job, 1), (upload_file, 5), (send_invalid, 3), (kill_worker, 30)]
        loaded = _beside([*pauses, (sample_memory, 1)], partial(predict_for, _SECONDS * options.scale))
    print(", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())), "\n")
    rows = []
    for name, (quiet, _), (busy, failures) in zip(_ROUTES, idle, loaded, strict=True):
        medians, tails = ([1000 * np.quantile(times, level) for times in (quiet, busy)] for level in (0.5, 0.99))
        figures = (f"{one:.1f}" for one in (*medians, *tails, tails[1] / tails[0]))
        rows.append([name, f"{len(busy):,}", str(failures), *figures])
    print_markdown(
        ["Prediction", "Calls", "Failed", "Median idle, ms", "Loaded", "p99 idle, ms", "Loaded", "Ratio"], rows
    )
    print()
    sixths = np.array_split(np.array(memory), 6)
    rows = [
        [service, *(f"{statistics.median(sixth[:, at]):.0f}" for sixth in sixths)]
        for at, service in enumerate(("aggregator", "datasplit", "largest worker"))
    ]
    print_markdown(["Median MB, in each sixth", *"123456"], rows)


def _beside(chores: list[tuple[Callable[[], None], float]], work: Callable[[], list]) -> list:
    """Return what `work` does, while threads repeat these chores after pauses of about their number of seconds."""
    ended = threading.Event()

    def repeat(chore: Callable[[], None], pause: float) -> None:
        while not ended.wait(random.uniform(0.5, 1.5) * pause):
            chore()

    with ThreadPoolExecutor(len(chores)) as pool:
        running = [pool.submit(repeat, *chore) for chore in chores]
        try:
            result = work()
        finally:
            ended.set()
    for one in running:
        one.result()
    return result


def _run_job(client: ClusterClient, request: JobRequest | ScoringRequest) -> bytes:
    """Run a job, delete all that it leaves, and return its model or its scores."""
    job = client.await_job(client.submit(request))
    if job.state != "succeeded":
        print(f"{job.id} {job.state}: {job.detail}")
        return b""
    if job.output:
        content = b"".join(part.read() for part in client.download_parts(job))
    else:
        content = client.download_model(job.model or "")
        client.delete(job.model or "")
    client.delete(job.id)
    return content


def _predict(url: str, token: str | None, row: dict, seconds: float, explain: bool) -> tuple[list[float], int]:
    """Call the model for this long. Return each call's seconds, and the number of errors and changed answers."""
    request = PredictRequest(rows=[row], explain=explain)
    times, failures = [], 0
    with closing(KeepAliveClient(url, token, "application/json", 120)) as client:
        call = partial(client.call, PredictReply, "POST", "/v1/models/live/predict", request)
        expected = call()
        deadline = time.monotonic() + seconds
        while (started := time.monotonic()) < deadline:
            try:
                failures += call() != expected
            except ShardfitError:
                failures += 1
            times.append(time.monotonic() - started)
            time.sleep(_PREDICTION_PAUSE_SECONDS)
    return times, failures


def _replace_worker(cluster: LocalCluster) -> None:
    victim = random.choice(cluster._workers).process
    victim.kill()
    victim.wait()
    cluster.revive()


def _sample_memory(samples: list[list[float]]) -> None:
    with suppress(psutil.Error, ValueError):  # a worker has just been killed
        by_service = [find_services(name) for name in ("aggregator", "datasplit", "worker")]
        samples.append([max(map(anonymous_megabytes, processes)) for processes in by_service])
