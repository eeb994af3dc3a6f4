"""The aggregator's end of a job, with no I/O: a store whose parts are shards and whose updater is the learner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from shardfit.errors import ConflictError
from shardfit.learners.interfaces import Transient, UpdateHalf
from shardfit.learners.model import Model
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.learners.report import Report
from shardfit.messages.codec import Message
from shardfit.stats.results import WorkerResult, combine
from shardfit.store.rounds import Push, VersionedStore
from shardfit.training.cross_validation import CrossValidation
from shardfit.training.leases import Leases
from shardfit.training.missing_metrics import note_missing_in_validation
from shardfit.training.protocol import Checkpoint, RoundReply, RoundRequest, compact_step

STEP_KEY = "step"

_CAUGHT_UP_STEPS = 3  # the job moves on while an heir's request travels


class JobRecord(ABC):
    """What the aggregator knows of a running job, wherever its update half is."""

    def __init__(self, plan: Plan, epoch: int, report: Report) -> None:
        self.plan, self.epoch, self.report = plan, epoch, report
        self.leases = Leases(plan.shards)
        self.first_version = 0
        self.checkpoint_budget_bytes = 0  # bytes; the first update whose state fits sets `checkpoint`
        self.checkpoint: Checkpoint | None = None
        self._steps: list[Message] = []  # step k is the key's value at version k

    @classmethod
    def resume(cls, checkpoint: Checkpoint, steps: Sequence[Message], epoch: int) -> Self:
        resumed = cls(checkpoint.plan, epoch)  # type: ignore[call-arg]
        resumed.checkpoint, resumed.leases = checkpoint, Leases(checkpoint.plan.shards, checkpoint.leases)
        resumed.first_version, resumed._steps = checkpoint.version, list(steps)
        resumed._restore(checkpoint, steps)
        report = resumed.report
        report.prepared, report.rows, report.notes = checkpoint.prepared, checkpoint.rows, list(checkpoint.notes)
        report.warnings = list(checkpoint.warnings or checkpoint.plan.warnings)  # older checkpoints hold none
        return resumed

    @property
    @abstractmethod
    def version(self) -> int: ...

    @property
    @abstractmethod
    def parameters(self) -> Parameters | None:
        """Once it has finished."""

    @abstractmethod
    def _restore(self, checkpoint: Checkpoint, steps: Sequence[Message]) -> None: ...

    @property
    def finished(self) -> bool:
        return self.parameters is not None

    def model(self) -> Model:
        assert self.parameters is not None
        return Model(self.plan.learner, self.plan.params, self.plan.task, self.parameters)

    def steps(self, first: int, last: int) -> list[Message]:
        return self._steps[first : last + 1]

    def leased_checkpoint(self) -> Checkpoint | None:
        leases = {worker: sorted(self.leases.held_by(worker)) for worker in self.leases.holders()}
        return self.checkpoint and self.checkpoint.model_copy(update={"leases": leases})

    def _check_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            raise ConflictError(f"the job is in epoch {self.epoch}, not {epoch}")


class Coordinator(JobRecord):
    def __init__(self, plan: Plan, epoch: int) -> None:
        self._learner: UpdateHalf = (CrossValidation if plan.folds else find_learner(plan.learner).update_half)(plan)
        super().__init__(plan, epoch, self._learner.report)
        self.report.notes += plan.notes
        self.report.warnings += plan.warnings
        first = self._learner.first_step()
        self._steps.append(compact_step(first))
        self.store: VersionedStore[Message, WorkerResult] = VersionedStore(len(plan.shards), self._update)
        self.store.init(STEP_KEY, first)
        self._round = 0
        self.checkpoint = self._take_checkpoint(first)

    @property
    def version(self) -> int:
        return self.store.version(STEP_KEY)

    @property
    def parameters(self) -> Parameters | None:
        return latest if isinstance(latest := self.store.pull(STEP_KEY), Parameters) else None

    def close(self) -> None:
        """Its store refers back to it, which would keep both until a garbage collection."""
        del self.store

    def admit(self, request: RoundRequest) -> list[Push[WorkerResult]]:
        """What of a worker's request goes to the store."""
        self._check_epoch(request.epoch)
        if request.version > self.version:
            raise ConflictError(f"the job is at step {self.version}, not {request.version}")
        if request.version >= self.version - _CAUGHT_UP_STEPS:
            self.leases.note_ready(request.worker, request.prepared)
        if request.result is None or self.finished:
            return []
        push = Push(STEP_KEY, request.version, frozenset(request.parts), request.result)
        if not self.store.would_count(push):
            return []
        if unleased := push.parts - self.leases.held_by(request.worker):
            detail = f"shard {min(unleased)} is not leased to worker {request.worker}"
            raise ConflictError(detail, wanted=self._wanted_of(request.worker))
        return [push]

    def has_changed_leases(self, request: RoundRequest) -> bool:
        """Whether the worker has something to do or drop before the next step. If so it must not wait for it."""
        held = self.leases.held_by(request.worker)
        moved = held != set(request.leased) or self.leases.pending_for(request.worker) != set(request.prepared)
        return self.finished or moved or not held.isdisjoint(self.store.wanted(STEP_KEY))

    def reply(self, request: RoundRequest) -> RoundReply:
        if self.finished:
            return RoundReply(steps=[], leased=[], wanted=[], finished=True)
        if self._round != self.version:  # the first reply of a round, so nobody has begun on it
            self._round = self.version
            self.leases.hand_over()
        latest = [self.store.pull(STEP_KEY)] if request.version < self.version else []
        return RoundReply(
            steps=self.steps(request.version + 1, self.version - 1) + latest,
            leased=sorted(self.leases.held_by(request.worker)),
            wanted=self._wanted_of(request.worker),
            prepare=sorted(self.leases.pending_for(request.worker)),
            finished=False,
        )

    def _restore(self, checkpoint: Checkpoint, steps: Sequence[Message]) -> None:
        self.store.init(STEP_KEY, checkpoint.step or steps[checkpoint.version], checkpoint.version)
        self._learner.restore(checkpoint.saved)

    def _wanted_of(self, worker: str) -> list[int]:
        return sorted(self.leases.held_by(worker) & self.store.wanted(STEP_KEY))

    def _update(self, key: str, step: Message, results: list[WorkerResult]) -> Message:
        following = self._learner.update(combine(results))
        self._steps.append(compact_step(following))
        if isinstance(following, Parameters) and self.report.metrics:
            self.report.notes += note_missing_in_validation(self.plan, self.report.metrics)
        is_wanted = self.checkpoint_budget_bytes and not isinstance(following, Parameters)
        if is_wanted and self._learner.count_saved_bytes() < self.checkpoint_budget_bytes:
            self.checkpoint_budget_bytes, self.checkpoint = 0, self._take_checkpoint(following)
        return following

    def _take_checkpoint(self, step: Message) -> Checkpoint:
        report = self.report
        return Checkpoint(
            plan=self.plan,
            version=len(self._steps) - 1,
            saved=self._learner.save(),
            prepared=report.prepared,
            rows=report.rows,
            notes=list(report.notes),
            warnings=list(report.warnings),
            leases={},
            step=step if isinstance(step, Transient) else None,
        )
