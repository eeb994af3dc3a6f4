"""A job's one call a round: statistics up, the next step down."""

import operator
from functools import reduce
from typing import TYPE_CHECKING

from pydantic import Field

from shardfit.learners._base import Plan
from shardfit.learners._registry import LEARNERS
from shardfit.messages._codec import Message
from shardfit.messages._results import WorkerResult

if TYPE_CHECKING:
    Step = Message
else:
    Step = reduce(operator.or_, (learner.step for learner in LEARNERS.values()))


class Briefing(Message):
    """What a worker needs in order to take part in a job."""

    epoch: int
    plan: Plan
    datasets: dict[str, str]
    """Ids by role: train, validation."""


class RoundRequest(Message):
    worker: str
    epoch: int
    version: int = Field(ge=-1)
    """The latest step that the worker has, from which `result` was computed. -1 before the first."""
    leased: list[int] = []
    """The shards that it believes it holds."""
    parts: list[int] = []
    """The shards that `result` covers."""
    result: WorkerResult | None = None


class RoundReply(Message):
    """Comes once there is a new step or the worker's leases change, and otherwise after a while, with no news."""

    steps: list[Step]
    """Those after the request's version."""
    leased: list[int]
    wanted: list[int]
    """The leased shards that are not yet counted for the latest step."""
    finished: bool


class Failure(Message):
    worker: str
    epoch: int
    detail: str = Field(max_length=2000)
