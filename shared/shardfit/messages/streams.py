"""Streams: named online learners that answer each example before they learn it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from shardfit.messages.codec import Message, TypedMessage
from shardfit.messages.common import ModelName
from shardfit.messages.datasets import MAX_COLUMNS, Cell, CellKind, ReadRules
from shardfit.messages.models import MAX_PREDICT_ROWS, Task

MAX_BATCH_EXAMPLES = MAX_PREDICT_ROWS
KEPT_ANSWERS = 16  # batches of one sender, so also the most that it may have in flight
MAX_STAGED = 8  # batches that a host reads ahead

Form = Literal["vw", "json", "arrow"]
Name = Annotated[str, Field(min_length=1, max_length=255)]


class StreamSettings(TypedMessage):
    """For a stream that exists, whatever is given must match."""

    learner: str = "linear"
    params: dict[str, Any] = {}
    init_model: ModelName | None = None
    """A model to go on from, such as a snapshot. Its settings, columns and classes hold."""
    classes: (
        Annotated[int, Field(ge=2, le=1000)] | Annotated[list[Name], Field(min_length=2, max_length=1000)] | None
    ) = None
    """Their names, or K for the numbers 1 to K. Labels of 0 and 1, or -1 and 1, need neither."""
    columns: dict[Name, CellKind] | None = Field(None, min_length=1, max_length=MAX_COLUMNS)
    """The features of a stream of table rows. Without them it takes any feature, as Vowpal Wabbit does."""
    rules: ReadRules | None = None
    """How a new stream reads text in those columns, as a data set's `rules` say it."""
    label: Name | None = None
    """The key of a row's label. By default, `label`."""
    weight: Name | None = None
    """The key of a row's importance. By default `weight`, or with `columns` none."""


class StreamInfo(Message):
    name: str
    created_at: datetime
    learner: str
    params: dict[str, Any]
    task: Task
    weight: str | None
    examples: int = 0
    """Those of all acknowledged batches, apart from batches that were only predicted."""
    average_loss: float | None = None
    """Over those that had a label, each predicted before it was learned."""
    worker: str | None = None
    """Its host. One is chosen when the next call needs it."""


class ExampleRows(TypedMessage):
    rows: list[dict[str, Cell]] = Field(max_length=MAX_BATCH_EXAMPLES)


class Refusal(Message):
    line: int
    """Or row, counted from 1 within the batch."""
    cause: str


class Answers(Message):
    """An entry of each list for each example, in order."""

    predictions: list[float | str]
    """With over two classes the class, and otherwise a number: with `link=logistic`, a probability."""
    tags: list[str | None]
    losses: list[float | None]
    """Null without a label."""
    weights: list[float]
    refusal: Refusal | None = None
    """With `partial`: the first fault. The examples before it were taken, and no others."""

    def totals(self, some: slice = slice(None)) -> tuple[float, float]:
        """The labelled examples' weighted loss, and their weight."""
        labelled = [
            (loss, weight)
            for loss, weight in zip(self.losses[some], self.weights[some], strict=True)
            if loss is not None
        ]
        return sum(loss * weight for loss, weight in labelled), sum(weight for _, weight in labelled)

    def as_lines(self) -> str:
        return "".join(
            f"{_format_prediction(prediction)} {tag}\n" if tag else f"{_format_prediction(prediction)}\n"
            for prediction, tag in zip(self.predictions, self.tags, strict=True)
        )


@dataclass(frozen=True)
class Batch:
    """Examples as their sender wrote them, which is also how they travel to the host."""

    form: Form
    content: bytes
    learn: bool = True
    partial: bool = False


def _format_prediction(prediction: float | str) -> str:
    """A number as Vowpal Wabbit prints it."""
    if isinstance(prediction, str):
        return " ".join(prediction.splitlines())
    return f"{prediction + 0.0:.0f}" if prediction.is_integer() else f"{prediction:.6f}"
