"""A user's store of tensors, with no I/O and no waiting.

A call has two steps, so that a host can write the change down in between:

    if change := store.admit(request):    # refuses, or changes nothing
        store.apply(change)               # cannot be refused
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import ConflictError, InvalidInputError, NotFoundError, TooLargeError, listing, quoted
from shardfit.messages.codec import validate
from shardfit.messages.stores import (
    MAX_KEYS,
    Acknowledgement,
    BarrierRequest,
    InitRequest,
    KeyInfo,
    Optimizer,
    OptimizerChanges,
    Pulled,
    PushPullRequest,
    PushRequest,
    StoreInfo,
    StoreSettings,
)
from shardfit.store.clocks import Clocks
from shardfit.store.compression import can_compress, expand
from shardfit.store.optimizers import State, optimize
from shardfit.store.parameter import Parameter, as_dtype, digest_of, first_value
from shardfit.store.rounds import Push, VersionedStore
from shardfit.store.row_sparse import RowSparse, add_in_order
from shardfit.store.sequences import Sequences
from shardfit.store.snapshot import Change, CountedPush, SavedKey, Snapshot, snapshot_version_for

BARRIER = "barrier"

Command = InitRequest | PushRequest | BarrierRequest | Optimizer | OptimizerChanges | None  # None: no optimizer
Updater = Callable[[str, Array, Array], Any]  # (key, a round's sum, value): changes the value or returns one
_MAX_REPEATED_BYTES = 128 << 20  # of one pull, beyond the size of its keys


class TensorStore:
    """Tensors by key, which an optimizer or a Python updater changes each round. With neither, a key holds the sum."""

    def __init__(self, settings: StoreSettings, max_bytes: float = float("inf")) -> None:
        self.settings = settings
        self.optimizer: Optimizer | None = None
        self.updater: Updater | None = None
        self.size = 0  # of the values, in bytes
        self.synchronous = settings.type == "dist_sync"
        # An asynchronous push is a whole round.
        self.rounds: VersionedStore[Parameter, CountedPush] = VersionedStore(
            settings.parts if self.synchronous else 1, self._update
        )
        self.barriers: VersionedStore[None, None] = VersionedStore(settings.parts, lambda key, value, arrivals: None)
        self.barriers.init(BARRIER, None)
        self.clocks = Clocks(settings.parts, settings.max_staleness or 0)  # which move only if ranks wait
        self._max_bytes = max_bytes
        self._sequences = Sequences()

    def admit(self, command: Command) -> Change | None:
        """Check a call, and return the change that it would make, or None if it has already had its effect."""
        match command:
            case PushRequest():
                return self._admit_push(command)
            case InitRequest():
                return self._admit_init(command)
            case BarrierRequest():
                arrival = Push(BARRIER, command.version, frozenset(command.parts), None)
                return Change(barrier_parts=command.parts) if self.barriers.would_count(arrival) else None
            case None:
                return Change(optimizer="none")
        return self._admit_optimizer(command)

    def apply(self, change: Change) -> None:
        """Make a change that `admit` returned, and update every key whose round it fills."""
        for key, value in change.inits.items():
            self.rounds.init(key, Parameter(value, digest_of(value)))
            self.size += value.nbytes
        if change.optimizer:
            self._set_optimizer(None if change.optimizer == "none" else change.optimizer)
        if change.barrier_parts:
            self.barriers.push([Push(BARRIER, self.barriers.version(BARRIER), frozenset(change.barrier_parts), None)])
            for _ in self.barriers.take_due():
                self.barriers.publish(BARRIER, None)
        if change.sender:
            self._sequences.add(*change.sender)
        for push in change.pushes:
            self.rounds.push([Push(push.key, self.rounds.version(push.key), frozenset(push.parts), push)])
            for update in self.rounds.take_due():
                self.rounds.publish(update.key, update.compute())
            if change.rank is not None:
                self.clocks.advance(push.key, change.rank)

    def acknowledge(self, keys: Iterable[str], change: Change | None) -> Acknowledgement:
        """Return the answer to a call on these keys, once its change, if it had one, is applied."""
        counted = [*change.inits, *(push.key for push in change.pushes)] if change else []
        return Acknowledgement(versions=self.versions(keys), counted=counted)

    def versions(self, keys: Iterable[str]) -> dict[str, int]:
        return {key: self.rounds.version(key) for key in keys}

    def find_rank(self, parts: list[int] | None) -> int | None:
        """Return the rank whose clocks a call with these `parts` goes by, or None if this store's ranks never wait."""
        if not self.settings.waits_for_slowest:
            return None
        if parts is None and self.settings.parts == 1:
            return 0
        if parts is None or len(parts) != 1 or not 0 <= parts[0] < self.settings.parts:
            raise InvalidInputError(f"parts: name the one rank of this call, from 0 to {self.settings.parts - 1}")
        return parts[0]

    def read(self, keys: Iterable[str], rows: Mapping[str, Array], waited_for: Iterable[str] = ()) -> Pulled:
        """Return the keys' values, or only their `rows`, with their versions and those of `waited_for`.

        Whole values are views, which a later row-sparse update changes.
        """
        values = {key: self.rounds.pull(key).value for key in keys}
        self._check_pulled_rows(rows)
        for key, wanted in rows.items():
            values[key] = values[key][wanted]
        return Pulled(values=values, versions=self.versions([*values, *waited_for]))

    def describe(self, name: str) -> StoreInfo:
        return StoreInfo(
            **dict(self.settings),
            name=name,
            state="ready",
            optimizer=self.optimizer,
            keys={key: self._describe_key(key) for key in self.rounds.names},
            barrier_version=self.barriers.version(BARRIER),
        )

    def snapshot(self) -> Snapshot:
        keys = self.rounds.names
        return Snapshot(
            format="shardfit-store",
            version=snapshot_version_for(self.settings),
            settings=self.settings,
            optimizer=self.optimizer,
            keys={
                key: SavedKey(
                    **vars(self.rounds.pull(key)), version=self.rounds.version(key), clocks=self.clocks.of(key)
                )
                for key in keys
            },
            pending=[push for key in keys for push in self.rounds.counted(key).values()],
            barrier_version=self.barriers.version(BARRIER),
            barrier_parts=[sorted(parts) for parts in self.barriers.counted(BARRIER)],
            clients={client: (highest, f"{mask:x}") for client, (highest, mask) in self._sequences.windows.items()},
        )

    @classmethod
    def restore(cls, snapshot: Snapshot, settings: StoreSettings, max_bytes: float = float("inf")) -> Self:
        """Return a store in a snapshot's state. With another type or number of parts, rounds and clocks start over."""
        store = cls(settings, max_bytes)
        if snapshot.optimizer and not settings.update_on_kvstore:
            raise ConflictError("the snapshot has an optimizer, and this store only sums")
        store.optimizer = snapshot.optimizer
        for key, saved in snapshot.keys.items():
            store.rounds.init(key, Parameter(saved.value, saved.first_digest, saved.steps, saved.state), saved.version)
            store.size += saved.value.nbytes
        store._check_capacity({})
        store._sequences.windows = {name: (high, int(mask, 16)) for name, (high, mask) in snapshot.clients.items()}
        store.barriers.init(BARRIER, None, snapshot.barrier_version)
        if (settings.type, settings.parts) == (snapshot.settings.type, snapshot.settings.parts):
            for push in snapshot.pending:
                store.rounds.pull(push.key).check_push(push.key, push.values, push.rows)
            store.apply(Change(pushes=snapshot.pending))
            for parts in snapshot.barrier_parts:
                store.apply(Change(barrier_parts=parts))
            if settings.waits_for_slowest:
                for key, saved in snapshot.keys.items():
                    store.clocks.set(key, saved.clocks)
        return store

    def _check_pulled_rows(self, rows: Mapping[str, Array]) -> None:
        for key, wanted in rows.items():
            parameter = self.rounds.pull(key)
            parameter.check_rows(key, wanted)
            if parameter.value[:1].nbytes * len(wanted) > parameter.value.nbytes + _MAX_REPEATED_BYTES // len(rows):
                raise TooLargeError(
                    f"key {quoted(key)}: the rows that are repeated take too much memory: pull each once"
                )

    def _describe_key(self, key: str) -> KeyInfo:
        value: Any = self.rounds.pull(key).value
        wanted = sorted(self.rounds.wanted(key)) if self.rounds.counted(key) else None
        return KeyInfo(shape=value.shape, dtype=value.dtype.name, version=self.rounds.version(key), wanted=wanted)

    def _admit_init(self, request: InitRequest) -> Change | None:
        values = {key: first_value(key, value, request.dtype) for key, value in request.values.items()}
        for key in sorted(values.keys() & self.rounds.names):
            if digest_of(values.pop(key)) != self.rounds.pull(key).first_digest:
                raise ConflictError(
                    f"key {quoted(key)} began with another value: to start afresh, delete the store; "
                    "to give ranks one value, broadcast it"
                )
        self._check_capacity(values)
        return Change(inits=values) if values else None

    def _check_capacity(self, values: Mapping[str, Array]) -> None:
        """Refuse these new keys if the store would then be over its limits."""
        if len(self.rounds.names) + len(values) > MAX_KEYS:
            raise TooLargeError(f"a store holds at most {MAX_KEYS:,} keys")
        if self.size + sum(value.nbytes for value in values.values()) > self._max_bytes:
            raise TooLargeError(f"a store holds at most {self._max_bytes:,} bytes of values")

    def _admit_push(self, request: PushRequest) -> Change | None:
        if request.rows and not self.settings.update_on_kvstore:
            raise InvalidInputError("a row-sparse push needs a store with update_on_kvstore")
        if self.synchronous and request.parts is None and self.settings.parts > 1:
            raise InvalidInputError(f"parts: name the ranks of this push, from 0 to {self.settings.parts - 1}")
        parts = request.parts if self.synchronous and request.parts else [0]
        rank = self.find_rank(request.parts)
        if rank is not None and request.client is None:  # a repeat, as after a 202, would count twice
            raise InvalidInputError("with staleness_mode 'wait', give each push a client and a sequence")
        values = {key: self._pushed_value(request, key) for key in request.values} | self._expanded_values(request)
        pushes = [
            CountedPush(key=key, parts=parts, values=value, rows=request.rows.get(key)) for key, value in values.items()
        ]
        if isinstance(request, PushPullRequest):  # or else its pull would be refused after its push had counted
            self._check_pulled_rows(request.rows)
        sender = None
        if not self.synchronous and request.client and request.sequence is not None:
            sender = request.client, request.sequence
            if self._sequences.has(*sender):
                return None
        if self.synchronous and request.refuse_late:
            self._refuse_late(request)
        if rank is not None:
            self._refuse_ahead(values, rank)
        counted = [push for push in pushes if self._would_count(push, request.version_of(push.key))]
        if self.updater:
            counted = [self._run_updater(self.updater, push) for push in counted]
        return Change(pushes=counted, sender=sender, rank=rank) if counted else None

    def _run_updater(self, updater: Updater, push: CountedPush) -> CountedPush:
        """Return a push of the values that the updater makes of this one, which then replace the key's.

        It works on a copy, before any key changes, since it may raise. Its store has one part, so a push is a round.
        """
        value = self.rounds.pull(push.key).value
        with np.errstate(all="ignore"):
            total = add_in_order([push.term()])
            rows, pushed = (total.rows, total.values) if isinstance(total, RowSparse) else (None, total)
            updated = value.copy() if rows is None else value[rows]
            returned = updater(push.key, pushed, updated)
            if returned is not None:
                updated[...] = returned
        return CountedPush(key=push.key, parts=push.parts, values=updated, rows=rows)

    def _refuse_late(self, request: PushRequest) -> None:
        for key in request.list_keys():
            current = self.rounds.version(key)
            if (request.version_of(key) or 0) < current:
                raise ConflictError(f"key {quoted(key)} has moved on to version {current} without this rank: pull it")

    def _refuse_ahead(self, keys: Iterable[str], rank: int) -> None:
        for key in keys:
            if self.clocks.is_ahead(key, rank):
                slow = self.clocks.list_slow(key, rank)
                raise ConflictError(
                    f"rank {rank} is too far ahead of part(s) {listing(slow)} on key {quoted(key)}: "
                    "pull with its parts, which waits for them, and push again",
                    wanted=slow,
                )

    def _expanded_values(self, request: PushRequest) -> dict[str, Array]:
        """Return the checked values that a push has in compressed form."""
        if request.compressed is None:
            return {}
        if self.settings.compression is None:
            raise InvalidInputError("compressed: this store has no compression, so send values")
        layouts = {}
        for key in request.compressed.keys:
            parameter = self.rounds.pull(key)
            rows = request.rows.get(key)
            dtype = parameter.value.dtype.name
            if not can_compress(self.settings, dtype, rows is not None):
                kind = "an int64 key" if dtype == "int64" else "a row-sparse push"
                raise InvalidInputError(
                    f"key {quoted(key)}: {kind} cannot be compressed as {self.settings.compression}: put it in values"
                )
            layouts[key] = parameter.pushed_shape(key, rows), dtype
        expanded = expand(self.settings, request.compressed.data, layouts)
        return {key: as_dtype(key, value, layouts[key][1]) for key, value in expanded.items()}

    def _pushed_value(self, request: PushRequest, key: str) -> Array:
        """Return the checked value that a push has for a key, summed first if the push asks for that."""
        parameter = self.rounds.pull(key)
        values = request.values[key]
        rows = request.rows.get(key)
        if not request.summed:
            return parameter.check_push(key, values, rows)
        if not values.ndim or not values.size:
            raise InvalidInputError(f"with summed, key {quoted(key)} needs a list of values")
        values = as_dtype(key, values, parameter.value.dtype.name)
        with np.errstate(over="ignore"):
            return parameter.check_push(key, values.sum(axis=0, keepdims=True).reshape(values.shape[1:]), rows)

    def _would_count(self, push: CountedPush, version: int | None) -> bool:
        """Return whether a push that was computed from `version` would count. Refuse one that is too stale."""
        current = self.rounds.version(push.key)
        bound = None if self.settings.waits_for_slowest else self.settings.max_staleness
        if version is None:
            if self.synchronous or bound is not None:
                raise InvalidInputError(f"version: give the version of {quoted(push.key)} that the push comes from")
            version = current
        if bound is not None and version < current - bound:
            raise ConflictError(
                f"the push for key {quoted(push.key)} is {current - version} versions stale, and max_staleness is "
                f"{bound}: pull, and compute it again"
            )
        version = version if self.synchronous else max(version, current)
        return self.rounds.would_count(Push(push.key, version, frozenset(push.parts), push))

    def _admit_optimizer(self, changes: Optimizer | OptimizerChanges) -> Change:
        if not self.settings.update_on_kvstore:
            raise ConflictError("this store only sums, since its update_on_kvstore is false")
        if isinstance(changes, Optimizer):
            return Change(optimizer=changes)
        fields = dict(self.find_optimizer()) | changes.model_dump(exclude={"clear"}, exclude_none=True)
        return Change(optimizer=validate(Optimizer, fields | dict.fromkeys(changes.clear or ())))

    def find_optimizer(self) -> Optimizer:
        if self.optimizer is None:
            raise NotFoundError("this store has no optimizer")
        return self.optimizer

    def _set_optimizer(self, optimizer: Optimizer | None) -> None:
        """Replace the optimizer or updater. The keys keep their state only if the optimizer keeps its name."""
        if not (optimizer and self.optimizer and optimizer.name == self.optimizer.name):
            for parameter in map(self.rounds.pull, self.rounds.names):
                parameter.steps = 0
                parameter.state = {}
        self.optimizer = optimizer
        self.updater = None

    def _update(self, key: str, parameter: Parameter, pushes: list[CountedPush]) -> Parameter:
        """Sum a full round's pushes, and apply the sum to the parameter in place."""

        def step(weights: Array, total: Array, state: State) -> tuple[Array, State]:
            if self.updater or self.optimizer is None or weights.dtype == np.int64:
                return total, state
            parameter.steps += 1
            return optimize(self.optimizer, weights, total, state, parameter.steps)

        with np.errstate(all="ignore"):
            parameter.update(add_in_order([push.term() for push in pushes]), step)
        return parameter
