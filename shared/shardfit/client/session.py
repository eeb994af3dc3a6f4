"""One task's calls to a cluster, with progress bars, and what it takes away again when it ends."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache

from shardfit.client.rest import ClusterClient, check_success
from shardfit.errors import ShardfitError
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.hive_partitions import folder_cells
from shardfit.messages.datasets import Dataset, DatasetRequest
from shardfit.messages.jobs import Job
from shardfit.transport.connection import DEFAULT_URL
from shardfit.util.progress import progress_bar, show_metric, tell

_OF_THE_SOLVER = ("duality_gap", "residual_trace")


def connect(url: str | None) -> ClusterClient:
    """For a command."""
    telling_once = cache(lambda: tell("note: The cluster does not answer. Trying again for 10 minutes."))
    return ClusterClient(
        url or os.environ.get("SHARDFIT_URL") or DEFAULT_URL, os.environ.get("SHARDFIT_TOKEN"), telling_once
    )


class Session:
    def __init__(
        self,
        client: ClusterClient,
        cleanup: ExitStack,
        revive: Callable[[], None] | None = None,
        shows_progress: bool = True,
    ) -> None:
        """`revive` is that of a cluster that lasts only as long as the command."""
        self.client, self.is_temporary = client, revive is not None
        self._cleanup, self._revive, self._shows_progress = cleanup, revive, shows_progress
        self._uploaded: dict[tuple[str, str], str] = {}

    def upload(self, files: list[SourceFile]) -> list[str]:
        """A file goes up once, so the cluster can tell that two data sets share its rows."""
        total, done, sources = sum(file.size for file in files), 0, []
        with progress_bar("uploading", transient=True, is_shown=self._shows_progress) as show:

            def sent(count: int) -> None:
                nonlocal done
                done += count
                show(done / total, "")

            for file in files:
                with file.saved() if isinstance(file, InMemoryTable) else nullcontext(file) as saved:
                    if (key := (saved.location, repr(folder_cells(saved)))) not in self._uploaded:
                        self._uploaded[key] = self.client.upload(saved, sent)
                    sources.append(self._uploaded[key])
        return sources + self.client.upload_headers(files)

    def read(self, request: DatasetRequest, is_kept: bool) -> Dataset:
        dataset = self.client.register(request)
        if not is_kept:
            self.on_exit(self.client.delete, dataset.id)
        with progress_bar("reading", transient=True, is_shown=self._shows_progress) as show:
            return self.client.await_dataset(dataset, lambda seen: show(seen.progress, ""))

    def upload_temporary_model(self, content: bytes) -> str:
        model = self.client.upload_model(content).id
        self.on_exit(self.client.delete, model)
        return model

    def follow(self, job: Job) -> Job:
        """Until it has succeeded."""
        with watching(job, self._shows_progress) as show:

            def seen(job: Job) -> None:
                if self._revive:
                    self._revive()
                show(job)

            return check_success(self.client.await_job(job, seen))

    def on_exit(self, call: Callable[[str], object], argument: str) -> None:
        def attempt() -> None:
            with suppress(ShardfitError):
                call(argument)

        if not self.is_temporary:
            self._cleanup.callback(attempt)


@contextmanager
def watching(job: Job, is_shown: bool) -> Iterator[Callable[[Job], None]]:
    with progress_bar(job.kind, is_shown=is_shown and not job.ended) as show:

        def seen(job: Job) -> None:
            if job.state not in ("failed", "cancelled"):
                show(
                    job.progress, job.detail or (f"{job.rows:,} rows" if job.kind == "scoring" else _latest_metric(job))
                )

        yield seen


def _latest_metric(job: Job) -> str:
    role, metrics = (
        ("validation", job.metrics.validation) if job.metrics.validation else ("training", job.metrics.train)
    )
    names = [name for name in metrics if name in _OF_THE_SOLVER] or list(metrics)[:1]
    return f"{role} " * bool(names) + ", ".join(f"{name} {show_metric(metrics[name])}" for name in names)
