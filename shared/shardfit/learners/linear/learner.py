"""The linear learner, as the registry lists it."""

from typing import Any

from shardfit.learners.demand import ROUND_SECONDS, Demand
from shardfit.learners.interfaces import Learner, LiveLearner, LiveSupport, ShardHalf, UpdateHalf
from shardfit.learners.linear.model.initial_weights import begin_stream
from shardfit.learners.linear.model.weights import LinearParameters
from shardfit.learners.linear.settings import LinearSettings, table_bytes, unnamed_bytes
from shardfit.learners.linear.steps import LinearStep, SavedLinear
from shardfit.learners.parameters import Parameters, Predictor
from shardfit.learners.plan import Plan
from shardfit.messages.models import Task

_ENTRY_BYTES = 13
_POSITION_BYTES = 4  # of an entry, for L-BFGS
_ROW_BYTES = 32
_MARGIN_BYTES = 40  # of one row, while a batch is measured
_ENTRY_SECONDS = 5e-9
_USUAL_ITERATIONS = 100  # of L-BFGS


def _demand(plan: Plan) -> Demand:
    params, margins = plan.params, plan.task.margins
    is_online = params["solver"] != "lbfgs"
    weight_bytes = table_bytes(params["bits"]) if is_online else 0
    batch_bytes = min(params["shard_rows"], plan.train_rows) * margins * _MARGIN_BYTES
    passes = params["passes"] if is_online else min(params["max_iter"], _USUAL_ITERATIONS)
    entries = plan.held_rows * plan.row_cells
    return Demand(
        spillable_bytes=entries * (_ENTRY_BYTES + (0 if is_online else _POSITION_BYTES)),
        row_bytes=plan.held_rows * _ROW_BYTES,
        thread_bytes=weight_bytes + batch_bytes,
        most_threads=plan.train_shards,
        seconds=plan.runs * passes * (ROUND_SECONDS + entries * margins * _ENTRY_SECONDS),
        advice="fewer bits" if weight_bytes > batch_bytes else "fewer rows, or a lower shard_rows",
    )


def _stream_demand(params: dict[str, Any]) -> Demand:
    return Demand(thread_bytes=table_bytes(params["bits"]) + unnamed_bytes(params["bits"]), advice="fewer bits")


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
    demand=_demand,
    shard_half=_shard_half,
    update_half=_update_half,
    predictor=_predictor,
    live=LiveSupport(begin=begin_stream, resume=_resume, demand=_stream_demand),
)
