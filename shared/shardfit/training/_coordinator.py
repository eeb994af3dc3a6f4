"""The aggregator's end of a job, with no I/O: a store whose parts are shards and whose updater is the learner."""

from collections import Counter

from shardfit._errors import ConflictError
from shardfit.learners._base import Parameters, Plan
from shardfit.learners._model import Model
from shardfit.learners._registry import find_learner
from shardfit.messages._codec import Message
from shardfit.messages._results import WorkerResult, combine
from shardfit.store._store import Push, Store
from shardfit.training._leases import Leases
from shardfit.training._protocol import RoundReply, RoundRequest

STEP_KEY = "step"


class Coordinator:
    def __init__(self, plan: Plan, epoch: int) -> None:
        self.plan = plan
        self.epoch = epoch
        self.leases = Leases(plan.shards)
        self.pushes: Counter[str] = Counter()
        self._learner = find_learner(plan.learner).update_half(plan)
        self.report = self._learner.report
        self._steps = [self._learner.first_step()]  # step k is the key's value at version k
        self.store: Store[Message, WorkerResult] = Store(len(plan.shards), self._update)
        self.store.init(STEP_KEY, self._steps[0])

    @property
    def finished(self) -> bool:
        return isinstance(self.store.pull(STEP_KEY), Parameters)

    def model(self) -> Model:
        parameters = self.store.pull(STEP_KEY)
        assert isinstance(parameters, Parameters)
        return Model(self.plan.learner, self.plan.params, self.plan.task, parameters)

    def admit(self, request: RoundRequest) -> list[Push[WorkerResult]]:
        """What of a worker's request goes to the store."""
        if request.epoch != self.epoch:
            raise ConflictError(f"the job is in epoch {self.epoch}, not {request.epoch}")
        if request.result is None or self.finished:
            return []
        push = Push(STEP_KEY, request.version, frozenset(request.parts), request.result)
        if not self.store.would_count(push):
            return []
        if unleased := push.parts - self.leases.held_by(request.worker):
            detail = f"shard {min(unleased)} is not leased to worker {request.worker}"
            raise ConflictError(detail, wanted=self._wanted_of(request.worker))
        self.pushes[request.worker] += 1
        return [push]

    def has_changed_leases(self, request: RoundRequest) -> bool:
        """Whether the worker has something to do or drop before the next step. If so it must not wait for it."""
        held = self.leases.held_by(request.worker)
        return self.finished or held != set(request.leased) or not held.isdisjoint(self.store.wanted(STEP_KEY))

    def reply(self, request: RoundRequest) -> RoundReply:
        if self.finished:
            return RoundReply(steps=[], leased=[], wanted=[], finished=True)
        return RoundReply(
            steps=self._steps[request.version + 1 : self.store.version(STEP_KEY) + 1],
            leased=sorted(self.leases.held_by(request.worker)),
            wanted=self._wanted_of(request.worker),
            finished=False,
        )

    def _wanted_of(self, worker: str) -> list[int]:
        return sorted(self.leases.held_by(worker) & self.store.wanted(STEP_KEY))

    def _update(self, key: str, step: Message, results: list[WorkerResult]) -> Message:
        following = self._learner.update(combine(results))
        self._steps.append(following)
        return following
