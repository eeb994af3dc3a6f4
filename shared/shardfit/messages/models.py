"""Models: what they predict from, and scoring rows with them."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from shardfit.compute.arrays import require
from shardfit.messages.codec import Message, TypedMessage, omitted
from shardfit.messages.common import ModelName, Title
from shardfit.messages.datasets import SPARSE_KINDS, TEXT_KINDS, ColumnSummary, IndexRange, JsonRow, Kind, ReadRules
from shardfit.messages.jobs import DataUsed, Gaps, JobRequest, Metrics, TaskKind

MAX_PREDICT_ROWS = 100_000

ExportFormat = Literal["xgboost", "onnx", "libsvm", "coding", "text"]


class NamedColumn(Message):
    name: str
    kind: Kind


class Ranking(Message):
    """What makes a task one of ordering the rows of each query."""

    group: NamedColumn
    """The column whose equal rows are one query. Predictions do not need it."""
    eval_at: int = Field(ge=1)
    """How many of a query's first rows NDCG and MAP look at."""


class Task(Message):
    """What a model predicts, and from which columns."""

    kind: TaskKind
    label: NamedColumn
    classes: list[str]
    """In order of value, except that the positive one of two is always second."""
    features: list[NamedColumn]
    indices: IndexRange | None = None
    """Of LIBSVM training data, whose one column stands for many features: index 7 is the feature f7."""
    missing_numbers: list[float] = Field([], max_length=100)
    """Numbers that meant a missing value in the training data, and do so in rows to score."""
    rules: ReadRules | None = omitted(None)
    """How the training data's cells were read. A model of format version 1 has none."""
    offset: str | None = omitted(None)
    """The column that is added to the margin."""
    exposure: str | None = omitted(None)
    """The column whose logarithm is added to the margin."""
    group: str | None = omitted(None)
    """The column whose equal rows were kept together in validation. A job that goes on from the model uses it too."""
    time: str | None = omitted(None)
    """The column by which validation rows were later than training rows. It is inherited as `group` is."""
    ranking: Ranking | None = omitted(None)
    quantiles: list[float] = omitted([])
    """The levels of a model of several quantiles, ascending. Each has a margin."""
    parts: dict[str, list[str]] = omitted({})
    """What trees take from each column of timestamps or text. Unlisted timestamps give an hour and a weekday."""
    summaries: dict[str, ColumnSummary] = omitted({})
    """Of each feature of a table, as it was in the training data."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        require(self.label.kind not in SPARSE_KINDS, "the label is not one value a row")
        classifies = self.kind == "classification"
        require(len(set(self.classes)) == len(self.classes), "a class is listed twice")
        require(len(self.classes) >= 2 if classifies else not self.classes, "the classes do not fit the task")
        if self.label.kind not in TEXT_KINDS:
            self.class_numbers()
        require(not classifies or not (self.ranking or self.quantiles), "a ranking or a quantile has no classes")
        return self

    @property
    def is_table(self) -> bool:
        """Whether the features are columns, rather than one sparse column."""
        return not any(feature.kind in SPARSE_KINDS for feature in self.features[:1])

    @property
    def margins(self) -> int:
        """The number of margins: one for each quantile, or for each class if there are over two, and otherwise one."""
        return len(self.classes) if len(self.classes) > 2 else len(self.quantiles) or 1

    @property
    def middle_margin(self) -> int:
        """The margin that gives a regression's one prediction: of several quantiles, that nearest the median."""
        return min(range(len(self.quantiles)), key=lambda at: round(abs(self.quantiles[at] - 0.5), 12), default=0)

    @property
    def offset_columns(self) -> list[NamedColumn]:
        """The columns of the offset and the exposure, if there are any."""
        return [NamedColumn(name=name, kind="numeric") for name in dict.fromkeys((self.offset, self.exposure)) if name]

    def class_numbers(self) -> list[float]:
        """Return the classes as a label column of numbers or booleans holds them."""
        return [float({"false": "0", "true": "1"}.get(name, name)) for name in self.classes]

    def typed_classes(self) -> list[str | bool | int | float]:
        """Return the classes as the label column held them: as text, booleans or numbers."""
        if self.label.kind == "boolean":
            return [bool(number) for number in self.class_numbers()]
        if self.label.kind == "numeric":
            return [int(one) if one.is_integer() and abs(one) < 2**53 else one for one in self.class_numbers()]
        return list(self.classes)


class TrialInfo(Message):
    """One line of a leaderboard."""

    number: int
    learner: str
    params: dict[str, Any]
    """The settings that the search chose."""
    score: float | None = None
    """The mean of the leaderboard's metric over the folds."""
    weight: float = 0.0
    """Its share of the model."""
    iterations: int | None = None
    """If early stopping chose them."""
    detail: str | None = None
    """Why it has no score."""


class Leaderboard(Message):
    """What a search tried."""

    metric: str
    estimate: float | None
    """The metric that the model can be expected to have. No fold had a say in the choice that was measured on it."""
    trials: list[TrialInfo]
    """Best first."""


class ModelInfo(Message):
    """A model in the registry."""

    id: str
    name: str | None = omitted(None)
    created_at: datetime
    job: str | None
    """The job that trained it, or null if it was uploaded."""
    learner: str
    params: dict[str, Any]
    task: Task
    importances: dict[str, float]
    """Each used feature's share of the model's total gain, largest first."""
    splits: dict[str, int] = {}
    """How many splits each of them has."""
    weights: dict[str, list[float]] = {}
    """A linear model's largest, by feature, largest first. With over two classes each has its own."""
    leaderboard: Leaderboard | None = omitted(None)
    """Of a model that a search chose."""
    bytes: int
    sha256: str
    aliases: list[str] = []
    """The names that point at it now."""
    request: JobRequest | None = None
    """What its job was asked. This and the fields below outlast the job and its data sets."""
    dataset: DataUsed | None = None
    validation: DataUsed | None = None
    metrics: Metrics | None = None
    best_iteration: int | None = None
    notes: list[str] = []
    warnings: list[str] = []


class ModelUpload(TypedMessage):
    """What is said of a model's file. Only XGBoost's and LightGBM's take `label` and `classes`."""

    name: Title | None = None
    label: Title | None = None
    """What the label is called. By default, `label`."""
    classes: list[Title] | None = Field(None, max_length=1000)
    """The names of the classes 0, 1 and so on. Repeat it for each."""


class AliasRequest(TypedMessage):
    model: ModelName
    """An id, or another alias, whose present target is taken."""


class Target(Message):
    """A model that an alias points or pointed at, and since when."""

    model: str
    since: datetime


class Alias(Target):
    """A name that stands for a model."""

    name: str
    earlier: list[Target] = []
    """Latest first. A rollback goes to the first."""


class Input(NamedColumn):
    """A column that a model takes."""

    required: bool
    """Whether this model uses it. One trained on later rows may use any of them."""
    categories: list[str] | None = None
    """Those that it knows, if it keeps their names."""


class ModelSchema(Message):
    """What a model takes, and what it answers."""

    model: str
    sha256: str
    inputs: list[Input]
    indices: IndexRange | None
    """Of a LIBSVM model, which takes index 7 as the key f7."""
    missing_numbers: list[float]
    rules: ReadRules | None = None
    """How text is read as numbers, dates and categories."""
    task: TaskKind
    label: NamedColumn
    classes: list[str]
    positive: str | None
    threshold: float | None


class PredictRequest(TypedMessage):
    is_bulky = True

    rows: list[JsonRow] = Field(max_length=MAX_PREDICT_ROWS)
    """Values by column name. Null is a missing value."""
    explain: bool = False
    """Whether to give each feature's contribution too."""
    decision: bool = False
    """Whether to give the margins too."""


class Contributions(Message):
    """SHAP values. With `bias` they add up to the margin."""

    of_class: str | None
    """The class whose margin it is. Null for regression. Those of several quantiles are in order of level."""
    bias: float
    features: dict[str, float]


class Prediction(Message):
    """The answer for one row."""

    label: str | None = None
    """The class. Null for regression."""
    value: float | None = None
    """The number. Null for classification."""
    prediction: str | bool | int | float
    """Whichever of the two there is, in the type of the training data's label."""
    probabilities: dict[str, float] | None = None
    """By class. Null for regression, and for a model that only ranks its classes."""
    contributions: list[Contributions] | None = None
    decision: list[float] | None = None
    """The margin, or that of each quantile or of each of over two classes."""
    quantiles: dict[str, float] | None = omitted(None)
    """By level, for a model of several. `value` is then the one nearest the median."""


class PredictReply(Gaps):
    """The answers in the order of the rows, with counts of unseen categories and missing values."""

    model: str
    """The id of the model that answered, even if an alias was asked."""
    sha256: str
    """Of its file."""
    predictions: list[Prediction]
    notes: list[str] = []
    """Unseen categories, and cells that were read otherwise than in training."""
