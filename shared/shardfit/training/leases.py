"""Decides which worker holds which shard."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from shardfit.learners.plan import ShardRange
from shardfit.training.combining_tree import CombiningTree
from shardfit.training.protocol import Lease


class Leases:
    """The leases of one job's shards, which are known by their numbers.

    A shard has one holder. To even the loads it may also be pending for a next owner, who builds it in the meantime and
    takes it over between two rounds. So a worker that joins holds nobody up. A *straggler* holds nothing, and works on
    copies of some shards as a trial of its speed.
    """

    def __init__(self, shards: Sequence[ShardRange], held: Mapping[str, Iterable[int]] | None = None) -> None:
        self.tree = CombiningTree()
        self.moves = 0  # how often shards have moved, or become pending
        self._shards = shards
        self._held = {worker: set(numbers) for worker, numbers in (held or {}).items()}
        self._pending: dict[str, set[int]] = {}  # by next owner
        self._ready: set[str] = set()  # next owners that have built all their pending shards
        self._trials: dict[str, list[int]] = {}  # by straggler
        self._speeds: dict[str, float] | None = None  # of the workers that may hold shards

    @property
    def version(self) -> int:
        """A number that rises with any change to any worker's lease."""
        return self.moves + self.tree.changes

    def lease_of(self, worker: str) -> Lease:
        return Lease.unchecked(
            version=self.version,
            shards=sorted(self.held_by(worker)),
            prepare=self._trials.get(worker) or sorted(self.pending_for(worker)),
            is_trial=worker in self._trials,
            parent=self.tree.parent_of(worker),
            children=self.tree.children_of(worker),
        )

    def has_work(self, worker: str) -> bool:
        """Return whether the worker needs each step as it comes."""
        return bool(self.held_by(worker) or self.pending_for(worker)) or worker in self._trials

    def count_planned(self, worker: str) -> int:
        """Return how many shards the worker will hold once all pending ones have moved."""
        return len(self._shards_after_hand_over(range(len(self._shards))).get(worker, []))

    def holders(self) -> list[str]:
        return [worker for worker, held in self._held.items() if held]

    def held_by(self, worker: str) -> set[int]:
        return self._held.get(worker, set())

    def pending_for(self, worker: str) -> set[int]:
        """Return the shards of others that the worker should build, in order to take them over."""
        return self._pending.get(worker, set())

    def assign(
        self, live: Collection[str], speeds: Mapping[str, float] | None = None, stragglers: Collection[str] = ()
    ) -> None:
        """Lease rows to the live workers in proportion to their `speeds`, which are equal by default.

        The shards of lost workers, of stragglers and of nobody move at once. Others become pending.
        """
        speeds = {worker: speeds[worker] if speeds else 1.0 for worker in sorted(live)}
        taking = {worker: speed for worker, speed in speeds.items() if worker not in stragglers}
        if taking == self._speeds and self._trials.keys() == set(stragglers):
            return
        recovered = {worker: shards for worker, shards in self._trials.items() if worker in taking}
        self._trials = {
            worker: self._trials.get(worker) or self._choose_trial(worker, speeds[worker] / sum(speeds.values()))
            for worker in stragglers
        }
        self._speeds = taking
        self._held = {worker: self.held_by(worker) for worker in taking}
        self._pending = {worker: self.pending_for(worker) for worker in taking}
        for worker, built in recovered.items():
            self._pending[worker] = set(built).difference(*self._pending.values())
        self._ready.clear()
        if taking:
            self._balance()
        self._note_change()

    def note_ready(self, worker: str, prepared: Collection[int]) -> None:
        """Mark the worker as ready to take over, if `prepared` has all the shards that are pending for it."""
        if self.pending_for(worker) and self.pending_for(worker) <= set(prepared):
            self._ready.add(worker)

    def hand_over(self) -> None:
        """Move pending shards to the next owners that are ready. Call it between rounds."""
        if not self._ready:
            return
        for next_owner in self._ready:
            shards = self._pending[next_owner]
            self._pending[next_owner] = set()
            for worker, held in self._held.items():
                self._held[worker] = held | shards if worker == next_owner else held - shards
        self._ready.clear()
        self._note_change()

    def _note_change(self) -> None:
        self.moves += 1
        self.tree.set_holders(sorted(self.holders(), key=lambda worker: min(self._held[worker])))

    def _choose_trial(self, worker: str, share: float) -> list[int]:
        """Return this share of the training shards, beginning with those that the worker has already built."""
        training = [number for number, shard in enumerate(self._shards) if shard.role == "train"]
        held = self.held_by(worker)
        return sorted(sorted(training, key=lambda number: number not in held)[: math.ceil(share * len(training))])

    def _balance(self) -> None:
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

    def _shards_after_hand_over(self, among: Iterable[int]) -> dict[str, list[int]]:
        """Return which of these shards each worker will hold once all pending ones have moved."""
        leaving = set[int]().union(*self._pending.values())
        return {
            worker: sorted(((held - leaving) | self._pending[worker]).intersection(among))
            for worker, held in self._held.items()
        }

    def _lease_free_shards(self, free: list[int], rows: dict[int, int], planned: dict[str, list[int]]) -> None:
        """Lease the free shards to whoever would finish soonest, and add them to `planned`. `rows` has each size."""
        loads = _count_rows(planned, rows)
        takers = []
        for shard in free:
            taker = self._soonest_done(loads, rows[shard])
            loads[taker] += rows[shard]
            takers.append(taker)
        # Each gets its number of shards as one run, whose float sums it can add before pushing them.
        last_turn = {worker: turn for turn, worker in enumerate(takers)}
        for shard, worker in zip(free, sorted(takers, key=last_turn.__getitem__), strict=True):
            self._held[worker].add(shard)
            planned[worker].append(shard)

    def _even_out(self, rows: dict[int, int], planned: dict[str, list[int]]) -> None:
        """Make the last shard of the worker that finishes last pending for another, for as long as that is quicker."""
        loads = _count_rows(planned, rows)
        while True:
            busiest = max(loads, key=lambda worker: self._time_for(worker, loads[worker]))
            if not planned[busiest]:
                return
            shard = planned[busiest][-1]
            next_owner = self._soonest_done(loads, rows[shard])
            if self._time_for(next_owner, loads[next_owner] + rows[shard]) >= self._time_for(busiest, loads[busiest]):
                return
            planned[busiest].pop()
            loads[busiest] -= rows[shard]
            self._pending[busiest].discard(shard)
            if shard not in self._held[next_owner]:
                self._pending[next_owner].add(shard)
            planned[next_owner].append(shard)
            loads[next_owner] += rows[shard]

    def _soonest_done(self, loads: dict[str, int], more_rows: int) -> str:
        """Return the worker that would finish first with these rows added to its load."""
        return min(loads, key=lambda one: (self._time_for(one, loads[one] + more_rows), len(self._held[one])))

    def _time_for(self, worker: str, rows: int) -> float:
        assert self._speeds
        return rows / self._speeds[worker]


def _count_rows(shards_by_worker: dict[str, list[int]], rows: dict[int, int]) -> dict[str, int]:
    return {worker: sum(rows[shard] for shard in shards) for worker, shards in shards_by_worker.items()}
