"""Decides which worker holds which shard."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from shardfit.learners.plan import ShardRange


class Leases:
    """The leases of one job's shards, which are known by their numbers.

    A shard has one holder. To even the loads it may also be pending for a next owner, who builds it in the meantime and
    takes it over between two rounds. So a worker that joins holds nobody up.
    """

    def __init__(self, shards: Sequence[ShardRange], held: Mapping[str, Iterable[int]] | None = None) -> None:
        self._shards = shards
        self._held = {worker: set(numbers) for worker, numbers in (held or {}).items()}
        self._pending: dict[str, set[int]] = {}  # by next owner
        self._ready: set[str] = set()  # next owners that have built all their pending shards
        self._live: set[str] | None = None

    def holders(self) -> list[str]:
        return [worker for worker, held in self._held.items() if held]

    def held_by(self, worker: str) -> set[int]:
        return self._held.get(worker, set())

    def pending_for(self, worker: str) -> set[int]:
        """Return the shards of others that the worker should build, in order to take them over."""
        return self._pending.get(worker, set())

    def assign(self, live: Collection[str]) -> None:
        """Give the shards of lost workers, and those of nobody, to live workers at once. Other leases stay."""
        if set(live) == self._live:
            return
        self._live = set(live)
        self._held = {worker: self.held_by(worker) for worker in sorted(live)}
        self._pending = {worker: self.pending_for(worker) for worker in sorted(live)}
        self._ready.clear()
        if not live:
            return
        free = set(range(len(self._shards))).difference(*self._held.values())
        for worker, pending in self._pending.items():  # a next owner need not wait for a holder that is gone
            self._held[worker] |= pending & free
            self._pending[worker] = pending - free
            free -= pending
        # Validation rows cost less than training rows, so each kind is balanced by itself.
        for role in ("train", "validation"):
            rows = {number: shard.stop - shard.start for number, shard in enumerate(self._shards) if shard.role == role}
            planned = self._shards_after_hand_over(rows.keys())
            self._lease_free_shards(sorted(free & rows.keys()), rows, planned)
            self._even_out(rows, planned)

    def note_ready(self, worker: str, prepared: Collection[int]) -> None:
        """Mark the worker as ready to take over, if `prepared` has all the shards that are pending for it."""
        if self.pending_for(worker) and self.pending_for(worker) <= set(prepared):
            self._ready.add(worker)

    def hand_over(self) -> None:
        """Move pending shards to the next owners that are ready. Call it between rounds."""
        for next_owner in self._ready:
            shards = self._pending[next_owner]
            self._pending[next_owner] = set()
            for worker, held in self._held.items():
                self._held[worker] = held | shards if worker == next_owner else held - shards
        self._ready.clear()

    def _shards_after_hand_over(self, among: Iterable[int]) -> dict[str, list[int]]:
        """Return which of these shards each worker will hold once all pending ones have moved."""
        leaving = set[int]().union(*self._pending.values())
        return {
            worker: sorted(((held - leaving) | self._pending[worker]).intersection(among))
            for worker, held in self._held.items()
        }

    def _lease_free_shards(self, free: list[int], rows: dict[int, int], planned: dict[str, list[int]]) -> None:
        """Lease the free shards to the least loaded workers, and add them to `planned`. `rows` has each one's size."""
        loads = _count_rows(planned, rows)
        takers = []
        for shard in free:
            taker = self._least_loaded(loads)
            loads[taker] += rows[shard]
            takers.append(taker)
        # Each gets its number of shards as one run, whose float sums it can add before pushing them.
        last_turn = {worker: turn for turn, worker in enumerate(takers)}
        for shard, worker in zip(free, sorted(takers, key=last_turn.__getitem__), strict=True):
            self._held[worker].add(shard)
            planned[worker].append(shard)

    def _even_out(self, rows: dict[int, int], planned: dict[str, list[int]]) -> None:
        """Make the busiest worker's last shard pending for the least loaded, for as long as that narrows the gap."""
        loads = _count_rows(planned, rows)
        while True:
            busiest = max(loads, key=loads.__getitem__)
            if not planned[busiest] or loads[busiest] - rows[planned[busiest][-1]] <= min(loads.values()):
                return
            shard = planned[busiest].pop()
            loads[busiest] -= rows[shard]
            self._pending[busiest].discard(shard)
            next_owner = self._least_loaded(loads)
            if shard not in self._held[next_owner]:
                self._pending[next_owner].add(shard)
            planned[next_owner].append(shard)
            loads[next_owner] += rows[shard]

    def _least_loaded(self, loads: dict[str, int]) -> str:
        return min(loads, key=lambda worker: (loads[worker], len(self._held[worker])))


def _count_rows(shards_by_worker: dict[str, list[int]], rows: dict[int, int]) -> dict[str, int]:
    return {worker: sum(rows[shard] for shard in shards) for worker, shards in shards_by_worker.items()}
