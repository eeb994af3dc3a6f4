"""A cluster's data sets, jobs and models, through the aggregator's public routes."""

import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any, cast

import httpx

from shardfit.errors import ConflictError, InvalidInputError, JobFailedError, quoted
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.hive_partitions import folder_cells
from shardfit.formats.readers.parquet import self_contained
from shardfit.formats.reading import naming
from shardfit.messages.cluster import Cluster
from shardfit.messages.codec import M
from shardfit.messages.common import MODEL_NAME, Page
from shardfit.messages.datasets import Dataset, DatasetRequest, Upload
from shardfit.messages.jobs import Job, JobRequest, ScoringRequest
from shardfit.messages.models import Alias, AliasRequest, ModelInfo, PredictReply, PredictRequest
from shardfit.transport.connection import Connection, T, read_reply, retry

_WAIT = {"wait": 0.2}  # seconds between reports of progress
_UPLOAD_BYTES = 1 << 20
_MAX_NAME = 1000
_RETRY_SECONDS = 600


class ClusterClient:
    """Once the cluster has answered, calls that are harmless to repeat wait for it to restart."""

    def __init__(self, url: str, token: str | None, while_away: Callable[[], None] = lambda: None) -> None:
        self._connection = Connection(url, token)
        self._while_away = while_away
        self._retry_timeout = 0

    def close(self) -> None:
        self._connection.close()

    def describe(self) -> Cluster:
        return self._connection.call(Cluster, "GET", "/v1/cluster")

    def upload(self, file: SourceFile, sent: Callable[[int], None] = lambda count: None) -> str:
        """Send a file, and return the source by which a data set names it. `sent` is told of the bytes as they go."""
        if folder_cells(file) != folder_cells(file.model_copy(update={"name": file.name[-_MAX_NAME:]})):
            raise InvalidInputError(f"{quoted(file.name, 200)}: an upload's name can have {_MAX_NAME:,} characters")

        def pieces(plain: SourceFile) -> Iterator[bytes]:
            with naming(file, "utf-8"), plain.open() as content:
                while piece := content.read(_UPLOAD_BYTES):
                    yield piece
                    sent(len(piece) * file.size // plain.size)

        with ExitStack() as stack:
            with naming(file, "utf-8"):
                plain = stack.enter_context(self_contained(file))
            kinds = [f"{column}={kind}" for column, kind in file.folder_kinds.items()]
            return self._upload(file.name, pieces(plain), plain.size, kinds)

    def upload_headers(self, files: Sequence[SourceFile]) -> list[str]:
        """The sources of the header files that lie beside these."""
        headers = {file.header_name: file.header.encode() for file in files if file.header}
        return [self._upload(name, [text], len(text)) for name, text in headers.items()]

    def _upload(self, name: str, content: Iterable[bytes], size: int, folder_kinds: Sequence[str] = ()) -> str:
        params = {"name": name[-_MAX_NAME:], "folder_kind": list(folder_kinds)}
        headers = {"Content-Length": str(size)}
        return self._connection.call(
            Upload, "POST", "/v1/uploads", content=content, params=params, headers=headers
        ).source

    def register(self, request: DatasetRequest) -> Dataset:
        dataset = self._connection.call(Dataset, "POST", "/v1/datasets", request)
        self._retry_timeout = _RETRY_SECONDS
        return dataset

    def await_dataset(self, dataset: Dataset, seen: Callable[[Dataset], None] = lambda dataset: None) -> Dataset:
        while dataset.state == "reading":
            dataset = self._call(Dataset, "GET", f"/v1/datasets/{dataset.id}", params=_WAIT)
            seen(dataset)
        if dataset.state == "failed":
            raise InvalidInputError(dataset.detail or "the data set could not be read")
        return dataset

    def submit(self, request: JobRequest | ScoringRequest) -> Job:
        path = "/v1/jobs" if isinstance(request, JobRequest) else "/v1/jobs/scoring"
        return self._call(Job, "POST", path, request, headers={"Idempotency-Key": secrets.token_hex(16)})

    def await_job(self, job: Job, seen: Callable[[Job], None] = lambda job: None) -> Job:
        self._retry_timeout = _RETRY_SECONDS
        while not job.ended:
            job = self.describe_job(job.id, waits=True)
            seen(job)
        return job

    def cancel(self, job: str) -> Job:
        return self._connection.call(Job, "POST", f"/v1/jobs/{_named(job)}/cancel")

    def describe_job(self, job: str, waits: bool = False) -> Job:
        found = self._call(Job, "GET", f"/v1/jobs/{_named(job)}", params=_WAIT if waits else None)
        self._retry_timeout = _RETRY_SECONDS
        return found

    def list_all(self, kind: type[M], path: str) -> list[M]:
        pages, offset = Page[kind], cast(int | None, 0)  # type: ignore[valid-type]
        items: list[M] = []
        while offset is not None:
            page = self._call(pages, "GET", f"/v1/{path}", params={"offset": offset, "limit": 1000})
            items, offset = items + page.items, page.next_offset
        return items

    def delete(self, name: str) -> None:
        self._connection.send("DELETE", locate(name))

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        return self._connection.call(PredictReply, "POST", f"/v1/models/{_named(model)}/predict", request)

    def download_parts(self, job: Job) -> Iterator[IO[bytes]]:
        """Each in a temporary file, which lasts until the next is asked for."""
        for name in job.output.parts if job.output else ():
            with TemporaryFile() as file:
                self._persist(partial(self._connection.download, f"/v1/jobs/{job.id}/parts/{name}", file))
                file.seek(0)
                yield file

    def describe_model(self, model: str) -> ModelInfo:
        return self._call(ModelInfo, "GET", f"/v1/models/{_named(model)}")

    def describe_alias(self, name: str) -> Alias:
        return self._call(Alias, "GET", f"/v1/aliases/{_named(name)}")

    def point_alias(self, name: str, model: str) -> Alias:
        return self._call(Alias, "PUT", f"/v1/aliases/{_named(name)}", AliasRequest(model=_named(model)))

    def roll_back_alias(self, name: str) -> Alias:
        return self._connection.call(Alias, "POST", f"/v1/aliases/{_named(name)}/rollback")

    def upload_model(self, content: bytes) -> ModelInfo:
        return self._connection.call(ModelInfo, "POST", "/v1/models", content=content)

    def download_model(self, model: str) -> bytes:
        return self._send("GET", f"/v1/models/{_named(model)}/file").content

    def _call(self, reply: type[M], *request: Any, **options: Any) -> M:
        return read_reply(reply, self._send(*request, **options))

    def _send(self, *request: Any, **options: Any) -> httpx.Response:
        return self._persist(partial(self._connection.send, *request, **options))

    def _persist(self, call: Callable[[], T]) -> T:
        def pause(seconds: float) -> None:
            self._while_away()
            time.sleep(seconds)

        return retry(call, self._retry_timeout, pause)


def check_success(job: Job) -> Job:
    if not job.ended:
        raise ConflictError(f"job {job.id} is still {job.state}")
    if job.state != "succeeded":
        raise JobFailedError(job.detail or f"the job was {job.state}")
    return job


def locate(name: str) -> str:
    """The route of an id, or of `alias/NAME` and the like."""
    if not (found := re.fullmatch(r"(?:(alias|stream|store)/|(?=(data|job|model)-))(\w[\w.-]*)", name, re.ASCII)):
        raise InvalidInputError(
            f"{quoted(name)}: give the id of a data set, a job or a model, or alias/NAME, stream/NAME or store/NAME"
        )
    kind = found[1] or found[2]
    folder = {"data": "datasets", "alias": "aliases"}.get(kind, f"{kind}s")
    return f"/v1/{folder}/{found[3]}"


def _named(name: str) -> str:
    if not re.fullmatch(MODEL_NAME, name):
        raise InvalidInputError(
            f"{quoted(name)} is no id or alias: those have up to 64 letters, digits, '.', '_' and '-'"
        )
    return name
