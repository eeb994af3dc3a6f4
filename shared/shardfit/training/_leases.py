"""Which worker holds which shard."""

from collections.abc import Collection, Sequence

from shardfit.learners._base import ShardRange


class Leases:
    def __init__(self, shards: Sequence[ShardRange]) -> None:
        self._shards = shards
        self._held: dict[str, set[int]] = {}
        self._free = set(range(len(shards)))

    def holders(self) -> list[str]:
        return list(self._held)

    def held_by(self, worker: str) -> set[int]:
        return self._held.get(worker, set())

    def assign(self, live: Collection[str]) -> None:
        """Give the shards of lost workers, and those of nobody, to live workers. Other leases stay."""
        for worker in [worker for worker in self._held if worker not in live]:
            self._free |= self._held.pop(worker)
        if not live:
            return
        # Validation rows cost less than training rows, so each kind is balanced by itself.
        for role in ("train", "validation"):
            free = sorted(shard for shard in self._free if self._shards[shard].role == role)
            loads = {worker: self._rows(worker, role) for worker in sorted(live)} if free else {}
            for shard in free:
                worker = min(loads, key=lambda name: (loads[name], len(self.held_by(name))))
                self._held.setdefault(worker, set()).add(shard)
                loads[worker] += self._shards[shard].stop - self._shards[shard].start
        self._free.clear()

    def _rows(self, worker: str, role: str) -> int:
        held = (self._shards[shard] for shard in self.held_by(worker))
        return sum(shard.stop - shard.start for shard in held if shard.role == role)
