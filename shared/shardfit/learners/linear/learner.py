"""The linear learner, as the registry lists it."""

from typing import Any

from shardfit.learners.interfaces import Learner, LiveLearner, LiveSupport, ShardHalf, UpdateHalf
from shardfit.learners.linear.model.initial_weights import begin_stream
from shardfit.learners.linear.model.weights import LinearParameters
from shardfit.learners.linear.settings import LinearSettings
from shardfit.learners.linear.steps import LinearStep, SavedLinear
from shardfit.learners.parameters import Parameters, Predictor
from shardfit.learners.plan import Plan
from shardfit.messages.models import Task

_ENTRY_BYTES, _ROW_BYTES = 13, 32


def _count_bytes(plan: Plan) -> int:
    return int(plan.held_rows * (plan.row_cells * _ENTRY_BYTES + _ROW_BYTES))


def _shard_half(plan: Plan) -> ShardHalf:
    from shardfit.learners.linear.shard_half import LinearShardHalf

    return LinearShardHalf(plan)


def _update_half(plan: Plan) -> UpdateHalf:
    from shardfit.learners.linear.lbfgs.trainer import LbfgsTrainer
    from shardfit.learners.linear.online.trainer import OnlineTrainer

    return (LbfgsTrainer if plan.params["solver"] == "lbfgs" else OnlineTrainer)(plan)


def _resume(params: dict[str, Any], task: Task, start: Parameters) -> LiveLearner:
    from shardfit.learners.linear.online.stream import LiveLinearLearner

    return LiveLinearLearner(params, task, start)


def _predictor(weights: LinearParameters, task: Task) -> Predictor:
    from shardfit.learners.linear.model.predictor import LinearPredictor

    return LinearPredictor(weights, task)


LINEAR = Learner(
    LinearSettings,
    LinearStep,
    SavedLinear,
    LinearParameters,
    _count_bytes,
    _shard_half,
    _update_half,
    _predictor,
    live=LiveSupport(begin_stream, _resume),
)
