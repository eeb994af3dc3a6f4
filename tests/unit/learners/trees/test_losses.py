import numpy as np
import pytest
import xgboost
from scipy import special
from sklearn import metrics
from sklearn.ensemble import GradientBoostingRegressor

from shardfit.errors import InvalidInputError
from shardfit.learners.scorer import Scorer
from shardfit.learners.trees.losses import LOSSES
from tests.support.data import all_rows, columns_of, fit, predict, table_of
from tests.support.oracles import metrics_of_classes

# Each loss of margins and targets, as a formula.
FORMULAS = {
    ("squared", 0): lambda m, y: (m[0] - y) ** 2,
    ("absolute", 0): lambda m, y: abs(m[0] - y),
    ("huber", 1.5): lambda m, y: special.huber(1.5, m[0] - y),
    ("quantile", 0.8): lambda m, y: np.maximum(0.8 * (y - m[0]), 0.2 * (m[0] - y)),
    ("logistic", 0): lambda m, y: np.logaddexp(0, m[0]) - y * m[0],
    ("softmax", 0): lambda m, y: special.logsumexp(m, axis=0) - np.choose(y.astype(int), m),
    ("poisson", 0): lambda m, y: 2 * special.kl_div(y, np.exp(m[0])),
    ("tweedie", 1.5): lambda m, y: 4 * (y**0.5 - np.exp(m[0] / 2)) ** 2 / np.exp(m[0] / 2),
    ("gamma", 0): lambda m, y: 2 * (m[0] - np.log(y) + y / np.exp(m[0]) - 1),
}
HALVED = ("squared", "poisson", "tweedie", "gamma")
HESSIAN_FACTORS = {"softmax": 3 / 2, "poisson": np.exp(0.7)}


@pytest.mark.parametrize(("name", "shape"), FORMULAS)
def test_gradients_and_hessians_are_the_derivatives_of_the_loss(name, shape):
    random, count = np.random.default_rng(0), 3 if name == "softmax" else 1
    margins, weights = random.normal(0, 2, (count, 1300)), random.random(1300)
    targets, pairs = random.integers(0, 2 if name == "logistic" else 3, 1300) * 1.0, np.empty((count, 1300, 2))
    targets += 0.5 * (name == "gamma")
    loss = LOSSES[name](shape, LOSSES[name].default_max_delta_step)
    losses = loss.compute_gradients(margins, targets, weights, pairs)
    np.testing.assert_allclose(losses, weights * FORMULAS[name, shape](margins, targets), rtol=1e-9, atol=1e-12)
    for k, nudge in enumerate(1e-4 * np.eye(count)[:, :, None]):
        low, at, high = (weights * FORMULAS[name, shape](margins + way * nudge, targets) for way in (-1, 0, 1))
        scale = 0.5 if name in HALVED else 1
        np.testing.assert_allclose(pairs[k, :, 0], scale * (high - low) / 2e-4, rtol=1e-5, atol=1e-5)
        curvature = scale * HESSIAN_FACTORS.get(name, 1) * (high + low - 2 * at) / 1e-8
        expected = weights if name in ("absolute", "huber", "quantile") else curvature
        np.testing.assert_allclose(pairs[k, :, 1], expected, rtol=1e-4, atol=1e-5)


def counts(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    x = random.integers(0, 20, (rows, 4)).astype(float)
    return x, random.poisson(np.exp(np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 300)) * 1.0


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"loss": "poisson"}, {"objective": "count:poisson"}),
        *(
            ({"loss": "poisson", "max_delta_step": step}, {"objective": "count:poisson", "max_delta_step": step})
            for step in (0, 0.1, 3)
        ),
        ({"loss": "tweedie"}, {"objective": "reg:tweedie"}),
        (
            {"loss": "tweedie", "tweedie_variance_power": 1.2},
            {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
        ),
    ],
)
def test_poisson_and_tweedie_trees_are_xgboosts(ours, theirs):
    (x, y), settings = counts(), {"max_depth": 3, "learning_rate": 0.3}
    model, report = fit(columns_of(x, y), n_estimators=10, **settings, **ours)
    peer = xgboost.train(settings | theirs | {"base_score": y.mean()}, xgboost.DMatrix(x, y), 10)
    np.testing.assert_allclose(predicted := predict(model, columns_of(x)), peer.inplace_predict(x), rtol=1e-5)
    power = model.parameters.loss.shape or 1
    assert report.metrics.train["deviance"] == pytest.approx(metrics.mean_tweedie_deviance(y, predicted, power=power))


@pytest.mark.parametrize("step", [10, 1e30])
def test_a_poisson_step_so_large_that_leaves_vanish_draws_a_warning(step):
    x, y = counts(300)
    model, report = fit(columns_of(x, y), loss="poisson", max_delta_step=step, n_estimators=3)
    assert predict(model, columns_of(x)) == pytest.approx(y.mean(), rel=1e-3)
    assert "also divides each leaf" in report.warnings[0]


def test_multiclass_trees_are_xgboosts_on_the_same_gradients():
    x, y = counts()
    y, settings = np.minimum(y, 3), {"max_depth": 3, "learning_rate": 0.3}
    model, report = fit(columns_of(x, y), task="classification", n_estimators=8, **settings)

    def objective(margins, _):
        probabilities = special.softmax(margins, axis=1)
        return probabilities - np.eye(4)[y.astype(int)], 4 / 3 * probabilities * (1 - probabilities)

    rows = xgboost.DMatrix(x, y, base_margin=np.tile(np.log(np.bincount(y.astype(int)) / len(y)), (len(y), 1)))
    peer = xgboost.train(settings | {"num_class": 4}, rows, 8, obj=objective)
    probabilities = predict(model, columns_of(x))
    np.testing.assert_allclose(
        probabilities, special.softmax(peer.predict(rows, output_margin=True), axis=1), atol=1e-5
    )
    expected = metrics_of_classes(y, probabilities)
    assert report.metrics.train == pytest.approx(expected)
    assert Scorer(model).evaluate([all_rows(table_of(columns_of(x, y)))]).metrics == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "level"), [({"loss": "absolute"}, 0.5), ({"loss": "quantile", "quantile_alpha": 0.9}, 0.9)]
)
def test_a_leaf_is_the_weighted_quantile_of_its_rows(settings, level):
    random = np.random.default_rng(0)
    group, weights = random.integers(0, 4, 2000), random.uniform(0.1, 3, 2000)
    y = random.standard_cauchy(2000) + 3.0 * group
    rows = {"x": group, "y": y, "w": weights}
    fitted = predict(fit(rows, weight="w", n_estimators=1, learning_rate=1, shard_rows=300, **settings)[0], rows)
    assert len(set(fitted)) > 2
    for value in set(fitted):
        own = fitted == value
        assert value == pytest.approx(np.quantile(y[own], level, weights=weights[own], method="inverted_cdf"), abs=1e-5)


@pytest.mark.parametrize("labels", [(5, 5, 1), (1, 1, 5), (1, 5, 9), (5, 5, 5, 2, 1)])
@pytest.mark.parametrize(
    "settings",
    [
        *({"loss": "quantile", "quantile_alpha": alpha} for alpha in (0.1, 0.5, 0.9)),
        {"loss": "absolute"},
        {"loss": "huber", "huber_slope": 1e-6},
    ],
    ids=str,
)
def test_groups_of_equal_labels_are_each_given_their_label(labels, settings):
    groups = np.arange(60) % len(labels)
    rows = {"x": groups, "y": np.array(labels)[groups]}
    model, _ = fit(rows, n_estimators=25, learning_rate=0.5, **settings)
    assert predict(model, rows) == pytest.approx(rows["y"], abs=0.01)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_quantiles_of_ratings_with_many_ties_are_as_good_as_scikit_learns(level):
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 2))
    y = np.clip(np.round(4.7 + x[:, 0] + random.normal(0, 0.5, 4000)), 1, 5)
    model, _ = fit(columns_of(x[:2000], y[:2000]), loss="quantile", quantile_alpha=level, max_depth=3, n_estimators=60)
    peer = GradientBoostingRegressor(loss="quantile", alpha=level, n_estimators=60, random_state=0).fit(
        x[:2000], y[:2000]
    )
    predictions = predict(model, columns_of(x[2000:])), peer.predict(x[2000:])
    own, peers = (metrics.mean_pinball_loss(y[2000:], one, alpha=level) for one in predictions)
    assert own < 1.03 * peers


def test_a_huber_leaf_takes_one_step_from_the_median():
    random = np.random.default_rng(0)
    rows = {"x": np.arange(1002) % 2, "y": random.lognormal(size=1002) + np.arange(1002) % 2 * 9}
    fitted = predict(fit(rows, loss="huber", huber_slope=2, n_estimators=1, learning_rate=1)[0], rows)
    for side in (0, 1):
        median = np.median(y := rows["y"][side::2])
        assert fitted[side] == pytest.approx(median + np.clip(y - median, -2, 2).mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs", "level"),
    [
        ({"loss": "absolute_error"}, {"loss": "absolute_error"}, 0.5),
        ({"loss": "huber", "huber_slope": 1000}, {"loss": "huber"}, 0.5),
        ({"loss": "quantile", "quantile_alpha": 0.9}, {"loss": "quantile", "alpha": 0.9}, 0.9),
    ],
)
def test_robust_losses_do_as_well_as_scikit_learns_at_any_scale(ours, theirs, level):
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 3))
    y = 1000 * (3 * x[:, 0] + x[:, 1] ** 2 + random.standard_t(2, 6000))
    model, _ = fit(columns_of(x[:3000], y[:3000]), max_depth=3, n_estimators=60, **ours)
    peer = GradientBoostingRegressor(n_estimators=60, random_state=0, **theirs).fit(x[:3000], y[:3000])
    predictions = predict(model, columns_of(x[3000:])), peer.predict(x[3000:])
    own, peers = (metrics.mean_pinball_loss(y[3000:], one, alpha=level) for one in predictions)
    assert own < 1.03 * peers


@pytest.mark.parametrize(
    ("y", "settings", "complaint"),
    [
        ([1, 2, -3, 4], {"loss": "poisson"}, "row 3: column 'y' is -3: loss='poisson' needs labels of 0 or more"),
        ([0, 0, 0, 0], {"loss": "tweedie"}, "is 0 in every training row"),
        ([1, 2, 3, 4], {"quantile_alpha": 0.9}, "quantile_alpha needs loss=quantile"),
        ([1, 2, 3, 4], {"loss": "huber", "task": "classification"}, "does not fit task"),
        ([1, 2, 3, 4], {"loss": "hinge"}, "'log_loss', 'squared'"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused(y, settings, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        fit({"x": np.arange(4), "y": np.array(y)}, **settings)
