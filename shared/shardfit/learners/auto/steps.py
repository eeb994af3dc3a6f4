"""What the update half of a search tells the slots, what they answer, and what it saves."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from shardfit.learners.auto.blend import Blend
from shardfit.learners.auto.members import MemberParameters
from shardfit.learners.interfaces import Transient
from shardfit.learners.parameters import Calibration
from shardfit.learners.validation.predictions import RowPredictions
from shardfit.messages.codec import Message
from shardfit.stats.statistic import Statistic


class FinishedModel(Message):
    """The outcome of a search, for the validation data to measure."""

    learner: str
    parameters: Blend | MemberParameters
    calibration: Calibration | None
    threshold: float | None


class SearchStep(Transient):
    """Asks the slots to work on their trials for a moment, or the validation shard to measure the model."""

    type: Literal["search"] = "search"
    trials_by_slot: dict[str, int] = {}
    model: FinishedModel | None = None
    has_new_result: bool = False

    @property
    def needs_checkpoint(self) -> bool:
        return self.has_new_result


class TrialResult(Message):
    """What a trial found. It is the same wherever the trial ran."""

    trial: int
    error: str | None = None
    """Why it failed. It then has nothing else."""
    parameters: MemberParameters | None = None
    """Learned from all rows."""
    iterations: int | None = None
    """Those of that model, if early stopping chose them."""
    folds: list[dict[str, float]] = []
    """The metrics of each fold's held-out rows."""
    predictions: RowPredictions | None = None
    """Of those rows, if the search needs them."""
    rows: int = 0
    notes: list[str] = []
    warnings: list[str] = []


class SlotNews(Statistic):
    """The slots to which workers give a thread, and the results of the trials that have ended in them."""

    open_slots: list[int] = []
    results: list[TrialResult] = []
    validation: dict[str, float] = {}
    """The finished model's metrics on the validation data."""
    warnings: list[str] = []
    """Why it has none."""

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        return cls.unchecked(
            open_slots=sorted(slot for part in parts for slot in part.open_slots),
            results=sorted((result for part in parts for result in part.results), key=lambda result: result.trial),
            validation={name: value for part in parts for name, value in part.validation.items()},
            warnings=[warning for part in parts for warning in part.warnings],
        )


class SavedSearch(Message):
    """The update half's state. Its fields are replaced, and never changed in place."""

    type: Literal["search"] = "search"
    step: SearchStep
    results: list[TrialResult] = []
    """In order of trial."""
    dropped: list[int] | None = None
    """The trials whose probes did badly. It is set once all probes have ended."""
    seconds: float = 0.0
    """For which the search has run."""

    def replacing(self, **fields: Any) -> "SavedSearch":
        return self.model_copy(update=fields)
