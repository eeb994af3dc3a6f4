"""Scoring a large table: in one process, and as a job one of whose workers is killed halfway."""

import filecmp
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import sources
from benchmarks.harness import Figures, Options, find_services, medians, peak_memory, print_markdown, timing
from benchmarks.scoring import train_dense
from shardfit.client.rest import ClusterClient
from shardfit.messages.jobs import Job, ScoringRequest
from shardfit.scoring.writers import join_parts
from shardfit_cli.launchers.local import temporary_cluster

_FILE_ROWS, _FILES = 1_000_000, 10


def run(options: Options) -> None:
    (folder := options.scratch / "table").mkdir()
    rows = int(_FILE_ROWS * options.scale)
    for number in range(_FILES):
        ids = np.char.zfill(np.arange(number * rows, (number + 1) * rows).astype(str), 10)
        table = pa.table([ids, *sources.generate(rows, seed=3 + number)[0].T], names=["id", *sources.NAMES])
        pq.write_table(table, folder / f"{number}.parquet")
    (model := options.scratch / "model.json").write_bytes(train_dense(options).to_bytes())
    contenders = {
        f"`predict`, {rows:,} rows": partial(_here, model, folder / "0.parquet"),
        f"`predict`, {rows * _FILES:,} rows": partial(_here, model, folder),
        "A job of as many, with a worker killed": partial(_as_job, model, folder, options.cores + 1),
    }
    results = medians(contenders, options.repeats)
    print_markdown(
        ["", "Seconds", "Peak memory, MB"],
        [[name, f"{one['s']:.1f}", f"{one['peak']:,.0f}"] for name, one in results.items()],
    )
    print("\nThe job's joined parts equal the file of `predict`. Its memory is that of a worker.")


def _here(model: Path, data: Path) -> Figures:
    command = [
        sys.executable,
        "-m",
        "shardfit_cli",
        "predict",
        model,
        data,
        "--keep=id",
        f"--out={model.with_name('here.csv')}",
    ]
    with (
        timing(figures := Figures(), "s"),
        subprocess.Popen(command) as process,
        peak_memory(figures, psutil.Process(process.pid)),
    ):
        assert process.wait() == 0
    return figures


def _as_job(model: Path, data: Path, workers: int) -> Figures:
    with (
        temporary_cluster(workers, [str(data)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
    ):
        victims, survivor = find_services("worker")[:1], find_services("worker")[1]

        def kill_halfway(job: Job) -> None:
            if job.progress >= 0.5 and victims:
                victims.pop().kill()

        request = ScoringRequest(model=client.upload_model(model.read_bytes()).id, sources=[str(data)], keep=["id"])
        with timing(figures := Figures(), "s"), peak_memory(figures, survivor):
            job = client.await_job(client.submit(request), kill_halfway)
        assert (job.state, victims) == ("succeeded", []), job.detail
        with (joined := model.with_name("joined.csv")).open("wb") as file:
            join_parts(client.download_parts(job), file, "csv")
    assert filecmp.cmp(joined, model.with_name("here.csv"), shallow=False)
    return figures
