"""What a learner is: two halves that know nothing of HTTP, asyncio or files, and the model that they make."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import Field

from shardfit.messages._arrays import Array
from shardfit.messages._codec import Message, TypedMessage
from shardfit.messages._jobs import Metrics, TaskKind
from shardfit.messages._models import Task
from shardfit.messages._results import WorkerResult
from shardfit.messages._rows import Rows, SampleBatch
from shardfit.messages._sparse import FEATURES


class Settings(TypedMessage):
    """The settings that every learner has."""

    task: TaskKind | None = None
    """By default, a label of text or with two values means classification."""
    seed: int = Field(0, ge=0, lt=2**63)

    def check_task(self, task: Task) -> None:
        """Refuse a task that the learner cannot do with these settings."""


class ShardRange(Message):
    """Rows `start` up to `stop` of the training or the validation data."""

    role: Literal["train", "validation"]
    start: int
    stop: int


class Plan(Message):
    """Everything that is decided before a job's first round. Shard k is part k of the job's store."""

    learner: str
    params: dict[str, Any]
    task: Task
    weight: str | None
    shards: list[ShardRange]

    @property
    def example_columns(self) -> list[str]:
        return [self.task.label.name, *([self.weight] if self.weight else [])]

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.task.features]

    def columns_with(self, features: list[str]) -> list[str]:
        return [FEATURES] if self.task.indices else features


class ShardReader(Protocol):
    def __call__(self, columns: list[str], row_ids: Array | None = None) -> SampleBatch:
        """One shard's rows, or those of them with these ids."""


class Shard(Protocol):
    """One shard's state. Applying a job's steps in order to a new one rebuilds it."""

    def apply(self, step: Any) -> None: ...

    def rewind(self) -> None:
        """Be ready for the same job's steps from the first, keeping whatever saves reading the rows again."""


class ShardHalf(Protocol):
    """The half of a learner that runs in a worker."""

    def open(self, shard: ShardRange, read: ShardReader) -> Shard: ...

    def statistics(self, step: Any, shards: Iterable[Any]) -> WorkerResult:
        """What the step asks of these shards, which have applied it. It may be asked again, of any of them."""


class Predictor(Protocol):
    def margins(self, rows: Rows) -> Array:
        """float64[rows]: the prediction, or for two classes the log-odds of the second."""


class Parameters(Message):
    """The learned part of a model."""

    @abstractmethod
    def check_task(self, task: Task) -> None:
        """Raise ValueError unless a predictor can safely index with these parameters."""

    @abstractmethod
    def importances(self, task: Task) -> dict[str, float]:
        """Shares that add up to 1, largest first, of exactly the features that predictions depend on."""

    @abstractmethod
    def predictor(self, task: Task) -> Predictor: ...


@dataclass(frozen=True)
class Iteration:
    number: int
    progress: float
    metrics: Metrics


@dataclass
class Report:
    """What an update half tells its user. The lists only grow."""

    prepared: bool = False
    rows: int = 0
    notes: list[str] = field(default_factory=list)
    iterations: list[Iteration] = field(default_factory=list)


class UpdateHalf(Protocol):
    """The half of a learner that runs in the aggregator, as the updater of the job's store."""

    report: Report

    def first_step(self) -> Message: ...

    def update(self, result: WorkerResult) -> Message:
        """From all shards' statistics to the next step, or to the finished Parameters."""

    def save(self) -> Message:
        """All that the updates so far have changed, apart from the report. Later updates leave it as it is."""

    def restore(self, saved: Any) -> None:
        """On a new half of the same plan."""


@dataclass(frozen=True)
class Learner:
    """The halves are loaded on first use, since they import numba."""

    settings: type[Settings]
    step: type[Message]
    saved: type[Message]
    parameters: type[Parameters]
    count_bytes: Callable[[Plan], int]  # that all the shards take in workers' memory
    shard_half: Callable[[Plan], ShardHalf]
    update_half: Callable[[Plan], UpdateHalf]


def shares(names: Sequence[str], amounts: Iterable[float]) -> dict[str, float]:
    ranked = sorted(zip(names, amounts, strict=True), key=lambda pair: -pair[1])
    total = sum(amount for _, amount in ranked) or 1.0
    return {name: amount / total for name, amount in ranked}
