"""Train in the command's own process, with the services' parts and without their HTTP.

datasplit's catalog parses the files into a temporary folder, and a worker's spill buffer holds the shards, so memory is
bounded as on a cluster. The work is done in other threads, which leaves the main one free to show progress and to act
on Ctrl-C at once.
"""

import asyncio
import logging
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shardfit.client.job_progress import job_progress
from shardfit.client.train_request import TrainRequest
from shardfit.compute.threads import thread_pool
from shardfit.errors import InvalidInputError, as_user_error
from shardfit.formats.table import Table
from shardfit.learners.model import Model
from shardfit.learners.report import Report
from shardfit.messages.datasets import Dataset, DatasetRequest
from shardfit.messages.jobs import Job, JobRequest, WorkerShare
from shardfit.messages.rows import Rows
from shardfit.scoring.held_out import write_held_out
from shardfit.training.local import plan_locally, run_locally
from shardfit.training.planning.plan import check_disjoint, find_label
from shardfit.util.progress import progress_bar
from shardfit.util.resources import count_cores
from shardfit_cli.output import Trained
from shardfit_datasplit.catalog import Catalog
from shardfit_service.settings import DatasplitSettings, default_memory_budget
from shardfit_service.storage.documents import Records
from shardfit_worker.shard_storage import SpillBuffer

_POLL_SECONDS = 0.2  # between updates of the progress bar


def train_in_process(training: TrainRequest, allow: Sequence[str]) -> Trained:
    """Read the files, which are in the places that `allow` lists, and train on all cores."""
    with ExitStack() as stack:
        state = Path(stack.enter_context(TemporaryDirectory(prefix="shardfit-", ignore_cleanup_errors=True)))
        reader = stack.enter_context(closing(_Reader(state, allow)))
        executor = stack.enter_context(ThreadPoolExecutor(1, "training"))
        stack.enter_context(_exiting_on_signal(state))  # last, so that it acts before the others wait for their threads
        started = time.monotonic()
        datasets = training.create_datasets(lambda request, position: reader.read(request))
        ingest_seconds = time.monotonic() - started
        request = training.job_request(datasets)
        find_label(request.label, datasets[0])  # as on a cluster, a wrong label is reported before shared rows
        if len(datasets) > 1 and any(dataset.where for dataset in datasets):
            check_disjoint(reader.catalog.count_shared_rows(datasets[0].id, datasets[1].id))
        tables = [reader.catalog.table(dataset.id) for dataset in datasets]
        job, model, report = _train(executor, request, training.init_model, *tables)
    content = model.to_bytes()
    write = partial(write_held_out, report.held_out_predictions or Rows(count=0, columns={}), model.task)
    return Trained(datasets, ingest_seconds, job, model.describe("local", content), content, write)


class _Reader:
    """datasplit's catalog, with its state in a folder, for a caller that has no event loop."""

    def __init__(self, state: Path, allow: Sequence[str]) -> None:
        self._loop = asyncio.new_event_loop()
        self._records = Records(state, "datasplit")
        # Constructed, so that variables which are set for a real datasplit are not read.
        self.catalog = Catalog(DatasplitSettings.model_construct(state=state, allow=list(allow)), self._records)

    def read(self, request: DatasetRequest) -> Dataset:
        """Parse a data set's files with a progress bar, and return it. Raise the cause if they cannot be read."""
        dataset = self._loop.run_until_complete(self.catalog.register(request))
        with progress_bar("reading", transient=True) as show:
            while dataset.state == "reading":
                dataset = self._loop.run_until_complete(self.catalog.wait(dataset.id, _POLL_SECONDS))
                show(dataset.progress, "")
        if dataset.state == "failed":
            raise InvalidInputError(dataset.detail or "the data set could not be read")
        return dataset

    def close(self) -> None:
        self._loop.run_until_complete(self.catalog.close())
        self._loop.close()
        self._records.close()


def _train(
    executor: ThreadPoolExecutor,
    request: JobRequest,
    start: Model | None,
    train: Table,
    validation: Table | None = None,
) -> tuple[Job, Model, Report]:
    """Train in the executor's thread with a progress bar. Return the job as a cluster would, and its outcome."""
    plan = plan_locally(request, train, validation, start)
    job = Job(
        id="local",
        state="running",
        created_at=datetime.now(UTC),
        request=request,
        placement="single",
        task=plan.task.kind,
        workers=[WorkerShare(worker="local", shards=len(plan.shards), pushes=1)],
    )
    is_abandoned = threading.Event()
    timed_until = time.monotonic()
    was_prepared = False

    def on_round(report: Report) -> None:
        nonlocal timed_until, was_prepared
        if is_abandoned.is_set():
            raise CancelledError
        now = time.monotonic()
        if was_prepared:
            job.seconds.train += now - timed_until
        else:
            job.seconds.prepare += now - timed_until
        timed_until = now
        was_prepared = report.prepared
        if report.iterations:
            job.progress = max(job.progress, report.iterations[-1].progress)
            job.metrics = report.iterations[-1].metrics

    def run() -> tuple[Model, Report]:
        shards = SpillBuffer(default_memory_budget(), folder=None)
        with thread_pool(count_cores()):
            return run_locally(request, plan, train, validation, shards.keep, on_round)

    with job_progress(job, is_shown=True) as show:
        running = executor.submit(run)
        try:
            while wait([running], _POLL_SECONDS).not_done:
                show(job)
        finally:
            is_abandoned.set()
        if error := running.exception():
            raise as_user_error(error) or error
        model, report = running.result()
        _finish(job, report)
        show(job)
    return job, model, report


def _finish(job: Job, report: Report) -> None:
    """Mark the job as succeeded, with what its final report says."""
    job.state = "succeeded"
    job.progress = 1.0
    job.rows = report.rows
    job.metrics = report.metrics or job.metrics
    job.folds = report.folds
    job.best_iteration = report.best_iteration
    job.notes = list(dict.fromkeys(report.notes))
    job.warnings = list(dict.fromkeys(report.warnings))


@contextmanager
def _exiting_on_signal(state: Path) -> Iterator[None]:
    """On Ctrl-C or SIGTERM, delete the folder and end the process without waiting for its other threads.

    A thread cannot be stopped while it compiles or runs a kernel, and an ordinary exit under it can crash.
    """
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        logging.disable()  # a reader would report the loss of its folder
        for _ in range(2):  # it may add a file during the first attempt
            shutil.rmtree(state, ignore_errors=True)
        os._exit(128 + (signal.SIGINT if isinstance(stop, KeyboardInterrupt) else signal.SIGTERM))
