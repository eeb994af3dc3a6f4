"""One rank's side of the protocol: which round each key is in, and asking again after 'not yet'."""

import itertools
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from shardfit.client.store.backends import LocalBackend, RemoteBackend
from shardfit.client.store.call_queue import Steps
from shardfit.client.store.values import check_outputs
from shardfit.compute.arrays import Array, Untyped
from shardfit.errors import NotFoundError, RoundTimeoutError, quoted
from shardfit.messages.codec import validate
from shardfit.messages.stores import (
    BarrierRequest,
    BroadcastRequest,
    InitRequest,
    KeyInfo,
    Pulled,
    PullRequest,
    PushPullRequest,
    PushRequest,
)
from shardfit.store.parameter import first_value, typed
from shardfit.store.row_sparse import RowSparse

T = TypeVar("T")
Pushes = Mapping[str, Array | RowSparse]
Timing = dict[str, float]

_WAIT_SECONDS = 30


class Rank:
    """Calls on one key come one at a time. `eager` says that a call may wait from its first request on."""

    def __init__(self, backend: LocalBackend | RemoteBackend, rank: int, synchronous: bool, timeout: float) -> None:
        self._backend = backend
        self._rank = rank
        self._synchronous = synchronous
        self._timeout = timeout
        self._client = secrets.token_hex(8)
        self._sequence = itertools.count()
        self.forget()

    def forget(self) -> None:
        self._keys: dict[str, KeyInfo] = {}  # each with the version that this rank's next push comes from
        self._open_rounds: set[str] = set()  # keys that it has pushed, but not seen reach that version
        self._barriers: int | None = None

    def init(self, values: Mapping[str, Array]) -> None:
        self._backend.put(validate(InitRequest, {"values": _first_values(values)}))

    def broadcast(self, keys: list[str], values: Mapping[str, Array], eager: bool) -> Steps[Pulled]:
        fields = {"keys": keys, "values": _first_values(values)}
        pulled = yield from self._until(
            lambda timing: self._backend.pull(validate(BroadcastRequest, fields | timing)),
            lambda pulled: pulled.versions.keys() >= set(keys),
            eager,
        )
        return self._seen(pulled)

    def push(self, values: Pushes, eager: bool) -> Steps[None]:
        fields = yield from self._prepare(values, eager)
        with self._counting(values):
            self._backend.put(validate(PushRequest, fields))

    def pushpull(self, values: Pushes, eager: bool) -> Steps[Pulled]:
        fields = yield from self._prepare(values, eager)
        versions = {key: version + 1 if self._synchronous else 0 for key, version in fields["version"].items()}
        again = {"keys": list(values), "rows": fields["rows"], "min_version": versions}
        attempts = itertools.count()

        def ask(timing: Timing) -> Pulled:
            if next(attempts):
                return self._backend.pull(validate(PullRequest, again | timing))
            with self._counting(values):
                return self._backend.pull(validate(PushPullRequest, fields | timing))

        try:
            return self._seen((yield from self._until(ask, _reaching(versions), eager)))
        except RoundTimeoutError as error:
            raise RoundTimeoutError(f"{error}; this push is counted, so pull to wait on", wanted=error.wanted) from None

    def pull(
        self, keys: list[str], rows: Mapping[str, Array], eager: bool, waited: Iterable[str] = ()
    ) -> Steps[Pulled]:
        versions = {key: self._keys[key].version for key in self._open_rounds.intersection([*keys, *waited])}
        fields = {"keys": keys, "rows": rows, "min_version": versions}
        pulled = yield from self._until(
            lambda timing: self._backend.pull(validate(PullRequest, fields | timing)), _reaching(versions), eager
        )
        return self._seen(pulled)

    def barrier(self, eager: bool) -> Steps[None]:
        version = self._backend.describe().barrier_version if self._barriers is None else self._barriers
        self._barriers = version  # so that after a timeout, the next call waits at this same barrier
        fields = {"parts": [self._rank], "version": version}
        yield from self._until(
            lambda timing: self._backend.barrier(validate(BarrierRequest, fields | timing)),
            lambda reply: reply.version > version,
            eager,
        )
        self._barriers = version + 1

    def check_outputs(self, outputs: Mapping[str, list[Array]]) -> None:
        self._look_up(outputs)
        for key, arrays in outputs.items():
            check_outputs(key, arrays, self._keys[key].shape, self._keys[key].dtype)

    @contextmanager
    def _counting(self, keys: Iterable[str]) -> Iterator[None]:
        """Around a push. A timeout comes after it is counted. After any other error, the versions are looked up."""
        try:
            yield
        except RoundTimeoutError:
            self._open(keys)
            raise
        except BaseException:
            for key in keys if self._synchronous else ():
                del self._keys[key]
            raise
        self._open(keys)

    def _open(self, keys: Iterable[str]) -> None:
        for key in keys if self._synchronous else ():
            self._keys[key].version += 1
            self._open_rounds.add(key)

    def _prepare(self, values: Pushes, eager: bool) -> Steps[dict[str, Any]]:
        self._look_up(values)
        if self._open_rounds.intersection(values):  # a rank cannot be two rounds ahead
            yield from self.pull([], {}, eager, values)
        tensors = {key: value.values if isinstance(value, RowSparse) else value for key, value in values.items()}
        fields = {
            "values": {
                key: typed(key, tensor, self._keys[key].dtype) if isinstance(tensor, Untyped) else tensor
                for key, tensor in tensors.items()
            },
            "rows": {key: value.rows for key, value in values.items() if isinstance(value, RowSparse)},
            "version": {key: self._keys[key].version for key in values},
        }
        if self._synchronous:
            return fields | {"parts": [self._rank], "refuse_late": True}
        return fields | {"client": self._client, "sequence": next(self._sequence)}

    def _look_up(self, keys: Iterable[str]) -> None:
        if unknown := [key for key in keys if key not in self._keys]:
            for key, info in self._backend.describe().keys.items():
                self._keys.setdefault(key, info)
            for key in unknown:
                if key not in self._keys:
                    self._backend.pull(validate(PullRequest, {"keys": [key]}))  # which says why it is not there
                    raise NotFoundError(f"no key {quoted(key)} in this store")

    def _seen(self, pulled: Pulled) -> Pulled:
        self._look_up(pulled.versions)
        for key, version in pulled.versions.items():
            self._keys[key].version = version
            self._open_rounds.discard(key)
        return pulled

    def _until(self, ask: Callable[[Timing], T], is_done: Callable[[T], bool], eager: bool) -> Steps[T]:
        deadline = time.monotonic() + self._timeout
        while True:
            reply = ask({"wait": _WAIT_SECONDS if eager else 0, "timeout": max(0, deadline - time.monotonic())})
            if is_done(reply):
                return reply
            yield
            eager = True


def _reaching(versions: Mapping[str, int]) -> Callable[[Pulled], bool]:
    return lambda pulled: all(pulled.versions[key] >= version for key, version in versions.items())


def _first_values(values: Mapping[str, Array]) -> dict[str, Array]:
    return {key: first_value(key, value, None) for key, value in values.items()}
