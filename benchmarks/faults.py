"""What a lost or slow worker costs a job."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import psutil

from benchmarks.harness import Figures, Options, find_services, medians, print_markdown
from benchmarks.sources import ROWS, SETTINGS, TREES, generate, write
from benchmarks.traffic import one_thread_workers
from shardfit.client.rest import ClusterClient
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import Job, JobRequest
from shardfit_cli.launchers.local import LocalCluster, temporary_cluster

WORKERS = 3
_DUTY = 0.1  # the share of the time for which a slow worker runs
_PERIODS = (0.1, 1.0)  # in seconds: that of a container's CPU quota, and that of long pauses

Fault = Callable[[psutil.Process], None] | None


def run_loss(options: Options) -> None:
    write(generate(int(ROWS * options.scale), seed=1), source := options.scratch / "dense.parquet")
    with (
        temporary_cluster(WORKERS, [str(options.scratch)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
    ):
        request, models = _request(client, source, TREES), set[str]()
        faults = {"undisturbed": None, "killed": psutil.Process.kill, "frozen": psutil.Process.suspend}
        contenders = {name: partial(_train, cluster, client, request, fault, models) for name, fault in faults.items()}
        results = medians(contenders, options.repeats)
    assert len(models) == 1, "the models differ"
    whole = results["undisturbed"]["seconds"]
    rows = [[name, f"{one['seconds']:.1f}", f"{one['seconds'] - whole:+.1f}"] for name, one in results.items()]
    print_markdown(["One of three workers, halfway", "Job, s", "Added, s"], rows)


def run_straggler(options: Options) -> None:
    """Print a job's time on one worker, and with a second that runs a tenth of the time. Each has one thread."""
    write(generate(int(ROWS * options.scale), seed=1), source := options.scratch / "dense.parquet")
    models = set[str]()
    contenders = {"absent": partial(_train_beside, source, None, 0.0, models)}
    for period, (when, start) in product(_PERIODS, {"from the start": 0.0, "from a third on": 1 / 3}.items()):
        contenders[f"slow {when}, in periods of {period} s"] = partial(_train_beside, source, period, start, models)
    results = medians(contenders, options.repeats)
    assert len(models) == 1, "the models differ"
    alone = results["absent"]["seconds"]
    rows = [[name, f"{one['seconds']:.1f}", f"{one['seconds'] / alone:.2f}"] for name, one in results.items()]
    print_markdown(["The second worker is", "Job, s", "Ratio to absent"], rows)


def _train_beside(source: Path, period: float | None, start: float, models: set[str]) -> Figures:
    """Time a job whose second worker is slow from this progress on. Without a period there is no such worker."""
    with (
        temporary_cluster(0, [str(source.parent)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
        one_thread_workers(cluster, 2 if period else 1),
        ExitStack() as slowing,
    ):
        request = _request(client, source, TREES)
        client.await_job(client.submit(request.model_copy(update={"params": {"n_estimators": 1}})))  # loads the kernels
        pending = [period] if period else []

        def slow_down(progress: float) -> None:
            if pending and progress >= start:
                slowing.enter_context(_pausing(find_services("worker")[0], pending.pop()))

        slow_down(0.0)
        job = client.await_job(client.submit(request), lambda seen: slow_down(seen.progress))
        assert job.model, job.detail
        models.add(client.describe_model(job.model).sha256)
    return {"seconds": job.seconds.prepare + job.seconds.train}


@contextmanager
def _pausing(process: psutil.Process, period: float) -> Iterator[None]:
    """Let a process run for only `_DUTY` of each period."""
    ended = threading.Event()

    def pause() -> None:
        while not ended.wait(_DUTY * period):
            process.suspend()
            ended.wait((1 - _DUTY) * period)
            process.resume()

    (thread := threading.Thread(target=pause)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _request(client: ClusterClient, source: Path, trees: int) -> JobRequest:
    dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(source)])))
    return JobRequest(dataset=dataset.id, params=SETTINGS | {"n_estimators": trees}, placement="spread")


def _train(
    cluster: LocalCluster, client: ClusterClient, request: JobRequest, fault: Fault, models: set[str]
) -> Figures:
    cluster.revive()
    while len(client.describe().workers) < WORKERS:
        time.sleep(0.1)
    client.await_job(client.submit(request.model_copy(update={"params": {"n_estimators": 1}})))  # loads the kernels
    victim, pending = find_services("worker")[0], [fault] if fault else []

    def seen(job: Job) -> None:
        if pending and job.progress >= 0.5:
            pending.pop()(victim)

    job = client.await_job(client.submit(request), seen)
    assert job.model, job.detail
    models.add(client.describe_model(job.model).sha256)
    if fault:
        victim.kill()
        time.sleep(1)
    return {"seconds": job.seconds.prepare + job.seconds.train}
