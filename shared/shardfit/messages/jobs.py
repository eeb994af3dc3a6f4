"""Training and scoring jobs, as users submit and follow them."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from shardfit.compute.arrays import require
from shardfit.errors import quoted
from shardfit.messages.analysis import Analysis, AnalysisRequest, Drift, add_bin_counts
from shardfit.messages.codec import Message, TypedMessage, omitted
from shardfit.messages.common import Id, ModelName, Remedy, Title
from shardfit.messages.datasets import (
    MAX_COLUMNS,
    ColumnNames,
    ConditionText,
    Dataset,
    Names,
    ReadOptions,
    ShardRows,
    Sources,
)
from shardfit.messages.limits import MAX_NAME, AtMost, Name

TaskKind = Literal["classification", "regression"]
Placement = Literal["auto", "spread", "single"]
Placed = Literal["spread", "single"]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
EventKind = Literal["state", "note", "iteration", "worker_joined", "worker_lost", "resumed", "part"]
TableFormat = Literal["csv", "parquet"]
Priority = Annotated[int, Field(ge=-1000, le=1000)]
TimeLimit = Annotated[float, Field(gt=0, le=1e9)]

CONFUSION = ("true_negatives", "false_positives", "false_negatives", "true_positives")
ROLE_COLUMNS = ("weight", "offset", "exposure", "group", "time")  # the fields of a `TrainingSpec` that name one column
MAX_TRIALS = 256  # of a search

_LISTED_COLUMNS = 8
_MAX_SETTINGS = 100

Setting = Annotated[Any, AtMost(MAX_COLUMNS)]  # its learner checks the rest
Params = Annotated[dict[Name, Setting], AtMost(_MAX_SETTINGS)]


def confusion_cell(true_class: int, predicted_class: int) -> str:
    """Return the name among the metrics of a cell of the confusion matrix, for over two classes."""
    return f"confusion_{true_class}_{predicted_class}"


def is_confusion_cell(metric: str) -> bool:
    return metric in CONFUSION or metric.startswith("confusion_")


class SearchRange(TypedMessage):
    """The numbers that a search draws a setting from. They are whole if both ends are."""

    low: int | float = Field(ge=-1e30, le=1e30)
    high: int | float = Field(ge=-1e30, le=1e30)
    log: bool = False
    """Whether their logarithms are evenly spread."""

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        require(self.low <= self.high, "low is above high")
        require(self.low > 0 or not self.log, "log needs a low above 0")
        return self


def _kind_of_values(values: object) -> str:
    return "range" if isinstance(values, dict | SearchRange) else "list"


SearchSpace = dict[
    Name,
    Annotated[
        Annotated[list[Setting], Field(min_length=1, max_length=MAX_TRIALS), Tag("list")]
        | Annotated[SearchRange, Tag("range")],
        Discriminator(_kind_of_values),
    ],
]


class TrainingSpec(TypedMessage):
    """What to learn, apart from where the rows are."""

    label: Name | None = None
    """The column to predict. Needed unless one is called `label`."""
    learner: Name = "gbt"
    params: Params = {}
    """The learner's settings, such as `n_estimators`."""
    search: Annotated[SearchSpace, Field(min_length=1), AtMost(_MAX_SETTINGS)] | None = omitted(None)
    """For each setting to search over, a list of its values, or a range. The model is that of the best trial."""
    weight: Name | None = None
    """A column of row weights."""
    offset: Name | None = omitted(None)
    """A column that is added to the margin. Predictions need it too."""
    exposure: Name | None = omitted(None)
    """A column whose logarithm is added to the margin, such as the years insured. Predictions need it too."""
    group: Name | None = omitted(None)
    """A column whose equal rows stay together in folds and holdouts. In ranking, they are one query."""
    time: Name | None = omitted(None)
    """A column of times or numbers. Rows are validated only by models of earlier rows."""
    held_out_predictions: bool = omitted(False)
    """Whether to keep the prediction of each held-out row, for `/v1/jobs/{job}/held-out-predictions`."""
    ignore: Names = []
    """Columns that are not features."""
    features: ColumnNames | None = None
    """The only columns that are. By default, all but those of unique ids."""
    positive: Annotated[str, Field(coerce_numbers_to_str=True), AtMost(MAX_NAME)] | None = None
    """Which of two classes is the positive one. By default, the second in order of value."""
    shard_rows: ShardRows | None = None
    time_limit: TimeLimit | None = omitted(None)
    """The seconds for which the job may run. It then fails, or if it is a search ends with its best model so far."""

    @field_validator("positive", mode="before")
    @classmethod
    def _spell_boolean(cls, given: object) -> object:
        return str(given).lower() if isinstance(given, bool) else given


class JobRequest(TrainingSpec):
    """Train a model on a data set."""

    dataset: Id
    name: Title | None = omitted(None)
    """What lists call the job and its model."""
    validation: Id | None = None
    """A data set that is scored after every iteration, and never learned from."""
    init_model: ModelName | None = None
    """A model to go on from. Its settings hold unless `params` changes them."""
    placement: Placement = "auto"
    """`spread` uses every live worker, and `single` keeps the job inside one. The model is the same."""
    priority: Priority = omitted(0)
    """Jobs with a higher one start first."""


class Layout(TypedMessage):
    """The columns and the format of a table of predictions."""

    keep: list[Name] = Field([], max_length=MAX_COLUMNS)
    """Columns to copy through unchanged, such as an id."""
    format: TableFormat = "csv"
    explain: bool = False
    """Whether to give each feature's contribution too."""
    decision: bool = False
    """Whether to give the margins too."""


class ScoringRequest(Layout):
    """Score the rows of `dataset` or of `sources`."""

    model: ModelName
    """An id, or an alias, which is looked up once."""
    name: Title | None = omitted(None)
    dataset: Id | None = None
    sources: Sources | None = None
    """As for a data set."""
    options: ReadOptions | None = None
    """How to read `sources`."""
    where: ConditionText | None = None
    out: str | None = Field(None, min_length=1, max_length=1000)
    """An empty folder or prefix that the operator has allowed for writing. Without it, the parts can be downloaded."""
    priority: Priority = omitted(0)
    """Jobs with a higher one start first."""
    time_limit: TimeLimit | None = omitted(None)
    """The seconds for which the job may run. It then fails."""
    analyze: AnalysisRequest | None = omitted(None)
    """Also measure and explain the model on these rows, in `output.analysis`. One worker then scores them all."""

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        require((self.dataset is None) != (self.sources is None), "give either dataset or sources")
        require(self.sources or self.options is None, "options go with sources: a data set has its own")
        return self


class Gaps(Message):
    """Counts of scored rows that lacked a value that the model knows, for each column that it uses."""

    unseen: dict[str, int] = {}
    """With a category that the model does not know."""
    missing: dict[str, int] = {}

    def plus(self, other: "Gaps") -> "Gaps":
        unseen = Counter(self.unseen) + Counter(other.unseen)
        missing = Counter(self.missing) + Counter(other.missing)
        return Gaps(unseen=dict(sorted(unseen.items())), missing=dict(sorted(missing.items())))


class Scored(Message):
    """What a user should know of some scored rows."""

    rows: int = 0
    formulas: int = 0
    """Kept cells that a spreadsheet would run."""
    gaps: Gaps = Field(default_factory=Gaps)
    remarks: list[str] = []
    """On how their cells were read."""
    bin_counts: dict[str, list[int]] = omitted({})
    """By column, the rows in each bin of its summary."""
    analysis: Analysis | None = omitted(None)

    def plus(self, other: "Scored") -> "Scored":
        return Scored(
            rows=self.rows + other.rows,
            formulas=self.formulas + other.formulas,
            gaps=self.gaps.plus(other.gaps),
            remarks=sorted({*self.remarks, *other.remarks}),
            bin_counts=add_bin_counts(self.bin_counts, other.bin_counts),
            analysis=self.analysis or other.analysis,
        )

    def notes(self) -> list[str]:
        """Return the notes that every way of scoring gives."""
        notes = list(self.remarks)
        if unseen := sorted(self.gaps.unseen.items(), key=lambda entry: (-entry[1], entry[0]))[:_LISTED_COLUMNS]:
            counts = ", ".join(f"{rows:,} in {quoted(name)}" for name, rows in unseen)
            notes.append(f"Rows with a category that the model does not know: {counts}.")
        if self.formulas:
            notes.append(
                f"{self.formulas:,} kept cell(s) begin like a formula: import the file into a spreadsheet as text."
            )
        return notes


class Output(Gaps):
    """The result of a scoring job."""

    parts: list[str]
    """The names of its files, in the order of the rows."""
    drift: Drift | None = omitted(None)
    """How the columns that the model uses differ from its training data, if it keeps their summaries."""
    analysis: Analysis | None = omitted(None)


class DataUsed(Message):
    """What is remembered of a data set, even once that is deleted."""

    id: str
    name: str
    sources: list[str]
    where: str | None
    rows: int
    files: int
    parsed_files: int
    """The others came from the cache."""

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(**dataset.model_dump(include=set(cls.model_fields)))


class Metrics(Message):
    """Metrics by name, for each set of rows."""

    train: dict[str, float] = {}
    validation: dict[str, float] = {}
    out_of_bag: dict[str, float] = {}
    """A forest's, on training rows, each predicted by the trees that did not draw it."""
    cross_validation: dict[str, float] = {}
    """Means over the folds."""
    cross_validation_std: dict[str, float] = omitted({})
    """Standard deviations over the folds."""


class Seconds(Message):
    """How long a job took to prepare its rows, and then to train or score."""

    prepare: float = 0.0
    train: float = 0.0

    @property
    def total(self) -> float:
        return self.prepare + self.train


class WorkerShare(Message):
    """One worker's share of a job."""

    worker: str
    shards: int
    """Shards that it holds now, or held at the end."""
    pushes: int
    """Its pushes that were counted, or in a `single` job its reports, or the parts that it scored."""
    built: int = 0
    """Shards that it has built from their rows."""
    rewound: int = 0
    """Shards that it has taken back to a checkpoint, after the aggregator restarted."""
    rows_per_second: float = 0.0
    """The rows of its shards in every round, over the time that it computed."""


class Job(Message):
    """A training or scoring job, as it stands."""

    id: str
    name: str | None = omitted(None)
    kind: Literal["training", "scoring"] = "training"
    state: JobState = "queued"
    progress: float = Field(0.0, ge=0, le=1)
    detail: str | None = None
    """What the job waits for, or why it failed."""
    remedies: list[Remedy] = omitted([])
    """The reading options that `detail` advises."""
    queue_position: int | None = omitted(None)
    """Its place, from 1, among the jobs that wait for their turn."""
    created_at: datetime
    ended_at: datetime | None = omitted(None)
    request: JobRequest | ScoringRequest
    idempotency_key: str | None = None
    placement: Placed | None = None
    """The one asked for, or the one that `auto` chose."""
    dataset: DataUsed | None = None
    validation: DataUsed | None = None
    init_model: str | None = None
    """The id of the model that it goes on from."""
    task: TaskKind | None = None
    classes: list[str] = []
    rows: int = 0
    """Training rows with a label and a weight above 0, or the rows scored so far."""
    held_out_rows: int | None = omitted(None)
    """The rows that it validates on, in all folds together."""
    left_out: list[str] = omitted([])
    """The data set's columns that are neither features nor have another role."""
    metrics: Metrics = Field(default_factory=Metrics)
    folds: list[Metrics] = []
    """Of each model that cross-validation trained."""
    best_iteration: int | None = None
    """With early stopping: the iteration that the model keeps."""
    notes: list[str] = []
    warnings: list[str] = []
    """Signs that the model or its metrics are not what they seem."""
    seconds: Seconds = Field(default_factory=Seconds)
    workers: list[WorkerShare] = []
    model: str | None = None
    """The model's id, once the job has succeeded. In a scoring job, that of the model that scores."""
    output: Output | None = None
    """Once a scoring job has succeeded."""

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


class JobEvent(Message):
    """Something that happened in a job, such as an iteration or the loss of a worker."""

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
