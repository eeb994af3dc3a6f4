"""What a learner is: two halves that know nothing of HTTP, asyncio or files, and the model that they make."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

import orjson
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from shardfit.compute.arrays import Array, frozen
from shardfit.errors import InvalidInputError
from shardfit.messages.codec import Message, TypedMessage
from shardfit.messages.datasets import Kind
from shardfit.messages.jobs import Metrics, TaskKind
from shardfit.messages.models import ExportFormat, NamedColumn, Task
from shardfit.messages.rows import Rows, SampleBatch
from shardfit.messages.sparse import FEATURES
from shardfit.messages.streams import Answers
from shardfit.stats.results import WorkerResult

CODING_VERSION = 2  # a coding with no time zones is still written as version 1

ClassWeight = Annotated[float, Field(gt=0, le=1e9)]


class AskedTask(NamedTuple):
    kind: TaskKind
    cause: str  # the setting that asks for it, as a message shows it


def advise(others_by_advice: dict[str, str]) -> dict[str, str]:
    """What to tell people who type other programs' settings, by the name that they type."""
    return {other: advice for advice, others in others_by_advice.items() for other in others.split()}


class Settings(TypedMessage):
    """The settings that every learner has."""

    task: TaskKind | None = None
    """By default, a label of text or with two values means classification."""
    seed: int = Field(0, ge=0, lt=2**63)
    class_weight: dict[str, ClassWeight] | Literal["balanced"] | None = None
    """Factors on the training rows' weights, by class."""
    validation_fraction: float | None = Field(None, gt=0, lt=1)
    """A share of the rows to validate on, and not learn from."""
    cv: int | None = Field(None, ge=2, le=100)
    """Folds to cross-validate on, before the model is trained on all rows."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """The least probability at which the positive class is predicted. By default, the likelier class is."""

    @field_validator("class_weight", mode="wrap")
    @classmethod
    def _explain_class_weight(cls, given: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError('use balanced, or JSON such as {"yes": 5} with factors above 0 and up to 1e9') from None

    @model_validator(mode="after")
    def _check_asked_task(self) -> Self:
        if (asked := self.asked_task()) and self.task not in (None, asked.kind):
            raise ValueError(f"{asked.cause} does not fit task={self.task!r}")
        return self

    def for_input(self, kind: Kind) -> Self:
        """With the defaults that follow from the kind of the first feature column."""
        return self

    def asked_task(self) -> AskedTask | None:
        return AskedTask(self.task, f"task={self.task!r}") if self.task else None

    def factors_on(self, classes: int) -> list[float]:
        """On each class's weight, beside `class_weight`."""
        return [1.0] * classes

    def named_features(self) -> list[str]:
        """They are used even if they look like ids."""
        return []

    def gives_probabilities(self) -> bool:
        """Of classes, once the settings are settled."""
        return True

    def check_threshold(self, task: Task) -> None:
        if self.threshold is not None and len(task.classes) != 2:
            raise InvalidInputError(f"threshold needs two classes, and the task has {len(task.classes) or 'none'}")
        if self.threshold is not None and not self.gives_probabilities():
            raise InvalidInputError("threshold needs probabilities: use loss=logistic, or for an SVM probability=true")

    def check_task(self, task: Task, validates: bool) -> None:
        """Refuse a task that the learner cannot do with these settings."""

    def default_shard_rows(self, rows: int, of_data: int) -> int:
        return of_data

    def settled(self, task: Task, rows: int, shard_rows: int | None) -> Self:
        """With the defaults that follow from the task and the data."""
        return self

    def cut_training_rows(self, rows: int, shard_rows: int) -> Sequence[int]:
        """The first row of each part."""
        return range(0, rows, shard_rows)

    def continuing(self, start: "Parameters", params: dict[str, Any], task: Task) -> dict[str, Any]:
        """What changes so that these settings describe all of a model that goes on from `start`, made with `params`."""
        raise InvalidInputError("only boosted trees and online linear models can go on from a saved model")

    def after_folds(self, best_iterations: list[int]) -> dict[str, Any]:
        """The settings that change for the model of all rows, when each fold has stopped early."""
        return {}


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
    row_cells: float
    """Values in a row, on average."""
    ignored_indices: list[int] = []
    class_weights: list[float] = []
    holdout: tuple[float, float] | None = None
    """Where both roles' shards read the training data: the range of hashes whose rows are for validation."""
    folds: int = 0
    start: str | None = None
    """The file of a model to go on from."""
    notes: list[str] = []
    warnings: list[str] = []

    @property
    def threshold(self) -> float | None:
        return self.params.get("threshold")

    @property
    def train_rows(self) -> int:
        return sum(shard.stop - shard.start for shard in self.shards if shard.role == "train")

    def count_rows(self, role: str) -> float:
        """Roughly, where a hash holds rows out."""
        rows = sum(shard.stop - shard.start for shard in self.shards if shard.role == role)
        return rows * (self.holdout[1] - self.holdout[0]) if self.holdout and role == "validation" else rows

    @property
    def held_rows(self) -> int:
        return self.train_rows if self.holdout else sum(shard.stop - shard.start for shard in self.shards)

    @property
    def example_columns(self) -> list[str]:
        return [self.task.label.name, *([self.weight] if self.weight else [])]

    def columns_with(self, features: list[str]) -> list[str]:
        return [FEATURES] if self.task.indices else list(dict.fromkeys(features))


class ShardReader(Protocol):
    def __call__(self, columns: list[str], rows: Array | range | None = None, names: bool = False) -> SampleBatch:
        """One shard's rows, or those of them with these ids. `names` asks what hashed features are called."""


class Transient(Message):
    """A step that no shard needs once there is a later one, so a job keeps only the latest."""


StoreArrays = Callable[[Sequence[Array]], list[Array]]
"""Gives back read-only arrays of the same content, which may lie on disk."""


def keep_in_memory(arrays: Sequence[Array]) -> list[Array]:
    return [frozen(array) for array in arrays]


class Shard(Protocol):
    """One shard's state. Applying a job's steps in order to a new one rebuilds it."""

    def apply(self, step: Any) -> None: ...

    def rewind(self) -> None:
        """Be ready for the same job's steps from the first, keeping whatever saves reading the rows again."""


class ShardHalf(Protocol):
    """The half of a learner that runs in a worker."""

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> Shard: ...

    def statistics(self, step: Any, shards: Sequence[Any]) -> WorkerResult:
        """What the step asks of these shards. It may be asked again, of any of them.

        A shard applies the step when it is taken from the sequence, which different threads may do for different ones.
        """


# From margins to predictions. With two classes there is one margin, which is the second's.
# With `decision` there are no probabilities: the highest margin wins, or with two classes one above 0.
Link = Literal["identity", "exp", "sigmoid", "logistic", "softmax", "probability", "one_against_all", "decision"]
REGRESSION_LINKS = ("identity", "exp", "sigmoid")


class Predictor(Protocol):
    link: Link
    explained: list[str]  # the features that get a contribution
    calibrate: Callable[[Array], Array] | None  # from decision values to float64[classes, rows] of probabilities

    def margins(self, rows: Rows) -> Array:
        """float64[margins, rows]"""

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        """Each row's share of any metric that is the model's own."""

    def explain(self, rows: Rows) -> Array:
        """float64[rows, margins, explained + 1]: contributions, then the bias."""


@dataclass(frozen=True)
class Importance:
    gain: float  # a share of the model's
    splits: int


@dataclass(frozen=True)
class Export:
    content: bytes
    notes: list[str] = field(default_factory=list)


def zones_of(task: Task) -> dict[str, str | list[int]]:
    """Return, for each column of timestamps that is not in UTC, its zone's name or else its offsets in seconds."""
    columns = task.rules.columns if task.rules else {}
    return {name: zone for name, rules in columns.items() if (zone := rules.time_zone or rules.utc_offsets)}


def describe_input(task: Task, columns: Sequence[object], **more: object) -> Export:
    """The coding: what another program must be given, to score with an export."""
    zones = zones_of(task)
    about: dict[str, object] = {"format": "shardfit-coding", "version": CODING_VERSION if zones else 1}
    about |= {"classes": task.classes, "columns": columns} | ({"time_zones": zones} if zones else {})
    about |= {"indices": task.indices and task.indices.model_dump(), "missing_numbers": task.missing_numbers}
    return Export(orjson.dumps(about | more, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


class Parameters(Message):
    """The learned part of a model."""

    @abstractmethod
    def check_task(self, task: Task) -> None:
        """Raise ValueError unless a predictor can safely index with these parameters."""

    @abstractmethod
    def inputs(self, task: Task) -> list[NamedColumn]:
        """The columns, or LIBSVM features, that predictions depend on."""

    def categories_by_column(self) -> dict[str, list[str]]:
        """By column, if the model keeps their names."""
        return {}

    def category_test(self, column: str) -> Callable[[list[str]], list[bool]]:
        """Says which categories of one of its inputs the model knows."""
        known = frozenset(self.categories_by_column()[column])
        return lambda levels: [level in known for level in levels]

    def importances(self) -> dict[str, Importance]:
        """Largest first."""
        return {}

    def facts(self) -> dict[str, float]:
        """What training settled, beyond the settings."""
        return {}

    def top_weights(self) -> dict[str, list[float]]:
        """By feature, largest first: one for each margin."""
        return {}

    @abstractmethod
    def predictor(self, task: Task) -> Predictor: ...

    def export(self, task: Task, to: ExportFormat) -> Export:
        able = "an SVM" if to == "libsvm" else "trees"
        raise InvalidInputError("this model has no trees" if to == "text" else f"only {able} can be exported to {to}")


@dataclass(frozen=True)
class Iteration:
    number: int
    progress: float
    metrics: Metrics
    fold: int | None = None


@dataclass
class Report:
    """What an update half tells its user. The lists only grow."""

    prepared: bool = False
    rows: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    iterations: list[Iteration] = field(default_factory=list)
    # Set with the finished model:
    metrics: Metrics | None = None
    best_iteration: int | None = None
    folds: list[Metrics] = field(default_factory=list)


class UpdateHalf(Protocol):
    """The half of a learner that runs in the aggregator, as the updater of the job's store."""

    report: Report

    def first_step(self) -> Message: ...

    def update(self, result: WorkerResult) -> Message:
        """From all shards' statistics to the next step, or to the finished Parameters."""

    def save(self) -> Message:
        """All that the updates so far have changed, apart from the report. Later updates leave it as it is."""

    def count_saved_bytes(self) -> int:
        """Roughly, of what `save` would give now."""

    def restore(self, saved: Any) -> None:
        """On a new half of the same plan."""


Reread = Callable[[Array], Rows]  # these of a batch's rows, with the names of their features


class LiveLearner(Protocol):
    """What a worker hosts for a stream."""

    def answer(self, rows: Rows, weight: str | None, learn: bool, reread: Reread) -> Answers:
        """Predict each row, and then learn it. A RowError changes nothing."""

    def save(self) -> tuple[Task, Parameters]: ...


@dataclass(frozen=True)
class Live:
    begin: Callable[[Any, Task, Parameters | None, bool], Parameters]  # settings, a start, whether classes were named
    resume: Callable[[dict[str, Any], Task, Parameters], LiveLearner]


def _has_several_shards(plan: Plan) -> bool:
    return sum(shard.role == "train" for shard in plan.shards) > 1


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
    live: Live | None = None
    is_worth_spreading: Callable[[Plan], bool] = _has_several_shards
    uses_threads: bool = False  # in a single job
    depends_on_shards: bool = True  # where they are cut decides the order of its sums
