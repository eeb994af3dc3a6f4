"""Which worker holds which shard."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from shardfit.learners.plan import ShardRange


class Leases:
    """A shard has one holder. To even the loads it may have a next owner, who builds it and then takes it over."""

    def __init__(self, shards: Sequence[ShardRange], held: Mapping[str, Iterable[int]] | None = None) -> None:
        self._shards = shards
        self._held = {worker: set(numbers) for worker, numbers in (held or {}).items()}
        self._pending: dict[str, set[int]] = {}  # by next_owner
        self._ready: set[str] = set()
        self._live: set[str] | None = None

    def holders(self) -> list[str]:
        return [worker for worker, held in self._held.items() if held]

    def held_by(self, worker: str) -> set[int]:
        return self._held.get(worker, set())

    def pending_for(self, worker: str) -> set[int]:
        return self._pending.get(worker, set())

    def assign(self, live: Collection[str]) -> None:
        """Give the shards of lost workers, and those of nobody, to live workers at once. Other leases stay."""
        if set(live) == self._live:
            return
        self._live = set(live)
        self._held = {worker: self.held_by(worker) for worker in sorted(live)}
        self._pending = {worker: self.pending_for(worker) for worker in sorted(live)}
        self._ready.clear()
        free = set(range(len(self._shards))).difference(*self._held.values())
        for worker, pending in self._pending.items():
            self._held[worker] |= pending & free
            self._pending[worker], free = pending - free, free - pending
        # Validation rows cost less than training rows, so each kind is balanced by itself.
        for role in ("train", "validation") if live else ():
            self._balance(role, free)

    def note_ready(self, worker: str, prepared: Collection[int]) -> None:
        if self.pending_for(worker) and self.pending_for(worker) <= set(prepared):
            self._ready.add(worker)

    def hand_over(self) -> None:
        """To the heirs that are ready. Call it between rounds."""
        for next_owner in self._ready:
            shards, self._pending[next_owner] = self._pending[next_owner], set()
            for worker, held in self._held.items():
                self._held[worker] = held | shards if worker == next_owner else held - shards
        self._ready.clear()

    def _balance(self, role: str, free: set[int]) -> None:
        rows = {n: shard.stop - shard.start for n, shard in enumerate(self._shards) if shard.role == role}
        leaving = set[int]().union(*self._pending.values())
        due = {one: sorted((held - leaving | self._pending[one]) & rows.keys()) for one, held in self._held.items()}
        loads = {worker: sum(rows[shard] for shard in shards) for worker, shards in due.items()}

        def idlest(loads: dict[str, int]) -> str:
            return min(loads, key=lambda name: (loads[name], len(self._held[name])))

        def give(shard: int, worker: str, kind: dict[str, set[int]]) -> None:
            if shard not in self._held[worker]:
                kind[worker].add(shard)
            due[worker].append(shard)
            loads[worker] += rows[shard]

        unheld, planned, turns = sorted(free & rows.keys()), dict(loads), []
        for shard in unheld:
            turns.append(idlest(planned))
            planned[turns[-1]] += rows[shard]
        # Each gets its number of shards as one run, whose float sums it can add before pushing them.
        order = {worker: turn for turn, worker in enumerate(turns)}
        for shard, worker in zip(unheld, sorted(turns, key=order.__getitem__), strict=True):
            give(shard, worker, self._held)
        while due[busiest := max(loads, key=loads.__getitem__)]:
            if loads[busiest] - rows[shard := due[busiest][-1]] <= min(loads.values()):
                return
            loads[busiest] -= rows[due[busiest].pop()]
            self._pending[busiest].discard(shard)
            give(shard, idlest(loads), self._pending)
