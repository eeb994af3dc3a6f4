"""What a running job tells its user."""

from dataclasses import dataclass, field

from shardfit.learners.parameters import Calibration
from shardfit.messages.jobs import Metrics
from shardfit.messages.models import Leaderboard
from shardfit.messages.rows import Rows


@dataclass(frozen=True)
class Iteration:
    """One point of a job's learning curve. `progress` runs from 0 to 1."""

    number: int
    progress: float
    metrics: Metrics
    fold: int | None = None


@dataclass
class Report:
    """What an update half tells its user. The lists only grow.

    `prepared` is set, with the number of training `rows`, once the data has been read and learning begins.
    """

    prepared: bool = False
    rows: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    iterations: list[Iteration] = field(default_factory=list)
    # Set with the finished model:
    metrics: Metrics | None = None
    best_iteration: int | None = None
    folds: list[Metrics] = field(default_factory=list)
    calibration: Calibration | None = None
    threshold: float | None = None  # if the job chose one
    held_out_predictions: Rows | None = None  # if the user asked for them
    leaderboard: Leaderboard | None = None  # of a search

    def merge(self, news: "Report") -> None:
        """Take in a later report of the same job from another process, which has only the iterations that are new."""
        self.prepared |= news.prepared
        self.rows = news.rows or self.rows
        self.notes += [note for note in news.notes if note not in self.notes]
        self.warnings += [warning for warning in news.warnings if warning not in self.warnings]
        self.iterations += news.iterations
        self.metrics = news.metrics
        self.best_iteration = news.best_iteration
        self.folds = news.folds
        self.calibration = news.calibration
        self.threshold = news.threshold
        self.held_out_predictions = news.held_out_predictions
        self.leaderboard = news.leaderboard
