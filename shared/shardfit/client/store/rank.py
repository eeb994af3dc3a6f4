"""One rank's side of the protocol: track the round that each key is in, and poll until a round is complete."""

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
from shardfit.store.parameter import as_dtype, first_value
from shardfit.store.row_sparse import RowSparse

T = TypeVar("T")
Pushes = Mapping[str, Array | RowSparse]
Timing = dict[str, float]  # a request's `wait` and `timeout`, in seconds

_WAIT_SECONDS = 30


class Rank:
    """One rank's requests to a store. The queue sees to it that calls on one key come one at a time.

    Methods that return `Steps` are calls as call_queue.py describes them. With `may_wait`, even their first request
    may wait for other ranks.
    """

    def __init__(self, backend: LocalBackend | RemoteBackend, rank: int, synchronous: bool, timeout: float) -> None:
        self._backend = backend
        self._rank = rank
        self._synchronous = synchronous
        self._timeout = timeout
        self._client = secrets.token_hex(8)
        self._sequence = itertools.count()
        self.forget()

    def forget(self) -> None:
        """Drop all that is known of the store's keys and barriers, which is looked up again when needed."""
        self._keys: dict[str, KeyInfo] = {}  # each with the version that this rank's next push comes from
        self._open_rounds: set[str] = set()  # keys that it has pushed, but not seen reach that version
        self._barrier_version: int | None = None

    def init(self, values: Mapping[str, Array]) -> None:
        self._backend.put(validate(InitRequest, {"values": _first_values(values)}))

    def broadcast(self, keys: list[str], values: Mapping[str, Array], may_wait: bool) -> Steps[Pulled]:
        fields = {"keys": keys, "values": _first_values(values)}
        pulled = yield from self._poll_until(
            lambda timing: self._backend.pull(validate(BroadcastRequest, fields | timing)),
            lambda pulled: pulled.versions.keys() >= set(keys),
            may_wait,
        )
        return self._record_versions(pulled)

    def push(self, values: Pushes, may_wait: bool) -> Steps[None]:
        fields = yield from self._push_fields(values, may_wait)
        with self._tracking_push(values):
            self._backend.put(validate(PushRequest, fields))

    def pushpull(self, values: Pushes, may_wait: bool) -> Steps[Pulled]:
        fields = yield from self._push_fields(values, may_wait)
        versions = {key: version + 1 if self._synchronous else 0 for key, version in fields["version"].items()}
        pull_fields = {"keys": list(values), "rows": fields["rows"], "min_version": versions}
        attempts = itertools.count()

        def ask(timing: Timing) -> Pulled:
            if next(attempts) > 0:  # the push has been counted, so only the pull is repeated
                return self._backend.pull(validate(PullRequest, pull_fields | timing))
            with self._tracking_push(values):
                return self._backend.pull(validate(PushPullRequest, fields | timing))

        try:
            return self._record_versions((yield from self._poll_until(ask, _reaching(versions), may_wait)))
        except RoundTimeoutError as error:
            raise RoundTimeoutError(f"{error}; this push is counted, so pull to wait on", wanted=error.wanted) from None

    def pull(
        self, keys: list[str], rows: Mapping[str, Array], may_wait: bool, also_await: Iterable[str] = ()
    ) -> Steps[Pulled]:
        """Pull keys, once the open rounds of `keys` and of `also_await` are complete."""
        versions = {key: self._keys[key].version for key in self._open_rounds.intersection([*keys, *also_await])}
        fields = {"keys": keys, "rows": rows, "min_version": versions}
        pulled = yield from self._poll_until(
            lambda timing: self._backend.pull(validate(PullRequest, fields | timing)), _reaching(versions), may_wait
        )
        return self._record_versions(pulled)

    def barrier(self, may_wait: bool) -> Steps[None]:
        version = self._backend.describe().barrier_version if self._barrier_version is None else self._barrier_version
        self._barrier_version = version  # so that after a timeout, the next call waits at this same barrier
        fields = {"parts": [self._rank], "version": version}
        yield from self._poll_until(
            lambda timing: self._backend.barrier(validate(BarrierRequest, fields | timing)),
            lambda reply: reply.version > version,
            may_wait,
        )
        self._barrier_version = version + 1

    def check_outputs(self, outputs: Mapping[str, list[Array]]) -> None:
        """Refuse arrays to fill whose shape or dtype is not that of their key."""
        self._look_up(outputs)
        for key, arrays in outputs.items():
            check_outputs(key, arrays, self._keys[key].shape, self._keys[key].dtype)

    @contextmanager
    def _tracking_push(self, keys: Iterable[str]) -> Iterator[None]:
        """Record the outcome of the push that is made inside this context.

        A timeout comes only after the push has been counted. After any other error it is unknown whether it was, so
        the keys' versions are dropped, to be looked up again.
        """
        try:
            yield
        except RoundTimeoutError:
            self._open_round(keys)
            raise
        except BaseException:
            if self._synchronous:
                for key in keys:
                    del self._keys[key]
            raise
        self._open_round(keys)

    def _open_round(self, keys: Iterable[str]) -> None:
        if not self._synchronous:
            return
        for key in keys:
            self._keys[key].version += 1
            self._open_rounds.add(key)

    def _push_fields(self, values: Pushes, may_wait: bool) -> Steps[dict[str, Any]]:
        """Wait until these keys can be pushed again, and return the fields of the request."""
        self._look_up(values)
        if self._open_rounds.intersection(values):  # a rank cannot be two rounds ahead
            yield from self.pull([], {}, may_wait, values)
        tensors = {key: value.values if isinstance(value, RowSparse) else value for key, value in values.items()}
        fields = {
            "values": {
                key: as_dtype(key, tensor, self._keys[key].dtype) if isinstance(tensor, Untyped) else tensor
                for key, tensor in tensors.items()
            },
            "rows": {key: value.rows for key, value in values.items() if isinstance(value, RowSparse)},
            "version": {key: self._keys[key].version for key in values},
        }
        if self._synchronous:
            return fields | {"parts": [self._rank], "refuse_late": True}
        return fields | {"client": self._client, "sequence": next(self._sequence)}

    def _look_up(self, keys: Iterable[str]) -> None:
        """Fetch the shape, dtype and version of each key that this rank does not know yet."""
        unknown = [key for key in keys if key not in self._keys]
        if unknown:
            for key, info in self._backend.describe().keys.items():
                self._keys.setdefault(key, info)
            for key in unknown:
                if key not in self._keys:
                    self._backend.pull(validate(PullRequest, {"keys": [key]}))  # which says why it is not there
                    raise NotFoundError(f"no key {quoted(key)} in this store")

    def _record_versions(self, pulled: Pulled) -> Pulled:
        self._look_up(pulled.versions)
        for key, version in pulled.versions.items():
            self._keys[key].version = version
            self._open_rounds.discard(key)
        return pulled

    def _poll_until(self, ask: Callable[[Timing], T], is_done: Callable[[T], bool], may_wait: bool) -> Steps[T]:
        """Repeat a request until its reply `is_done`. The store itself raises RoundTimeoutError at the deadline."""
        deadline = time.monotonic() + self._timeout
        while True:
            reply = ask({"wait": _WAIT_SECONDS if may_wait else 0, "timeout": max(0, deadline - time.monotonic())})
            if is_done(reply):
                return reply
            yield
            may_wait = True


def _reaching(versions: Mapping[str, int]) -> Callable[[Pulled], bool]:
    """Return a test of whether a reply has at least these versions."""
    return lambda pulled: all(pulled.versions[key] >= version for key, version in versions.items())


def _first_values(values: Mapping[str, Array]) -> dict[str, Array]:
    return {key: first_value(key, value, None) for key, value in values.items()}
