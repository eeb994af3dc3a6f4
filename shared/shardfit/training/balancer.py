"""Leases the shards of a spread job in proportion to the workers' speeds.

A worker is expected to be as fast as its threads say. Its speed is then measured in windows of time:

- If it holds the job up in two windows running, it sheds shards. Below a third of the expected speed it sheds all of
  them, and becomes a straggler. So does a worker that a single round has waited very long for.
- A straggler works on copies of shards, which nobody waits for. It gets shards again once it does that quickly enough.

The windows double with each change, and a worker's trials with each time that it straggles, so nothing flaps.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from statistics import median_high
from typing import NamedTuple

from shardfit.learners.demand import usable_bytes
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.training.leases import Leases
from shardfit.training.speed_meter import SpeedMeter, Work

_FIRST_WINDOW_SECONDS, _LONGEST_WINDOW_SECONDS = 1.0, 60.0
_WINDOW_DECAY = 0.9  # after each window in which nothing changes
_WINDOW_ROUNDS = 8  # at least, since the rounds of one tree differ in cost
_WORTH_SHEDDING = 0.2  # the share of a window that the job must have lost to a worker
_STRAGGLING, _HEALTHY = 1 / 3, 2 / 3  # of the expected speed
_NOISE = 0.15  # a speed this close to the expected one counts as that
_RECOVERY = 1.5  # times the speed for which a worker shed shards
_REBUILD_SHARE = 0.1  # of the job's time so far, which building a shard again takes, roughly


class Capacity(NamedTuple):
    """What a worker has for a spread job."""

    threads: int
    memory_bytes: int
    url: str


class Balancer:
    """Assigns one job's leases. Keep its `meter` informed, and call `review` a few times a second."""

    def __init__(
        self, plan: Plan, leases: Leases, patience_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """A round waits at least `patience_seconds` for a worker before its shards go to the others."""
        self.meter = SpeedMeter(plan, leases, clock)
        self._leases = leases
        self._patience_seconds = patience_seconds
        self._clock = clock
        self._started_at = clock()
        self._is_search = bool(plan.trials)  # whose workers take the next trial when they are ready for it
        self._demand = find_learner(plan.learner).demand(plan)
        self._job_bytes = max(self._demand.shard_bytes, 1)
        self._workers: Mapping[str, Capacity] = {}
        self._factors: dict[str, float] = {}  # a worker's speed for each thread, over the usual. It is 1 by default.
        self._straggles: Counter[str] = Counter()
        self._window_seconds = _FIRST_WINDOW_SECONDS
        self._suspects: set[str] = set()  # whose share looked wrong in the latest window
        self._thread_speed = 0.0  # the usual one in that window
        self._top_speed = 0.0  # of any worker in it

    def review(self, workers: Mapping[str, Capacity], is_stalled: bool = False) -> list[str]:
        """Lease the shards to these workers, and return a sentence on each that has shed shards or won them back.

        `is_stalled` says that workers may be waiting for something else, and so are not to blame.
        """
        meter = self.meter
        had_holders = bool(self._leases.holders())
        self._workers = workers
        meter.trials = {worker: trial for worker, trial in meter.trials.items() if worker in workers}
        if not self._can_spare(meter.trials):
            meter.trials = {}
        self._assign()
        if not had_holders:
            meter.note_step()
        if is_stalled or self._is_search or meter.window_leases != self._leases.version:
            meter.begin_window()
            return []
        return self._shed_overdue() or self._end_window() or self._end_trial()

    def _shed_overdue(self) -> list[str]:
        """Make stragglers of the workers that the round has waited for much longer than for the rest."""
        meter, leases = self.meter, self._leases
        loads = {worker: rows / self._speed_of(worker) for worker, rows in meter.rows_held.items()}
        missing = loads.keys() - meter.answers.keys()
        may_be_building = meter.step_moves != leases.moves
        if may_be_building or not 0 < len(missing) <= len(loads) / 2:
            return []
        waited = self._clock() - meter.step_at
        pace = max(meter.answers[worker] / loads[worker] for worker in loads.keys() - missing)
        allowance = self._patience_seconds + _REBUILD_SHARE * (meter.step_at - self._started_at)
        overdue = []
        for worker in sorted(missing):
            parent = leases.tree.parent_of(worker)
            has_excuse = leases.pending_for(worker) or (parent and parent.worker in missing)
            if not has_excuse and waited > allowance + 2 * pace * loads[worker]:
                overdue.append(worker)
        if not self._start_trials(overdue):
            return []
        return [f"{worker} held a round up for {waited:.1f} s, so it sheds all its shards" for worker in overdue]

    def _end_window(self) -> list[str]:
        """Once every holder has been measured for long enough, change the shares if any has looked wrong twice."""
        window = self.meter.window
        is_whole = window and window.keys() == self.meter.rows_held.keys()
        if not is_whole or not all(self._has_lasted(work, self._window_seconds) for work in window.values()):
            return []
        self.meter.begin_window()
        self._thread_speed = median_high(work.speed / self._workers[worker].threads for worker, work in window.items())
        self._top_speed = max(work.speed for work in window.values())
        suspects = self._find_suspects(window)
        confirmed = sorted(suspects & self._suspects)
        self._suspects = suspects.difference(confirmed)
        sentences = self._share_by(window, confirmed) if confirmed else []
        self._window_seconds *= 2 if sentences else _WINDOW_DECAY
        self._window_seconds = min(max(self._window_seconds, _FIRST_WINDOW_SECONDS), _LONGEST_WINDOW_SECONDS)
        return sentences

    def _share_by(self, window: Mapping[str, Work], confirmed: Collection[str]) -> list[str]:
        """Lease the shards by the speeds in this window, and return a sentence on each worker that has changed."""
        leases = self._leases
        factors = {worker: self._factor_of(worker, work) for worker, work in window.items()}
        changed = {worker for worker in window if abs(factors[worker] / self._factors.get(worker, 1) - 1) > _NOISE}
        stragglers = [worker for worker in confirmed if self._health_of(worker, window[worker]) < _STRAGGLING]
        before = {worker: leases.count_planned(worker) for worker in changed.union(stragglers)}
        self._factors |= {worker: factors[worker] for worker in changed}
        if not self._start_trials(stragglers):
            self._assign()
        # A slow worker whose share is less than one shard must also go on being measured.
        slow = [worker for worker in leases.holders() if self._factors.get(worker, 1) < _HEALTHY]
        self._start_trials([worker for worker in slow if not leases.count_planned(worker)])
        moved = [worker for worker in sorted(before) if leases.count_planned(worker) != before[worker]]
        return [self._describe_change(worker, window[worker], before[worker]) for worker in moved]

    def _find_suspects(self, window: Mapping[str, Work]) -> set[str]:
        """Return the workers that held the job up, and those that have become quicker since they shed shards."""
        suspects = set()
        round_seconds = sum(self.meter.rows_held.values()) / sum(work.speed for work in window.values())  # at best
        for worker, work in window.items():
            lost_seconds = work.seconds - work.rounds * round_seconds
            factor = self._factors.get(worker, 1.0)
            has_recovered = factor < 1 and self._factor_of(worker, work) >= min(_RECOVERY * factor, 1)
            if has_recovered or lost_seconds > _WORTH_SHEDDING * (self._clock() - work.since):
                suspects.add(worker)
        return suspects

    def _end_trial(self) -> list[str]:
        """Give shards again to a straggler that has kept up for a whole trial, and start a failed trial again."""
        trials = self.meter.trials
        for worker, trial in trials.items():
            trial_seconds = _FIRST_WINDOW_SECONDS * 2 ** self._straggles[worker]
            if not (self._thread_speed and self._has_lasted(trial, trial_seconds)):
                continue
            if self._health_of(worker, trial) < _HEALTHY:
                trials[worker] = Work(self._clock())
                continue
            del trials[worker]
            self._factors[worker] = self._factor_of(worker, trial)
            self._assign()
            return [self._describe_change(worker, trial, shards_before=0)]
        return []

    def _start_trials(self, workers: Collection[str]) -> bool:
        """Make stragglers of these workers if they can be spared. Return whether that is done."""
        if not (workers and self._can_spare([*self.meter.trials, *workers])):
            return False
        for worker in workers:
            self.meter.trials[worker] = Work(self._clock())
            self._factors.pop(worker, None)  # so that its trial is of a full share
            self._straggles[worker] += 1
        self._assign()
        return True

    def _assign(self) -> None:
        """Lease the shards by the present speeds. Slow workers are left out of the combining tree."""
        workers, stragglers = self._workers, self.meter.trials.keys()
        shares = {worker: self._speed_of(worker) for worker in workers}
        self._leases.assign(workers, shares | self._cap_by_memory(workers.keys() - stragglers), stragglers)
        healthy = [worker for worker in workers if self._factors.get(worker, 1) >= _HEALTHY]
        self._leases.tree.set_urls({worker: workers[worker].url for worker in healthy})

    def _cap_by_memory(self, workers: Collection[str]) -> dict[str, float]:
        """Return these workers' speeds, lowered where a share in proportion would exceed the worker's budget.

        A budget counts as at least an equal share of the job, if what exceeds it can spill to disk.
        """
        speeds = {worker: self._speed_of(worker) for worker in sorted(workers)}
        budgets = {worker: max(self._workers[worker].memory_bytes, self._job_bytes / len(speeds)) for worker in speeds}
        usable = {worker: usable_bytes(self._workers[worker].memory_bytes) for worker in speeds}
        if any(one * len(speeds) < self._demand.row_bytes for one in usable.values()):
            budgets = {worker: usable[worker] * max(self._job_bytes / sum(usable.values()), 1) for worker in speeds}
        left_bytes, left_speed = float(self._job_bytes), sum(speeds.values())
        for worker in sorted(speeds, key=lambda one: budgets[one] / speeds[one])[:-1]:
            if left_bytes * speeds[worker] / left_speed <= budgets[worker]:
                break
            left_bytes -= budgets[worker]
            left_speed -= speeds[worker]
        return {worker: min(speeds[worker], budgets[worker] * left_speed / left_bytes) for worker in speeds}

    def _can_spare(self, stragglers: Collection[str]) -> bool:
        """Return whether there are other workers, and their budgets hold the whole job."""
        budgets = [capacity.memory_bytes for worker, capacity in self._workers.items() if worker not in stragglers]
        return bool(budgets) and sum(budgets) > self._job_bytes

    def _speed_of(self, worker: str) -> float:
        """Return the speed that a worker's share is based on, in usual threads."""
        return self._workers[worker].threads * self._factors.get(worker, 1.0)

    def _factor_of(self, worker: str, work: Work) -> float:
        factor = work.speed / (self._workers[worker].threads * self._thread_speed)
        return 1.0 if abs(factor - 1) < _NOISE else factor

    def _health_of(self, worker: str, work: Work) -> float:
        """Return a worker's speed over the expected: the usual for its threads, but no more than the fastest's."""
        return work.speed / min(self._workers[worker].threads * self._thread_speed, self._top_speed)

    def _has_lasted(self, work: Work, seconds: float) -> bool:
        return work.rounds >= _WINDOW_ROUNDS and self._clock() - work.since >= seconds

    def _describe_change(self, worker: str, work: Work, shards_before: int) -> str:
        shards = self._leases.count_planned(worker)
        if not (shards or shards_before):
            return f"{worker} has recovered, and is spare"
        if shards > shards_before:
            cause = "is faster than expected" if self._factors[worker] > 1 and shards_before else "has recovered"
            return f"{worker} {cause}, so it gets {shards} shard(s)"
        shed = f"{shards_before - shards} of its {shards_before}" if shards else "all its"
        return f"{worker} runs at {self._health_of(worker, work):.0%} of the expected speed, so it sheds {shed} shards"
