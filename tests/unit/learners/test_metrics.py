import math

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as slow

from shardfit.compute.numerics import softmax
from shardfit.learners.metrics import evaluator as metrics
from shardfit.learners.metrics.evaluator import MetricEvaluator, log_losses
from shardfit.learners.metrics.summary import summarize
from shardfit.messages.jobs import CONFUSION
from shardfit.stats.results import WorkerResult, combine
from tests.support.oracles import metrics_of_classes

ROWS = 2500

weighted_or_not = pytest.mark.parametrize("is_weighted", [False, True])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(metrics, "_BLOCK_ROWS", 1100)


def draw(link, n_margins, is_weighted):
    """Return margins, targets and weights. The margins are multiples of a band's width, with many ties."""
    random = np.random.default_rng(n_margins)
    margins = np.round(random.normal(0, 2, (n_margins, ROWS)) * 8) / 8
    if link == "probability":
        margins = special.expit(margins) / n_margins
    if link in ("identity", "exp"):
        targets = random.normal(3, 2, ROWS)
    else:
        targets = random.integers(0, max(n_margins, 2), ROWS).astype(np.float64)
    weights = np.where(np.arange(ROWS) < ROWS / 2, 1.0, random.lognormal(0, 3, ROWS)) if is_weighted else np.ones(ROWS)
    return margins, targets, weights


def measure(link, margins, targets, weights, threshold=None, ranks_exactly=False):
    evaluator = MetricEvaluator(link, 3.0, math.fsum(weights), threshold, None, ranks_exactly)
    return evaluator.measure(margins, targets, weights, {})


@weighted_or_not
@pytest.mark.parametrize("ranks_exactly", [False, True])
@pytest.mark.parametrize("threshold", [None, 0.3])
def test_metrics_of_two_classes_match_scikit_learn(is_weighted, ranks_exactly, threshold):
    margins, targets, weights = draw("logistic", 1, is_weighted)
    chances = special.expit(margins[0])
    picked = chances >= threshold if threshold else margins[0] > 0
    sums = measure("logistic", margins, targets, weights, threshold, ranks_exactly)
    cells = {name: math.fsum(weights[picked + 2 * targets == at]) for at, name in enumerate(CONFUSION)}
    expected = cells | {
        "auc": slow.roc_auc_score(targets, chances, sample_weight=weights),
        "average_precision": slow.average_precision_score(targets, chances, sample_weight=weights),
        "logloss": slow.log_loss(targets, chances, sample_weight=weights),
        "accuracy": slow.accuracy_score(targets, picked, sample_weight=weights),
        "precision": slow.precision_score(targets, picked, sample_weight=weights),
        "recall": slow.recall_score(targets, picked, sample_weight=weights),
        "f1": slow.f1_score(targets, picked, sample_weight=weights),
    }
    assert summarize(sums) == pytest.approx(expected, rel=1e-11)  # the log loss is a series, good to 1e-12
    assert {name: float(sums.errors[name]) for name in CONFUSION} == cells
    assert float(sums.errors["logloss"]) == math.fsum(log_losses("logistic", margins, targets, weights))


@weighted_or_not
def test_metrics_of_more_classes_match_scikit_learn_and_ties_go_to_the_first(is_weighted):
    margins, targets, weights = draw("softmax", 4, is_weighted)
    expected = metrics_of_classes(targets, softmax(margins).T, weights)  # the same bits, and so the same ties
    assert summarize(measure("softmax", margins, targets, weights, None, True)) == pytest.approx(expected, rel=1e-12)
    assert summarize(measure("softmax", margins, targets, weights)) == pytest.approx(expected, rel=1e-4)  # in bands


@weighted_or_not
def test_metrics_of_regression_match_scikit_learn(is_weighted):
    margins, targets, weights = draw("identity", 1, is_weighted)
    scorers = {"rmse": slow.root_mean_squared_error, "mae": slow.mean_absolute_error, "r2": slow.r2_score}
    expected = {name: scorer(targets, margins[0], sample_weight=weights) for name, scorer in scorers.items()}
    assert summarize(measure("identity", margins, targets, weights)) == pytest.approx(expected, rel=1e-12)


@weighted_or_not
@pytest.mark.parametrize(
    ("link", "n_margins"),
    [
        *[(link, 1) for link in ("logistic", "probability", "decision", "identity", "exp")],
        *[(link, 3) for link in ("softmax", "probability", "decision", "one_against_all")],
    ],
)
def test_neither_order_nor_shards_nor_the_type_of_classes_changes_a_bit(link, n_margins, is_weighted):
    margins, targets, weights = draw(link, n_margins, is_weighted)
    evaluator = MetricEvaluator(link, 3.0, math.fsum(weights), None, None, ranks_exactly=False)
    narrow = targets if link in ("identity", "exp") else targets.astype(np.uint8)
    # The first shards have only weights of 1, and one has no rows.
    shards = map(np.random.default_rng(0).permutation, np.split(np.arange(ROWS), [1, 1, 700, 1300]))
    parts = [evaluator.measure(margins[:, rows], narrow[rows], weights[rows], {}) for rows in shards]
    combined = combine([WorkerResult(validation=part) for part in parts]).validation
    assert summarize(combined) == summarize(evaluator.measure(margins, targets, weights, {}))


def test_margins_beyond_the_bands_count_in_the_outermost():
    margins = np.array([[-1e300, -16.0, 0.0, 16.0, 1e300]])
    scores = measure("logistic", margins, np.array([0, 0, 1, 1, 1]), np.ones(5)).scores
    assert np.argwhere(scores).tolist() == [[0, 0], [1, 8192], [1, 16383]]
    assert scores[0, 0] == scores[1, -1] == 2 * scores[1, 8192]


def test_one_class_has_no_auc():
    assert "auc" not in summarize(measure("logistic", np.zeros((1, 3)), np.ones(3), np.ones(3)))
