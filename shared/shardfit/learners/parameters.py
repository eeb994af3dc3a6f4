"""The learned part of a model, and what predicts with it and exports it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn, Protocol, Self, runtime_checkable

import orjson

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError
from shardfit.messages.codec import Message
from shardfit.messages.models import ExportFormat, NamedColumn, Task
from shardfit.messages.rows import Rows

# A coding is written in the oldest version that holds it: 2 added time zones, and 3 offsets, quantiles and more parts.
CODING_VERSION = 3


# How margins, the model's raw outputs, become predictions. With two classes there is one margin: the second class's.
# With `decision` there are no probabilities: the highest margin wins, or with two classes one above 0.
Link = Literal["identity", "exp", "sigmoid", "logistic", "softmax", "probability", "one_against_all", "decision"]
REGRESSION_LINKS = ("identity", "exp", "sigmoid")


class LabelLimits(NamedTuple):
    """The labels that a loss can take."""

    lowest: float = -math.inf
    highest: float = math.inf
    words: str = ""  # the same, as an error says it

    def exclude(self, labels: Array) -> Array:
        """Return bool[rows]: whether each label is outside the limits."""
        return (labels < self.lowest) | (labels > self.highest)


NOT_NEGATIVE = LabelLimits(0.0, words="of 0 or more")
POSITIVE = LabelLimits(1e-100, words="above 0")


class Predictor(Protocol):
    """Computes a model's margins, which are its outputs before the link function."""

    link: Link
    calibrate: Callable[[Array], Array] | None  # from decision values to float64[classes, rows] of probabilities

    @property
    def explained(self) -> list[str]:
        """The features that get a contribution."""

    def margins(self, rows: Rows) -> Array:
        """Return float64[margins, rows]."""

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        """Return float64[rows] of unweighted losses, for each metric that only this kind of model has."""

    def explain(self, rows: Rows) -> Array:
        """Return float64[rows, margins, explained + 1]: each feature's contribution, then the bias."""


@runtime_checkable
class FindsLeaves(Protocol):
    def find_leaves(self, rows: Rows) -> Array:
        """Return int32[rows, trees]: the leaf that each row reaches in each tree, counted from its root."""


class Calibration(Message):
    """A correction that held-out predictions called for: margin k becomes `slope * margin + shifts[k]`.

    With classes the results are log-odds, or the inputs of a softmax. A forest's probabilities are first made those.
    """

    slope: float
    shifts: list[float]

    def after(self, first: "Calibration | None") -> "Calibration":
        """Return the one correction that does what `first`, if there is one, and then this one do."""
        if first is None:
            return self
        shifts = [self.slope * earlier + own for earlier, own in zip(first.shifts, self.shifts, strict=True)]
        return Calibration(slope=self.slope * first.slope, shifts=shifts)

    def describe(self) -> str:
        shifts = ", ".join(f"{shift:.4g}" for shift in self.shifts)
        return f"Calibration multiplies the margins by {self.slope:.4g}, and adds {shifts}."


@dataclass(frozen=True)
class Importance:
    gain: float  # as a share of the model's total
    splits: int


@dataclass(frozen=True)
class Export:
    """The content of an exported file, with notes on what it could not hold."""

    content: bytes
    notes: list[str] = field(default_factory=list)


def zones_of(task: Task) -> dict[str, str | list[int]]:
    """Return, for each column of timestamps that is not in UTC, its zone's name or else its offsets in seconds."""
    columns = task.rules.columns if task.rules else {}
    return {name: zone for name, rules in columns.items() if (zone := rules.time_zone or rules.utc_offsets)}


def describe_input(task: Task, columns: Sequence[object], **more: object) -> Export:
    """Return the coding: a JSON file that tells another program how to prepare rows for an export."""
    zones = zones_of(task)
    added = task.model_dump(include={"offset", "exposure", "quantiles"})
    has_more_parts = any(parts != ["hour", "weekday"] for parts in task.parts.values())
    version = CODING_VERSION if added or has_more_parts else 2 if zones else 1
    about = {"format": "shardfit-coding", "version": version, "classes": task.classes, "columns": columns} | added
    if zones:
        about["time_zones"] = zones
    about |= {"indices": task.indices and task.indices.model_dump(), "missing_numbers": task.missing_numbers}
    return Export(orjson.dumps(about | more, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


class Parameters(Message):
    """The learned part of a model."""

    @abstractmethod
    def check_task(self, task: Task) -> None:
        """Raise ValueError unless a predictor can safely index with these parameters."""

    @abstractmethod
    def inputs(self, task: Task) -> list[NamedColumn]:
        """Return the columns, or LIBSVM features, that predictions depend on."""

    def categories_by_column(self) -> dict[str, list[str]]:
        """Return each categorical column's known categories, if the model keeps their names."""
        return {}

    def category_test(self, column: str) -> Callable[[list[str]], list[bool]]:
        """Return a function that says, for each of a column's categories, whether the model knows it."""
        known = frozenset(self.categories_by_column()[column])
        return lambda levels: [level in known for level in levels]

    def importances(self) -> dict[str, Importance]:
        """Return each feature's importance, largest first, if the model has any."""
        return {}

    def calibrated(self, calibration: Calibration) -> Self | None:
        """Return parameters whose own margins are the calibrated ones, or None if this kind cannot have such."""
        return None

    @property
    def absent_value(self) -> float:
        """The value of an index that a sparse row leaves out."""
        return 0.0

    def take_iterations(self, start: int, stop: int) -> Self:
        """Return the parameters of only these iterations, counted from 0 and without `stop`."""
        raise InvalidInputError("iteration_range is for boosted trees and forests")

    def facts(self) -> dict[str, float]:
        """Return numbers that training chose and that the settings do not show, such as an SVM's gamma."""
        return {}

    def top_weights(self) -> dict[str, list[float]]:
        """Return the largest weights by feature, largest first. Each feature has one for each margin."""
        return {}


def refuse_export(parameters: Parameters, task: Task, to: ExportFormat) -> NoReturn:
    """Raise the error for a format that a learner's models cannot be exported to."""
    able = "an SVM" if to == "libsvm" else "trees"
    raise InvalidInputError("this model has no trees" if to == "text" else f"only {able} can be exported to {to}")
