"""The two places where a store can be, with the same calls: in this process, or on an aggregator."""

import os
import re
from contextlib import suppress
from http import HTTPStatus

import orjson

from shardfit.errors import ConflictError, InvalidInputError, LostError, NotFoundError, quoted
from shardfit.messages.codec import ARROW, JSON, M
from shardfit.messages.stores import (
    NAME_PATTERN,
    Acknowledgement,
    BarrierReply,
    BarrierRequest,
    BroadcastRequest,
    InitRequest,
    Optimizer,
    OptimizerChanges,
    Pulled,
    PullRequest,
    PushPullRequest,
    PushRequest,
    StoreInfo,
    StoreSettings,
)
from shardfit.store.snapshot import Snapshot
from shardfit.store.tensor_store import BARRIER, Command, TensorStore
from shardfit.transport.connection import connect_quickest
from shardfit.transport.endpoint import Body, Encoded, Reply
from shardfit.transport.retry import retry

_ROUTES = {
    InitRequest: "/init",
    PushRequest: "/push",
    PullRequest: "/pull",
    PushPullRequest: "/pushpull",
    BroadcastRequest: "/broadcast",
}


class LocalBackend:
    """A store in this process. It has one part, so no call ever waits."""

    def __init__(self, settings: StoreSettings) -> None:
        self.store = TensorStore(settings)

    def describe(self) -> StoreInfo:
        return self.store.describe("local")

    def put(self, request: InitRequest | PushRequest) -> Acknowledgement:
        change = self.store.admit(request)
        if change:
            self.store.apply(change)
        return self.store.acknowledge(request.list_keys(), change)

    def pull(self, request: PullRequest | PushPullRequest | BroadcastRequest) -> Pulled:
        if isinstance(request, PullRequest):
            return self.store.read(request.keys, request.rows, request.versions())
        if isinstance(request, PushPullRequest):
            self.put(request)
            return self.store.read(request.list_keys(), request.rows)
        self.put(InitRequest(values=request.values))
        return self.store.read(request.values, {})

    def barrier(self, request: BarrierRequest) -> BarrierReply:
        self._change(request)
        return BarrierReply(version=self.store.barriers.version(BARRIER))

    def set_optimizer(self, changes: Optimizer | OptimizerChanges | None) -> None:
        self._change(changes)

    def snapshot(self) -> bytes:
        return self.store.snapshot().to_bytes()

    def restore(self, content: bytes) -> None:
        updater = self.store.updater
        self.store = TensorStore.restore(Snapshot.from_bytes(content), self.store.settings)
        self.store.updater = updater

    def delete(self) -> None:
        self.store = TensorStore(self.store.settings)

    def close(self) -> None:
        """Do nothing, since the store holds only memory."""

    def _change(self, command: Command) -> None:
        if change := self.store.admit(command):
            self.store.apply(change)


class RemoteBackend:
    """A store on an aggregator. Every call is harmless to repeat, so it is retried while the aggregator is away."""

    def __init__(self, url: str, token: str | None, name: str, retry_timeout: float) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InvalidInputError(f"name={quoted(name)}: use up to 100 letters, digits, dots, dashes and underscores")
        self._connection = connect_quickest(url, token, ARROW)
        self._path = f"/v1/stores/{name}"
        self._retry_timeout = retry_timeout
        self._pid = os.getpid()
        self._is_closed = False

    def create(self, settings: StoreSettings) -> StoreInfo:
        """Create the store or join it. A lost store opens too, so that it can be restored or deleted."""
        named = Encoded(orjson.dumps(settings.named()), JSON)
        with suppress(LostError):
            return self._connection.request("PUT", self._path, named).read(StoreInfo)
        return self.describe()

    def describe(self) -> StoreInfo:
        return self._send("GET", "").read(StoreInfo)

    def put(self, request: InitRequest | PushRequest) -> Acknowledgement:
        return self._send("POST", _ROUTES[type(request)], request).read(Acknowledgement)

    def pull(self, request: PullRequest | PushPullRequest | BroadcastRequest) -> Pulled | None:
        """Return the values, or None if they are not ready yet."""
        return _read_if_ready(Pulled, self._send("POST", _ROUTES[type(request)], request))

    def barrier(self, request: BarrierRequest) -> BarrierReply | None:
        """Return None if some rank has yet to come."""
        return _read_if_ready(BarrierReply, self._send("POST", "/barrier", request))

    def set_optimizer(self, changes: Optimizer | OptimizerChanges | None) -> None:
        if changes is None:
            self._send("DELETE", "/optimizer")
        else:
            self._send("PUT" if isinstance(changes, Optimizer) else "PATCH", "/optimizer", changes)

    def snapshot(self) -> bytes:
        return self._send("GET", "/snapshot").body

    def restore(self, content: bytes) -> None:
        self._send("PUT", "/snapshot", Encoded(content))

    def delete(self) -> None:
        with suppress(NotFoundError):
            self._send("DELETE", "")

    def close(self) -> None:
        self._is_closed = True
        self._connection.close()

    def _send(self, method: str, route: str, message: Body = None) -> Reply:
        if os.getpid() != self._pid:
            raise ConflictError("a store's client cannot cross a fork: open one in each process")

        def allow_late_push(error: Exception) -> None:
            if isinstance(message, PushRequest):
                message.refuse_late = False  # the first attempt may have been counted

        def send() -> Reply:
            if self._is_closed:  # or else calls that were queued when a `with` block failed would still be sent
                raise ConflictError("this store's client is closed: open another")
            return self._connection.request(method, self._path + route, message)

        return retry(send, self._retry_timeout, on_retry=allow_late_push)


def _read_if_ready(kind: type[M], reply: Reply) -> M | None:
    return None if reply.status == HTTPStatus.ACCEPTED else reply.read(kind)
