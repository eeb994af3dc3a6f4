"""The trials of `--search`: every point of a grid, or a Latin hypercube if the space has ranges or is too large."""

import math
import random
from itertools import product
from typing import Any

from shardfit.errors import InvalidInputError, quoted
from shardfit.learners.auto.settings import Effort, SearchSettings
from shardfit.messages.jobs import MAX_TRIALS, SearchRange, SearchSpace

_DRAWS: dict[Effort, int] = {"quick": 8, "standard": 24, "thorough": 96}
_DIGITS = 4  # of a drawn number. Rounding makes it easy to type, and hides the last bits, which vary by platform.
# All trials share their task, their folds and what is done with their predictions.
_FIXED = (
    "task",
    "quantile_alpha",
    "eval_at",
    "seed",
    "cv",
    "validation_fraction",
    "threshold",
    "calibrate",
    "tune_threshold",
)


def list_points(space: SearchSpace, given: dict[str, Any], effort: Effort, seed: int) -> list[dict[str, Any]]:
    """Return each trial's values of the searched settings. `given` are the settings that all trials have."""
    for name in space:
        if name in _FIXED or name in SearchSettings.model_fields:
            raise InvalidInputError(f"search: {name} must be the same in all trials, so give it as a setting")
        if name in given:
            raise InvalidInputError(f"search: {quoted(name)} is also given as a setting: leave one out")
    names = sorted(space)
    grids = [values for name in names if isinstance(values := space[name], list)]
    if len(grids) == len(names) and math.prod(map(len, grids)) <= MAX_TRIALS:
        points = [*product(*grids)]
    else:
        points = [*zip(*(_draw(space[name], _DRAWS[effort], f"{seed} {name}") for name in names), strict=True)]
    distinct = {repr(point): point for point in points}
    return [dict(zip(names, point, strict=True)) for point in distinct.values()]


def _draw(values: list[Any] | SearchRange, count: int, seed: str) -> list[Any]:
    """Return one value from each of `count` equal parts of the range or the list, in random order."""
    uniform = random.Random(seed).random  # the one method whose numbers Python keeps from version to version
    shares = [(part + uniform()) / count for part in sorted(range(count), key=lambda part: uniform())]
    if isinstance(values, list):
        return [values[int(share * len(values))] for share in shares]
    is_whole = isinstance(values.low, int) and isinstance(values.high, int) and (values.low, values.high) != (0, 1)
    low, high = values.low, values.high + is_whole
    drawn = [low * (high / low) ** share if values.log else low + share * (high - low) for share in shares]
    rounded = [math.floor(number) if is_whole else float(f"{number:.{_DIGITS}g}") for number in drawn]
    return [min(max(number, values.low), values.high) for number in rounded]
