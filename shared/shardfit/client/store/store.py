"""`Store`: push tensors to a parameter store and pull them back, from a Python program."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from shardfit.client.store.backends import LocalBackend, RemoteBackend
from shardfit.client.store.call_queue import CallQueue, Steps
from shardfit.client.store.rank import Rank
from shardfit.client.store.values import (
    KeyNames,
    UserKey,
    check_outputs,
    deliver,
    outputs_of,
    pushed_value,
    row_ids,
    tensor_of,
)
from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, quoted
from shardfit.messages.codec import validate
from shardfit.messages.stores import Optimizer, OptimizerChanges, StoreSettings
from shardfit.store.parameter import first_value
from shardfit.store.row_sparse import RowSparse
from shardfit.transport.address import resolve_token, resolve_url
from shardfit.util.files import replacing

StoreType = Literal["local", "dist_sync", "dist_async"]
ByKey = Mapping[Any, Any]  # keys are all strings or all integers
FilePath = str | os.PathLike[str]


class Store:
    """Tensors by key, which ranks push to and pull from.

    A call returns once it has finished. With `wait=False` it returns a `concurrent.futures.Future` instead, and joins
    a queue in which a higher `priority` goes first. Calls on one key keep their order.
    """

    def __init__(
        self,
        type: StoreType = "local",
        *,
        name: str = "default",
        url: str | None = None,
        token: str | None = None,
        rank: int = 0,
        parts: int | None = None,
        durable: bool | None = None,
        max_staleness: int | None = None,
        staleness_mode: Literal["refuse", "wait"] | None = None,
        compression: Literal["2bit", "float16"] | None = None,
        compression_threshold: float | None = None,
        update_on_kvstore: bool | None = None,
        timeout: float = 60,
    ) -> None:
        """Create the store, or join it. A setting that is left out takes its default, or what the store has."""
        if type not in ("local", "dist_sync", "dist_async"):
            raise InvalidInputError(f"type={quoted(type)}: use 'local', 'dist_sync' or 'dist_async'")
        if not 0 < timeout <= 86_400:
            raise InvalidInputError(f"timeout={timeout}: use more than 0 seconds, and at most 86,400")
        given = {
            "parts": parts,
            "durable": durable,
            "max_staleness": max_staleness,
            "staleness_mode": staleness_mode,
            "compression": compression,
            "compression_threshold": compression_threshold,
            "update_on_kvstore": update_on_kvstore,
        }
        fields = {setting: value for setting, value in given.items() if value is not None}
        settings = validate(StoreSettings, fields | {"type": "dist_sync" if type == "local" else type})
        self._backend: LocalBackend | RemoteBackend
        if type == "local":
            if settings.parts > 1 or url:
                raise InvalidInputError("a local store has one part and no URL: use 'dist_sync' or 'dist_async'")
            self._backend = LocalBackend(settings)
        else:
            self._backend = RemoteBackend(resolve_url(url), resolve_token(token), name, timeout)
            if rank and parts is not None and not 0 < rank < parts:
                raise InvalidInputError(f"rank={rank}: with parts={parts}, use 0 to {parts - 1}")
            if rank and parts is None:  # it can only join, so the store has to be there
                self._backend.describe()
            settings = self._backend.create(settings)
        if not 0 <= rank < settings.parts:
            raise InvalidInputError(f"rank={rank}: with parts={settings.parts}, use 0 to {settings.parts - 1}")
        self.type = type
        self.name = name
        self.rank = rank
        self.parts = settings.parts
        self.update_on_kvstore = settings.update_on_kvstore
        self.compression = settings.compression
        self._rank = Rank(self._backend, rank, settings, timeout)
        self._names = KeyNames()
        self._queue = CallQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if kind is None:
            self._queue.drain()
        self._backend.close()

    def close(self) -> None:
        """Wait for queued calls, and disconnect. The store stays on the aggregator."""
        self.__exit__(None)

    def init(self, values: ByKey, *, wait: bool = True) -> Any:
        """Give keys their first values, shapes and dtypes. Every rank may do so, with the same values."""
        tensors = self._tensors(values, wait)
        return self._call(lambda may_wait: _single_step(self._rank.init, tensors), tensors, 0, wait)

    def broadcast(self, values: ByKey, *, out: ByKey | None = None, priority: int = 0, wait: bool = True) -> Any:
        """Initialise keys with the values of rank 0, and pull them on every rank."""
        names = self._names.of(values)
        outputs = self._outputs(out, values)
        tensors = self._tensors(values, wait) if self.rank == 0 else {}
        for name, tensor in tensors.items():
            first = first_value(name, tensor, None)
            check_outputs(name, outputs.get(name, []), list(first.shape), first.dtype.name)

        def steps(may_wait: bool) -> Steps[dict[UserKey, Array]]:
            pulled = yield from self._rank.broadcast(list(names), tensors, may_wait)
            self._rank.check_outputs(outputs)
            return {key: deliver(name, pulled.values[name], outputs) for name, key in names.items()}

        return self._call(steps, names, priority, wait)

    def push(self, values: ByKey, *, priority: int = 0, wait: bool = True) -> Any:
        """Push values by key. The call finishes once the store has counted them.

        Each value is an array, a `RowSparse`, or a list of either, which is summed.
        """
        pushes = self._pushes(values, wait)
        return self._call(lambda may_wait: self._rank.push(pushes, may_wait), pushes, priority, wait)

    def pull(
        self,
        keys: UserKey | Iterable[UserKey] | None = None,
        *,
        out: ByKey | None = None,
        priority: int = 0,
        wait: bool = True,
    ) -> Any:
        """Return arrays by key, or for one bare key its array, once the rounds of this rank's pushes are complete.

        `out` holds arrays, or lists of arrays, to fill in place. Without `keys`, it names the keys too.
        """
        is_bare = isinstance(keys, str) or not isinstance(keys, Iterable | None)
        if keys is None:
            keys = list(out or ())
        wanted: Any = [keys] if is_bare else keys
        names = self._names.of(wanted)
        outputs = self._outputs(out, names.values())

        def steps(may_wait: bool) -> Steps[Any]:
            self._rank.check_outputs(outputs)
            pulled = yield from self._rank.pull(list(names), {}, may_wait)
            values = {key: deliver(name, pulled.values[name], outputs) for name, key in names.items()}
            return values[wanted[0]] if is_bare else values

        return self._call(steps, names, priority, wait)

    def row_sparse_pull(self, rows: ByKey, *, priority: int = 0, wait: bool = True) -> Any:
        """Take row ids by key, and return a `RowSparse` by key, with each of those rows once, in ascending order."""
        names = self._keys_of(rows)
        ids = {name: np.unique(row_ids(name, rows[key])) for name, key in names.items()}

        def steps(may_wait: bool) -> Steps[dict[UserKey, RowSparse]]:
            pulled = yield from self._rank.pull(list(names), ids, may_wait)
            return {key: RowSparse(ids[name], np.array(pulled.values[name])) for name, key in names.items()}

        return self._call(steps, names, priority, wait)

    def pushpull(self, values: ByKey, *, out: ByKey | None = None, priority: int = 0, wait: bool = True) -> Any:
        """Push, and then pull the same keys, in one request. For a `RowSparse`, pull only the rows pushed."""
        names = self._names.of(values)
        pushes = self._pushes(values, wait)
        outputs = self._outputs(out, values)
        sparse = {name: push for name, push in pushes.items() if isinstance(push, RowSparse)}
        if sparse.keys() & outputs.keys():
            raise InvalidInputError("out cannot take the rows of a row-sparse push: they are returned")

        def steps(may_wait: bool) -> Steps[dict[UserKey, Array | RowSparse]]:
            self._rank.check_outputs(outputs)
            pulled = yield from self._rank.pushpull(pushes, may_wait)
            results: dict[str, Any] = {name: deliver(name, pulled.values[name], outputs) for name in names}
            for name, push in sparse.items():
                rows, firsts = np.unique(push.rows, return_index=True)
                results[name] = RowSparse(rows, results[name][firsts])
            return {key: results[name] for name, key in names.items()}

        return self._call(steps, names, priority, wait)

    def barrier(self, *, wait: bool = True) -> Any:
        """Wait until every rank has reached the barrier. This rank's earlier calls finish first."""
        return self._call(self._rank.barrier, None, 0, wait)

    @property
    def optimizer(self) -> dict[str, Any] | None:
        """The optimizer's name and settings, fetched from the store, or None if it has none."""
        optimizer = self._call_exclusively(self._backend.describe).optimizer
        return optimizer.model_dump(exclude_none=True) if optimizer else None

    def set_optimizer(self, name: str | None, **settings: float) -> None:
        """Use 'sgd', 'adam', 'adagrad' or 'ftrl', or with None no optimizer. State is kept unless the name changes."""
        optimizer = None if name is None else validate(Optimizer, settings | {"name": name})
        self._call_exclusively(self._backend.set_optimizer, optimizer)

    def change_optimizer(self, **settings: float | None) -> None:
        """Change these settings of the optimizer, such as `learning_rate`, and keep the others and the state.

        `clip_gradient=None` turns clipping off.
        """
        cleared = {"clear": ["clip_gradient"]} if settings.get("clip_gradient", 0) is None else {}
        self._call_exclusively(self._backend.set_optimizer, validate(OptimizerChanges, settings | cleared))

    def set_updater(self, updater: Callable[[Any, Array, Array], Any]) -> None:
        """Make a local store apply pushes with a function.

        `updater(key, pushed, stored)` changes `stored` in place, or returns its new value. If it raises, the call
        changes no key.
        """
        if not isinstance(self._backend, LocalBackend) or not self.update_on_kvstore:
            raise InvalidInputError("only a local store with update_on_kvstore takes a Python updater")
        self.set_optimizer(None)
        self._backend.store.updater = lambda name, pushed, stored: updater(self._names.original(name), pushed, stored)

    def save(self, path: FilePath) -> None:
        """Write a snapshot: values, versions, and the optimizer with its state."""
        content = self._call_exclusively(self._backend.snapshot)
        with replacing(Path(path)) as file:
            file.write(content)

    def load(self, path: FilePath) -> None:
        """Replace all that the store holds with a snapshot. Other ranks should then pull."""
        self._call_exclusively(self._backend.restore, Path(path).read_bytes())
        self._rank.forget()

    def delete(self) -> None:
        """Delete the store, for every rank."""
        self._call_exclusively(self._backend.delete)
        self._rank.forget()

    def _tensors(self, values: ByKey, wait: bool) -> dict[str, Array]:
        return {
            name: tensor_of(name, values[key], self._must_copy(wait)) for name, key in self._keys_of(values).items()
        }

    def _pushes(self, values: ByKey, wait: bool) -> dict[str, Array | RowSparse]:
        copy = self._must_copy(wait)
        return {name: pushed_value(name, values[key], copy) for name, key in self._keys_of(values).items()}

    def _keys_of(self, values: ByKey) -> dict[str, UserKey]:
        if not isinstance(values, Mapping):
            raise InvalidInputError("give values by key, such as {'w': array}")
        return self._names.of(values, fix_type=True)

    def _must_copy(self, wait: bool) -> bool:
        """Return whether to copy a caller's arrays, which it may change as soon as the call returns."""
        return not wait or self.type == "local"

    def _outputs(self, out: ByKey | None, keys: Iterable[UserKey]) -> dict[str, list[Array]]:
        if out is not None and not (isinstance(out, Mapping) and out.keys() <= set(keys)):
            raise InvalidInputError("out: give arrays by key, and only for the keys of this call")
        return outputs_of(out)

    def _call(self, start: Callable[[bool], Steps[Any]], keys: Iterable[str] | None, priority: int, wait: bool) -> Any:
        """Queue a call on these keys, or with None on all. Return its result, or without `wait` its future."""
        if not isinstance(priority, int | np.integer):
            raise InvalidInputError(f"priority={quoted(priority)}: use a whole number")
        send = self._queue.run if wait else self._queue.submit
        return send(start, None if keys is None else frozenset(keys), priority)

    def _call_exclusively(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Run a plain function after every queued call, and before any later one."""
        return self._call(lambda may_wait: _single_step(call, *arguments), None, 0, True)


def _single_step(call: Callable[..., Any], *arguments: Any) -> Steps[Any]:
    """Wrap a plain function as a queued call that never waits for other ranks."""
    yield from ()
    return call(*arguments)
