"""The SVM, as the registry lists it."""

from shardfit.learners.interfaces import Learner, Plan, ShardHalf, UpdateHalf
from shardfit.learners.svm.model.parameters import Machine
from shardfit.learners.svm.settings import SvmSettings
from shardfit.learners.svm.steps import SavedSvm, SvmStep

_ENTRY_BYTES, _ROW_NUMBERS = 12, 25


def _count_bytes(plan: Plan) -> int:
    numbers = plan.params["rank"] + plan.task.margins + _ROW_NUMBERS
    return int(plan.held_rows * plan.row_cells * _ENTRY_BYTES + plan.train_rows * 8 * numbers)


def _shard_half(plan: Plan) -> ShardHalf:
    from shardfit.learners.svm.shard_half import SvmShardHalf

    return SvmShardHalf(plan)


def _update_half(plan: Plan) -> UpdateHalf:
    from shardfit.learners.svm.trainer import SvmTrainer

    return SvmTrainer(plan)


SVM = Learner(SvmSettings, SvmStep, SavedSvm, Machine, _count_bytes, _shard_half, _update_half)
