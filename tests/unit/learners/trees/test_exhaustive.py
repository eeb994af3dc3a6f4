"""Trees beside a search of every threshold, every side for missing values and every set of categories."""

import itertools

import numpy as np
import pytest
from scipy import special

from tests.support.data import fit, predict

ROWS = 300


def small_table(seed):
    random = np.random.default_rng(seed)
    a, b = random.integers(0, 6, (2, ROWS)).astype(float)
    kind = random.integers(0, 6, ROWS)
    signal = np.sin(a) + (b > 2) * np.cos(3 * kind) + random.normal(size=ROWS)
    a[random.random(ROWS) < 0.15] = np.nan
    features = {"a": a, "b": b, "kind": ["uvwxyz"[code] if code else None for code in kind]}
    return features, signal, random.uniform(0.5, 2, ROWS)


def every_split(features):
    for values in features.values():
        if isinstance(values, list):
            levels = list(dict.fromkeys(values))
            for size in range(1, len(levels)):
                for chosen in itertools.combinations(levels[1:], size):
                    yield np.array([value in chosen for value in values])
        else:
            for threshold, gaps in itertools.product(np.unique(values), (False, True)):
                yield np.where(np.isnan(values), gaps, values <= threshold)


def best_split(splits, rows, score, least_gain=1e-9):
    """Its gain, and its left rows. `score` is minus infinity for rows that cannot be a leaf."""
    parts = [left & rows for left in splits if (left & rows).any() and (~left & rows).any()]
    gains = [score(left) + score(rows & ~left) - score(rows) for left in parts]
    return (max(gains), parts[np.argmax(gains)]) if max(gains, default=0) > least_gain else (0, None)


def slow_leaves(features, score, depth=99, leaves=999, least_gain=1e-9):
    """Grown one leaf at a time, the best first."""
    splits = list(every_split(features))

    def leaf(rows, level):
        return *(best_split(splits, rows, score, least_gain) if level < depth else (0, None)), rows, level

    found = [leaf(np.ones(ROWS, bool), 0)]
    while len(found) < leaves and max(one[0] for one in found):
        _, left, rows, level = found.pop(np.argmax([one[0] for one in found]))
        found += [leaf(left, level + 1), leaf(rows & ~left, level + 1)]
    return [rows for _, _, rows, _ in found]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("classifies", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{"max_depth": 3}, {"max_leaves": 11}, {"max_depth": 4, "reg_alpha": 1.0, "reg_lambda": 3.0, "gamma": 1.5}],
)
def test_boosted_trees(seed, classifies, settings):
    features, signal, weights = small_table(seed)
    y, settings = (signal > 0) * 1.0 if classifies else signal, {"reg_lambda": 0.0, "reg_alpha": 0.0} | settings
    mean = np.average(y, weights=weights)
    margins = np.full(ROWS, special.logit(mean) if classifies else mean)
    respond = special.expit if classifies else np.copy

    def step(rows):
        pull = -gradients[rows].sum()
        return (
            np.sign(pull) * max(abs(pull) - settings["reg_alpha"], 0) / (hessians[rows].sum() + settings["reg_lambda"])
        )

    def score(rows):
        return step(rows) ** 2 * (hessians[rows].sum() + settings["reg_lambda"])

    for _ in range(3):
        fitted = respond(margins)
        gradients, hessians = weights * (fitted - y), weights * (fitted * (1 - fitted) if classifies else 1)
        limits = settings.get("max_depth", 99), settings.get("max_leaves", 999), settings.get("gamma", 1e-9)
        for rows in slow_leaves(features, score, *limits):
            margins[rows] += 0.3 * step(rows)
    settings |= {"n_estimators": 3, "learning_rate": 0.3, "min_child_weight": 0}
    model, _ = fit(features | {"y": y, "w": weights}, weight="w", shard_rows=70, **settings)
    np.testing.assert_allclose(predict(model, features), respond(margins), atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("criterion", "classes"), [("variance", 0), ("gini", 2), ("entropy", 2), ("gini", 4), ("entropy", 4)]
)
def test_a_forests_tree(seed, criterion, classes):
    features, signal, weights = small_table(seed)
    y = np.digitize(signal, np.linspace(-2, 2, classes + 1)[1:-1]) if classes else signal
    targets = np.eye(classes)[y] if classes else y[:, None]
    if classes > 2:  # no order of categories is sure to hold their best set
        del features["kind"]

    def mean(rows):
        return np.average(targets[rows], axis=0, weights=weights[rows])

    def score(rows):
        return weights[rows].sum() * (-special.entr(mean(rows)) if criterion == "entropy" else mean(rows) ** 2).sum()

    expected = np.zeros(targets.shape)
    for rows in slow_leaves(features, score, depth=4):
        expected[rows] = mean(rows)
    settings = {"criterion": criterion, "n_estimators": 1, "max_depth": 4, "bootstrap": False, "max_features": "all"}
    model, _ = fit(features | {"y": y, "w": weights}, learner="forest", weight="w", shard_rows=70, **settings)
    np.testing.assert_allclose(predict(model, features), expected if classes > 2 else expected[:, -1], atol=1e-9)
