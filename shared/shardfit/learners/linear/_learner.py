"""The linear learner, as the registry lists it."""

from typing import Any

from shardfit.learners._base import Learner, Live, LiveLearner, Parameters, Plan, ShardHalf, UpdateHalf
from shardfit.learners.linear._blank import begin_stream
from shardfit.learners.linear._settings import LinearSettings
from shardfit.learners.linear._steps import LinearStep, SavedLinear
from shardfit.learners.linear._weights import Weights
from shardfit.messages._models import Task

_ENTRY_BYTES, _ROW_BYTES = 13, 32


def _count_bytes(plan: Plan) -> int:
    return int(plan.held_rows * (plan.row_cells * _ENTRY_BYTES + _ROW_BYTES))


def _shard_half(plan: Plan) -> ShardHalf:
    from shardfit.learners.linear._shards import LinearShardHalf

    return LinearShardHalf(plan)


def _update_half(plan: Plan) -> UpdateHalf:
    from shardfit.learners.linear._batch import FullBatch
    from shardfit.learners.linear._passes import Passes

    return (FullBatch if plan.params["solver"] == "lbfgs" else Passes)(plan)


def _resume(params: dict[str, Any], task: Task, start: Parameters) -> LiveLearner:
    from shardfit.learners.linear._live import LiveLinear

    return LiveLinear(params, task, start)


LINEAR = Learner(
    LinearSettings,
    LinearStep,
    SavedLinear,
    Weights,
    _count_bytes,
    _shard_half,
    _update_half,
    Live(begin_stream, _resume),
)
