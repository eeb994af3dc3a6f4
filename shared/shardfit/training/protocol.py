"""A spread job's one call a round, with statistics up and the next step down, and a single job's reports."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from shardfit.learners.interfaces import Transient
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.registry import LEARNERS
from shardfit.learners.report import Report
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Metrics, Placed
from shardfit.stats.results import WorkerResult


class NextRun(Message):
    """A step of cross-validation: shards begin afresh, with this fold held out and these settings changed."""

    type: Literal["next_run"] = "next_run"
    fold: int
    params: dict[str, Any] = {}


class DroppedStep(Message):
    """Holds the place of a transient step."""

    type: Literal["bygone"] = "bygone"


def compact_step(step: Message) -> Message:
    """What is kept of a step once there is a later one."""
    return DroppedStep() if isinstance(step, Transient) else step


if TYPE_CHECKING:
    Step = Message
    Saved = Message
    Learned = Parameters
else:
    Step = reduce(operator.or_, (learner.step for learner in LEARNERS.values()), NextRun | DroppedStep)
    Saved = reduce(operator.or_, (learner.saved for learner in LEARNERS.values()))
    Learned = reduce(operator.or_, (learner.parameters for learner in LEARNERS.values()))


class SavedFolds(Message):
    type: Literal["folds"] = "folds"
    folds: list[Metrics]
    best_iterations: list[int]
    run: Saved | None
    folds_by_warning: dict[str, list[int]] = {}


class JobSpec(Message):
    """What a worker needs in order to take part in a job."""

    epoch: int
    first_version: int
    """The step at which this epoch began."""
    plan: Plan
    datasets: dict[str, str]
    """Ids by role: train, validation."""
    placement: Placed


class RoundRequest(Message):
    worker: str
    epoch: int
    version: int = Field(ge=-1)
    """The latest step that the worker has, from which `result` was computed. -1 before the first."""
    leased: list[int] = []
    """The shards that it believes it holds."""
    prepared: list[int] = []
    """Shards of others that it is to take over, and has brought up to `version`."""
    built: int = 0
    rewound: int = 0
    rows_per_second: float = 0.0
    parts: list[int] = []
    """The shards that `result` covers."""
    result: WorkerResult | None = None


class RoundReply(Message):
    """Comes once there is a new step or the worker's leases change, and otherwise after a while, with no news."""

    steps: list[Step]
    """Those after the request's version."""
    leased: list[int]
    wanted: list[int]
    """The leased shards that are not yet counted for the latest step."""
    prepare: list[int] = []
    finished: bool


class Failure(Message):
    worker: str
    epoch: int
    detail: str = Field(max_length=2000)
    from_datasplit: bool = False
    """It has had no answer for a long time."""


class Checkpoint(Message):
    """With the steps up to `version`, all that the aggregator needs in order to go on."""

    plan: Plan
    version: int
    saved: Saved | SavedFolds
    prepared: bool
    rows: int
    notes: list[str]
    warnings: list[str] = []
    leases: dict[str, list[int]]
    step: Step | None = None
    """The one at `version`, if it is transient."""


class ResumeState(Message):
    """A checkpoint, if there is one, and the steps that end at it."""

    checkpoint: Checkpoint | None
    steps: list[Step]


class ProgressReport(Message):
    """From a worker that runs a job alone, a few times a second."""

    worker: str
    epoch: int
    version: int = Field(ge=0)
    built: int
    rewound: int
    rows_per_second: float
    report: Report
    """With the iterations since the last progress."""
    resume_state: ResumeState
    """With the steps since the last checkpoint."""
    parameters: Learned | None


class ProgressReply(Message):
    checkpoint_budget_bytes: int
