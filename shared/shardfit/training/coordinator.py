"""The aggregator's end of a job, with no I/O: a store whose parts are shards and whose updater is the learner.

A caller passes each worker's request through `admit` to `store.push`, computes and publishes the updates that are
then due, and sends back `reply`. `SingleWorkerRunner.advance` does so in four lines.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

from shardfit.errors import ConflictError
from shardfit.learners.interfaces import LoadShards, StopsEarly, Transient, UpdateHalf, UsesLocalShards
from shardfit.learners.model import Model
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.learners.report import Report
from shardfit.messages.codec import Message
from shardfit.stats.results import WorkerResult, combine
from shardfit.store.rounds import Push, VersionedStore
from shardfit.training.cross_validation import CrossValidation, needs_runs
from shardfit.training.leases import Leases
from shardfit.training.missing_metrics import note_missing_in_validation
from shardfit.training.protocol import DROPPED, Checkpoint, RoundReply, RoundRequest, extend_log

STEP_KEY = "step"

_CAUGHT_UP_STEPS = 3  # how far a next owner may lag and count as ready: the job moves on while its request travels


class SavedJob(NamedTuple):
    """All that is needed to resume a job: a checkpoint, and the replay log as it was at the checkpoint's version."""

    checkpoint: Checkpoint
    steps: list[Message]


def _make_model(plan: Plan, parameters: Parameters, report: Report) -> Model:
    learner, params = plan.learner, plan.params
    if plan.searched and report.leaderboard:
        best = next(plan.trials[one.number - 1] for one in report.leaderboard.trials if one.weight)
        learner, params = best.learner, best.params
    params = params | ({"threshold": report.threshold} if report.threshold else {})
    return Model(learner, params, plan.task, parameters, report.calibration, report.leaderboard)


class JobRecord(ABC):
    """What the aggregator knows of a running job, wherever its update half is."""

    def __init__(self, plan: Plan, epoch: int, report: Report) -> None:
        self.plan = plan
        self.epoch = epoch  # rises when the aggregator restarts
        self.report = report
        self.leases = Leases(plan.shards)
        self.first_version = 0  # the step at which this epoch began
        self.checkpoint_budget_bytes = 0  # the first update whose state fits this sets `saved`, and clears it
        # It has its own copy of the log, since later steps may supersede its last ones.
        self.saved: SavedJob | None = None
        self._steps: list[Message] = []  # the replay log: step k is the store's value at version k

    @classmethod
    def resume(cls, checkpoint: Checkpoint, steps: Sequence[Message], epoch: int) -> Self:
        """Return the job as it was at the checkpoint, in a new epoch. `steps` are those up to the checkpoint's."""
        resumed = cls(checkpoint.plan, epoch)  # type: ignore[call-arg]
        resumed.leases = Leases(checkpoint.plan.shards, checkpoint.leases)
        resumed.first_version = checkpoint.version
        resumed._steps = []
        extend_log(resumed._steps, steps)
        resumed.saved = SavedJob(checkpoint, list(resumed._steps))
        resumed._restore(checkpoint, steps)
        report = resumed.report
        report.prepared = checkpoint.prepared
        report.rows = checkpoint.rows
        report.notes = list(checkpoint.notes)
        report.warnings = list(checkpoint.warnings or checkpoint.plan.warnings)  # older checkpoints hold none
        return resumed

    @property
    @abstractmethod
    def version(self) -> int:
        """The number of the latest step."""

    @property
    @abstractmethod
    def parameters(self) -> Parameters | None:
        """What the job has learned once it has finished, and None until then."""

    @abstractmethod
    def _restore(self, checkpoint: Checkpoint, steps: Sequence[Message]) -> None:
        """Bring what the subclass holds to the checkpoint."""

    @property
    def finished(self) -> bool:
        return self.parameters is not None

    def model(self) -> Model:
        assert self.parameters is not None
        return _make_model(self.plan, self.parameters, self.report)

    def stop_early(self) -> tuple[Model, Report]:
        """Return the model that the latest checkpoint gives, and its report. Raise ConflictError if it gives none."""
        half = find_learner(self.plan.learner).update_half(self.plan)
        if not isinstance(half, StopsEarly):
            raise ConflictError("only a search has a best model so far: cancel without keeping it")
        if self.saved:
            half.restore(self.saved.checkpoint.saved)
        if (parameters := half.stop_early()) is None:
            raise ConflictError("no trial has finished yet: wait for one, or cancel without keeping the best")
        return _make_model(self.plan, parameters, half.report), half.report

    def leased_checkpoint(self) -> SavedJob | None:
        """Return the latest checkpoint with the present leases, so that workers keep their shards over a restart."""
        saved = self.saved
        leases = {worker: sorted(self.leases.held_by(worker)) for worker in self.leases.holders()}
        return saved and SavedJob(saved.checkpoint.model_copy(update={"leases": leases}), saved.steps)

    def _check_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            raise ConflictError(f"the job is in epoch {self.epoch}, not {epoch}")


class Coordinator(JobRecord):
    """Runs a learner's update half on the statistics that workers push."""

    def __init__(self, plan: Plan, epoch: int) -> None:
        self._update_half: UpdateHalf
        if needs_runs(plan):
            self._update_half = CrossValidation(plan)
        else:
            self._update_half = find_learner(plan.learner).update_half(plan)
        super().__init__(plan, epoch, self._update_half.report)
        self.report.notes += plan.notes
        self.report.warnings += plan.warnings
        first = self._update_half.first_step()
        self.saved = self._take_checkpoint(first)
        self._log_step(first)
        self.store: VersionedStore[Message, WorkerResult] = VersionedStore(
            len(plan.shards), self._update, self._log_step
        )
        self.store.init(STEP_KEY, first)
        self._round = 0
        self._total: list[WorkerResult] = []  # the round's results that are combined so far, as one; or none
        self._in_total: set[int] = set()  # the ids of those results, which the store keeps alive

    @property
    def version(self) -> int:
        return self.store.version(STEP_KEY)

    @property
    def parameters(self) -> Parameters | None:
        latest = self.store.pull(STEP_KEY)
        return latest if isinstance(latest, Parameters) else None

    def use_local_shards(self, load_shards: LoadShards) -> None:
        """Tell the update half, if it can make use of that, that all the shards are in this process."""
        if isinstance(self._update_half, UsesLocalShards):
            self._update_half.use_local_shards(load_shards)

    def close(self) -> None:
        """Drop the store. It refers back to this object, which would keep both until a garbage collection."""
        del self.store

    def admit(self, request: RoundRequest) -> list[Push[WorkerResult]]:
        """Return the request's statistics as a push for the store, or no push if they are absent, late or repeated.

        Raise ConflictError if the request is of another epoch, or covers a shard that its workers do not hold.
        """
        self._check_epoch(request.epoch)
        if request.version > self.version:
            raise ConflictError(f"the job is at step {self.version}, not {request.version}")
        if request.unreachable:
            self.leases.tree.note_unreachable(request.worker, request.unreachable)
        if request.version >= self.version - _CAUGHT_UP_STEPS:
            for member in request.members:
                self.leases.note_ready(member.worker, member.prepared)
        if request.result is None or self.finished:
            return []
        push = Push(STEP_KEY, request.version, frozenset(request.parts), request.result)
        if not self.store.would_count(push):
            return []
        unleased = push.parts.difference(*self._shards_of(request))
        if unleased:
            detail = f"shard {min(unleased)} is not leased to worker {request.worker}"
            raise ConflictError(detail, wanted=self._wanted_of(request.worker))
        return [push]

    def has_news(self, request: RoundRequest) -> bool:
        """Return whether the request's workers have something to do, so that its reply is due."""
        if self.finished or request.lease_version != self.leases.version:
            return True
        if request.version < self.version:
            return any(self.leases.has_work(member.worker) for member in request.members)
        return not all(map(self.store.wanted(STEP_KEY).isdisjoint, self._shards_of(request)))

    def reply(self, request: RoundRequest) -> RoundReply:
        """Return the steps that the worker lacks, and what it should do with which shards.

        That is the common reply if it suits every worker that the request speaks for.
        """
        if self.finished:
            return RoundReply(steps=[], finished=True)
        if self._round != self.version:  # the first reply of a round, so nobody has begun on it
            self._round = self.version
            self.leases.hand_over()
        latest = [self.store.pull(STEP_KEY)] if request.version < self.version else []
        is_current = request.version + 1 == self.version and request.lease_version == self.leases.version
        if is_current and all(map(self.store.wanted(STEP_KEY).issuperset, self._shards_of(request))):
            return RoundReply.unchecked(steps=latest)
        return RoundReply.unchecked(
            steps=self._steps[request.version + 1 : self.version] + latest,
            lease=self.leases.lease_of(request.worker),
            wanted=self._wanted_of(request.worker),
        )

    def combine_counted(self, results: Sequence[WorkerResult]) -> None:
        """Combine results that the round has counted so far, so that its update need add only those that come later.

        Calling it is optional. It must not run at the same time as an update, or after that of its own round.
        """
        fresh = [result for result in results if id(result) not in self._in_total]
        self._total = [combine(self._total + fresh)]
        self._in_total.update(map(id, fresh))

    def _restore(self, checkpoint: Checkpoint, steps: Sequence[Message]) -> None:
        self.store.init(STEP_KEY, checkpoint.step or steps[checkpoint.version], checkpoint.version)
        self._update_half.restore(checkpoint.saved)

    def _shards_of(self, request: RoundRequest) -> list[set[int]]:
        """Return the shards of each worker that the request speaks for."""
        return [self.leases.held_by(member.worker) for member in request.members]

    def _wanted_of(self, worker: str) -> list[int]:
        """Return the worker's shards that are not yet counted for the latest step."""
        return sorted(self.leases.held_by(worker) & self.store.wanted(STEP_KEY))

    def _update(self, key: str, step: Message, results: list[WorkerResult]) -> Message:
        """Turn the statistics of all shards into the next step. The store calls it once a round."""
        self.combine_counted(results)
        self._in_total.clear()
        next_step = self._update_half.update(self._total.pop())
        if isinstance(next_step, Parameters) and self.report.metrics:
            self.report.notes += note_missing_in_validation(self.plan, self.report.metrics)
        wants_checkpoint = self.checkpoint_budget_bytes and not isinstance(next_step, Parameters)
        needs_checkpoint = isinstance(next_step, Transient) and next_step.needs_checkpoint
        if needs_checkpoint or (
            wants_checkpoint and self._update_half.count_saved_bytes() < self.checkpoint_budget_bytes
        ):
            self.saved = self._take_checkpoint(next_step)
            self.checkpoint_budget_bytes = 0
        return next_step

    def _log_step(self, step: Message) -> None:
        """Log a step as it is published. Until then, a worker that joins needs the steps that it supersedes."""
        extend_log(self._steps, [step])

    def _take_checkpoint(self, step: Message) -> SavedJob:
        """Return the job as it will be once `step`, which the update half has just made, is published."""
        steps = list(self._steps)
        extend_log(steps, [step])
        if isinstance(step, Transient):
            steps[-1] = DROPPED  # or the log on disk would gain whole weights with every checkpoint
        report = self.report
        checkpoint = Checkpoint(
            plan=self.plan,
            version=len(steps) - 1,
            saved=self._update_half.save(),
            prepared=report.prepared,
            rows=report.rows,
            notes=list(report.notes),
            warnings=list(report.warnings),
            leases={},
            step=step if isinstance(step, Transient) else None,
        )
        return SavedJob(checkpoint, steps)
