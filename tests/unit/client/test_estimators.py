import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import shardfit
import shardfit.sklearn
from shardfit.learners.registry import LEARNERS
from shardfit.sklearn import BoostingClassifier, LinearClassifier
from tests.support.commands import ROOT
from tests.support.data import customers_for

each_estimator = pytest.mark.parametrize("name", [name for name in shardfit.sklearn.__all__ if "Ranker" not in name])


def small(name, **settings):
    settings |= {"n_estimators": 10} if name.startswith(("Boosting", "Forest")) else {}
    settings |= {"effort": "quick", "cv": 2} if name.startswith("Auto") else {}
    return getattr(shardfit.sklearn, name)(**settings)


@pytest.mark.system
@each_estimator
def test_it_fails_just_the_checks_that_the_manual_lists(name):
    listed = re.findall(r"^\| (`check_.*?) \| (.*?) \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    expected = {check for checks, names in listed if f"`{name}`" in names for check in re.findall(r"\w+", checks)}
    results = check_estimator(small(name), on_fail=None, on_skip=None)
    failed = {one["check_name"]: repr(one["exception"])[:300] for one in results if one["status"] == "failed"}
    assert set(failed) == expected, failed


@each_estimator
def test_a_cluster_gives_the_same_model_and_keeps_nothing(shared_cluster, name):
    X = pd.DataFrame(customers_for("tier" if "Classifier" in name else "spend", 300, finite=True))
    y, weights = X.pop("y"), np.arange(300) % 3
    before = [shared_cluster.http.get(f"/v1/{kind}").json() for kind in ("datasets", "jobs", "models")]
    here, there = (small(name, url=url).fit(X, y, weights, eval_set=[(X, y)]) for url in (None, shared_cluster.url))
    assert here.model_.to_bytes() == there.model_.to_bytes()
    assert (here.metrics_, here.n_iter_) == (there.metrics_, there.n_iter_)
    assert (there.predict(X) == there.model_.predict(X)).all()
    assert there.score(X, y) > 0.4
    assert [shared_cluster.http.get(f"/v1/{kind}").json() for kind in ("datasets", "jobs", "models")] == before


@pytest.mark.parametrize("name", shardfit.sklearn.__all__)
def test_its_defaults_are_the_learners(name):
    estimator = getattr(shardfit.sklearn, name)()
    settings, given = dict(LEARNERS[estimator._learner].settings()), estimator.get_params()
    of_trees = {"callbacks"} if estimator._learner in ("gbt", "forest") else set()
    assert set(given) - set(settings) == {"url", "random_state", "n_jobs", "verbose", *of_trees}
    assert {key for key in settings.keys() & given.keys() if given[key] not in (None, settings[key])} <= {
        "loss",
        "criterion",
    }


def test_a_search_over_a_pipeline_finds_what_scikit_learns_own_does():
    X, y = load_breast_cancer(return_X_y=True)
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), one),
            {f"{type(one).__name__.lower()}__C": [0.001, 1]},
            cv=3,
            scoring="neg_log_loss",
        ).fit(X, y)
        for one in (LinearClassifier(), LogisticRegression(tol=1e-8, max_iter=1000))
    )
    assert ours.cv_results_["mean_test_score"] == pytest.approx(theirs.cv_results_["mean_test_score"], rel=1e-3)


@pytest.mark.parametrize("labels", [[" a", "a"], [2**60, 2**60 + 1], [False, True], ["2024-01-01", "NA"], [-1.0, 1.0]])
def test_any_labels_come_back_as_they_went_in(labels):
    X, y = np.arange(40.0)[:, None], np.repeat(labels, 20)
    fitted = BoostingClassifier(n_estimators=5, class_weight={labels[0]: 2}).fit(X, y)
    assert (fitted.predict(X).tolist(), fitted.feature_importances_.tolist()) == (y.tolist(), [1.0])


def test_cv_can_be_a_splitter_that_holds_each_row_out_once():
    X, y = load_breast_cancer(return_X_y=True)
    fitted = BoostingClassifier(n_estimators=2, cv=KFold(3)).fit(X, y, held_out_predictions=True)
    folds = fitted.held_out_predictions_["fold"].to_numpy()
    assert sorted(set(folds[test]).pop() for _, test in KFold(3).split(X) if np.ptp(folds[test]) == 0) == [1, 2, 3]
    assert (fitted.predict_proba(X) == BoostingClassifier(n_estimators=2).fit(X, y).predict_proba(X)).all()
    with pytest.raises(shardfit.InvalidInputError, match="give time="):
        BoostingClassifier(cv=TimeSeriesSplit(3)).fit(X, y)
