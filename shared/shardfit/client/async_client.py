"""The asyncio client of a cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from shardfit.client.client import Client, Job, deadline_after
from shardfit.client.model import Model
from shardfit.client.session import job_progress
from shardfit.messages.jobs import Job as JobInfo

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _awaited(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Awaitable[Result]]:
    """In a thread, since converting and uploading rows would hold up the loop."""

    @wraps(method)
    async def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return await asyncio.to_thread(method, self._blocking, *arguments, **keywords)

    return call


def _awaited_job(
    method: Callable[Concatenate[Any, Arguments], Job],
) -> Callable[Concatenate[Any, Arguments], Awaitable["AsyncJob"]]:
    @wraps(method)
    async def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> "AsyncJob":
        return AsyncJob(await _awaited(method)(self, *arguments, **keywords))

    return call


class AsyncJob:
    """`Job`'s calls as coroutines. Cancelling `wait` leaves the job running."""

    def __init__(self, job: Job) -> None:
        self._blocking = job

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def info(self) -> JobInfo:
        return self._blocking.info

    refresh = _awaited(Job.refresh)
    events = _awaited(Job.events)
    cancel = _awaited(Job.cancel)

    async def wait(self, timeout: float | None = None, progress: bool = True) -> Model:
        deadline = deadline_after(timeout)
        with job_progress(self.info, progress) as show:
            while not self.info.ended:
                show(await asyncio.to_thread(self._blocking._look, deadline))
        self._blocking._warn_once()
        return await asyncio.to_thread(self._blocking._result)


class AsyncClient:
    """`Client`'s calls as coroutines."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._blocking = Client(url, token)

    @property
    def url(self) -> str:
        return self._blocking.url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    close = _awaited(Client.close)
    train = _awaited_job(Client.train)
    score = _awaited_job(Client.score)
    job = _awaited_job(Client.job)
    upload = _awaited(Client.upload)
    predict = _awaited(Client.predict)
    model = _awaited(Client.model)
    upload_model = _awaited(Client.upload_model)
    set_alias = _awaited(Client.set_alias)
    roll_back_alias = _awaited(Client.roll_back_alias)
    workers = _awaited(Client.workers)
    datasets = _awaited(Client.datasets)
    jobs = _awaited(Client.jobs)
    models = _awaited(Client.models)
    aliases = _awaited(Client.aliases)
    delete = _awaited(Client.delete)
