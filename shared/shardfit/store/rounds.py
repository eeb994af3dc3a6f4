"""Versioned keys that advance once every part has been pushed exactly once.

A store only counts. Running the updater is a separate step, so that a host can keep it off its event loop:

    store.push([...])
    for update in store.take_due():
        store.publish(update.key, update.compute())
"""

from collections.abc import Callable, KeysView, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from shardfit.errors import ConflictError, InvalidInputError, NotFoundError, quoted

Value = TypeVar("Value")
Pushed = TypeVar("Pushed")


@dataclass(frozen=True)
class Push(Generic[Pushed]):
    """What some parts contribute to one round of a key."""

    key: str
    version: int  # of the value that `pushed` was computed from
    parts: frozenset[int]
    pushed: Pushed


@dataclass(frozen=True)
class Update(Generic[Value]):
    """A full round of a key. `compute` runs the updater, and returns the key's next value."""

    key: str
    compute: Callable[[], Value]


@dataclass
class _KeyState(Generic[Value, Pushed]):
    value: Value
    version: int
    wanted: set[int]
    counted: dict[frozenset[int], Pushed] = field(default_factory=dict)


class VersionedStore(Generic[Value, Pushed]):
    """Keys whose rounds each need one push from every one of `parts` parts."""

    def __init__(
        self,
        parts: int,
        updater: Callable[[str, Value, list[Pushed]], Value],
        on_publish: Callable[[Value], None] = lambda value: None,
    ) -> None:
        """`updater` returns a key's next value from the key, its value, and a round's pushes by lowest part.

        `on_publish` is given each value as it becomes a key's next version.
        """
        self._parts = frozenset(range(parts))
        self._updater = updater
        self._on_publish = on_publish
        self._keys: dict[str, _KeyState[Value, Pushed]] = {}
        self._due: list[str] = []

    def init(self, key: str, value: Value, version: int = 0) -> None:
        """Set a key's value and version, and begin its round with nothing counted."""
        self._keys[key] = _KeyState(value, version, set(self._parts))

    @property
    def names(self) -> KeysView[str]:
        return self._keys.keys()

    def counted(self, key: str) -> dict[frozenset[int], Pushed]:
        """Return the pushes that the key's current round has counted, by their parts."""
        return self._find(key).counted

    def pull(self, key: str) -> Value:
        return self._find(key).value

    def version(self, key: str) -> int:
        return self._find(key).version

    def wanted(self, key: str) -> set[int]:
        """Return the parts that the key's current round still waits for."""
        return self._find(key).wanted

    def push(self, pushes: Sequence[Push[Pushed]]) -> None:
        """Count pushes to distinct keys: all of them, or none if one is refused."""
        for push in [push for push in pushes if self.would_count(push)]:
            entry = self._keys[push.key]
            entry.counted[push.parts] = push.pushed
            entry.wanted -= push.parts
            if not entry.wanted:
                self._due.append(push.key)

    def would_count(self, push: Push[Pushed]) -> bool:
        """Return whether a push would count. A repeated or late one is harmless and does not. A wrong one raises."""
        entry = self._find(push.key)
        if not push.parts or not push.parts <= self._parts:
            raise InvalidInputError(f"parts: name at least one, from 0 to {len(self._parts) - 1}")
        if push.version > entry.version:
            raise ConflictError(f"key {quoted(push.key)} is at version {entry.version}, not {push.version}")
        if push.version < entry.version or push.parts in entry.counted:
            return False
        if not push.parts <= entry.wanted:
            detail = f"key {quoted(push.key)} has already counted part {min(push.parts - entry.wanted)}"
            raise ConflictError(detail, wanted=sorted(entry.wanted))
        return True

    def take_due(self) -> list[Update[Value]]:
        """Return the updates of the keys whose rounds have filled. Each is returned only once."""
        due = self._due
        self._due = []
        updates = []
        for key in due:
            entry = self._keys[key]
            in_order = [entry.counted[parts] for parts in sorted(entry.counted, key=min)]
            updates.append(Update(key, partial(self._updater, key, entry.value, in_order)))
        return updates

    def publish(self, key: str, value: Value) -> None:
        """Make `value` the key's next version."""
        self.init(key, value, self._keys[key].version + 1)
        self._on_publish(value)

    def _find(self, key: str) -> _KeyState[Value, Pushed]:
        if key not in self._keys:
            raise NotFoundError(f"no key {quoted(key)} in this store")
        return self._keys[key]
