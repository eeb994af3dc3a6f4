"""A worker's end of a job, with no I/O: it holds shards, and answers each reply with the next request."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardfit.compute.arrays import Array
from shardfit.learners.conversion import Conversion
from shardfit.learners.interfaces import Shard, StoreArrays, keep_in_memory
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.registry import find_learner
from shardfit.messages.codec import Message
from shardfit.messages.datasets import BatchRequest
from shardfit.messages.rows import SampleBatch
from shardfit.stats.results import WorkerResult
from shardfit.training.cross_validation import plan_of_run
from shardfit.training.protocol import DroppedStep, NextRun, RoundReply, RoundRequest, compact_step

BatchSource = Callable[[str, BatchRequest], SampleBatch]  # takes a role: train or validation


@dataclass
class _Held:
    shard: Shard
    first: int  # the step at which its run began
    applied: int  # steps, counting those before the first


class ShardRunner:
    def __init__(
        self, worker: str, epoch: int, plan: Plan, fetch: BatchSource, keep: StoreArrays = keep_in_memory
    ) -> None:
        self._worker = worker
        self._epoch = epoch
        self._plan = plan
        self._fetch = partial(_fetch_converted, fetch, Conversion(plan.task, weight=plan.weight))
        self._keep = keep
        self._first, self._learner = 0, find_learner(plan.learner).shard_half(plan)
        self._steps: list[Message] = []
        self._leased: list[int] = []
        self._prepared: list[int] = []
        self._held: dict[int, _Held] = {}
        self._built = self._rewound = self._rows = 0
        self._seconds = 0.0

    def enter_epoch(self, epoch: int, first_version: int) -> None:
        """After the aggregator has restarted, the job may be at an earlier step than these shards are."""
        if epoch != self._epoch:
            self._epoch = epoch
            self.rewind_to(first_version)

    def rewind_to(self, version: int) -> None:
        self._steps, self._prepared = self._steps[: version + 1], []
        while self._steps and isinstance(self._steps[-1], DroppedStep):  # it may be the latest again
            self._steps.pop()
        self._find_run(0)
        for held in self._held.values():
            if held.applied > len(self._steps):
                held.shard.rewind()
                held.applied = held.first
                self._rewound += 1

    def pull_request(self) -> RoundRequest:
        """A request that only pulls."""
        return RoundRequest(
            worker=self._worker,
            epoch=self._epoch,
            version=len(self._steps) - 1,
            leased=self._leased,
            prepared=self._prepared,
            built=self._built,
            rewound=self._rewound,
            rows_per_second=self._rows / self._seconds if self._seconds else 0.0,
        )

    def run_round(self, reply: RoundReply) -> RoundRequest:
        if reply.steps:
            self._steps[-1:] = [*map(compact_step, self._steps[-1:]), *reply.steps]
        self._find_run(len(self._steps) - len(reply.steps))
        self._leased, self._prepared = reply.leased, []
        for number in self._held.keys() - {*reply.leased, *reply.prepare}:
            del self._held[number]
        result = self._statistics(reply.wanted) if reply.wanted else None
        for number in reply.prepare:
            self._catch_up(number)
        self._prepared = reply.prepare
        request = self.pull_request()
        request.parts, request.result = reply.wanted, result
        return request

    def _find_run(self, since: int) -> None:
        """Cross-validation has several runs, and only the latest matters."""
        for number in reversed(range(since, len(self._steps))):
            if isinstance(step := self._steps[number], NextRun):
                self._first = number + 1
                self._learner = find_learner(self._plan.learner).shard_half(plan_of_run(self._plan, step))
                return

    def _statistics(self, numbers: list[int]) -> WorkerResult:
        if isinstance(step := self._steps[-1], NextRun):
            return WorkerResult()
        started, shards = time.perf_counter(), self._plan.shards
        result = self._learner.statistics(step, _CaughtUp(self._catch_up, numbers))
        self._seconds += time.perf_counter() - started
        self._rows += sum(shards[number].stop - shards[number].start for number in numbers)
        return result

    def _catch_up(self, number: int) -> Shard:
        if number not in self._held or self._held[number].first != self._first:
            self._held.pop(number, None)
            shard = self._plan.shards[number]
            read = partial(_read, self._fetch, "train" if self._plan.holdout else shard.role, shard)
            self._held[number] = _Held(self._learner.open(shard, read, self._keep), self._first, self._first)
            self._built += 1
        held = self._held[number]
        for step in self._steps[held.applied :]:
            if not isinstance(step, DroppedStep):
                held.shard.apply(step)
            held.applied += 1
        return held.shard


class _CaughtUp(Sequence[Shard]):
    """Lazily, so that a shard is still in the CPU's cache when its statistics are taken."""

    def __init__(self, catch_up: Callable[[int], Shard], numbers: list[int]) -> None:
        self._catch_up, self._numbers = catch_up, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Shard]:
        return map(self._catch_up, self._numbers)

    def __getitem__(self, at: Any) -> Any:
        numbers = self._numbers[at]
        return _CaughtUp(self._catch_up, numbers) if isinstance(at, slice) else self._catch_up(numbers)


def _fetch_converted(fetch: BatchSource, conversion: Conversion, role: str, request: BatchRequest) -> SampleBatch:
    return conversion.apply(fetch(role, request))


def _read(
    fetch: BatchSource,
    role: str,
    shard: ShardRange,
    columns: list[str],
    rows: Array | range | None = None,
    names: bool = False,
) -> SampleBatch:
    """Not a method, since a shard that referred to its runner would outlive the job until a garbage collection."""
    span, row_ids = (rows, None) if isinstance(rows, range) else (shard, rows)
    return fetch(role, BatchRequest(start=span.start, stop=span.stop, columns=columns, row_ids=row_ids, names=names))
