"""One command's calls to a cluster, with progress bars, and what it takes away again when it ends."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache

from shardfit._errors import ShardfitError
from shardfit.client._cluster import ClusterClient
from shardfit.formats._sources import SourceFile
from shardfit.messages._jobs import Job
from shardfit_cli._output import progress_bar, tell


def connect(url: str) -> ClusterClient:
    telling_once = cache(lambda: tell("note: The cluster does not answer. Trying again for 10 minutes."))
    return ClusterClient(url, os.environ.get("SHARDFIT_TOKEN"), telling_once)


class Visit:
    def __init__(self, client: ClusterClient, cleanup: ExitStack, revive: Callable[[], None] | None = None) -> None:
        """`revive` is that of a cluster that lasts only as long as the command."""
        self.client = cleanup.enter_context(closing(client))
        self.is_temporary = revive is not None
        self._cleanup, self._revive = cleanup, revive

    def upload(self, files: list[SourceFile]) -> list[str]:
        total, done = sum(file.size for file in files), 0
        with progress_bar("uploading", transient=True) as show:

            def sent(count: int) -> None:
                nonlocal done
                done += count
                show(done / total, "")

            return [self.client.upload(file, sent) for file in files] + self.client.upload_headers(files)

    def lend_model(self, content: bytes) -> str:
        model = self.client.upload_model(content).id
        self.on_exit(self.client.delete_model, model)
        return model

    def follow(self, job: Job, remark: Callable[[Job], str]) -> Job:
        """Until it has succeeded."""
        self.on_exit(self.client.cancel, job.id)
        with progress_bar(job.kind) as show:

            def seen(job: Job) -> None:
                if self._revive:
                    self._revive()
                if job.state in ("queued", "running", "succeeded"):
                    show(job.progress, job.detail or remark(job))

            job = self.client.await_job(job, seen)
        if job.state != "succeeded":
            raise ShardfitError(job.detail or f"the job was {job.state}")
        return job

    def on_exit(self, call: Callable[[str], object], argument: str) -> None:
        def attempt() -> None:
            with suppress(ShardfitError):
                call(argument)

        if not self.is_temporary:
            self._cleanup.callback(attempt)
