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
