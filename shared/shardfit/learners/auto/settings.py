"""Settings of `--learner auto`, and those that `--search` shares with it."""

from typing import Literal, Self

from pydantic import Field, field_validator

from shardfit.errors import InvalidInputError
from shardfit.learners.settings import AskedTask, MonotoneConstraints, Settings, advise
from shardfit.learners.trees.model.features import choose_parts
from shardfit.learners.trees.settings import BoostingSettings, EvalMetric, read_metric_synonym
from shardfit.messages.codec import TypedMessage
from shardfit.messages.models import NamedColumn, Task

Effort = Literal["quick", "standard", "thorough"]


class SearchSettings(TypedMessage):
    """How much a search tries, and what it chooses by."""

    effort: Effort = "standard"
    """Fixes which trials are run, whatever the cluster."""
    time_limit: float | None = Field(None, gt=0, le=1e9)
    """Seconds after which the search ends with the trials that have finished. The model then depends on timing."""
    eval_metric: EvalMetric | None = None
    """What trials are compared by. By default, the loss."""

    _read_metric = field_validator("eval_metric", mode="before")(read_metric_synonym)


class AutoSettings(SearchSettings, Settings):
    advice_by_name = advise(
        {
            "use seed": "random_state random_seed",
            "use effort": "presets preset n_trials",
            "use time_limit": "time_budget max_runtime_secs timeout",
            "auto chooses that itself: to set it, name a learner, with --search if you wish": (
                "n_estimators max_depth max_leaves learning_rate subsample early_stopping_rounds C"
            ),
        }
    )

    keep: Literal["blend", "best", "trees"] = "blend"
    """A blend of the trials, only the best one, or a blend of only boosted trees, which can be exported."""
    loss: Literal["squared", "poisson", "gamma", "tweedie"] | None = None
    """For regression. By default squared, or with an exposure poisson."""
    monotone_constraints: MonotoneConstraints = {}
    """As in boosting, which is then the only kind of trial."""

    def _as_boosting(self) -> BoostingSettings:
        return BoostingSettings(**self.model_dump(include={"loss", "monotone_constraints", "eval_metric"}))

    def for_exposure(self) -> Self:
        return self.model_copy(update={"loss": self.loss or "poisson"})

    def asked_task(self) -> AskedTask | None:
        return AskedTask("regression", f"loss={self.loss!r}") if self.loss else super().asked_task()

    def complete_task(self, task: Task, group: NamedColumn | None, time_spans: dict[str, float]) -> Task:
        return task.model_copy(update={"parts": choose_parts(task, time_spans)})

    def check_offsets(self, task: Task) -> None:
        self._as_boosting().check_offsets(task)

    def named_features(self) -> list[str]:
        return list(self.monotone_constraints)

    def check_task(self, task: Task, validates: bool) -> None:
        if task.features[0].kind == "hashed":
            raise InvalidInputError(
                "auto takes tables and LIBSVM: for Vowpal Wabbit's text use --learner linear, with --search if you wish"
            )
        self._as_boosting().check_task(task, validates)
