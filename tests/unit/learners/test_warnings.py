"""What a job says when its model has learned nothing, or its validation rows leave a metric undefined."""

import numpy as np
import pytest

from tests.support.data import fit, predict

X = np.arange(400.0)
STEP = {"x": X, "y": 1.0 * (X >= 200)}
RAMP = {"x": X, "y": X / 400}
CONSTANT = {"x": X, "y": np.full(400, 0.1)}
XOR = {"a": X % 2, "b": X // 2 % 2, "y": (X % 2 + X // 2) % 2}
NO_SPLIT = "The model has no split, so every row gets the same prediction: "


def warnings_of(rows, **settings):
    """Leave out the plan's warning that a feature determines the label."""
    model, report = fit(rows, **settings)
    return model, [warning for warning in report.warnings if "same prediction" in warning or "constant" in warning]


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (STEP | {"w": np.full(400, 1 / 400)}, {"weight": "w"}, "min_child_weight=1"),
        ({"x": X[:4], "y": X[:4] // 2}, {}, "min_child_weight=1"),
        (STEP, {"gamma": 1000}, "gamma=1000"),
        (STEP, {"gamma": 0.1, "min_child_weight": 500, "reg_alpha": 0.1}, "min_child_weight=500"),
        (RAMP, {"reg_alpha": 500, "gamma": 0.1}, "reg_alpha=500"),
        (RAMP, {"gamma": 1000, "min_child_weight": 500}, "min_child_weight=500 and gamma=1000"),
        (RAMP, {"gamma": 1000, "max_leaves": 4, "subsample": 0.5}, "gamma=1000"),
        (RAMP, {"monotone_constraints": {"x": -1}}, "monotone_constraints"),
        (RAMP, {"loss": "quantile", "min_child_weight": 201}, "min_child_weight=201"),
        ({"x": X, "y": list("abcd" * 100)}, {"gamma": 1000}, "gamma=1000"),
        (STEP, {"learner": "forest", "min_samples_leaf": 300}, "min_samples_leaf=300"),
        (RAMP, {"learner": "forest", "min_samples_leaf": 300}, "min_samples_leaf=300"),
    ],
)
def test_a_model_without_a_split_names_the_settings_that_stopped_it(rows, settings, cause):
    model, (warning,) = warnings_of(rows, n_estimators=3, **settings)
    assert not model.parameters.features
    assert warning.startswith(f"{NO_SPLIT}every split was ruled out by {cause}.")

    lifted = {"min_child_weight": 0, "gamma": 0, "reg_alpha": 0, "monotone_constraints": {}, "min_samples_leaf": 1}
    model, warnings = warnings_of(rows, n_estimators=3, **settings | {k: v for k, v in lifted.items() if k in cause})
    assert model.parameters.features
    assert warnings == []


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (CONSTANT, {"task": "regression", "gamma": 5}, "the label 'y' is constant."),
        (CONSTANT, {"loss": "poisson"}, "the label 'y' is constant."),
        (CONSTANT, {"task": "regression", "learner": "forest"}, "the label 'y' is constant."),
        (XOR, {"gamma": 5}, "no single feature helps to predict the label."),
        (XOR, {"learner": "forest", "bootstrap": False}, "no single feature helps to predict the label."),
        (STEP, {"subsample": 1e-9}, "no single feature helps to predict the label under subsample=1e-09."),
        (
            {"shop": [f"shop {row % 40}" for row in range(400)], "y": 1.0 * (X < 2) + X // 40},
            {},
            "the features with over 12 categories gain no more than they would by chance.",
        ),
    ],
)
def test_a_model_without_a_split_says_when_the_rows_are_the_cause(rows, settings, cause):
    assert warnings_of(rows, n_estimators=3, **settings)[1] == [NO_SPLIT + cause]


def test_cross_validation_warns_once_and_names_the_folds_that_alone_have_no_split():
    assert warnings_of(STEP, n_estimators=2, gamma=1000, cv=3)[1] == [
        f"{NO_SPLIT}every split was ruled out by gamma=1000."
    ]
    model, (warning,) = warnings_of(STEP, n_estimators=2, min_child_weight=45, cv=2)
    assert model.parameters.features
    assert warning.startswith(f"In folds 1, 2 of 2: {NO_SPLIT}every split was ruled out by min_child_weight=45.")


def test_a_report_starts_with_the_warnings_of_its_plan():
    of_plan, of_model = fit(STEP, n_estimators=1, gamma=1000)[1].warnings
    assert "'x'" in of_plan
    assert of_model.startswith(NO_SPLIT)


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (STEP, {"learner": "linear", "l1": 1e6}, "no feature outweighs l1=1e+06."),
        (STEP, {"learner": "linear", "C": 1e-6, "l1_ratio": 1}, "the L1 penalty of C=1e-06 and l1_ratio=1."),
        (STEP, {"learner": "linear", "solver": "ftrl", "l1": 1e6}, "no feature outweighs l1=1e+06."),
        (STEP, {"learner": "linear", "solver": "sgd", "l1": 1e6}, "which sgd applies again with each row."),
        (XOR, {"learner": "linear"}, "no feature helps to predict the label."),
        (CONSTANT, {"task": "regression", "learner": "linear"}, "the label 'y' is constant."),
        (XOR, {"learner": "svm", "kernel": "linear"}, "no feature helps with kernel=linear and C=1."),
    ],
)
def test_a_linear_model_or_an_svm_that_learned_nothing_says_why(rows, settings, cause):
    model, (warning,) = warnings_of(rows, **settings)
    assert warning.endswith(cause)
    assert np.ptp(predict(model, rows)) < 1e-6 or settings["learner"] == "svm"


@pytest.mark.parametrize("learner", ["linear", "svm"])
def test_a_linear_model_or_an_svm_that_learned_something_does_not_warn(learner):
    assert warnings_of(STEP, learner=learner)[1] == []


def test_a_note_names_the_folds_that_a_mean_leaves_out():
    y = np.repeat([0.0, 1.0], [603, 4])
    report = fit({"x": y + np.arange(607) % 2 / 9, "y": y}, cv=5, n_estimators=30, min_child_weight=0)[1]
    assert ["auc" in fold.validation for fold in report.folds] == [True, True, False, True, True]
    assert report.notes[-1] == (
        "The cross-validation means of auc, average_precision, precision, recall, f1 leave out fold 3 of 5, "
        "where no held-out row is of class '1'."
    )


@pytest.mark.parametrize(
    ("rows", "held_out", "note"),
    [
        (STEP, {"x": X[:9], "y": np.ones(9)}, "auc, average_precision, precision: no held-out row is of class '0'."),
        (STEP, {"x": X[-9:], "y": np.zeros(9)}, "auc, average_precision, recall: no held-out row is of class '1'."),
        (STEP, {"x": X[:9], "y": X[:9] % 2}, "precision: no held-out row is predicted as '1'."),
        (RAMP, {"x": X[:9], "y": np.ones(9)}, "r2: all held-out rows have the same label."),
    ],
)
def test_a_note_names_the_metrics_that_validation_rows_lack(rows, held_out, note):
    assert fit(rows, validation=held_out, n_estimators=2)[1].notes == [f"The validation metrics lack {note}"]


@pytest.mark.parametrize("learner", ["gbt", "linear"])
@pytest.mark.parametrize("odd", ["paris", "Paris.", "\uff30aris", "Paris+"])
def test_categories_that_look_like_spellings_of_one_another_get_a_note(learner, odd):
    rows = {"city": ["Paris", "Rome"] * 20 + [odd], "y": np.arange(41) % 7 / 2}
    note = f"Some categories look like spellings of one another, and are learned apart: 'Paris' and '{odd}' in 'city'."
    assert fit(rows, learner=learner)[1].notes == ([] if odd == "Paris+" else [note])
