"""One rank's side of the protocol: track each key's round and residual, and poll until the other ranks have come."""

import itertools
import math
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
    StoreSettings,
)
from shardfit.store.compression import can_compress, compress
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

    def __init__(
        self, backend: LocalBackend | RemoteBackend, rank: int, settings: StoreSettings, timeout: float
    ) -> None:
        self._backend = backend
        self._rank = rank
        self._settings = settings
        self._synchronous = settings.type == "dist_sync"
        self._timeout = timeout
        self._client = secrets.token_hex(8)
        self._sequence = itertools.count()
        self.forget()

    def forget(self) -> None:
        """Drop all that is known of the store's keys and barriers, which is looked up again, and the residuals."""
        self._keys: dict[str, KeyInfo] = {}  # each with the version that this rank's next push comes from
        self._open_rounds: set[str] = set()  # keys that it has pushed, but not seen reach that version
        self._within_bound: set[str] = set()  # keys on which it is known not to be too far ahead of the slowest rank
        self._residuals: dict[str, Array] = {}  # of 2-bit compression
        self._barrier_version: int | None = None

    def init(self, values: Mapping[str, Array]) -> None:
        self._backend.put(validate(InitRequest, {"values": _first_values(values)}))

    def broadcast(self, keys: list[str], values: Mapping[str, Array], may_wait: bool) -> Steps[Pulled]:
        fields = {"keys": keys, "values": _first_values(values)}
        pulled = yield from self._poll_until(
            lambda timing: self._backend.pull(validate(BroadcastRequest, fields | timing)), may_wait
        )
        return self._record_versions(pulled)

    def push(self, values: Pushes, may_wait: bool) -> Steps[None]:
        yield from self._await_turn(values, may_wait)
        fields, residuals = self._push_fields(values)
        with self._tracking_push(values, residuals):
            self._backend.put(validate(PushRequest, fields))

    def pushpull(self, values: Pushes, may_wait: bool) -> Steps[Pulled]:
        yield from self._await_turn(values, may_wait)
        fields, residuals = self._push_fields(values)
        attempts = itertools.count()

        def ask(timing: Timing) -> Pulled | None:
            if next(attempts) > 0:  # the push has been counted, so only the pull is repeated
                return self._backend.pull(
                    validate(PullRequest, self._pull_fields(list(values), fields["rows"]) | timing)
                )
            with self._tracking_push(values, residuals):
                return self._backend.pull(validate(PushPullRequest, fields | timing))

        try:
            pulled = yield from self._poll_until(ask, may_wait)
        except RoundTimeoutError as error:
            if not error.wanted:
                raise
            raise RoundTimeoutError(f"{error}; this push is counted, so pull to wait on", wanted=error.wanted) from None
        self._within_bound.update(values)
        return self._record_versions(pulled)

    def pull(
        self, keys: list[str], rows: Mapping[str, Array], may_wait: bool, also_await: Iterable[str] = ()
    ) -> Steps[Pulled]:
        """Pull keys, once this rank has no other to wait for on `keys` and on `also_await`."""
        fields = self._pull_fields(keys, rows, also_await)
        pulled = yield from self._poll_until(
            lambda timing: self._backend.pull(validate(PullRequest, fields | timing)), may_wait
        )
        self._within_bound.update(pulled.versions)
        return self._record_versions(pulled)

    def barrier(self, may_wait: bool) -> Steps[None]:
        version = self._backend.describe().barrier_version if self._barrier_version is None else self._barrier_version
        self._barrier_version = version  # so that after a timeout, the next call waits at this same barrier
        fields = {"parts": [self._rank], "version": version}
        yield from self._poll_until(
            lambda timing: self._backend.barrier(validate(BarrierRequest, fields | timing)), may_wait
        )
        self._barrier_version = version + 1

    def check_outputs(self, outputs: Mapping[str, list[Array]]) -> None:
        """Refuse arrays to fill whose shape or dtype is not that of their key."""
        self._look_up(outputs)
        for key, arrays in outputs.items():
            check_outputs(key, arrays, self._keys[key].shape, self._keys[key].dtype)

    @contextmanager
    def _tracking_push(self, keys: Iterable[str], residuals: Mapping[str, Array]) -> Iterator[None]:
        """Record the outcome of the push that is made inside this context, and keep `residuals` if it was counted.

        A timeout that names ranks comes only after the push has been counted. After any other error it is unknown
        whether it was, so the keys' versions are dropped, to be looked up again.
        """
        self._within_bound.difference_update(keys)
        try:
            yield
        except BaseException as error:
            if isinstance(error, RoundTimeoutError) and error.wanted:
                self._record_push(keys, residuals)
            elif self._synchronous:
                for key in keys:
                    del self._keys[key]
            raise
        self._record_push(keys, residuals)

    def _record_push(self, keys: Iterable[str], residuals: Mapping[str, Array]) -> None:
        self._residuals.update(residuals)
        if self._synchronous:
            for key in keys:
                self._keys[key].version += 1
                self._open_rounds.add(key)

    def _await_turn(self, keys: Iterable[str], may_wait: bool) -> Steps[None]:
        """Wait until these keys can be pushed again. A rank cannot be two rounds ahead, nor beyond `max_staleness`."""
        self._look_up(keys)
        may_be_ahead = self._settings.waits_for_slowest and not self._within_bound.issuperset(keys)
        if may_be_ahead or self._open_rounds.intersection(keys):
            yield from self.pull([], {}, may_wait, keys)

    def _pull_fields(
        self, keys: list[str], rows: Mapping[str, Array], also_await: Iterable[str] = ()
    ) -> dict[str, Any]:
        fields = {"keys": keys, "rows": rows}
        if self._settings.waits_for_slowest:
            return fields | {"parts": [self._rank], "min_version": dict.fromkeys(also_await, 0)}
        awaited = self._open_rounds.intersection([*keys, *also_await])
        return fields | {"min_version": {key: self._keys[key].version for key in awaited}}

    def _push_fields(self, values: Pushes) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the fields of a push, and the residuals that it leaves if it is counted."""
        rows = {key: value.rows for key, value in values.items() if isinstance(value, RowSparse)}
        plain = {}
        to_compress = {}
        for key, value in values.items():
            tensor = value.values if isinstance(value, RowSparse) else value
            if self._should_compress(key, tensor, rows.get(key)):
                to_compress[key] = as_dtype(key, tensor, self._keys[key].dtype)
            else:
                plain[key] = as_dtype(key, tensor, self._keys[key].dtype) if isinstance(tensor, Untyped) else tensor
        fields: dict[str, Any] = {"values": plain, "rows": rows, "parts": [self._rank]}
        fields["version"] = {key: self._keys[key].version for key in values}
        residuals: dict[str, Array] = {}
        if to_compress:
            fields["compressed"], residuals = compress(self._settings, to_compress, self._residuals)
        if self._synchronous:
            return fields | {"refuse_late": True}, residuals
        return fields | {"client": self._client, "sequence": next(self._sequence)}, residuals

    def _should_compress(self, key: str, tensor: Array, rows: Array | None) -> bool:
        """Return whether to compress a value. One of the wrong shape goes as it is, for the store to refuse."""
        info = self._keys[key]
        shape = info.shape if rows is None else [len(rows), *info.shape[1:]]
        return can_compress(self._settings, info.dtype, rows is not None) and list(tensor.shape) == shape

    def _look_up(self, keys: Iterable[str]) -> None:
        """Fetch the shape, dtype and version of each key that this rank does not know yet."""
        unknown = [key for key in keys if key not in self._keys]
        if unknown:
            store = self._backend.describe()  # which may have been made again, with other settings and keys
            self._settings = store
            for key, info in store.keys.items():
                self._keys.setdefault(key, info)
                residual = self._residuals.get(key)
                if residual is not None and (residual.size, residual.dtype.name) != (math.prod(info.shape), info.dtype):
                    del self._residuals[key]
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

    def _poll_until(self, ask: Callable[[Timing], T | None], may_wait: bool) -> Steps[T]:
        """Repeat a request until it has a reply. The store itself raises RoundTimeoutError at the deadline."""
        deadline = time.monotonic() + self._timeout
        while True:
            reply = ask({"wait": _WAIT_SECONDS if may_wait else 0, "timeout": max(0, deadline - time.monotonic())})
            if reply is not None:
                return reply
            yield
            may_wait = True


def _first_values(values: Mapping[str, Array]) -> dict[str, Array]:
    return {key: first_value(key, value, None) for key, value in values.items()}
