"""Settings of boosted trees, under XGBoost's names."""

from pydantic import Field

from shardfit._errors import InvalidInputError, listing, quoted
from shardfit.learners._base import Settings
from shardfit.messages._models import Task


class BoostingSettings(Settings):
    n_estimators: int = Field(100, ge=1, le=100_000)
    learning_rate: float = Field(0.1, gt=0, le=1)
    max_depth: int = Field(6, ge=1, le=32)
    reg_lambda: float = Field(1.0, ge=0, le=1e30)
    """L2 penalty on leaf values."""
    min_child_weight: float = Field(1.0, ge=0, le=1e30)
    """The least sum of hessians in a leaf."""
    max_bin: int = Field(256, ge=3, le=256)
    """Bins of a feature, one of which is for missing values."""

    def check_task(self, task: Task) -> None:
        if any(feature.kind == "hashed" for feature in task.features):
            raise InvalidInputError(
                "boosted trees cannot split on Vowpal Wabbit's hashed features; if the file is a table, give "
                "--format csv"
            )
        if len(task.classes) > 2:
            raise InvalidInputError(
                f"label {quoted(task.label.name)} has {len(task.classes)} classes "
                f"({listing(task.classes, 5)}), and boosted trees take two"
            )
