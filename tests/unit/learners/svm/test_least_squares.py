"""`loss=squared`, against scikit-learn's ridge regression on the exact kernel."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from shardfit.learners.scorer import Scorer
from tests.support.data import all_rows, columns_of, fit, predict, table_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4))
SMOOTH = 1000 + np.sin(2 * X[:, 0]) + X[:, 1]
WEIGHTS = RANDOM.uniform(0.5, 2, 120)
SETTINGS = {"learner": "svm", "loss": "squared", "standardize": False}


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_at_full_rank_it_is_kernel_ridge_regression_with_an_intercept(classes):
    y = np.digitize(SMOOTH, [999.5, 1000.5][: classes - 1]) if classes else SMOOTH
    targets = np.where(y[:, None] == np.arange(classes), 1.0, -1.0)[:, classes == 2 :] if classes else y[:, None]
    task = "classification" if classes else "regression"
    columns = columns_of(X, y) | {"w": WEIGHTS}
    model, _ = fit(columns, weight="w", task=task, C=4, gamma=0.25, gamma_factor=2, shard_rows=50, **SETTINGS)
    features = np.linalg.cholesky(rbf_kernel(X, gamma=0.5))
    expected = Ridge(alpha=1 / 4).fit(features, targets, WEIGHTS).predict(features).reshape(120, -1)
    np.testing.assert_allclose(Scorer(model).score(all_rows(table_of(columns))).margins.T, expected, atol=1e-6)


def test_by_default_noisier_labels_are_smoothed_more():
    clean, noisy = (fit(columns_of(X, SMOOTH + size * RANDOM.normal(size=120)), **SETTINGS)[0] for size in (0.01, 1))
    assert clean.parameters.facts()["C"] > 10 * noisy.parameters.facts()["C"]
    assert np.std(predict(noisy, columns_of(X)) - SMOOTH) < 0.6
