"""Boosting's settings, in the forms that the kernels take."""

import numpy as np

from shardfit.learners.plan import Plan
from shardfit.learners.trees.aggregator.growth import GrowerParams
from shardfit.learners.trees.aggregator.interactions import Interactions
from shardfit.learners.trees.kernels.split_scores import NEWTON, SplitParams
from shardfit.learners.trees.model.features import table_features
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.steps import Binning, Scales
from shardfit.messages.sparse import index_of_name, name_of_index


def make_grower_params(plan: Plan, settings: BoostingSettings, binning: Binning) -> GrowerParams:
    """Return how trees grow on these bins."""
    positions = {feature.name: at for at, feature in enumerate(table_features(plan.task))}
    monotone = np.zeros(len(binning.feature_indices), np.int8)
    for name, direction in settings.monotone_constraints.items():
        monotone[binning.feature_indices == positions.get(name, index_of_name(name))] = direction
    table = binning.table_features(plan.task)
    indices = binning.feature_indices.tolist() if settings.interaction_constraints else []
    columns = [table[index].column if table else name_of_index(index) for index in indices]
    return GrowerParams(
        seed=settings.seed,
        layout=binning.layout,
        n_stats=2,
        max_depth=settings.max_depth,
        root_cells=float(plan.train_rows * plan.row_cells),
        monotone=monotone,
        interactions=Interactions.of(columns, settings.interaction_constraints),
        max_leaves=settings.max_leaves,
        depthwise=settings.grow_policy == "depthwise",
        max_leaf_value=settings.loss_for(plan.task).max_delta_step or np.inf,
        feature_shares=(settings.colsample_bytree, settings.colsample_bylevel, settings.colsample_bynode),
    )


def make_split_params(settings: BoostingSettings, scales: Scales, noise: float) -> SplitParams:
    """Return how splits are scored on sums at these scales. `noise` is what a split gains on average by chance."""
    gradient_factor, hessian_factor = scales.factors
    return SplitParams(
        criterion=NEWTON,
        gradient_unit=1 / gradient_factor,
        hessian_unit=1 / hessian_factor,
        min_child_weight=settings.min_child_weight,
        reg_lambda=settings.reg_lambda,
        reg_alpha=settings.reg_alpha,
        min_gain=settings.gamma,
        noise=noise,
        min_child_rows=settings.min_samples_leaf or 0,
        count_mask=(1 << scales.count_bits) - 1,
        has_random_cuts=settings.extra_trees,
        has_allowance=True,
    )
