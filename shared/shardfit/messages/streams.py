"""The messages of streams, which are named online learners that predict each example before they learn it."""

from dataclasses import dataclass
from datetime import datetime
from itertools import compress
from operator import mul
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from shardfit.compute.arrays import require
from shardfit.errors import InvalidInputError
from shardfit.messages.codec import Message, TypedMessage
from shardfit.messages.common import ModelName
from shardfit.messages.datasets import MAX_COLUMNS, TEXT_KINDS, CellKind, JsonRow, ReadRules
from shardfit.messages.jobs import Params
from shardfit.messages.limits import AtMost
from shardfit.messages.models import MAX_PREDICT_ROWS, Task

MAX_BATCH_EXAMPLES = MAX_PREDICT_ROWS
KEPT_ANSWERS = 16  # batches of one sender, so also the most that it may have in flight
MAX_STAGED = 8  # batches that a host reads ahead

Form = Literal["vw", "json", "arrow"]
Name = Annotated[str, Field(min_length=1, max_length=255)]


class StreamSettings(TypedMessage):
    """The settings of a new stream. If the stream already exists, every setting that is given must match it."""

    learner: Name = "linear"
    params: Params = {}
    init_model: ModelName | None = None
    """A model to continue training, such as a snapshot. The stream takes its settings, columns and classes."""
    classes: (
        Annotated[int, Field(ge=2, le=1000)] | Annotated[list[Name], Field(min_length=2, max_length=1000)] | None
    ) = None
    """The names of the classes, or K for the numbers 1 to K. Labels of 0 and 1, or of -1 and 1, need neither."""
    columns: Annotated[dict[Name, CellKind], Field(min_length=1), AtMost(MAX_COLUMNS)] | None = None
    """The features and their kinds, for a stream of table rows. Without them it takes any feature, as Vowpal Wabbit
    does."""
    rules: ReadRules | None = None
    """How a new stream reads text in its `columns`. It has the form of a data set's `rules`."""
    label: Name | None = None
    """The key of a row's label. By default, `label`."""
    weight: Name | None = None
    """The key of a row's importance. By default it is `weight`, but a stream with `columns` has none."""


class StreamInfo(Message):
    """A stream's settings, and how much it has learned."""

    name: str
    created_at: datetime
    learner: str
    params: dict[str, Any]
    task: Task
    weight: str | None
    examples: int = 0
    """The number of examples in all acknowledged batches, apart from batches that were only predicted."""
    average_loss: float | None = None
    """The average loss over the examples that had a label. Each was predicted before it was learned."""
    worker: str | None = None
    """The worker that hosts the stream. If it is null, one is chosen when the next call needs it."""


class DaemonSettings(TypedMessage):
    """The TCP port on which a stream is to answer as Vowpal Wabbit's daemon does. What is left out stays as it is."""

    port: int | None = Field(None, ge=0, le=65535)
    """1024 or above, and for a new daemon by default 26542. 0 means any free port, or the one that it has already."""
    learn: bool | None = None
    """False only predicts, whether or not a line has a label. A new daemon learns by default."""

    @field_validator("port")
    @classmethod
    def _check_port(cls, port: int | None) -> int | None:
        require(not port or port >= 1024, "use 1024 or above, or 0 for any free port")
        return port


class DaemonInfo(Message):
    """A stream's TCP port, which takes Vowpal Wabbit's lines without any token."""

    stream: str
    host: str
    """The address on the aggregator's machine, which only its SHARDFIT_DAEMON_HOST decides."""
    port: int
    learn: bool
    clients: int
    """How many are connected."""
    error: str | None
    """Why the port could not be opened again when the aggregator started, or null if it is open."""


class ExampleRows(TypedMessage):
    """A batch of examples, each a JSON object."""

    rows: list[JsonRow] = Field(max_length=MAX_BATCH_EXAMPLES)


class Refusal(Message):
    """The example at which a batch was cut short, and why."""

    line: int
    """The number of the line or row within the batch, counted from 1."""
    cause: str


class Answers(Message):
    """The predictions for a batch. Each list has one entry for each example, in order."""

    predictions: list[float | str]
    """The class if there are more than two, and otherwise a number. With `link=logistic` that is a probability."""
    tags: list[str | None]
    losses: list[float | None]
    """Each example's loss, or null if it has no label."""
    weights: list[float]
    refusal: Refusal | None = None
    """With `partial`, the first faulty example. The examples before it were taken, and no others."""

    def totals(self, some: slice = slice(None)) -> tuple[float, float]:
        """Return the weighted loss of the labelled examples in a slice, and the sum of their weights."""
        losses, weights = self.losses[some], self.weights[some]
        is_labelled = [loss is not None for loss in losses]
        weights = list(compress(weights, is_labelled))
        return sum(map(mul, compress(losses, is_labelled), weights)), sum(weights)

    def as_lines(self) -> str:
        """Return a line for each example, as Vowpal Wabbit prints it: the prediction, and then any tag."""
        if not any(self.tags) and all(type(one) is float and not one.is_integer() for one in self.predictions):
            return ("%.6f\n" * len(self.predictions)) % tuple(self.predictions)  # the usual case, in half the time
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
    is_replayed: bool = False  # from a log, so that an earlier release may have taken it past today's limits


def check_takes_lines(task: Task) -> None:
    """Refuse Vowpal Wabbit's text for a stream that cannot read it."""
    if task.is_table or task.label.kind in TEXT_KINDS:
        has = "columns" if task.is_table else "classes that are not numbers"
        raise InvalidInputError(f"the stream has {has}, so it takes rows, and not Vowpal Wabbit's text")


def _format_prediction(prediction: float | str) -> str:
    """Return a class on one line, or a number as Vowpal Wabbit prints it."""
    if isinstance(prediction, str):
        return " ".join(prediction.splitlines())
    return f"{prediction + 0.0:.0f}" if prediction.is_integer() else f"{prediction:.6f}"
