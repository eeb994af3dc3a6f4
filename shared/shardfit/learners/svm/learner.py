"""The SVM, as the registry lists it."""

from shardfit.learners.demand import ROUND_SECONDS, Demand
from shardfit.learners.interfaces import Learner, ShardHalf, UpdateHalf
from shardfit.learners.parameters import Export, Predictor, refuse_export
from shardfit.learners.plan import Plan
from shardfit.learners.svm.model.parameters import SvmParameters
from shardfit.learners.svm.settings import SvmSettings
from shardfit.learners.svm.steps import SavedSvm, SvmStep
from shardfit.messages.models import ExportFormat, Task

_ENTRY_BYTES = 12
_ROW_NUMBERS = 25
_MATRICES = 3  # of rank × rank numbers, in each thread
_USUAL_ITERATIONS = 30  # for one margin
_PRODUCT_SECONDS = 5e-11


def _demand(plan: Plan) -> Demand:
    rank, margins = plan.params["rank"], plan.task.margins
    iteration_seconds = ROUND_SECONDS + plan.train_rows * rank**2 * _PRODUCT_SECONDS
    return Demand(
        spillable_bytes=plan.held_rows * plan.row_cells * _ENTRY_BYTES,
        row_bytes=plan.train_rows * 8 * (rank + margins + _ROW_NUMBERS),  # the factor can spill only once it is built
        thread_bytes=8 * (_MATRICES * rank**2 + 4 * margins * min(plan.params["shard_rows"], plan.train_rows)),
        most_threads=plan.train_shards,
        seconds=plan.runs * margins * _USUAL_ITERATIONS * iteration_seconds,
        advice="fewer rows, or a lower rank",
    )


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
    demand=_demand,
    shard_half=_shard_half,
    update_half=_update_half,
    predictor=_predictor,
    export=_export,
)
