"""`--learner auto`, as the registry lists it. A job with `--search` runs on the same two halves."""

from shardfit.learners.auto.blend import Blend, export_blend
from shardfit.learners.auto.settings import AutoSettings
from shardfit.learners.auto.steps import SavedSearch, SearchStep
from shardfit.learners.interfaces import Learner, ShardHalf, UpdateHalf
from shardfit.learners.parameters import Predictor
from shardfit.learners.plan import Plan
from shardfit.messages.models import Task

_CELL_BYTES = 16  # for its value, its bins, and what a linear model or an SVM makes of it
_MARGIN_BYTES = 200  # for a row in all the runs of a trial


def _count_bytes(plan: Plan) -> int:
    """Estimate the memory of one worker, since each holds all the rows."""
    return int(plan.train_rows * (_CELL_BYTES * plan.row_cells + _MARGIN_BYTES * plan.task.margins))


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
    count_bytes=_count_bytes,
    shard_half=_shard_half,
    update_half=_update_half,
    predictor=_predictor,
    export=export_blend,
    is_worth_spreading=lambda plan, threads: len(plan.trials) > 1,
)
