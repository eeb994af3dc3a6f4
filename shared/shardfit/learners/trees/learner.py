"""The tree learners, as the registry lists them."""

import math
from functools import partial

from shardfit.learners.demand import ROUND_SECONDS, Demand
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
_CELL_SECONDS = 4e-10  # at each level of a tree
_ROW_CELLS = 10  # that take as long as a row's gradient and its moves


def _is_worth_spreading(plan: Plan, threads: int) -> bool:
    """Return whether there are enough rows for several workers to be quicker than one with this many threads."""
    leaves = min(most_leaves(plan.params["max_depth"], plan.params.get("max_leaves", 0)), _MOST_LEAVES)
    return bool(plan.train_rows * math.log2(leaves) >= _SPREAD_ROWS * threads * max(leaves, 16))


def _tree_demand(plan: Plan, dense_cell: int, row_bytes: float, trees: int, depth: float) -> Demand:
    """Return the demand of a tree learner, given the bytes of a dense cell's bins and of all else for a row."""
    texts = sum(feature.kind == "text" for feature in plan.task.features)
    bin_bytes = plan.row_cells * (4 if plan.task.indices else dense_cell) + _TEXT_BYTES * texts
    cells = plan.train_rows * (plan.row_cells + _ROW_CELLS)
    return Demand(
        spillable_bytes=plan.held_rows * bin_bytes,
        row_bytes=plan.held_rows * row_bytes,
        seconds=plan.runs * trees * (ROUND_SECONDS + cells * depth * _CELL_SECONDS),
        advice="fewer rows or classes" if plan.task.margins > 1 else "fewer rows",
    )


def _boosting_demand(plan: Plan) -> Demand:
    settings = BoostingSettings(**plan.params)
    share = settings.gradient_based_share(plan.train_rows)
    sample_bytes = share * (plan.row_cells * (4 if plan.task.indices else 1) + 20) if share < 1 else 0
    row_bytes = 16 + plan.task.margins * (28 + sample_bytes)
    depth = math.log2(min(most_leaves(settings.max_depth, settings.max_leaves), _MOST_LEAVES))
    return _tree_demand(plan, 2, row_bytes, settings.n_estimators * plan.task.margins, depth * share)


def _forest_demand(plan: Plan) -> Demand:
    trees = plan.params["n_estimators"]
    row_bytes = 40 + 16 * plan.task.margins + 8 * min(trees, trees_at_once(plan.train_rows))
    return _tree_demand(plan, 1, row_bytes, trees, plan.params["max_depth"] or math.log2(plan.train_rows))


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
BOOSTED_TREES = _trees(BoostingSettings, TreeStep, SavedTrees, Ensemble, _boosting_demand, _boosting_shards, _booster)
RANDOM_FOREST = _trees(ForestSettings, TreeStep, SavedTrees, Ensemble, _forest_demand, _forest_shards, _forest)
