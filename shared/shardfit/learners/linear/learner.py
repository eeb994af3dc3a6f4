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

_ENTRY_BYTES = 13
_ROW_BYTES = 32


def _count_bytes(plan: Plan) -> int:
    return int(plan.held_rows * (plan.row_cells * _ENTRY_BYTES + _ROW_BYTES))


def _shard_half(plan: Plan) -> ShardHalf:
    from shardfit.learners.linear.shard_half import LinearShardHalf

    return LinearShardHalf(plan)


def _update_half(plan: Plan) -> UpdateHalf:
    from shardfit.learners.linear.lbfgs.trainer import LbfgsTrainer
    from shardfit.learners.linear.online.trainer import OnlineTrainer

    return LbfgsTrainer(plan) if plan.params["solver"] == "lbfgs" else OnlineTrainer(plan)


def _resume(params: dict[str, Any], task: Task, start: Parameters) -> LiveLearner:
    from shardfit.learners.linear.online.stream import LiveLinearLearner

    return LiveLinearLearner(params, task, start)


def _predictor(weights: LinearParameters, task: Task) -> Predictor:
    from shardfit.learners.linear.model.predictor import LinearPredictor

    return LinearPredictor(weights, task)


LINEAR = Learner(
    settings=LinearSettings,
    step=LinearStep,
    saved=SavedLinear,
    parameters=LinearParameters,
    count_bytes=_count_bytes,
    shard_half=_shard_half,
    update_half=_update_half,
    predictor=_predictor,
    live=LiveSupport(begin=begin_stream, resume=_resume),
)
