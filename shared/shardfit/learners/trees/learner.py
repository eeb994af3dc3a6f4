"""The tree learners, as the registry lists them."""

import math
from functools import partial

from shardfit.learners.interfaces import Learner, ShardHalf, UpdateHalf
from shardfit.learners.parameters import Export, Predictor, refuse_export
from shardfit.learners.plan import Plan
from shardfit.learners.trees import statistics  # noqa: F401 (the aggregator must know them before a result arrives)
from shardfit.learners.trees.aggregator.checkpoint import SavedTrees
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.settings import BoostingSettings, ForestSettings, most_leaves, trees_at_once
from shardfit.learners.trees.steps import TreeStep
from shardfit.messages.models import ExportFormat, Task

# Rows for each leaf, level and thread. With fewer, sending histograms costs a third as much as building them.
_SPREAD_ROWS = 45_000
_MOST_LEAVES = 4096  # in larger trees most bins are empty, and are not sent
_TEXT_BYTES = 200  # of a row's terms in one column, at about 50 of them


def _is_worth_spreading(plan: Plan, threads: int) -> bool:
    """Return whether there are enough rows for several workers to be quicker than one with this many threads."""
    leaves = min(most_leaves(plan.params["max_depth"], plan.params.get("max_leaves", 0)), _MOST_LEAVES)
    return bool(plan.train_rows * math.log2(leaves) >= _SPREAD_ROWS * threads * max(leaves, 16))


def _count_bytes(plan: Plan, dense_cell: int, margin: int, row: int) -> int:
    """Return the memory that all shards take, given the bytes for a dense cell, a row's margin, and a row."""
    row += _TEXT_BYTES * sum(feature.kind == "text" for feature in plan.task.features)
    return int(
        plan.held_rows * (plan.row_cells * (4 if plan.task.indices else dense_cell) + plan.task.margins * margin + row)
    )


def _boosting_bytes(plan: Plan) -> int:
    share = BoostingSettings(**plan.params).gradient_based_share(plan.train_rows)
    sampled_rows = share * plan.train_rows * plan.task.margins if share < 1 else 0
    sample_bytes = sampled_rows * (plan.row_cells * (4 if plan.task.indices else 1) + 20)
    return _count_bytes(plan, dense_cell=2, margin=28, row=16) + int(sample_bytes)


def _forest_bytes(plan: Plan) -> int:
    return _count_bytes(plan, dense_cell=1, margin=16, row=40 + 8 * trees_at_once(plan.train_rows))


def _boosting_shards(plan: Plan) -> ShardHalf:
    from shardfit.learners.trees.worker.boosting import BoostingShardHalf

    return BoostingShardHalf(plan)


def _booster(plan: Plan) -> UpdateHalf:
    from shardfit.learners.trees.aggregator.boosting import Booster

    return Booster(plan)


def _forest_shards(plan: Plan) -> ShardHalf:
    from shardfit.learners.trees.worker.forest import ForestShardHalf

    return ForestShardHalf(plan)


def _forest(plan: Plan) -> UpdateHalf:
    from shardfit.learners.trees.aggregator.forest import Forest

    return Forest(plan)


def _predictor(ensemble: Ensemble, task: Task) -> Predictor:
    from shardfit.learners.trees.model.predictor import TreePredictor

    return TreePredictor(ensemble, task)


def _export(ensemble: Ensemble, task: Task, to: ExportFormat) -> Export:
    from shardfit.learners.trees.export.formats import export_trees

    return refuse_export(ensemble, task, to) if to == "libsvm" else export_trees(ensemble, task, to)


_trees = partial(
    Learner, predictor=_predictor, export=_export, is_worth_spreading=_is_worth_spreading, depends_on_shards=False
)
BOOSTED_TREES = _trees(BoostingSettings, TreeStep, SavedTrees, Ensemble, _boosting_bytes, _boosting_shards, _booster)
RANDOM_FOREST = _trees(ForestSettings, TreeStep, SavedTrees, Ensemble, _forest_bytes, _forest_shards, _forest)
