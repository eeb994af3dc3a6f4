"""The trials of `--learner auto`. docs/benchmarks.md says on which data they were chosen.

Each effort begins with cheap probes of unlike learners and shapes. A trial that follows a probe is a slower relative of
it, and is run only if that probe did well.
"""

from typing import Any, NamedTuple

from shardfit.learners.auto.settings import AutoSettings, Effort
from shardfit.learners.plan import Plan

MOST_FOLDED_ROWS = 200_000  # with more, a search has one holdout, and boosting samples its splits
MOST_HELD_CELLS = 1 << 25  # more are held only in their bins, and are fetched again where a trial needs their values
_MOST_KERNEL_WORK = 3e7  # rows times values in a row, for an SVM
_MOST_FOREST_WORK = 5e4  # rows times margins
_MOST_ITERATIONS: dict[Effort, int] = {"quick": 1000, "standard": 2000, "thorough": 6000}
_MOST_TREES = 40_000  # of all margins in one trial
_LARGE_RATE_FACTOR = 2  # on large data, where lower rates gain little
_MORE_LEVELS = 3  # of a tree on large data


class Candidate(NamedTuple):
    """A trial as it is asked for: a learner, and the settings that differ from its defaults."""

    learner: str
    settings: dict[str, Any]
    follows: str | None = None  # the name of its probe


def _boosting(rate: float, follows: str | None = None, **shape: Any) -> Candidate:
    shared = {"learning_rate": rate, "min_child_weight": 0.05, "reg_lambda": 3, "max_bin": 128}
    return Candidate("gbt", shared | shape, follows)


def _linear(c: float, follows: str | None = None) -> Candidate:
    return Candidate("linear", {"C": c, "standardize": True, "tol": 1e-4, "max_iter": 200}, follows)


def _kernel(factor: float, rank: int, follows: str | None = None, kernel: str = "rbf") -> Candidate:
    return Candidate("svm", {"loss": "squared", "kernel": kernel, "gamma_factor": factor, "rank": rank}, follows)


def _forest(share: float, leaf_rows: int) -> Candidate:
    random_cuts = {"extra_trees": True, "bootstrap": False, "n_estimators": 60, "max_depth": 20}
    return Candidate("forest", random_cuts | {"max_features": share, "min_samples_leaf": leaf_rows})


_RANDOM: dict[str, Any] = {"extra_trees": True}
_LIGHT: dict[str, Any] = {
    "reg_lambda": 1,
    "min_samples_leaf": 5,
}  # small leaves are held back by rows, not by a penalty
_BARE: dict[str, Any] = {"reg_lambda": 0.1, "min_child_weight": 0.001, "min_samples_leaf": 3}
_FINE: dict[str, Any] = {"max_bin": 256, "min_samples_leaf": 10}
_HALF_THE_FEATURES: dict[str, Any] = {"colsample_bytree": 0.5, "colsample_bynode": 0.6}

# By the least effort that has them. Among those that run at one time, the slower come first.
_PORTFOLIO: dict[Effort, dict[str, Candidate]] = {
    "quick": {
        "random": _boosting(0.08, max_leaves=12, **_LIGHT, **_RANDOM),
        "greedy": _boosting(0.08, max_depth=6, subsample=0.7, colsample_bynode=0.4),
        "shallow": _boosting(0.2, max_depth=3, subsample=0.8, **_RANDOM),
        "linear": _linear(0.2),
    },
    "standard": {
        "forest": _forest(0.5, 2),
        "kernel": _kernel(0.5, 400),
        "random, deep": _boosting(0.1, "random", max_depth=9, reg_lambda=20, **_RANDOM),
        "random, wide": _boosting(0.06, "random", max_leaves=32, min_samples_leaf=3, **_RANDOM),
        "greedy, wide": _boosting(0.05, "greedy", max_leaves=24, subsample=0.8, **_HALF_THE_FEATURES, **_LIGHT),
        "greedy, fine": _boosting(0.05, "greedy", max_depth=6, subsample=0.8, reg_lambda=1, **_FINE),
        "random, bare": _boosting(0.06, "random", max_depth=6, **_BARE, **_RANDOM),
        "shallow, greedy": _boosting(0.06, "shallow", max_depth=4, subsample=0.6, colsample_bynode=0.3, reg_lambda=1),
        "shallow, pairs": _boosting(0.15, "shallow", max_depth=2, subsample=0.7, colsample_bynode=0.5, **_RANDOM),
        "kernel, narrow": _kernel(1.5, 400, "kernel"),
        "linear, free": _linear(3, "linear"),
        "linear, held": _linear(0.02, "linear"),
    },
    "thorough": {
        "laplacian": _kernel(0.3, 800, kernel="laplacian"),
        "forest, smooth": _forest(0.3, 5),
        "random, slow": _boosting(0.03, "random", max_leaves=20, **_LIGHT, **_RANDOM),
        "random, slow and deep": _boosting(0.03, "random", max_depth=8, colsample_bynode=0.7, **_RANDOM),
        "random, few features": _boosting(0.04, "random", max_leaves=16, colsample_bynode=0.4, **_BARE, **_RANDOM),
        "greedy, slow": _boosting(0.02, "greedy", max_leaves=64, subsample=0.8, colsample_bynode=0.3, **_FINE),
        "greedy, narrow": _boosting(0.03, "greedy", max_leaves=8, subsample=0.7, colsample_bynode=0.3, **_FINE),
        "greedy, coarse": _boosting(0.04, "greedy", max_depth=6, colsample_bylevel=0.2, max_bin=32),
        "shallow, slow": _boosting(0.04, "shallow", max_leaves=6, subsample=0.8, **_LIGHT, **_RANDOM),
        "shallow, stumps": _boosting(0.15, "shallow", max_depth=1, subsample=0.6, colsample_bynode=0.3),
        "kernel, large": _kernel(0.7, 1500, "kernel"),
        "kernel, wide": _kernel(0.15, 600, "kernel"),
        "linear, between": _linear(0.8, "linear"),
    },
}


def choose_candidates(settings: AutoSettings, plan: Plan) -> dict[str, Candidate]:
    """Return by name the trials that suit the effort, the task and the size of the data. Probes come first."""
    learners = _suitable_learners(settings, plan)
    efforts = list(_PORTFOLIO)
    listed = [entry for effort in efforts[: efforts.index(settings.effort) + 1] for entry in _PORTFOLIO[effort].items()]
    return {
        name: _adapt(candidate, settings, plan)
        for name, candidate in sorted(listed, key=lambda entry: bool(entry[1].follows))
        if candidate.learner in learners
    }


def _suitable_learners(settings: AutoSettings, plan: Plan) -> set[str]:
    task, rows = plan.task, plan.train_rows
    if settings.keep == "trees" or any(settings.monotone_constraints.values()):
        return {"gbt"}
    if task.offset_columns or settings.loss not in (None, "squared"):
        return {"gbt", "linear"}
    has_kernel = rows * plan.row_cells <= _MOST_KERNEL_WORK and rows <= MOST_FOLDED_ROWS
    has_kernel &= any(feature.kind != "text" for feature in task.features)
    return {"gbt", "linear", *["svm"] * has_kernel, *["forest"] * (rows * task.margins <= _MOST_FOREST_WORK)}


def _adapt(candidate: Candidate, settings: AutoSettings, plan: Plan) -> Candidate:
    """Return the trial with the user's loss and constraints, and with the limits that the data calls for."""
    own = dict(candidate.settings)
    if settings.loss and candidate.learner in ("gbt", "linear"):
        own["loss"] = settings.loss
    if candidate.learner != "gbt":
        return candidate._replace(settings=own)
    if plan.train_rows > MOST_FOLDED_ROWS:
        own.pop("subsample", None)
        own |= {"sampling_method": "gradient_based", "learning_rate": _LARGE_RATE_FACTOR * own["learning_rate"]}
        if "max_leaves" in own:
            own["max_leaves"] <<= _MORE_LEVELS
        else:
            own["max_depth"] += _MORE_LEVELS
    if settings.monotone_constraints:
        own["monotone_constraints"] = settings.monotone_constraints
    own["n_estimators"] = max(min(_MOST_ITERATIONS[settings.effort], _MOST_TREES // plan.task.margins), 100)
    own["early_stopping_rounds"] = 10 + round(3 / own["learning_rate"])
    return candidate._replace(settings=own)
