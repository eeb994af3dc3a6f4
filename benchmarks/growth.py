"""How each service's CPU time and memory grow with ten times the rows, columns, classes and so on."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import (
    Figures,
    Options,
    anonymous_megabytes,
    find_services,
    medians,
    peak_memory,
    print_markdown,
)
from shardfit.client.rest import ClusterClient
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import JobRequest
from shardfit.messages.models import PredictRequest
from shardfit_cli.launchers.local import temporary_cluster

SERVICES = ("aggregator", "datasplit", "worker")
_LEAST = {"CPU": 0.1, "memory": 20.0}  # seconds and MB. Less is noise, and counts as this much.

Work = Callable[[], object]


@dataclass(frozen=True)
class _Bench:
    """A warm cluster. Each case prepares its work for one size, and returns it to be measured."""

    client: ClusterClient
    folder: Path

    def write(self, rows: int = 2000, columns: int = 5, classes: int = 2, categories: int = 5) -> Path:
        random = np.random.default_rng(0)
        x = random.standard_normal((columns, rows), np.float32)
        codes = random.integers(categories, size=rows)
        signal = x[0] * x[1] + np.sin(codes) + random.standard_normal(rows)
        table = {f"x{at}": values for at, values in enumerate(x)}
        table["kind"] = pa.array([f"kind {code}" for code in range(categories)]).take(codes)
        table["label"] = pa.array(map("class {}".format, range(classes))).take(
            signal.argsort().argsort() * classes // rows
        )
        path = self.folder / f"{rows}-{columns}-{classes}-{categories}.parquet"
        pq.write_table(pa.table(table), path)
        return path

    def register(self, path: Path) -> str:
        return self.client.await_dataset(self.client.register(DatasetRequest(sources=[str(path)]))).id

    def train(self, dataset: str, trees: int = 10, placement: Any = "spread") -> str:
        request = JobRequest(dataset=dataset, params={"n_estimators": trees}, placement=placement)
        job = self.client.await_job(self.client.submit(request))
        assert job.model, job.detail
        return job.model

    def read_and_train(self, **shape: int) -> Work:
        path = self.write(**shape)
        return lambda: self.train(self.register(path))

    def train_cached(self, columns: int) -> Work:
        return partial(self.train, self.register(self.write(rows=10_000, columns=columns)), trees=2)

    def grow_trees(self, placement: str, trees: int) -> Work:
        return partial(self.train, self.register(self.write()), trees, placement)

    def keep_models(self, count: int) -> Work:
        content = self.client.download_model(self.train(self.register(self.write())))
        rows = PredictRequest(rows=[dict.fromkeys(["kind", *(f"x{at}" for at in range(5))])])

        def work() -> None:
            for number in range(count):
                self.client.point_alias(f"alias{number}", self.client.upload_model(content).id)
                self.client.predict(f"alias{number}", rows)
                self.client._connection.send("GET", "/v1/models", params={"limit": 1})

        return work

    def queue_jobs(self, count: int) -> Work:
        """Queue jobs while the worker is frozen, leave them there for a while, and then run them."""
        request = JobRequest(dataset=self.register(self.write(rows=200)), params={"n_estimators": 1})

        def work() -> None:
            (worker,) = find_services("worker")
            worker.suspend()
            jobs = [self.client.submit(request) for _ in range(count)]
            time.sleep(10)
            worker.resume()
            assert all(self.client.await_job(job).model for job in jobs)

        return work


_CASES: dict[str, tuple[int, Callable[[_Bench, int], Work]]] = {
    "Rows": (200_000, lambda bench, size: bench.read_and_train(rows=size, columns=28)),
    "Columns": (500, lambda bench, size: bench.read_and_train(rows=10_000, columns=size)),
    "Columns, cached": (500, _Bench.train_cached),
    "Classes": (10, lambda bench, size: bench.read_and_train(rows=50_000, classes=size)),
    "Categories": (5000, lambda bench, size: bench.read_and_train(rows=500_000, categories=size)),
    "Trees, spread": (500, lambda bench, size: bench.grow_trees("spread", size)),
    # A shorter job may end before its first checkpoint, which would leave that cost out of the smaller size.
    "Trees, single": (5000, lambda bench, size: bench.grow_trees("single", size)),
    "Models": (300, _Bench.keep_models),
    "Queued jobs": (100, _Bench.queue_jobs),
}


def run(options: Options) -> None:
    """Print the ratios of each service's CPU time, and of the most memory that it adds to an idle service's."""
    rows = []
    for name, (size, prepare) in _CASES.items():
        sizes = {str(one): one for one in (size, 10 * size)}
        results = medians(
            {key: partial(_measure, options, prepare, one) for key, one in sizes.items()}, options.repeats
        )
        small, large = results.values()
        ratios = [
            max(large[f"{service} {cost}"], least) / max(small[f"{service} {cost}"], least)
            for cost, least in _LEAST.items()
            for service in SERVICES
        ]
        rows.append([name, f"{size:,}", *(f"{ratio:.1f}" for ratio in ratios)])
    print_markdown(["Ten times the", "From", *(f"{cost}: {one}" for cost in _LEAST for one in SERVICES)], rows)


def _measure(options: Options, prepare: Callable[[_Bench, int], Work], size: int) -> Figures:
    figures: Figures = {}
    with (
        temporary_cluster(1, [str(options.scratch)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
    ):
        bench = _Bench(client, options.scratch)
        for placement in ("spread", "single"):  # which loads the kernels
            model = bench.train(bench.register(bench.write(classes=3)), 2, placement)
        client.predict(model, PredictRequest(rows=[]))
        processes = {service: find_services(service)[0] for service in SERVICES}
        idle = {service: anonymous_megabytes(process) for service, process in processes.items()}
        work = prepare(bench, size)
        with ExitStack() as stack:
            for service, process in processes.items():
                figures |= {f"{service} CPU": -sum(process.cpu_times()[:2]), f"{service} memory": 0}
                stack.enter_context(peak_memory(figures, process, key=f"{service} memory", above=idle[service]))
            work()
        for service, process in processes.items():
            figures[f"{service} CPU"] += sum(process.cpu_times()[:2])
    return figures
