"""Call the aggregator's public routes for data sets, jobs, models and aliases."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from shardfit.errors import ConflictError, InvalidInputError, JobFailedError, quoted
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.hive_partitions import folder_cells
from shardfit.formats.readers.parquet import self_contained
from shardfit.formats.reading import naming_errors
from shardfit.messages.cluster import Cluster
from shardfit.messages.codec import M, Message
from shardfit.messages.common import MODEL_NAME, Page
from shardfit.messages.datasets import Dataset, DatasetRequest, Upload
from shardfit.messages.jobs import Job, JobRequest, ScoringRequest, TableFormat
from shardfit.messages.models import Alias, AliasRequest, ModelInfo, PredictReply, PredictRequest
from shardfit.transport.connection import Connection
from shardfit.transport.retry import T, retry
from shardfit.util.files import replacing

_LONG_POLL = {"wait": 0.2}  # seconds between reports of progress
_UPLOAD_BYTES = 1 << 20
_MAX_NAME = 1000
_RETRY_SECONDS = 600


class ClusterClient:
    """One method for each route.

    At first every call fails at once if nothing answers, since the URL may be wrong. Once a data set has been
    registered or a job seen, calls that are harmless to repeat wait up to ten minutes for the cluster to restart.
    """

    def __init__(self, url: str, token: str | None, on_retry: Callable[[], None] = lambda: None) -> None:
        """`on_retry` is called before each further attempt."""
        self._connection = Connection(url, token)
        self._on_retry = on_retry
        self._retry_timeout = 0

    def close(self) -> None:
        self._connection.close()

    def describe(self) -> Cluster:
        return self._connection.call(Cluster, "GET", "/v1/cluster")

    def upload(self, file: SourceFile, on_sent: Callable[[int], None] = lambda count: None) -> str:
        """Send a file, and return the source by which a data set names it.

        `on_sent` is given each block's share of `file.size`, in bytes.
        """
        if folder_cells(file) != folder_cells(file.model_copy(update={"name": file.name[-_MAX_NAME:]})):
            raise InvalidInputError(f"{quoted(file.name, 200)}: an upload's name can have {_MAX_NAME:,} characters")

        def blocks(plain: SourceFile) -> Iterator[bytes]:
            with naming_errors(file, "utf-8"), plain.open() as content:
                while block := content.read(_UPLOAD_BYTES):
                    yield block
                    on_sent(len(block) * file.size // plain.size)

        with ExitStack() as stack:
            with naming_errors(file, "utf-8"):
                plain = stack.enter_context(self_contained(file))
            kinds = [f"{column}={kind}" for column, kind in file.folder_kinds.items()]
            return self._upload(file.name, blocks(plain), plain.size, kinds)

    def upload_headers(self, files: Sequence[SourceFile]) -> list[str]:
        """Send the header files that lie beside `files`, and return their sources."""
        headers = {file.header_name: file.header.encode() for file in files if file.header}
        return [self._upload(name, [text], len(text)) for name, text in headers.items()]

    def _upload(self, name: str, content: Iterable[bytes], size: int, folder_kinds: Sequence[str] = ()) -> str:
        params = {"name": name[-_MAX_NAME:], "folder_kind": list(folder_kinds)}
        headers = {"Content-Length": str(size)}
        upload = self._connection.call(Upload, "POST", "/v1/uploads", content=content, params=params, headers=headers)
        return upload.source

    def register(self, request: DatasetRequest) -> Dataset:
        """Create a data set, which the cluster then reads in the background."""
        dataset = self._connection.call(Dataset, "POST", "/v1/datasets", request)
        self._retry_timeout = _RETRY_SECONDS
        return dataset

    def await_dataset(self, dataset: Dataset, on_poll: Callable[[Dataset], None] = lambda dataset: None) -> Dataset:
        """Wait until a data set has been read, and return it. Raise the cause if it could not be."""
        while dataset.state == "reading":
            dataset = self._call_retrying(Dataset, "GET", f"/v1/datasets/{dataset.id}", params=_LONG_POLL)
            on_poll(dataset)
        if dataset.state == "failed":
            raise InvalidInputError(dataset.detail or "the data set could not be read")
        return dataset

    def submit(self, request: JobRequest | ScoringRequest) -> Job:
        """Create a job. An idempotency key keeps a retry from creating a second."""
        path = "/v1/jobs" if isinstance(request, JobRequest) else "/v1/jobs/scoring"
        return self._call_retrying(Job, "POST", path, request, headers={"Idempotency-Key": secrets.token_hex(16)})

    def await_job(self, job: Job, on_poll: Callable[[Job], None] = lambda job: None) -> Job:
        """Wait until a job has ended, whether or not it succeeded, and return it."""
        self._retry_timeout = _RETRY_SECONDS
        while not job.ended:
            job = self.describe_job(job.id, long_poll=True)
            on_poll(job)
        return job

    def cancel(self, job: str, keep_best: bool = False) -> Job:
        params = {"keep_best": "true"} if keep_best else None
        return self._connection.call(Job, "POST", f"/v1/jobs/{_checked(job)}/cancel", params=params)

    def describe_job(self, job: str, long_poll: bool = False) -> Job:
        """Return a job's state. With `long_poll`, the cluster first waits a moment for the job to end."""
        found = self._call_retrying(Job, "GET", f"/v1/jobs/{_checked(job)}", params=_LONG_POLL if long_poll else None)
        self._retry_timeout = _RETRY_SECONDS
        return found

    def list_all(self, kind: type[M], path: str, start: int = 0) -> list[M]:
        """Return the items on every page of the collection at /v1/`path`."""
        page_type = Page[kind]  # type: ignore[valid-type]
        items: list[M] = []
        offset: int | None = start
        while offset is not None:
            page = self._call_retrying(page_type, "GET", f"/v1/{path}", params={"offset": offset, "limit": 1000})
            items += page.items
            offset = page.next_offset
        return items

    def delete(self, name: str) -> None:
        """Delete a data set, a job or a model by its id, or an alias, a stream, a daemon or a store as `KIND/NAME`."""
        self._connection.send("DELETE", _path_of(name))

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        return self._connection.call(PredictReply, "POST", f"/v1/models/{_checked(model)}/predict", request)

    def download_parts(self, job: Job) -> Iterator[IO[bytes]]:
        """Yield a scoring job's parts, each in a temporary file that lasts until the next is asked for."""
        if not job.output:
            return
        for name in job.output.parts:
            with TemporaryFile() as file:
                self._retry(partial(self._connection.download, f"/v1/jobs/{job.id}/parts/{name}", file))
                file.seek(0)
                yield file

    def download_held_out(self, job: str, format: TableFormat) -> bytes:
        path = f"/v1/jobs/{_checked(job)}/held-out-predictions"
        return self._retry(partial(self._connection.send, "GET", path, params={"format": format})).content

    def describe_model(self, model: str) -> ModelInfo:
        return self._call_retrying(ModelInfo, "GET", f"/v1/models/{_checked(model)}")

    def describe_alias(self, name: str) -> Alias:
        return self._call_retrying(Alias, "GET", f"/v1/aliases/{_checked(name)}")

    def point_alias(self, name: str, model: str) -> Alias:
        return self._call_retrying(Alias, "PUT", f"/v1/aliases/{_checked(name)}", AliasRequest(model=_checked(model)))

    def roll_back_alias(self, name: str) -> Alias:
        return self._connection.call(Alias, "POST", f"/v1/aliases/{_checked(name)}/rollback")

    def upload_model(self, content: bytes, name: str | None = None) -> ModelInfo:
        params = {"name": name} if name else None
        return self._connection.call(ModelInfo, "POST", "/v1/models", content=content, params=params)

    def download_model(self, model: str) -> bytes:
        return self._retry(partial(self._connection.send, "GET", f"/v1/models/{_checked(model)}/file")).content

    def save_backup(self, path: Path) -> None:
        """Download a backup. The file appears only once it is whole."""
        with replacing(path) as file:
            self._connection.download("/v1/backup", file)

    def _call_retrying(
        self, reply: type[M], method: str, path: str, message: Message | None = None, **options: Any
    ) -> M:
        return self._retry(lambda: self._connection.call(reply, method, path, message, **options))

    def _retry(self, call: Callable[[], T]) -> T:
        return retry(call, self._retry_timeout, on_retry=lambda error: self._on_retry())


def check_success(job: Job) -> Job:
    """Return a job that has succeeded, and raise an error for any other."""
    if not job.ended:
        raise ConflictError(f"job {job.id} is still {job.state}")
    if job.state != "succeeded":
        raise JobFailedError(job.detail or f"the job was {job.state}")
    return job


def _path_of(name: str) -> str:
    """Return the route of an id, whose prefix gives its kind, or of `alias/NAME` and the like."""
    found = re.fullmatch(r"(?:(alias|stream|daemon|store)/|(?=(data|job|model)-))(\w[\w.-]*)", name, re.ASCII)
    if not found:
        raise InvalidInputError(
            f"{quoted(name)}: give the id of a data set, a job or a model, "
            "or alias/NAME, stream/NAME, daemon/NAME or store/NAME"
        )
    kind = found[1] or found[2]
    collection = {"data": "datasets", "alias": "aliases"}.get(kind, f"{kind}s")
    return f"/v1/{collection}/{found[3]}"


def _checked(name: str) -> str:
    """Return an id or an alias, after checking that it is safe to put in a path."""
    if not re.fullmatch(MODEL_NAME, name):
        raise InvalidInputError(
            f"{quoted(name)} is no id or alias: those have up to 64 letters, digits, '.', '_' and '-'"
        )
    return name
