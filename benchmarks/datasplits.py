"""How evenly three datasplits share the parsing and the serving of a folder of files, beside one that works alone."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Figures, Options, medians, print_markdown, timing
from benchmarks.sources import ROWS, generate
from shardfit.client.rest import ClusterClient, check_success
from shardfit.errors import UnavailableError
from shardfit.messages.datasets import Dataset, DatasetRequest
from shardfit.messages.jobs import JobRequest
from shardfit_cli.launchers.local import ServiceProcess, choose_ports

FILES = 48
MEASURES = {
    "Parsed bytes": "parsed_bytes",
    "CPU to read": "read",
    "Served bytes": "served_bytes",
    "CPU to serve": "job",
}


def run(options: Options) -> None:
    for name, make_table in {"numbers": _numbers, "categories": _categories}.items():
        (folder := options.scratch / name).mkdir()
        for day in range(FILES):
            pyarrow.csv.write_csv(make_table(int(ROWS * options.scale) // FILES, day), folder / f"{day:02}.csv")
        print(f"\nFiles of {name}:\n")
        _compare(folder, options)


def _numbers(rows: int, seed: int) -> pa.Table:
    x, y = generate(rows, seed)
    return pa.table({f"x{feature}": values for feature, values in enumerate(x.T)} | {"label": y})


def _categories(rows: int, seed: int) -> pa.Table:
    """Return five columns of numbers and ten of categories, which the lead must see in order to plan a job."""
    table = _numbers(rows, seed).select(["x0", "x1", "x2", "x3", "x4", "label"])
    random = np.random.default_rng([seed, 1])
    for levels in (5, 10, 20, 30, 50, 100, 200, 500, 1000, 1500):
        names = pa.array([f"v{level}" for level in range(levels)])
        table = table.append_column(f"c{levels}", names.take(random.integers(0, levels, rows)))
    return table


def _compare(folder: Path, options: Options) -> None:
    models: set[str] = set()
    results = medians({str(count): partial(_measure, folder, count, models) for count in (1, 3)}, options.repeats)
    assert len(models) == 1, "the models differ"

    rows = []
    for count, figures in results.items():
        for number in range(int(count)):
            name = "alone" if count == "1" else f"{number + 1} of 3" + (", the lead" if number == 0 else "")
            cells = []
            for measure in MEASURES.values():
                own = figures[f"{measure} {number}"]
                total = sum(figures[f"{measure} {other}"] for other in range(int(count)))
                amount = f"{own / 1e6:.0f} MB" if measure.endswith("bytes") else f"{own:.2f} s"
                cells.append(f"{amount}, {own / total:.0%}")
            rows.append([name, *cells, f"{figures['read']:.1f}", f"{figures['job']:.1f}"])
    print_markdown(["datasplit", *MEASURES, "Read, s", "Job, s"], rows)


def _measure(folder: Path, count: int, models: set[str]) -> Figures:
    """Read the folder and train one tree in a new cluster. Return each datasplit's work, with the lead's first."""
    figures: Figures = {}
    with _cluster(folder, count) as (client, datasplits):

        @contextmanager
        def measuring(stage: str) -> Iterator[None]:
            before = [sum(process.cpu_times()[:2]) for process in datasplits.values()]
            with timing(figures, stage):
                yield
            for number, process in enumerate(datasplits.values()):
                figures[f"{stage} {number}"] = sum(process.cpu_times()[:2]) - before[number]

        with measuring("read"):
            dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(folder)])))
        with measuring("job"):
            request = JobRequest(dataset=dataset.id, params={"n_estimators": 1}, placement="spread")
            job = check_success(client.await_job(client.submit(request)))
        models.add(client.describe_model(job.model or "").sha256)
        for number, url in enumerate(datasplits):
            metrics = httpx.get(f"{url}/metrics", trust_env=False).text
            for gauge, value in re.findall(r"^shardfit_(\w+ed_bytes) (.+)", metrics, re.MULTILINE):
                figures[f"{gauge} {number}"] = float(value)
    return figures


@contextmanager
def _cluster(folder: Path, count: int) -> Iterator[tuple[ClusterClient, dict[str, psutil.Process]]]:
    """Start a cluster with one worker. Yield a client, and each datasplit's process by URL, with the lead's first."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SHARDFIT_")}
    with TemporaryDirectory(dir=folder.parent) as state, ExitStack() as stack:

        def start(name: str, *flags: str) -> tuple[str, psutil.Process]:
            port, _ = choose_ports("127.0.0.1", 0)
            own = [f"--port={port}"] if name == "worker" else [f"--port={port}", f"--state={state}/{port}"]
            service = ServiceProcess([name, *own, *flags], environment | {"SHARDFIT_LOG_LEVEL": "error"})
            stack.callback(service.finish, 5)
            return f"http://127.0.0.1:{port}", psutil.Process(service.process.pid)

        datasplits = dict(start("datasplit", f"--allow={folder}") for _ in range(count))
        url, _ = start("aggregator", *(f"--datasplit={one}" for one in datasplits))
        start("worker", f"--aggregator={url}")
        client = stack.enter_context(closing(ClusterClient(url, None)))
        while True:
            with suppress(UnavailableError):
                described = client.describe()
                if described.workers and all(one.is_live for one in described.datasplits):
                    break
            time.sleep(0.1)
        client.list_all(Dataset, "datasets")  # waits for a single datasplit
        lead_first = [one.url for one in described.datasplits] or list(datasplits)
        yield client, {one: datasplits[one] for one in lead_first}
