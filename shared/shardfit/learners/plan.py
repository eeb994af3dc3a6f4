"""A job's plan: all that is decided before its first round."""

from typing import Any, Literal

from shardfit.learners.validation.folds import Split
from shardfit.messages.codec import Message, omitted
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.sparse import BASE, FEATURES


class ShardRange(Message):
    """Rows `start` up to `stop` of the training or the validation data."""

    role: Literal["train", "validation"]
    start: int
    stop: int
    slot: int = omitted(0)
    """In a search, each training shard has all the rows, and is only a slot in which a trial can run."""


class Trial(Message):
    """One of the trainings that a search compares. `params`, `class_weights` and `shards` are as in its own plan."""

    learner: str
    settings: dict[str, Any]
    """Those that the search chose."""
    params: dict[str, Any]
    class_weights: list[float]
    shards: list[ShardRange]
    follows: int | None
    """An earlier trial, which must do well for this one to run."""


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
    document_cells: float = omitted(0.0)
    """The number of values that take as much memory as a row's long texts, while they are read."""
    ignored_indices: list[int] = []
    class_weights: list[float] = []
    holdout: tuple[float, float] | None = None
    """A range within 0 to 1, as wide as the share of the rows that is held out for validation.

    When it is set, the shards of both roles read the training data.
    """
    split: Split | None = None
    """Which rows are in which fold. A plan that an earlier release stored has none, and holds out a range of hashes."""
    fold: int = 0
    """The one that is held out."""
    folds: int = 0
    """How many runs with a fold held out come before the run on all rows."""
    shares_bins: bool = False
    """Whether this is one of several runs on the same rows, in which trees choose their bins from all of them."""
    keeps_predictions: bool = False
    """Whether the user has asked for those of the held-out rows."""
    start: str | None = None
    """The file of a model from which training continues."""
    trials: list[Trial] = []
    """Those of a search. Its `learner` is auto, and its validation shard reads the validation data."""
    searched: bool = False
    """Whether they come from `--search`. The model is then that of the best trial."""
    notes: list[str] = []
    warnings: list[str] = []

    @property
    def threshold(self) -> float | None:
        return self.params.get("threshold")

    @property
    def train_rows(self) -> int:
        return max((shard.stop for shard in self.shards if shard.role == "train"), default=0)

    @property
    def train_shards(self) -> int:
        return sum(shard.role == "train" for shard in self.shards)

    @property
    def runs(self) -> int:
        """How many models are trained: one for each fold, and one on all rows."""
        return self.folds + 1

    def count_rows(self, role: str) -> float:
        """Return the number of rows in a role's shards. For held-out validation rows it is an estimate."""
        rows = sum(shard.stop - shard.start for shard in self.shards if shard.role == role)
        return rows * (self.holdout[1] - self.holdout[0]) if self.holdout and role == "validation" else rows

    @property
    def held_rows(self) -> int:
        """The number of rows that workers hold in all. With a holdout, the two roles divide the same rows."""
        return self.train_rows if self.holdout else sum(shard.stop - shard.start for shard in self.shards)

    @property
    def label_columns(self) -> list[str]:
        """The columns that make rows into examples: the label, and any weight, offsets and queries."""
        task = self.task
        columns = [task.label, *task.offset_columns, *([task.ranking.group] if task.ranking else [])]
        return list(dict.fromkeys(filter(None, [*(column.name for column in columns), self.weight])))

    @property
    def example_columns(self) -> list[str]:
        """Those, and any group and time that decide each example's fold."""
        keys = [self.split.group, self.split.time] if self.split else []
        return list(dict.fromkeys(filter(None, [*self.label_columns, *keys])))

    @property
    def needs_predictions(self) -> bool:
        """Whether the held-out rows' predictions are gathered: for the user, to adjust the model, or to blend."""
        return self.keeps_predictions or self.adjusts_model or bool(self.trials and not self.searched)

    @property
    def adjusts_model(self) -> bool:
        """Whether held-out predictions calibrate the model or choose its threshold."""
        return bool(self.params.get("calibrate") or self.params.get("tune_threshold"))

    def columns_with(self, features: list[str]) -> list[str]:
        """Return the columns to read in order to get these features."""
        return [FEATURES] if self.task.indices else list(dict.fromkeys(features))

    def input_columns(self, inputs: list[NamedColumn]) -> list[str]:
        """Return the columns to read in order to predict from these features, with whatever is added to the margin."""
        bases = [BASE] if self.task.features[0].kind == "hashed" else []
        offsets = [column.name for column in self.task.offset_columns]
        return list(dict.fromkeys([*self.columns_with([column.name for column in inputs]), *offsets, *bases]))
