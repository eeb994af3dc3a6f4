"""The calls by which workers combine statistics for each other.

A child posts its `RoundRequest` to its parent. The parent's job thread adds it to its own, and passes the reply back.
Every wait is short, and the child calls the aggregator itself after any other outcome.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from fastapi import Request, Response

from shardfit.errors import ConflictError, NotFoundError, RoundTimeoutError, ShardfitError, UnavailableError, quoted
from shardfit.training.protocol import Parent, RoundReply, RoundRequest
from shardfit.transport.keepalive import KeepAliveClient
from shardfit_service.http.routing import ARROW_CONTENT, make_router

_CHILDREN_SECONDS = 0.5  # that a parent waits for its children, once its own statistics are ready
_HOLD_SECONDS = 1.0  # that it keeps a child's call without a reply
_PARENT_SECONDS = 2.0  # that a child waits for any answer
_SHUN_SECONDS = 300  # for which a parent that did not answer is not tried again, so that each job need not find out

Encoded = tuple[bytes, str]  # a reply's body and media type


class ChildCall(NamedTuple):
    request: RoundRequest
    reply: Future[Encoded | None]  # None sends the child to the aggregator. It runs once the parent has taken the call.


class Inbox:
    """The calls of one job's children. The event loop puts them in, and the job's thread takes them out."""

    def __init__(self) -> None:
        self._arrived = threading.Condition()
        self._calls: list[ChildCall] = []
        self._closed = (-1, -1)  # the latest round whose calls have been taken

    async def put(self, request: RoundRequest) -> Encoded:
        """Return the reply that the parent gets.

        Raise ConflictError if the child must push to the aggregator itself, and RoundTimeoutError if the request has
        been sent on but the round takes long.
        """
        call = ChildCall(request, Future())
        with self._arrived:
            if _round_of(request) <= self._closed:
                raise ConflictError("this worker has already pushed")
            self._calls.append(call)
            self._arrived.notify()
        await asyncio.wait([asyncio.wrap_future(call.reply)], timeout=_HOLD_SECONDS)
        if call.reply.cancel():
            raise ConflictError("this worker is not ready to push")
        if not call.reply.done():
            raise RoundTimeoutError("the round has not ended")
        if (reply := call.reply.result()) is None:
            raise ConflictError("this worker's push was not counted")
        return reply

    def take(self, own: RoundRequest, children: Collection[str]) -> Iterator[ChildCall]:
        """Yield the calls for the same round as `own` as they come, until the children's have or time is up.

        Calls for that round are refused from then on.
        """
        current = _round_of(own)
        missing = set(children)
        deadline = time.monotonic() + _CHILDREN_SECONDS
        is_closed = False
        while not is_closed:
            seconds = deadline - time.monotonic() if missing else 0
            with self._arrived:
                due = self._arrived.wait_for(partial(self._pop_until, current), seconds)
                missing -= {call.request.worker for call in due if _round_of(call.request) == current}
                if is_closed := not (missing and due):
                    self._closed = current
            for call in due:
                if not call.reply.set_running_or_notify_cancel():
                    continue
                if _round_of(call.request) == current:
                    yield call
                else:
                    call.reply.set_result(None)

    def _pop_until(self, latest: tuple[int, int]) -> list[ChildCall]:
        """Remove and return the calls for rounds up to this one."""
        due = [call for call in self._calls if _round_of(call.request) <= latest]
        self._calls = [call for call in self._calls if _round_of(call.request) > latest]
        return due


class Peers:
    """What one worker knows of the others, for all its jobs."""

    def __init__(self) -> None:
        # A child may call before this worker has heard of the job. An inbox lasts while a call or a thread has it.
        self._inboxes: WeakValueDictionary[str, Inbox] = WeakValueDictionary()
        self._failed_at: dict[str, float] = {}  # by parent

    def inbox_of(self, job: str) -> Inbox:
        """Return the job's inbox. Call it on the event loop."""
        return self._inboxes.setdefault(job, Inbox())

    def note_failure(self, parent: Parent) -> None:
        self._failed_at[parent.worker] = time.monotonic()

    def has_failed(self, parent: Parent) -> bool:
        return time.monotonic() < self._failed_at.get(parent.worker, -_SHUN_SECONDS) + _SHUN_SECONDS


class ParentClient:
    """One job's connection to its parent, whoever that is in each round."""

    def __init__(self, peers: Peers, connect: Callable[[str, float], KeepAliveClient], path: str) -> None:
        """`connect` returns a client, given a URL and a timeout. `path` is that of the job."""
        self._peers = peers
        self._connect = connect
        self._path = path
        self._client: tuple[Parent, KeepAliveClient] | None = None

    def send(self, parent: Parent, request: RoundRequest) -> Encoded:
        """Return the parent's reply. Raise what `Inbox.put` does, or UnavailableError if the parent is of no use."""
        if self._peers.has_failed(parent):
            raise UnavailableError(f"{parent.worker} did not answer earlier")
        try:
            if not self._client or self._client[0] != parent:
                self.close()
                self._client = parent, self._connect(parent.url, _PARENT_SECONDS)
            return self._client[1].send("POST", f"{self._path}/parents/{parent.worker}/pushpull", request)
        except (ConflictError, RoundTimeoutError):
            raise
        except ShardfitError as error:
            self._peers.note_failure(parent)
            raise UnavailableError(str(error)) from None

    def close(self) -> None:
        if self._client:
            self._client[1].close()


def _round_of(request: RoundRequest) -> tuple[int, int]:
    return request.epoch, request.version


rounds = make_router("/internal/jobs", "internal")  # for ShortcutMiddleware


@rounds.post(
    "/{job}/parents/{worker}/pushpull",
    response_model=RoundReply,
    responses={200: ARROW_CONTENT},
    openapi_extra={"requestBody": ARROW_CONTENT},
)
async def pushpull_through_parent(request: Request, job: str, worker: str, push: RoundRequest) -> Response:
    """Have this worker add some statistics to its own push, and get the reply that it gets."""
    if worker != request.app.state.worker_id:  # as when two workers advertise one address
        raise NotFoundError(f"this is not worker {quoted(worker)}")
    peers: Peers = request.app.state.peers
    body, media_type = await peers.inbox_of(job).put(push)
    return Response(body, media_type=media_type)
