"""The trials of `--learner auto`. docs/benchmarks.md says on which data they were chosen.

Each effort begins with cheap probes of unlike learners and shapes. A trial that follows a probe is a slower relative of
it, and is run only if that probe did well.
"""

from typing import Any, NamedTuple

from shardfit.learners.auto.settings import AutoSettings
from shardfit.learners.plan import Plan

_EFFORTS = ("quick", "standard", "thorough")
MOST_FOLDED_ROWS = 200_000  # with more, a search has one holdout, and boosting samples its splits
_MOST_KERNEL_WORK = 3e7  # rows times values in a row, for an SVM
_MOST_FOREST_WORK = 5e4  # rows times margins
_MOST_ITERATIONS = 5000
_MOST_TREES = 40_000  # of all margins in one trial
_LARGE_RATE_FACTOR = 2  # on large data, where lower rates gain little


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
# By name: the least effort that has the trial, and the trial.
_PORTFOLIO: dict[str, tuple[str, Candidate]] = {
    "random": ("quick", _boosting(0.1, max_depth=6, colsample_bynode=0.7, **_RANDOM)),
    "greedy": ("quick", _boosting(0.08, max_depth=6, subsample=0.7, colsample_bynode=0.4)),
    "shallow": ("quick", _boosting(0.2, max_depth=3, subsample=0.8, **_RANDOM)),
    "linear": ("quick", _linear(0.2)),
    "kernel": ("standard", _kernel(0.5, 400)),
    "forest": ("standard", _forest(0.5, 2)),
    "slow": ("standard", _boosting(0.04, "random", max_depth=6, colsample_bynode=0.7, **_RANDOM)),
}


def choose_candidates(settings: AutoSettings, plan: Plan) -> dict[str, Candidate]:
    """Return by name the trials that suit the effort, the task and the size of the data. Probes come first."""
    learners = _suitable_learners(settings, plan)
    return {
        name: _adapt(candidate, settings, plan)
        for name, (effort, candidate) in sorted(_PORTFOLIO.items(), key=lambda entry: bool(entry[1][1].follows))
        if _EFFORTS.index(effort) <= _EFFORTS.index(settings.effort) and candidate.learner in learners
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
    if settings.monotone_constraints:
        own["monotone_constraints"] = settings.monotone_constraints
    own["n_estimators"] = max(min(_MOST_ITERATIONS, _MOST_TREES // plan.task.margins), 100)
    own["early_stopping_rounds"] = 5 + round(2 / own["learning_rate"])
    return candidate._replace(settings=own)
