"""What is found out about a model on some rows: metrics by segment, curves, explanations, and drift."""

from shardfit.messages.codec import Message, TypedMessage, omitted
from shardfit.messages.limits import Name


class ColumnShift(Message):
    name: str
    shift: float
    """The population stability index. Below 0.1 is usually taken for no change, and above 0.25 for a large one."""
    missing_in_training: float
    """The share of the rows that lacked a value."""
    missing: float
    largest_change: str
    """The range or the category whose share changed most, with that share then and now."""


class Drift(Message):
    """How some rows differ from a model's training data."""

    rows: int
    columns: list[ColumnShift]
    """Largest shift first."""


def add_bin_counts(first: dict[str, list[int]], second: dict[str, list[int]]) -> dict[str, list[int]]:
    both = first.keys() & second.keys()
    return first | second | {name: [*map(sum, zip(first[name], second[name], strict=True))] for name in both}


class Segment(Message):
    """The metrics of the rows that share a value."""

    value: str | None
    """Null for the rows that lack one."""
    rows: int
    metrics: dict[str, float]


class Cut(Message):
    """The weights of the rows whose score is at least a threshold."""

    threshold: float
    true_positives: float
    false_positives: float


class CalibrationBin(Message):
    predicted: float
    observed: float
    weight: float


class Curves(Message):
    """The numbers behind the pictures of a model's predictions. Each task has some of the fields."""

    rows: int
    cuts: list[Cut] = []
    """With two classes, by falling threshold. The last has all the rows."""
    has_probabilities: bool = False
    """Whether the thresholds are probabilities, and not margins."""
    confusion: list[list[float]] = []
    """By true class, and then by predicted class."""
    calibration: list[CalibrationBin] = []
    """Of the positive class's probability, or with more classes that of the predicted one."""
    residuals: list[list[float]] = []
    """For regression, the prediction of each of up to 1,000 rows, and its label less that."""


class Dependence(Message):
    """The mean prediction if every row had one value in a column."""

    name: str
    values: list[float] | list[str]
    predictions: list[list[float]]
    """For each value: the number, the positive class's probability, or each class's. A margin stands in if need be."""


class Effect(Message):
    """One feature's SHAP values."""

    name: str
    mean_size: float
    """Over the rows and the margins."""
    contributions: list[float]
    """Of each sampled row, to the margin to which the feature adds most."""
    ranks: list[float | None]
    """Where each of those rows' own values stands among them, from 0 to 1. Null unless it is a number."""


class AnalysisRequest(TypedMessage):
    by: Name | None = None
    """A column for whose values the metrics are also given apart."""
    weight: Name | None = None
    """A column of row weights."""


class Analysis(Message):
    """A model on some rows. The metrics, the segments and the curves need rows with a label."""

    rows: int = 0
    """With a label."""
    metrics: dict[str, float] = {}
    segments: list[Segment] = []
    curves: Curves | None = omitted(None)
    effects: list[Effect] = []
    """Of the features that matter most on a sample of the rows, if the model gives SHAP values."""
    dependences: list[Dependence] = []
