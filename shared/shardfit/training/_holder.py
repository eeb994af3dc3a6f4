"""A worker's end of a job, with no I/O: it holds shards, and answers each reply with the next request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from shardfit.learners._base import Plan, Shard, ShardRange
from shardfit.learners._registry import find_learner
from shardfit.messages._arrays import Array
from shardfit.messages._codec import Message
from shardfit.messages._datasets import BatchRequest
from shardfit.messages._rows import SampleBatch
from shardfit.training._protocol import RoundReply, RoundRequest

BatchSource = Callable[[str, BatchRequest], SampleBatch]  # takes a role: train or validation


@dataclass
class _Held:
    shard: Shard
    applied: int = 0  # steps


class Holder:
    def __init__(self, worker: str, epoch: int, plan: Plan, fetch: BatchSource) -> None:
        self._worker = worker
        self._epoch = epoch
        self._plan = plan
        self._fetch = fetch
        self._learner = find_learner(plan.learner).shard_half(plan)
        self._steps: list[Message] = []
        self._leased: list[int] = []
        self._held: dict[int, _Held] = {}

    def ask(self) -> RoundRequest:
        """A request that only pulls."""
        return RoundRequest(worker=self._worker, epoch=self._epoch, version=len(self._steps) - 1, leased=self._leased)

    def answer(self, reply: RoundReply) -> RoundRequest:
        self._steps += reply.steps
        self._leased = reply.leased
        for number in self._held.keys() - set(reply.leased):
            del self._held[number]
        request = self.ask()
        if reply.wanted:
            request.parts = reply.wanted
            request.result = self._learner.statistics(self._steps[-1], self._caught_up(reply.wanted))
        return request

    def _caught_up(self, numbers: list[int]) -> Iterator[Shard]:
        """Lazily, so that a shard is still in the CPU's cache when its statistics are taken."""
        for number in numbers:
            if number not in self._held:
                shard = self._plan.shards[number]
                self._held[number] = _Held(self._learner.open(shard, partial(self._read, shard)))
            held = self._held[number]
            for step in self._steps[held.applied :]:
                held.shard.apply(step)
                held.applied += 1
            yield held.shard

    def _read(self, shard: ShardRange, columns: list[str], row_ids: Array | None = None) -> SampleBatch:
        request = BatchRequest(start=shard.start, stop=shard.stop, columns=columns, row_ids=row_ids)
        return self._fetch(shard.role, request)
