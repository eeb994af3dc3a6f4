"""`--learner auto`, as the registry lists it. A job with `--search` runs on the same two halves."""

from shardfit.learners.auto.blend import Blend, export_blend
from shardfit.learners.auto.members import MEMBERS
from shardfit.learners.auto.portfolio import MOST_FOLDED_ROWS, MOST_HELD_CELLS
from shardfit.learners.auto.settings import AutoSettings
from shardfit.learners.auto.steps import SavedSearch, SearchStep
from shardfit.learners.demand import Demand
from shardfit.learners.interfaces import Learner, ShardHalf, UpdateHalf
from shardfit.learners.parameters import Predictor
from shardfit.learners.plan import Plan
from shardfit.messages.models import Task

_VALUE_BYTES = 8


def _demand(plan: Plan) -> Demand:
    """Return the demand on one worker. Each holds all the rows, and each of its threads runs a whole trial."""
    trials = [
        MEMBERS[one.learner].demand(plan.model_copy(update={"params": one.params, "shards": one.shards}))
        for one in plan.trials
    ]
    largest = max(trials, key=lambda one: one.row_bytes + one.thread_bytes)
    cells = plan.train_rows * plan.row_cells
    is_held = cells <= MOST_HELD_CELLS
    runs_at_once = plan.runs if is_held and plan.train_rows <= MOST_FOLDED_ROWS else 1
    return Demand(
        spillable_bytes=max(one.spillable_bytes for one in trials) + is_held * cells * _VALUE_BYTES,
        thread_bytes=runs_at_once * largest.row_bytes + largest.thread_bytes,
        most_threads=len(trials) if is_held else 1,
        seconds=sum(one.seconds for one in trials),
        advice=f"{largest.advice}, or one learner in place of a search",
    )


def _shard_half(plan: Plan) -> ShardHalf:
    from shardfit.learners.auto.shard_half import SearchShardHalf

    return SearchShardHalf(plan)


def _update_half(plan: Plan) -> UpdateHalf:
    from shardfit.learners.auto.trainer import SearchTrainer

    return SearchTrainer(plan)


def _predictor(blend: Blend, task: Task) -> Predictor:
    from shardfit.learners.auto.predictor import BlendPredictor

    return BlendPredictor(blend, task)


AUTO = Learner(
    settings=AutoSettings,
    step=SearchStep,
    saved=SavedSearch,
    parameters=Blend,
    demand=_demand,
    shard_half=_shard_half,
    update_half=_update_half,
    predictor=_predictor,
    export=export_blend,
    is_worth_spreading=lambda plan, threads: len(plan.trials) > 1,
)
