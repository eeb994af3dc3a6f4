"""The messages of a training job.

In a spread job each worker makes one call a round, with a `RoundRequest` up and a `RoundReply` down. It calls the
aggregator, or its parent among the workers. The worker of a single job fetches a `ResumeState`, and then sends a
`ProgressReport` a few times a second.
"""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from shardfit.learners.interfaces import Superseding, Transient
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.registry import LEARNERS
from shardfit.learners.report import Report
from shardfit.learners.validation.predictions import RowPredictions
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Metrics, Placed
from shardfit.stats.results import WorkerResult


class NextRun(Message):
    """A step of cross-validation: shards begin afresh, with this fold held out and these settings changed."""

    type: Literal["next_run"] = "next_run"
    fold: int
    params: dict[str, Any] = {}


class DroppedStep(Message):
    """Holds the place of a transient or superseded step in the replay log. Its tag is stored in checkpoints."""

    type: Literal["bygone"] = "bygone"


DROPPED = DroppedStep()


def extend_log(log: list[Message], steps: Iterable[Message]) -> None:
    """Append steps to a replay log, and replace with `DROPPED` the earlier ones that rebuilding a shard can now skip.

    Those are transient steps (whole weights) and superseded ones. The log then serves only to reach its last step, so
    copy it first if it may have to reach an earlier one.
    """
    for step in steps:
        if log and isinstance(log[-1], Transient):
            log[-1] = DROPPED
        if isinstance(step, Superseding):
            _drop_superseded(log, step)
        log.append(DROPPED if isinstance(step, DroppedStep) else step)


def _drop_superseded(log: list[Message], step: Superseding) -> None:
    for number in reversed(range(len(log))):
        if log[number] is not DROPPED and not step.supersedes(log[number]):
            return
        log[number] = DROPPED


# The unions of every learner's saved states and parameters, which pydantic tells apart by their `type` tags.
if TYPE_CHECKING:
    Saved = Message
    Learned = Parameters
else:
    Saved = reduce(operator.or_, (learner.saved for learner in LEARNERS.values()))
    Learned = reduce(operator.or_, (learner.parameters for learner in LEARNERS.values()))


class PredictRows(Transient):
    """A step after a run has ended: shards of these roles answer with its model's `RowPredictions`."""

    type: Literal["predict_rows"] = "predict_rows"
    parameters: Learned
    roles: list[str]


if TYPE_CHECKING:
    Step = Message
else:
    Step = reduce(operator.or_, (learner.step for learner in LEARNERS.values()), NextRun | DroppedStep | PredictRows)


class EndedRun(Message):
    """A run whose rows are being predicted."""

    parameters: Learned
    metrics: Metrics
    best_iteration: int | None


class SavedFolds(Message):
    """The state of cross-validation, in a checkpoint."""

    type: Literal["folds"] = "folds"
    folds: list[Metrics]
    best_iterations: list[int]
    run: Saved | None
    """The state of the present run's update half, once that has begun."""
    folds_by_warning: dict[str, list[int]] = {}
    ended: EndedRun | None = None
    predictions: list[RowPredictions] = []


class JobSpec(Message):
    """What a worker needs in order to take part in a job."""

    epoch: int
    first_version: int
    """The step at which this epoch began."""
    plan: Plan
    datasets: dict[str, str]
    """The data sets' ids by role: train, validation."""
    placement: Placed


class WorkerStatus(Message):
    """What a worker says of itself in each round."""

    worker: str
    prepared: list[int] = []
    """Shards of others that it is to take over, and has brought up to the latest step."""
    seconds: float | None = Field(None, ge=0)
    """How long it computed in this round. None if it also built shards, or computed nothing."""
    built: int = 0
    """This and the next two are shown to users: see `WorkerShare`."""
    rewound: int = 0
    rows_per_second: float = 0.0


class RoundRequest(WorkerStatus):
    """A worker's statistics for the latest step, if it has any, and its request for the next step."""

    is_bulky = True

    epoch: int
    version: int = Field(ge=-1)
    """The latest step that the worker has, from which `result` was computed. -1 before the first."""
    lease_version: int = -1
    """That of the latest `Lease` that the worker has, or the oldest of those of `combined`."""
    parts: list[int] = []
    """The shards that `result` covers."""
    result: WorkerResult | None = None
    combined: list[WorkerStatus] = []
    """The workers below this one whose statistics are also in `result`, and who wait for the same reply."""
    unreachable: str | None = None
    """The worker's parent, if that did not answer."""

    @property
    def members(self) -> list[WorkerStatus]:
        """All the workers that this request speaks for."""
        return [self, *self.combined]


class Parent(Message):
    """The worker to which another sends its statistics."""

    worker: str
    url: str


class Lease(Message):
    """What one worker holds, and where it stands among the others."""

    version: int = -1
    """Rises with any change to any worker's lease."""
    shards: list[int] = []
    prepare: list[int] = []
    """Shards of others that it should build, in order to take them over."""
    is_trial: bool = False
    """Whether it should also compute the statistics of those shards, only to show how fast it is."""
    parent: Parent | None = None
    children: list[str] = []


class RoundReply(Message):
    """The aggregator's answer. It comes with a new step or changed leases, or after a while with no news."""

    steps: list[Step]
    """The steps after the request's version."""
    lease: Lease | None = None
    """None in the *common* reply, which suits any worker: its lease is unchanged, and all its shards are wanted."""
    wanted: list[int] = []
    """Beside a lease, those of its shards that are not yet counted for the latest step."""
    finished: bool = False


class Failure(Message):
    """An error that a worker met in a job."""

    worker: str
    epoch: int
    detail: str = Field(max_length=2000)
    from_datasplit: bool = False
    """Whether the cause is that datasplit has not answered the worker for a long time."""
    from_proxy: bool = False
    """Whether the cause is that a proxy refuses the worker's calls."""


class Checkpoint(Message):
    """All that is needed to resume a job, apart from the steps up to `version`."""

    plan: Plan
    version: int
    saved: Saved | SavedFolds
    """The update half's state."""
    prepared: bool
    """This and the next three are the report's."""
    rows: int
    notes: list[str]
    warnings: list[str] = []
    leases: dict[str, list[int]]
    step: Step | None = None
    """The step at `version`, if it is transient and so is not in the replay log."""


class ResumeState(Message):
    """A checkpoint, if there is one, and the steps that end at it."""

    checkpoint: Checkpoint | None
    steps: list[Step]


class ProgressReport(Message):
    """What a worker that runs a job alone tells the aggregator, a few times a second."""

    is_bulky = True

    worker: str
    epoch: int
    version: int = Field(ge=0)
    built: int
    rewound: int
    rows_per_second: float
    report: Report
    """Its iterations are only those since the last report."""
    resume_state: ResumeState
    """Any new checkpoint, with only the steps since the last one."""
    parameters: Learned | None
    """Set once the job has finished."""


class ProgressReply(Message):
    """Asks for a checkpoint, once the learner's state fits this many bytes. 0 asks for none."""

    checkpoint_budget_bytes: int
