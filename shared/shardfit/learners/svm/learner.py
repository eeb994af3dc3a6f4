"""The SVM, as the registry lists it."""

from shardfit.learners.interfaces import Learner, ShardHalf, UpdateHalf
from shardfit.learners.parameters import Export, Predictor, refuse_export
from shardfit.learners.plan import Plan
from shardfit.learners.svm.model.parameters import SvmParameters
from shardfit.learners.svm.settings import SvmSettings
from shardfit.learners.svm.steps import SavedSvm, SvmStep
from shardfit.messages.models import ExportFormat, Task

_ENTRY_BYTES = 12
_ROW_NUMBERS = 25


def _count_bytes(plan: Plan) -> int:
    numbers = plan.params["rank"] + plan.task.margins + _ROW_NUMBERS
    return int(plan.held_rows * plan.row_cells * _ENTRY_BYTES + plan.train_rows * 8 * numbers)


def _shard_half(plan: Plan) -> ShardHalf:
    from shardfit.learners.svm.shard_half import SvmShardHalf

    return SvmShardHalf(plan)


def _update_half(plan: Plan) -> UpdateHalf:
    from shardfit.learners.svm.trainer import SvmTrainer

    return SvmTrainer(plan)


def _predictor(parameters: SvmParameters, task: Task) -> Predictor:
    from shardfit.learners.svm.model.predictor import SvmPredictor

    return SvmPredictor(parameters, task)


def _export(parameters: SvmParameters, task: Task, to: ExportFormat) -> Export:
    from shardfit.learners.svm.model.export_libsvm import describe_coding, to_libsvm

    if to == "coding":
        return describe_coding(parameters, task)
    return to_libsvm(parameters, task) if to == "libsvm" else refuse_export(parameters, task, to)


SVM = Learner(
    settings=SvmSettings,
    step=SvmStep,
    saved=SavedSvm,
    parameters=SvmParameters,
    count_bytes=_count_bytes,
    shard_half=_shard_half,
    update_half=_update_half,
    predictor=_predictor,
    export=_export,
)
