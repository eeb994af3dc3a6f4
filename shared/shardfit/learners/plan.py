"""A job's plan: all that is decided before its first round."""

from typing import Any, Literal

from shardfit.messages.codec import Message
from shardfit.messages.models import Task
from shardfit.messages.sparse import FEATURES


class ShardRange(Message):
    """Rows `start` up to `stop` of the training or the validation data."""

    role: Literal["train", "validation"]
    start: int
    stop: int


class Plan(Message):
    """Everything that is decided before a job's first round. Shard k is part k of the job's store."""

    learner: str
    params: dict[str, Any]
    """The learner's settings, with every default filled in."""
    task: Task
    weight: str | None
    """The column of the rows' weights."""
    shards: list[ShardRange]
    row_cells: float
    """The average number of values in a row."""
    ignored_indices: list[int] = []
    class_weights: list[float] = []
    holdout: tuple[float, float] | None = None
    """The range of row hashes, within 0 to 1, that is held out for validation.

    When it is set, the shards of both roles read the training data.
    """
    folds: int = 0
    start: str | None = None
    """The file of a model from which training continues."""
    notes: list[str] = []
    warnings: list[str] = []

    @property
    def threshold(self) -> float | None:
        return self.params.get("threshold")

    @property
    def train_rows(self) -> int:
        return sum(shard.stop - shard.start for shard in self.shards if shard.role == "train")

    def count_rows(self, role: str) -> float:
        """Return the number of rows in a role's shards. For held-out validation rows it is an estimate."""
        rows = sum(shard.stop - shard.start for shard in self.shards if shard.role == role)
        return rows * (self.holdout[1] - self.holdout[0]) if self.holdout and role == "validation" else rows

    @property
    def held_rows(self) -> int:
        """The number of rows that workers hold in all. With a holdout, the two roles divide the same rows."""
        return self.train_rows if self.holdout else sum(shard.stop - shard.start for shard in self.shards)

    @property
    def example_columns(self) -> list[str]:
        """The columns of the label and the weight."""
        return [self.task.label.name, *([self.weight] if self.weight else [])]

    def columns_with(self, features: list[str]) -> list[str]:
        """Return the columns to read in order to get these features."""
        return [FEATURES] if self.task.indices else list(dict.fromkeys(features))
