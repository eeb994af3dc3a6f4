"""A worker's end of a job, with no I/O: it holds shards, and answers each reply with the next request."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shardfit.compute.arrays import Array
from shardfit.compute.threads import in_parallel
from shardfit.learners.conversion import Conversion
from shardfit.learners.interfaces import Memo, Shard, ShardReader, StoreArrays, keep_in_memory
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.registry import find_learner
from shardfit.learners.validation.predictions import predict_rows
from shardfit.messages.codec import Message
from shardfit.messages.datasets import BatchRequest
from shardfit.messages.rows import SampleBatch
from shardfit.stats.results import WorkerResult, combine
from shardfit.training.cross_validation import plan_of_run
from shardfit.training.protocol import DROPPED, Lease, NextRun, PredictRows, RoundReply, RoundRequest, extend_log

BatchSource = Callable[[str, BatchRequest], SampleBatch]  # takes a role: train or validation


@dataclass
class _HeldShard:
    shard: Shard
    run_start: int  # the step at which its cross-validation run began; 0 without cross-validation
    next_step: int  # the first step that it has not applied
    is_ahead: bool = False  # the update half has worked on it since its latest step


class ShardRunner:
    """Runs a learner's shard half on the shards that are leased to one worker.

    It keeps the job's steps, so that it can build any shard by reading its rows through `fetch` and replaying them.
    """

    def __init__(
        self, worker: str, epoch: int, plan: Plan, fetch: BatchSource, keep: StoreArrays = keep_in_memory
    ) -> None:
        self.lease = Lease()
        self._worker = worker
        self._epoch = epoch
        self._plan = plan
        self._fetch = partial(_fetch_converted, fetch, Conversion(plan.task, weight=plan.weight))
        self._keep = keep
        self._run_plan = plan
        self._shard_half = find_learner(plan.learner).shard_half(plan)
        self._run_start = 0
        self._steps: list[Message] = []  # the replay log, whose latest step is whole
        self._prepared: list[int] = []
        self._held: dict[int, _HeldShard] = {}
        self._memo = Memo()  # by the first row of a shard
        self._built = 0
        self._rewound = 0
        self._rows = 0
        self._seconds = 0.0

    def enter_epoch(self, epoch: int, first_version: int) -> None:
        """Follow an aggregator that may have restarted, and so be at an earlier step than these shards are."""
        if epoch != self._epoch:
            self._epoch = epoch
            self.lease = Lease()  # its version is of the earlier epoch
            self.rewind_to(first_version)

    def rewind_to(self, version: int) -> None:
        """Forget the steps after `version`, and rewind the shards that have applied any of them."""
        self._steps = self._steps[: version + 1]
        self._prepared = []
        while self._steps and self._steps[-1] is DROPPED:  # the latest must be whole: pull it again
            self._steps.pop()
        self._switch_to_latest_run(0)
        for held in self._held.values():
            if held.next_step > len(self._steps) or held.is_ahead:
                held.shard.rewind()
                held.is_ahead = False
                held.next_step = held.run_start
                self._rewound += 1

    def pull_request(self) -> RoundRequest:
        """Return a request that pushes no statistics, and only asks what to do."""
        return RoundRequest.unchecked(
            worker=self._worker,
            epoch=self._epoch,
            version=len(self._steps) - 1,
            lease_version=self.lease.version,
            prepared=self._prepared,
            built=self._built,
            rewound=self._rewound,
            rows_per_second=self._rows / self._seconds if self._seconds else 0.0,
        )

    def run_round(self, reply: RoundReply) -> RoundRequest:
        """Take in the reply's steps and leases, compute what it wants, and return the next request."""
        extend_log(self._steps, reply.steps)
        self._switch_to_latest_run(len(self._steps) - len(reply.steps))
        self.lease = lease = reply.lease or self.lease
        wanted = reply.wanted if reply.lease else lease.shards
        self._prepared = []
        for number in self._held.keys() - {*lease.shards, *lease.prepare}:
            del self._held[number]
            self._memo.keep_only({self._plan.shards[held].start for held in self._held})
        started, built = time.perf_counter(), self._built
        result = self._statistics(wanted) if wanted else None
        if lease.is_trial:
            self._statistics(lease.prepare)
        in_parallel(self._catch_up, lease.prepare)
        self._prepared = lease.prepare
        request = self.pull_request()
        request.parts = wanted
        request.result = result
        if reply.steps and built == self._built:
            request.seconds = time.perf_counter() - started
        return request

    def lend_shards(self) -> list[Shard]:
        """Return the leased shards, for an update half in this process to work on."""
        shards = [self._catch_up(number) for number in self.lease.shards]
        for held in self._held.values():
            held.is_ahead = True
        return shards

    def _switch_to_latest_run(self, since: int) -> None:
        """Begin the last cross-validation run that a step from `since` on announces. Earlier runs no longer matter."""
        for number in reversed(range(since, len(self._steps))):
            step = self._steps[number]
            if isinstance(step, NextRun):
                self._run_start = number + 1
                self._run_plan = plan_of_run(self._plan, step)
                self._shard_half = find_learner(self._plan.learner).shard_half(self._run_plan)
                return

    def _statistics(self, numbers: list[int]) -> WorkerResult:
        step = self._steps[-1]
        if isinstance(step, NextRun):
            return WorkerResult()
        if isinstance(step, PredictRows):
            return self._predict_rows(step, [self._plan.shards[number] for number in numbers])
        started = time.perf_counter()
        result = self._shard_half.statistics(step, [partial(self._catch_up, number) for number in numbers])
        self._seconds += time.perf_counter() - started
        self._rows += sum(self._plan.shards[number].stop - self._plan.shards[number].start for number in numbers)
        return result

    def _predict_rows(self, step: PredictRows, shards: list[ShardRange]) -> WorkerResult:
        predictor = find_learner(self._plan.learner).predictor(step.parameters, self._plan.task)
        predictions = [
            predict_rows(self._run_plan, shard.role, self._reader(shard), step.parameters, predictor)
            for shard in shards
            if shard.role in step.roles
        ]
        return combine([*map(WorkerResult.of, predictions)])

    def _reader(self, shard: ShardRange) -> ShardReader:
        # Held-out rows come from the training data.
        role = "train" if self._plan.holdout and not self._plan.trials else shard.role
        return partial(_read, self._fetch, role, shard)

    def _catch_up(self, number: int) -> Shard:
        """Return the shard with every step applied, building it from its rows if this worker does not have it."""
        if number not in self._held or self._held[number].run_start != self._run_start:
            self._held.pop(number, None)  # first, so that the old and the new are never held at once
            shard = self._plan.shards[number]
            opened = self._shard_half.open(shard, self._reader(shard), self._keep, self._memo)
            self._held[number] = _HeldShard(opened, run_start=self._run_start, next_step=self._run_start)
            self._built += 1
        held = self._held[number]
        for step in self._steps[held.next_step :]:
            if step is not DROPPED and not isinstance(step, PredictRows):
                held.shard.apply(step)
            held.next_step += 1
            held.is_ahead = False
        return held.shard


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
    """Read a shard's rows, as a `ShardReader` does.

    It is not a method, since a shard that referred to its runner would outlive the job until a garbage collection.
    """
    span = rows if isinstance(rows, range) else range(shard.start, shard.stop)
    row_ids = None if isinstance(rows, range) else rows
    if row_ids is not None and len(row_ids):  # they may lie past the shard's end, as those of its last query do
        span = range(span.start, max(span.stop, int(row_ids[-1]) + 1))
    return fetch(role, BatchRequest(start=span.start, stop=span.stop, columns=columns, row_ids=row_ids, names=names))
