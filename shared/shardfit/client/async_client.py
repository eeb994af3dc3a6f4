"""The asyncio client of a cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from shardfit.client.client import Client, Job, deadline_after
from shardfit.client.job_progress import job_progress
from shardfit.client.model import Model
from shardfit.messages.jobs import Job as JobInfo

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _in_thread(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Awaitable[Result]]:
    """Wrap a blocking method as a coroutine. It runs in a thread, since converting rows would hold up the loop."""

    @wraps(method)
    async def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return await asyncio.to_thread(method, self._blocking, *arguments, **keywords)

    return call


def _job_in_thread(
    method: Callable[Concatenate[Any, Arguments], Job],
) -> Callable[Concatenate[Any, Arguments], Awaitable["AsyncJob"]]:
    """Do as `_in_thread` does, for a method that returns a `Job`."""

    @wraps(method)
    async def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> "AsyncJob":
        return AsyncJob(await _in_thread(method)(self, *arguments, **keywords))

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

    refresh = _in_thread(Job.refresh)
    events = _in_thread(Job.events)
    held_out_predictions = _in_thread(Job.held_out_predictions)
    cancel = _in_thread(Job.cancel)

    async def wait(self, timeout: float | None = None, progress: bool = True) -> Model:
        deadline = deadline_after(timeout)
        with job_progress(self.info, progress) as show:
            while not self.info.ended:
                show(await asyncio.to_thread(self._blocking._poll, deadline))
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

    close = _in_thread(Client.close)
    train = _job_in_thread(Client.train)
    score = _job_in_thread(Client.score)
    job = _job_in_thread(Client.job)
    upload = _in_thread(Client.upload)
    predict = _in_thread(Client.predict)
    model = _in_thread(Client.model)
    upload_model = _in_thread(Client.upload_model)
    set_alias = _in_thread(Client.set_alias)
    roll_back_alias = _in_thread(Client.roll_back_alias)
    workers = _in_thread(Client.workers)
    datasets = _in_thread(Client.datasets)
    jobs = _in_thread(Client.jobs)
    models = _in_thread(Client.models)
    aliases = _in_thread(Client.aliases)
    delete = _in_thread(Client.delete)
    backup = _in_thread(Client.backup)
