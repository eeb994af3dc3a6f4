"""Splits from a gradient-based sample, and leaves from every row."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, mean_squared_error

from shardfit.compute.arrays import offsets_of
from shardfit.compute.threads import thread_pool
from shardfit.learners.registry import load_model
from shardfit.learners.trees import gradient_sampling, settings
from shardfit.learners.trees.fixed_point import count_sizes
from shardfit.learners.trees.losses import LOSSES
from shardfit.learners.trees.model.ensemble import LEAF
from shardfit.learners.trees.settings import BoostingSettings
from shardfit.learners.trees.steps import Scales
from tests.support.data import columns_of, customers_for, fit, predict, read_table, write_libsvm
from tests.unit.learners.trees.test_kernels import random_shard, randoms, with_row_major

SAMPLED = {"sampling_method": "gradient_based", "subsample": 0.2}


def scales_for(grad_hess, rows):
    scales = Scales(gradient=20, hessian=24)
    scales.sample = gradient_sampling.choose_thresholds(count_sizes(grad_hess), len(grad_hess), rows, scales)
    return scales


def random_gradients(random, trees, count):
    return np.stack([random.standard_t(2, (trees, count)), random.random((trees, count)) + 0.01], axis=2)


def slow_uniform(key, row_id):
    mixed = row_id ^ key % 2**32
    mixed = (mixed ^ mixed >> 16) * 0x7FEB352D % 2**32 ^ (key >> 32) % 2**32
    mixed = (mixed ^ mixed >> 15) * 0x846CA68B % 2**32
    mixed = (mixed ^ mixed >> 16) * 0x7FEB352D % 2**32
    return (mixed // 2 + 0.5) / 2**31


@given(randoms, st.sampled_from([1, 2, 70, 4200]), st.integers(1, 2), st.sampled_from([1, 5, 60]), st.booleans())
def test_the_sample_is_the_rows_whose_hash_is_below_their_chance(random, count, trees, width, has_gaps):
    _, _, binned = random_shard(random, count, width)
    grad_hess = random_gradients(random, trees, count)
    ids = np.uint32(1000 + np.arange(count) * (1 + has_gaps))
    scales = scales_for(grad_hess, count / 4)
    sample = gradient_sampling.draw_sample(
        with_row_major(binned), grad_hess, ids if has_gaps else ids[:1], scales, 7, 3
    )

    kept, pairs = [], []
    for tree, (gradient, hessian) in enumerate(zip(scales.sample.gradient, scales.sample.hessian, strict=True)):
        key = gradient_sampling.derive_seed(7, "gradient-based", 3 + tree)
        chances = np.minimum(np.abs(grad_hess[tree, :, 0]) / gradient + grad_hess[tree, :, 1] / hessian, 1)
        kept.append([row for row in range(count) if slow_uniform(key, int(ids[row])) < chances[row]])
        pairs += [grad_hess[tree, row] / chances[row] * [2**20, 2**24] for row in kept[-1]]
    rows = np.int64([row for own in kept for row in own])
    assert sample.partition.spans(np.arange(trees))[:, 1].tolist() == offsets_of([*map(len, kept)])[1:].tolist()
    # The unit is the power of two that leaves the least threshold 12 bits, or 16 for hessians.
    least = np.array([min(scales.sample.gradient) * 2**20, min(scales.sample.hessian) * 2**24])
    units = np.maximum(2 ** (np.floor(np.log2(least)) + 1 - [12, 16]), 1)
    rounded = np.maximum(np.rint(np.reshape(pairs, (-1, 2)) / units), [-np.inf, 1]) * units
    assert sample.gradients.grad_hess.ravel().tolist() == rounded.ravel().tolist()
    assert sample.binned.columns.tolist() == binned.columns[:, rows].tolist()
    entries = [binned.entries[binned.starts[row] : binned.starts[row + 1]].tolist() for row in rows]
    assert sample.binned.starts.tolist() == offsets_of([*map(len, entries)]).tolist()
    assert sample.binned.entries.tolist() == [entry for own in entries for entry in own]


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_a_sample_has_about_its_share_and_estimates_the_sums_without_bias(share):
    random, count = np.random.default_rng(0), 20_000
    binned, grad_hess = with_row_major(random_shard(random, count, 1)[2]), random_gradients(random, 1, count)
    scales = scales_for(grad_hess, share * count)
    samples = [
        gradient_sampling.draw_sample(binned, grad_hess, np.uint32([0]), scales, 0, tree).gradients.grad_hess
        for tree in range(200)
    ]
    assert np.mean([sample.size / 2 for sample in samples]) == pytest.approx(share * count, rel=0.15)
    sums = np.array([sample.reshape(-1, 2).sum(axis=0) / [2**20, 2**24] for sample in samples])
    assert (np.abs(sums.mean(axis=0) - grad_hess[0].sum(axis=0)) < 3.5 * sums.std(axis=0) / np.sqrt(200)).all()


def leaves_of(model, rows):
    """Return each distinct prediction of a model of one tree, with the rows that get it."""
    predictions = predict(model, rows)
    return [(value, predictions == value) for value in np.unique(predictions)]


@pytest.mark.parametrize("growth", [{"max_depth": 4}, {"max_leaves": 11}, {"max_leaves": 400, "subsample": 0.6}])
def test_a_leaf_takes_newtons_step_on_all_its_rows(growth):
    rows = customers_for("spend", 6000)
    weights, y = np.random.default_rng(1).lognormal(size=6000), rows["y"]
    options = SAMPLED | growth | {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 3, "min_child_weight": 4}
    model, _ = fit(rows | {"w": weights}, weight="w", **options)
    mean = np.average(y, weights=weights)
    leaves = leaves_of(model, rows)
    assert len(leaves) > 0.65 * growth.get("max_leaves", 16)  # of 400, more than a byte can number
    for value, own in leaves:
        assert value == pytest.approx(mean + (weights * (y - mean))[own].sum() / (weights[own].sum() + 3))
    covers = model.parameters.cover[model.parameters.feature == LEAF]
    assert np.sort(covers) == pytest.approx(np.sort([weights[own].sum() for _, own in leaves]))


def test_a_quantile_leaf_is_that_of_all_its_rows():
    rows = customers_for("spend", 4000)
    model, _ = fit(rows, loss="quantile", quantile_alpha=0.8, n_estimators=1, learning_rate=1, max_depth=3, **SAMPLED)
    leaves = leaves_of(model, rows)
    assert len(leaves) > 4
    for value, own in leaves:
        assert value == pytest.approx(np.quantile(rows["y"][own], 0.8, method="inverted_cdf"), abs=0.02)


def test_min_child_weight_and_gamma_hold_for_all_rows_and_not_only_in_the_sample():
    options = SAMPLED | {"subsample": 0.03, "n_estimators": 30, "min_child_weight": 40, "gamma": 5}
    trees = fit(customers_for("spend", 5000), **options)[0].parameters
    splits = np.flatnonzero(trees.feature != LEAF)
    lefts = trees.lefts()[splits]
    lowest = splits[(trees.feature[lefts] == LEAF) & (trees.feature[lefts + 1] == LEAF)]
    assert len(lowest) > 30
    assert trees.cover.min() >= 40
    assert trees.gain[lowest].min() > 5
    assert trees.cover[splits] == pytest.approx(trees.cover[lefts] + trees.cover[lefts + 1])


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_monotone_constraints_hold_for_the_refitted_leaves(loss):
    rows = customers_for("visits", 3000)
    options = SAMPLED | {"subsample": 0.05, "monotone_constraints": {"age": 1, "noise": -1}, "max_delta_step": 0.3}
    model, _ = fit(rows, loss=loss, n_estimators=30, learning_rate=0.5, **options)
    assert np.abs(model.parameters.value).max() <= 0.15
    few = customers_for("visits", 100, seed=1)
    for name, values in (("age", np.arange(15, 95, 2)), ("noise", np.linspace(3, -3, 40))):
        curves = np.array([predict(model, few | {name: np.full(100, value, float)}) for value in values])
        assert (np.diff(curves, axis=0) >= 0).all()
        assert name == "noise" or (curves[-1] > curves[0]).any()


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "lambdarank"])
def test_every_loss_learns_about_as_well_as_from_every_row(name):
    label = {"logistic": "churn", "softmax": "tier"}.get(name, "visits")
    rows, held_out = customers_for(label, 20_000), customers_for(label, 5000, seed=1)
    if name == "gamma":
        rows["y"], held_out["y"] = rows["y"] + 1, held_out["y"] + 1
    loss = log_loss if LOSSES[name].task == "classification" else mean_squared_error
    every_row, sampled = (
        loss(held_out["y"], predict(fit(rows, loss=name, n_estimators=25, max_depth=4, **options)[0], held_out))
        for options in ({}, SAMPLED)
    )
    assert sampled != every_row
    assert sampled == pytest.approx(every_row, rel=0.02)


def test_many_categories_and_sparse_rows_learn_about_as_well_as_from_every_row(tmp_path):
    random = np.random.default_rng(0)
    shops = random.integers(0, 400, 30_000)
    table = {"shop": [f"shop {shop}" for shop in shops], "y": np.sin(shops) + random.normal(size=30_000)}
    x = random.integers(1, 4, (8000, 40)) * (random.random((8000, 40)) < 0.1)
    sparse = read_table(write_libsvm(tmp_path / "rows.libsvm", x[:, :6].sum(axis=1) + random.normal(size=8000), x))
    for rows, label in ((table, "y"), (sparse, None)):
        every_row, sampled = (
            fit(rows, label, n_estimators=40, validation_fraction=0.2, **options)[1].metrics.validation["rmse"]
            for options in ({}, SAMPLED)
        )
        assert sampled != every_row
        assert sampled == pytest.approx(every_row, rel=0.02)


def test_an_outlier_and_rows_with_no_gradient_do_no_harm():
    x = np.random.default_rng(0).random((5000, 2))
    y = np.where(x[:, 0] > 0.5, 1.0, 0.0)
    y[0], x[0] = 1e12, (0.5, 2)
    model, _ = fit(columns_of(x, y), n_estimators=80, learning_rate=0.5, reg_lambda=0, **SAMPLED)
    assert np.median(np.abs(predict(model, columns_of(x)) - y)) < 0.01
    constant, _ = fit(columns_of(x, np.full(5000, 3.0)), task="regression", n_estimators=3, **SAMPLED)
    assert set(predict(constant, columns_of(x))) == {3.0}


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("churn", {"validation_fraction": 0.2}),
        ("tier", {"max_leaves": 9, "colsample_bytree": 0.6}),
        ("spend", {"loss": "huber", "max_depth": 3}),
    ],
)
def test_neither_shards_nor_threads_nor_a_pause_change_a_byte(label, options):
    rows = customers_for(label, 1500)
    start = load_model(fit(rows, n_estimators=50, shard_rows=700, **SAMPLED, **options)[0].to_bytes())
    with thread_pool(3):
        continued, _ = fit(rows, start=start, n_estimators=50, shard_rows=400)
    assert continued.to_bytes() == fit(rows, n_estimators=100, **SAMPLED, **options)[0].to_bytes()


@pytest.mark.parametrize(
    ("options", "rows", "share"),
    [
        ({}, 8_000_000, 1),
        ({}, 40_960_000, 0.05),
        ({"max_depth": 2}, 40_960_000, 0.05),
        ({"max_depth": 8}, 40_960_000, 0.2),
        ({"max_leaves": 1000}, 40_960_000, 1),
        ({"subsample": 1}, 10**9, 1),
        ({"subsample": 0.5}, 10**9, 1),
        ({"sampling_method": "uniform"}, 10**9, 1),
        ({"sampling_method": "gradient_based"}, 10**6, 0.1),
        ({"sampling_method": "gradient_based"}, 10_000, 0.5),
        ({"sampling_method": "gradient_based"}, 100, 1),
        ({"sampling_method": "gradient_based", "subsample": 0.3}, 100, 0.3),
    ],
)
def test_the_share_follows_from_the_settings_and_the_rows(options, rows, share):
    assert BoostingSettings(**options).gradient_based_share(rows) == share


def test_the_job_says_when_it_samples_by_itself(monkeypatch):
    monkeypatch.setattr(settings, "_AUTO_ROWS_A_LEAF", 5)
    rows = customers_for("churn", 3200)
    model, report = fit(rows, n_estimators=3)
    assert report.notes == [
        "Each tree's splits come from a gradient-based sample of about 10% of the 3,200 rows, and its leaves from all "
        "of them. To split on every row, set subsample=1."
    ]
    asked, _ = fit(rows, n_estimators=3, **SAMPLED | {"subsample": 0.1})
    every_row, report = fit(rows, n_estimators=3, subsample=1)
    assert predict(model, rows).tolist() == predict(asked, rows).tolist() != predict(every_row, rows).tolist()
    assert report.notes == []


def test_subsample_alone_is_uniform():
    rows = customers_for("churn", 1000)
    alone, uniform, by_gradient = (
        predict(fit(rows, n_estimators=3, subsample=0.5, **options)[0], rows).tolist()
        for options in ({}, {"sampling_method": "uniform"}, {"sampling_method": "gradient_based"})
    )
    assert alone == uniform != by_gradient


@pytest.mark.parametrize(("options", "cause"), [({}, "there are only 300"), ({"subsample": 1}, "subsample is 1")])
def test_the_job_says_when_it_is_asked_to_sample_and_does_not(options, cause):
    _, report = fit(customers_for("churn", 300), n_estimators=1, sampling_method="gradient_based", **options)
    assert report.notes == [f"sampling_method=gradient_based uses every row, since {cause}."]


def test_trees_whose_best_splits_lie_at_min_child_weight_are_seldom_undone():
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 3))
    rows = columns_of(x, x[:, 0] + x[:, 1] + random.normal(size=20_000))
    trees = fit(rows, min_child_weight=200, **SAMPLED)[0].parameters
    assert np.count_nonzero(np.diff(trees.tree_offsets) == 1) <= 3


def test_the_warning_names_gamma_when_it_undoes_every_split_of_the_sample():
    x = np.random.default_rng(0).normal(size=(20_000, 4))
    options = SAMPLED | {"subsample": 0.02, "gamma": 30, "max_depth": 1, "n_estimators": 3}
    _, report = fit(columns_of(x[:, 1:], x[:, 0]), **options)
    assert "every split was ruled out by gamma=30" in report.warnings[0]


def test_a_model_of_every_row_goes_on_with_a_sampling_method_that_is_asked_for():
    rows = customers_for("churn", 6000)
    start, _ = fit(rows, n_estimators=1, subsample=1)
    assert fit(rows, start=start, n_estimators=1)[0].params["subsample"] == 1
    model, report = fit(rows, start=start, n_estimators=1, sampling_method="gradient_based")
    assert (model.params["subsample"], report.notes) == (None, [])
