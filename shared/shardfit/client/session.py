"""Upload, read and wait with progress bars, and remove what a task left on the cluster when the task ends."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import cache

from shardfit.client.job_progress import job_progress
from shardfit.client.rest import ClusterClient, check_success
from shardfit.errors import ShardfitError
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.hive_partitions import folder_cells
from shardfit.messages.datasets import Dataset, DatasetRequest
from shardfit.messages.jobs import Job
from shardfit.transport.address import resolve_token, resolve_url
from shardfit.util.progress import progress_bar, tell


def connect(url: str | None) -> ClusterClient:
    """Return a client for a command. It prints a note the first time that it has to wait for the cluster."""
    tell_once = cache(lambda: tell("note: The cluster does not answer. Trying again for 10 minutes."))
    return ClusterClient(resolve_url(url), resolve_token(), tell_once)


class Session:
    """The calls of one task, such as training a model. Closing `cleanup` deletes the temporary things that it made."""

    def __init__(
        self,
        client: ClusterClient,
        cleanup: ExitStack,
        restart_services: Callable[[], None] | None = None,
        shows_progress: bool = True,
    ) -> None:
        """`restart_services` is given for a temporary cluster, which lasts only as long as the command."""
        self.client = client
        self.is_temporary = restart_services is not None
        self._cleanup = cleanup
        self._restart_services = restart_services
        self._shows_progress = shows_progress
        self._uploaded: dict[tuple[str, str], str] = {}  # sources, by a file's location and its partition's values

    def upload(self, files: list[SourceFile]) -> list[str]:
        """Upload files and their header files, and return their sources.

        A file goes up only once, so the cluster can tell that two data sets share its rows.
        """
        total_bytes = sum(file.size for file in files)
        sent_bytes = 0
        with progress_bar("uploading", transient=True, is_shown=self._shows_progress) as show:

            def on_sent(count: int) -> None:
                nonlocal sent_bytes
                sent_bytes += count
                show(sent_bytes / total_bytes, "")

            sources = [self._upload_once(file, on_sent) for file in files]
        return sources + self.client.upload_headers(files)

    def _upload_once(self, file: SourceFile, on_sent: Callable[[int], None]) -> str:
        with file.saved() if isinstance(file, InMemoryTable) else nullcontext(file) as saved:
            key = (saved.location, repr(folder_cells(saved)))
            if key not in self._uploaded:
                self._uploaded[key] = self.client.upload(saved, on_sent)
            return self._uploaded[key]

    def create_dataset(self, request: DatasetRequest, keep: bool) -> Dataset:
        """Register a data set, and wait until it has been read. Without `keep`, it is deleted when the task ends."""
        dataset = self.client.register(request)
        if not keep:
            self.on_exit(self.client.delete, dataset.id)
        with progress_bar("reading", transient=True, is_shown=self._shows_progress) as show:
            return self.client.await_dataset(dataset, lambda polled: show(polled.progress, ""))

    def upload_temporary_model(self, content: bytes) -> str:
        """Upload a model that is deleted when the task ends, and return its id."""
        model = self.client.upload_model(content).id
        self.on_exit(self.client.delete, model)
        return model

    def follow(self, job: Job) -> Job:
        """Show a job's progress until it ends. Return the job, or raise JobFailedError."""
        with job_progress(job, self._shows_progress) as show:

            def on_poll(job: Job) -> None:
                if self._restart_services:
                    self._restart_services()
                show(job)

            return check_success(self.client.await_job(job, on_poll))

    def on_exit(self, call: Callable[[str], object], argument: str) -> None:
        """Try `call(argument)` when the task ends. A temporary cluster needs no such tidying."""

        def attempt() -> None:
            with suppress(ShardfitError):
                call(argument)

        if not self.is_temporary:
            self._cleanup.callback(attempt)
