"""Training jobs, as users submit and follow them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from shardfit.messages._codec import Message, TypedMessage
from shardfit.messages._common import Id
from shardfit.messages._datasets import ShardRows

TaskKind = Literal["classification", "regression"]
Placement = Literal["auto", "spread", "single"]
Placed = Literal["spread", "single"]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
EventKind = Literal["state", "note", "iteration", "worker_joined", "worker_lost", "resumed"]


class TrainingSpec(TypedMessage):
    """What to learn, apart from where the rows are."""

    label: str | None = None
    """The column to predict. Needed unless one is called `label`."""
    learner: str = "gbt"
    params: dict[str, Any] = {}
    """The learner's settings, such as `n_estimators`."""
    weight: str | None = None
    """A column of row weights."""
    ignore: list[str] = []
    """Columns that are not features."""
    shard_rows: ShardRows | None = None


class JobRequest(TrainingSpec):
    dataset: Id
    validation: Id | None = None
    """A data set that is scored after every iteration, and never learned from."""
    init_model: Id | None = None
    """A model to go on from. Its settings hold unless `params` changes them."""
    placement: Placement = "auto"
    """`spread` uses every live worker, and `single` keeps the job inside one. The model is the same."""


class Metrics(Message):
    train: dict[str, float] = {}
    validation: dict[str, float] = {}
    out_of_bag: dict[str, float] = {}
    """A forest's, on training rows, each predicted by the trees that did not draw it."""
    cross_validation: dict[str, float] = {}
    """Means over the folds."""


class Seconds(Message):
    prepare: float = 0.0
    train: float = 0.0


class WorkerShare(Message):
    worker: str
    shards: int
    """Shards that it holds now, or held at the end."""
    pushes: int
    """Its pushes that were counted, or in a `single` job its reports."""
    built: int = 0
    """Shards that it has built from their rows."""
    rewound: int = 0
    """Shards that it has taken back to a checkpoint, after the aggregator restarted."""


class Job(Message):
    id: str
    state: JobState = "queued"
    progress: float = Field(0.0, ge=0, le=1)
    detail: str | None = None
    """What the job waits for, or why it failed."""
    created_at: datetime
    request: JobRequest
    idempotency_key: str | None = None
    placement: Placed | None = None
    """The one asked for, or the one that `auto` chose."""
    task: TaskKind | None = None
    classes: list[str] = []
    rows: int = 0
    """Training rows with a label and a weight above 0."""
    metrics: Metrics = Field(default_factory=Metrics)
    folds: list[Metrics] = []
    """Of each model that cross-validation trained."""
    best_iteration: int | None = None
    """With early stopping: the iteration that the model keeps."""
    notes: list[str] = []
    seconds: Seconds = Field(default_factory=Seconds)
    workers: list[WorkerShare] = []
    model: str | None = None
    """The model's id, once the job has succeeded."""

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


class JobEvent(Message):
    number: int
    """Position among the job's events, from 0."""
    time: datetime
    kind: EventKind
    message: str
    progress: float
    step: int | None = None
    """The round at which a worker joined or was lost, or the job resumed."""
    fold: int | None = None
    """From 1, during cross-validation."""
    iteration: int | None = None
    metrics: Metrics | None = None
