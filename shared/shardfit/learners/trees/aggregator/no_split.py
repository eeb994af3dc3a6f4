"""Why a model has no split: the search of the roots is repeated with settings lifted, to see which are in the way."""

from collections.abc import Collection

import numpy as np

from shardfit.compute.jit import kernel
from shardfit.compute.team import open_team
from shardfit.errors import quoted
from shardfit.learners.plan import Plan
from shardfit.learners.trees.kernels.histograms import Histograms
from shardfit.learners.trees.kernels.split_scores import SplitParams
from shardfit.learners.trees.kernels.splitting import FEW_CATEGORIES, SplitCandidates, find_splits
from shardfit.learners.trees.steps import Layout

# What can forbid a split, with the least likely cause first. Each is a field of SplitParams or of SplitCandidates.
_CONSTRAINTS = (
    "reg_lambda",
    "noise",
    "bounds",
    "allowed",
    "monotone",
    "reg_alpha",
    "min_gain",
    "min_child_rows",
    "min_child_weight",
)

_SETTINGS_BY_CONSTRAINT = {
    "reg_lambda": ("reg_lambda",),
    "bounds": ("max_delta_step",),
    "allowed": ("colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    "monotone": ("monotone_constraints",),
    "reg_alpha": ("reg_alpha",),
    "min_gain": ("gamma",),
    "min_child_rows": ("min_samples_leaf",),
    "min_child_weight": ("min_child_weight", "min_samples_leaf"),
}

# The settings that keep rows, features or thresholds out of the histograms, with the values that keep out the least.
_WIDEST_SEARCH: dict[str, list[object]] = {
    "subsample": [1, None],
    "sampling_method": ["auto", "uniform"],
    "colsample_bytree": [1],
    "max_samples": [1],
    "max_features": ["auto", "all"],
    "max_bin": [256],
}

_find_splits = kernel(find_splits)


def find_blocking_constraints(
    histograms: Histograms, candidates: SplitCandidates, layout: Layout, split_params: SplitParams
) -> list[str]:
    """Return constraints without which one of these nodes would be split, and of which none could be kept.

    The list is empty if the nodes have no split even without any constraint.
    """
    lifted_candidates = {
        "bounds": np.tile([-np.inf, np.inf], (len(candidates.bounds), 1)),
        "allowed": np.empty((0, 0), np.int32),
        "monotone": np.zeros_like(candidates.monotone),
    }

    def splits_without(lifted: Collection[str]) -> bool:
        freer = candidates._replace(**{name: value for name, value in lifted_candidates.items() if name in lifted})
        zeros = {name: 0 * getattr(split_params, name) for name in lifted if name in SplitParams._fields}
        params = split_params._replace(**zeros)
        with open_team(cost=0) as team:
            found = _find_splits(team, histograms, Histograms.none(histograms.sums.shape[1]), freer, layout, params)
        return bool((found.splits["feature"] >= 0).any())

    if not splits_without(_CONSTRAINTS):
        return []
    blocking = list(_CONSTRAINTS)
    for constraint in _CONSTRAINTS:
        others = [name for name in blocking if name != constraint]
        if splits_without(others):
            blocking = others
    return blocking


def explain_no_split(plan: Plan, blocking: list[str], has_constant_label: bool) -> str:
    """Return the warning for a model without a split."""
    outcome = "The model has no split, so every row gets the same prediction"
    if has_constant_label:
        return f"{outcome}: the label {quoted(plan.task.label.name)} is constant."
    if not blocking:
        narrowing = [name for name, widest in _WIDEST_SEARCH.items() if plan.params.get(name, widest[0]) not in widest]
        limits = f" under {_show_settings(plan, narrowing)}" if narrowing else ""
        return f"{outcome}: no single feature helps to predict the label{limits}."
    causes = []
    if names := [name for constraint in reversed(blocking) for name in _settings_behind(constraint, plan)]:
        causes.append(f"every split was ruled out by {_show_settings(plan, names)}")
    if "noise" in blocking:
        causes.append(f"the features with over {FEW_CATEGORIES} categories gain no more than they would by chance")
    warning = f"{outcome}: {', and '.join(causes)}."
    if "min_child_weight" in names:
        scaling = ", or scale the weights up" if plan.weight or plan.class_weights else ""
        warning += f" A leaf's weight is its sum of hessians, not its number of rows: lower min_child_weight{scaling}."
    return warning


def _settings_behind(constraint: str, plan: Plan) -> list[str]:
    names = [name for name in _SETTINGS_BY_CONSTRAINT.get(constraint, ()) if name in plan.params]
    if constraint == "min_child_weight":  # a forest's min_samples_leaf is a weight too
        return names[:1]
    return [name for name in names if constraint != "allowed" or plan.params[name] < 1]


def _show_settings(plan: Plan, names: list[str]) -> str:
    values = {name: plan.params[name] for name in names}
    shown = [f"{name}={value}" if isinstance(value, int | float | str) else name for name, value in values.items()]
    return " and ".join(one.removesuffix(".0") for one in shown)
