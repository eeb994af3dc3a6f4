"""The SVM, against scikit-learn's SVC and LIBSVM itself."""

import json

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, pairwise
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from shardfit.compute.arrays import offsets_of
from shardfit.errors import InvalidInputError
from shardfit.learners.exporting import export_model
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.learners.svm.kernels import Vectors, blocks_of, diagonal, kernel_matrix
from shardfit.learners.svm.model.parameters import Kernel
from shardfit.messages.sparse import SparseColumn
from tests.support.data import all_rows, columns_of, customers_for, fit, predict, read_table, table_of, write_libsvm

# Our settings, and the same kernel by scikit-learn.
KERNELS = {
    "rbf": ({"gamma": 0.3}, lambda a, b: pairwise.rbf_kernel(a, b, 0.3)),
    "laplacian": ({"kernel": "laplacian", "gamma": 0.3}, lambda a, b: pairwise.laplacian_kernel(a, b, 0.3)),
    "linear": ({"kernel": "linear"}, pairwise.linear_kernel),
    "cosine": ({"kernel": "linear", "normalize": True}, pairwise.cosine_similarity),
    "poly": ({"kernel": "poly", "gamma": 0.3, "coef0": 1}, lambda a, b: pairwise.polynomial_kernel(a, b, 3, 0.3, 1)),
    "normalised poly": (
        {"kernel": "poly", "gamma": 1, "coef0": 4, "degree": 2, "normalize": True},
        lambda *both: pairwise.linear_kernel(*(normalize(np.c_[one, np.full(len(one), 2)]) for one in both)) ** 2,
    ),
}


def generate(rows, seed=0, classes=2, width=6):
    """Half zeros, with an empty row, and classes that no plane parts."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) * (random.random((rows, width)) < 0.6)
    x[0] = 0
    signal = x[:, 0] * x[:, 1] + x[:, 2] + random.normal(0, 0.4, rows)
    return x, np.digitize(signal, np.linspace(-1, 1, classes + 1)[1:-1] + 0.2)


@pytest.fixture
def sparse(tmp_path):
    return lambda x, y: read_table(write_libsvm(tmp_path / "rows.libsvm", y, x))


def svm(table, label=None, **options):
    model, report = fit(table, label, learner="svm", **options)
    return load_model(model.to_bytes()), report


def decide(model, rows):
    return Scorer(model).score(all_rows(table_of(rows))).margins


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_scikit_learns(name):
    settings, twin = KERNELS[name]
    x, _ = generate(300)
    shape = {"gamma": 1, "degree": 3, "coef0": 0, "normalize": False, "kernel": "rbf"} | settings
    function = Kernel(name=shape.pop("kernel"), **shape)
    rows = SparseColumn(
        offsets=offsets_of((x != 0).sum(axis=1)), indices=np.nonzero(x)[1].astype(np.uint32) * 999_999, values=x[x != 0]
    )
    vectors = Vectors.of(rows, function)
    assert kernel_matrix(vectors, [*blocks_of(rows.take(slice(131)), function)], function) == pytest.approx(
        twin(x, x[:131])
    )
    assert diagonal(vectors, function) == pytest.approx(twin(x, x).diagonal())


@pytest.mark.parametrize("name", KERNELS)
def test_at_full_rank_the_decision_values_are_svcs(sparse, name):
    (settings, twin), (x, y), (later, later_y) = KERNELS[name], generate(211), generate(50, 1)
    model, report = svm(sparse(x, y), C=2, shard_rows=37, **settings)
    theirs = SVC(C=2, kernel=twin, tol=1e-6).fit(x, y)
    assert decide(model, sparse(later, later_y))[0] == pytest.approx(theirs.decision_function(later), abs=5e-3)
    assert report.notes == []


def test_a_table_is_standardised_coded_and_imputed_and_weighted_with_scikit_learns_gamma():
    rows, later = customers_for("churn", 300, finite=True), customers_for("churn", 40, 1, finite=True)
    later["city"][0], weights = "Atlantis", np.arange(300) % 3.0
    used = weights > 0

    def coded(table):
        numbers = [
            (table[name] - np.nanmean(rows[name][used])) / np.nanstd(rows[name][used])
            for name in ("age", "income", "noise")
        ]
        return np.nan_to_num(
            np.column_stack([*numbers, *(np.array(table["city"]) == f"city {n}" for n in range(1, 12))])
        )

    model, _ = svm(rows | {"w": weights}, "y", weight="w", class_weight={"yes": 3})
    theirs = SVC(class_weight={"yes": 3}, tol=1e-6).fit(coded(rows)[used], np.array(rows["y"])[used], weights[used])
    assert decide(model, later)[0] == pytest.approx(theirs.decision_function(coded(later)), abs=5e-3)


def test_more_classes_are_one_against_the_rest(sparse):
    x, y = generate(200, classes=4)
    model, _ = svm(table := sparse(x, y))
    theirs = np.array([SVC(tol=1e-6).fit(x, y == one).decision_function(x) for one in range(4)])
    assert decide(model, table) == pytest.approx(theirs, abs=5e-3)


def test_neither_format_nor_order_changes_the_scores(sparse):
    x, y = generate(200)
    named, order = {f"f{n + 1}": column for n, column in enumerate(x.T)}, np.argsort(y)
    model, _ = svm(table := sparse(x, y))
    assert decide(model, named) == pytest.approx(expected := decide(model, table), rel=1e-12)
    by_label = {name: column[order] for name, column in (named | {"y": y}).items()}
    assert decide(svm(by_label, "y", standardize=False, shard_rows=30)[0], named) == pytest.approx(expected, abs=5e-3)


def test_a_low_rank_on_sorted_rows_is_nearly_as_accurate_and_predicts_from_its_pivots(sparse):
    (x, y), (later, later_y) = generate(4000), generate(2000, 1)
    model, report = svm(sparse(x[np.argsort(y)], np.sort(y)), rank=100, gamma=0.1)
    assert (
        np.mean(predict(model, sparse(later, later_y)) == later_y)
        > SVC(gamma=0.1).fit(x, y).score(later, later_y) - 0.01
    )
    assert (len(model.parameters.vectors), model.parameters.exact_share) == (100, 0)
    shown = [one.metrics.train for one in report.iterations]
    assert shown[0]["residual_trace"] > shown[-1]["residual_trace"] > 0
    assert shown[-1]["duality_gap"] <= 1e-6


def test_too_low_a_rank_is_a_note_and_the_exact_kernel_then_makes_up_for_some(sparse):
    x = np.random.default_rng(0).normal(size=(2000, 40))
    y = (x.sum(axis=1) > 0) * 1
    model, report = svm(sparse(x[:1000], y[:1000]), rank=10)
    assert "raise rank" in report.notes[0]
    assert model.parameters.exact_share > 0
    assert np.mean(predict(model, sparse(x[1000:], y[1000:])) == y[1000:]) > 0.85


@pytest.mark.parametrize("settings", [{"C": 1e4}, {"C": 1e10}, {"kernel": "poly", "gamma": 1, "coef0": 1, "degree": 8}])
def test_support_vectors_far_below_their_bound_are_kept(sparse, settings):
    x, y = generate(150, width=12)
    model, _ = svm(table := sparse(x, y), tol=1e-12, **settings)  # at degree 8, one row is most of the objective
    assert decide(model, table)[0] == pytest.approx(
        SVC(tol=1e-7, **settings).fit(x, y).decision_function(x), rel=1e-2, abs=1e-2
    )


def test_a_huge_column_does_not_end_the_factor_and_one_that_rounding_would_hide_is_a_note(sparse):
    x, y = generate(200)
    noise = np.random.default_rng(1).normal(size=200)
    assert svm(sparse(np.c_[x, 2e4 * noise], y), kernel="linear")[0].parameters.facts()["rank"] == 7
    assert "centre and scale" in svm(sparse(np.c_[x, 1.7e9 + noise], y), gamma=0.1)[1].notes[0]


def test_probabilities_never_run_against_the_decision_values(sparse):
    x, y = generate(100)
    model, report = svm(table := sparse(x + 1, y), gamma=1e3, probability=True)
    assert predict(model, table) == pytest.approx(np.full(100, y.mean()), abs=0.01)
    assert "only its class's share" in report.notes[0]


def test_no_convergence_is_a_note(sparse):
    assert "raise max_iter" in svm(sparse(*generate(100)), max_iter=2)[1].notes[0]


@pytest.mark.parametrize("settings", [{"C": 10}, {"class_weight": {"1": 5}}])
def test_probabilities_are_as_good_as_cross_validated_ones(sparse, settings):
    (x, y), (later, later_y) = generate(600), generate(3000, 1)
    model, _ = svm(sparse(x, y), probability=True, **settings)
    theirs = CalibratedClassifierCV(
        SVC(C=settings.get("C", 1), class_weight={1: 5} if "C" not in settings else None), ensemble=False
    )
    table = sparse(later, later_y)
    loss = log_loss(later_y, predict(model, table))
    assert loss < 1.03 * log_loss(later_y, theirs.fit(x, y).predict_proba(later))
    assert Scorer(model).evaluate([all_rows(table)]).metrics["logloss"] == pytest.approx(loss)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("settings", [{"rank": 20, "probability": True}, KERNELS["poly"][0], {"kernel": "linear"}])
def test_libsvm_loads_an_export_and_predicts_the_same(sparse, tmp_path, settings, classes):
    (x, y), (later, later_y) = generate(150, classes=classes), generate(200, 1, classes, width=7)
    model, _ = svm(sparse(x, 5 * y - 3), **settings)
    (tmp_path / "model").write_bytes(export_model(model, "libsvm").content)
    scores, theirs = (
        Scorer(model).score(all_rows(sparse(later, later_y))),
        svmutil.svm_load_model(str(tmp_path / "model")),
    )
    rows = svmutil.svm_read_problem(str(tmp_path / "rows.libsvm"))
    assert svmutil.svm_predict(*rows, theirs, "-q")[0] == (5 * scores.predictions - 3).tolist()
    if "probability" in settings and classes == 2:
        chances = np.array(svmutil.svm_predict(*rows, theirs, "-q -b 1")[2])
        assert chances[:, ::-1] == pytest.approx(scores.probabilities, abs=1e-6)


def test_the_coding_prepares_a_table_for_libsvm(tmp_path):
    rows = customers_for("tier", 150, finite=True)
    model, _ = svm(rows, "y")
    export, coding = (export_model(model, to) for to in ("libsvm", "coding"))
    (tmp_path / "model").write_bytes(export.content)
    prepared = [{} for _ in rows["y"]]
    for column in json.loads(coding.content)["columns"]:
        for row, value in zip(prepared, rows[column["name"]], strict=True):
            if "categories" not in column:
                row[column["index"]] = column["fill"] if np.isnan(value) else (value - column["mean"]) / column["scale"]
            elif value:
                row[column["index"] + column["categories"].index(value)] = 1
    theirs = svmutil.svm_predict([], prepared, svmutil.svm_load_model(str(tmp_path / "model")), "-q")[0]
    assert theirs == predict(model, rows).tolist()
    assert "stand for 'bronze', 'gold', 'silver'" in export.notes[0]


@pytest.mark.parametrize(("name", "to"), [("laplacian", "libsvm"), ("cosine", "libsvm"), ("rbf", "onnx")])
def test_what_a_format_cannot_hold_is_refused(sparse, name, to):
    model, _ = svm(sparse(*generate(30)), **KERNELS[name][0])
    with pytest.raises(InvalidInputError, match=r"LIBSVM has no|only trees"):
        export_model(model, to)


def test_memory_follows_the_entries_of_two_billion_features(tmp_path):
    lines = [f"{row % 2} {1 + row % 2}:1 {10_000_000 * row + 9}:0.5\n" for row in range(200)]
    (tmp_path / "wide.libsvm").write_text("".join(lines))
    model, report = svm(read_table(tmp_path / "wide.libsvm"))
    assert (report.metrics.train["accuracy"], Scorer(model).score_records([{"f2": 1}])[0][0].prediction) == (1, 1)


def test_unused_columns_and_unlabelled_rows_are_mentioned_once():
    rows = customers_for("churn", 90, finite=True) | {"gone": np.full(90, np.nan), "one": np.ones(90)}
    rows["y"][:20] = [None] * 20
    assert svm(rows, "y", shard_rows=10)[1].notes == [
        "Left out for lack of a label: 20 training rows.",
        "Not used, being constant or empty: 'gone', 'one'.",
    ]


def test_infinity_is_a_named_error(sparse):
    x, y = generate(50)
    x[7, 2] = np.inf
    with pytest.raises(InvalidInputError, match="row 8: column 'x2' is inf"):
        svm(columns_of(x, y), "y")
    with pytest.raises(InvalidInputError, match="row 8: feature 'f3' is inf"):
        svm(sparse(x, y))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"task": "regression"}, "does not fit task='regression'"),
        ({"degree": 2}, "need kernel=poly"),
        ({"gamma": 0}, "use scale, auto or a number above 0"),
        ({"kernel": "poly", "gamma": 1e20, "degree": 9}, "lower gamma or degree"),
    ],
)
def test_settings_that_cannot_work_are_refused(sparse, settings, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        svm(sparse(*generate(30)), **settings)
