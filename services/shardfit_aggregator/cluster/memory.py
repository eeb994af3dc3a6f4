"""Accounts for the workers' memory: what each running job and each stream holds on them, and what else fits."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile
from typing import NamedTuple

from shardfit.errors import TooLargeError
from shardfit.learners.demand import MODEL_CACHE_SHARE, Demand, usable_bytes
from shardfit.messages.cluster import WorkerInfo
from shardfit_aggregator.cluster.workers import Workers

_NEGLIGIBLE_BYTES = 32_000_000  # so that a job which fills the workers keeps out no stream and no small job


class _Claim(NamedTuple):
    resident: dict[str, float]  # bytes by worker, which cannot spill
    spillable: dict[str, float]


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.1f} MB"


class WorkerMemory:
    """The claims on the workers' budgets, by the id of a job or of a stream's lease."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._claims: dict[str, _Claim] = {}  # oldest first
        self._starved: set[str] = set()

    def check_possible(self, subject: str, demand: Demand, is_spread: bool, may_spread: bool = True) -> None:
        """Refuse what the live workers could not hold even if they were idle. With no worker, nothing is known."""
        if self._workers.live() and not self._fits_idle_workers(demand, is_spread):
            raise TooLargeError(f"{subject} {self._describe_need(demand, is_spread, may_spread)}")

    def _fits_idle_workers(self, demand: Demand, is_spread: bool) -> bool:
        workers = self._workers.live()
        return bool(_choose(demand, is_spread, workers, {one.id: usable_bytes(one.memory_bytes) for one in workers}))

    def _describe_need(self, demand: Demand, is_spread: bool, may_spread: bool = True) -> str:
        """Return the end of a sentence on how much memory is needed, and what would make it fit."""
        workers = self._workers.live()
        largest = max(workers, key=lambda worker: worker.memory_bytes)
        own = demand.worker_bytes(largest.threads)
        needed = own + demand.row_bytes / (len(workers) if is_spread else 1)
        budget = math.ceil(needed / (1 - MODEL_CACHE_SHARE) / 1e6) * 10**6
        remedies = [f"--memory-bytes {budget} or more", demand.advice]
        if may_spread and (spare := usable_bytes(largest.memory_bytes) - own) > 0:
            count = max(math.ceil(demand.row_bytes / spare), 2)
            remedies.insert(1, f"{count:,} such workers" + ("" if is_spread else " and placement=spread"))
        where = f"each of {len(workers)} workers" if is_spread and len(workers) > 1 else "one worker"
        return (
            f"needs {megabytes(needed)} of memory on {where}, and the largest budget is "
            f"{megabytes(largest.memory_bytes)}: use {', or '.join(remedies)}"
        )

    def find_room(self, demand: Demand, is_spread: bool, among: Collection[str] | None = None) -> list[WorkerInfo]:
        """Return the workers that can take on a demand beside all claims: together, or each one by itself."""
        return self._find_room(demand, is_spread, among, self._claims.values())

    def claim_spread(self, name: str, demand: Demand, among: Collection[str]) -> list[WorkerInfo]:
        """Spread a claim over these workers, and return those that it uses, or none if they lack the room.

        Only older claims count, so of two jobs that no longer fit together the older one goes on.
        """
        older = [self._claims[other] for other in takewhile(name.__ne__, self._claims)]
        workers = self._find_room(demand, True, among, older)
        self.claim(name, demand, workers)
        return workers

    def describe_wait(self, demand: Demand, is_spread: bool) -> str:
        """Return why a running job finds no room on the live workers."""
        if self._fits_idle_workers(demand, is_spread):
            return "waiting for the workers' memory, which streams or other jobs hold"
        return f"waiting for the workers' memory: it {self._describe_need(demand, is_spread)}"

    def set_starved(self, job: str, is_starved: bool) -> None:
        """Record whether a running job finds no room. If so, the queue lets others pass."""
        if not is_starved:
            self._starved.discard(job)
        elif job not in self._starved:
            self._starved.add(job)
            self._workers.notify()

    def is_starved(self, job: str) -> bool:
        return job in self._starved

    def withdraw(self, name: str) -> None:
        """Empty a claim, which keeps its age."""
        self._claims[name] = _Claim({}, {})

    def claim(self, name: str, demand: Demand, workers: Collection[WorkerInfo]) -> None:
        """Count a demand against these workers, in proportion to their budgets, in place of the name's last claim."""
        total = sum(usable_bytes(worker.memory_bytes) for worker in workers)
        shares = {worker.id: usable_bytes(worker.memory_bytes) / total for worker in workers}
        self._claims[name] = _Claim(
            resident={one.id: demand.worker_bytes(one.threads) + demand.row_bytes * shares[one.id] for one in workers},
            spillable={worker: demand.spillable_bytes * share for worker, share in shares.items()},
        )

    def release(self, name: str) -> None:
        self._starved.discard(name)
        if self._claims.pop(name, None):
            self._workers.notify()

    def count_resident_bytes(self, worker: str) -> int:
        """Return what a worker holds that cannot spill."""
        return int(sum(claim.resident.get(worker, 0) for claim in self._claims.values()))

    def _find_room(
        self, demand: Demand, is_spread: bool, among: Collection[str] | None, claims: Collection[_Claim]
    ) -> list[WorkerInfo]:
        workers = [worker for worker in self._workers.live() if among is None or worker.id in among]
        return _choose(demand, is_spread, workers, {worker.id: _count_free_bytes(worker, claims) for worker in workers})


def _count_free_bytes(worker: WorkerInfo, claims: Collection[_Claim]) -> float:
    resident = sum(claim.resident.get(worker.id, 0) for claim in claims)
    spillable = sum(claim.spillable.get(worker.id, 0) for claim in claims)
    left = usable_bytes(worker.memory_bytes) - resident
    # Bins that are in memory stay there, and may fill half of the budget.
    return max(left - min(spillable, worker.memory_bytes / 2), min(left + _NEGLIGIBLE_BYTES, _NEGLIGIBLE_BYTES))


def _choose(
    demand: Demand, is_spread: bool, workers: Iterable[WorkerInfo], free: Mapping[str, float]
) -> list[WorkerInfo]:
    """Return the workers that can share a demand, or that can each hold all of it."""
    for_rows = [(worker, free[worker.id] - demand.worker_bytes(worker.threads)) for worker in workers]
    able = [(worker, room) for worker, room in for_rows if room >= (0 if is_spread else demand.row_bytes)]
    return [worker for worker, _ in able] if sum(room for _, room in able) >= demand.row_bytes else []
