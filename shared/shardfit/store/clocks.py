"""How far each rank has come, in a store whose fast ranks wait for the slow ones (stale synchronous parallel)."""

from collections.abc import Mapping


class Clocks:
    """A rank's clock for a key is the number of its pushes to that key that have been counted."""

    def __init__(self, parts: int, max_staleness: int) -> None:
        self._parts = parts
        self._max_staleness = max_staleness
        self._clocks: dict[str, dict[int, int]] = {}  # by key and rank. One that is absent is zero.
        self._lowest: dict[str, int] = {}  # kept, since every push makes every waiting rank ask for it

    def of(self, key: str) -> dict[int, int]:
        """Return a key's clocks, for the ranks that have pushed to it."""
        return self._clocks.get(key, {})

    def set(self, key: str, clocks: Mapping[int, int]) -> None:
        """Set a key's clocks for some ranks."""
        known = self._clocks.setdefault(key, {})
        known.update(clocks)
        self._lowest[key] = min(known.values()) if len(known) == self._parts else 0

    def advance(self, key: str, rank: int) -> None:
        self.set(key, {rank: self.of(key).get(rank, 0) + 1})

    def is_ahead(self, key: str, rank: int) -> bool:
        """Return whether a rank is more than `max_staleness` pushes ahead of the slowest, and so has to wait."""
        return self.of(key).get(rank, 0) - self._lowest.get(key, 0) > self._max_staleness

    def list_slow(self, key: str, rank: int) -> list[int]:
        """Return the ranks that this one has to wait for."""
        clocks = self.of(key)
        needed = clocks.get(rank, 0) - self._max_staleness
        return [other for other in range(self._parts) if clocks.get(other, 0) < needed]
