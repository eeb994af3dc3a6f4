"""What a running job tells its user."""

from dataclasses import dataclass, field

from shardfit.learners.parameters import Calibration
from shardfit.messages.jobs import Metrics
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
