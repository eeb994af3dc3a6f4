"""Imported models against their makers' own predictions."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import shardfit
from shardfit.errors import InvalidInputError
from shardfit.sklearn import BoostingRegressor
from tests.support.commands import succeed
from tests.support.data import write_libsvm

CITIES = [f"city {number}" for number in range(9)] + ["NA"]
SMALL = {"n_estimators": 12, "max_depth": 4, "n_jobs": 1}


def make_rows(count, seed):
    """Return a frame with gaps, zeros and categories, and a score that depends on each."""
    random = np.random.default_rng(seed)
    city = random.integers(-1, len(CITIES), count)
    frame = pd.DataFrame(
        {
            "amount": np.where(random.random(count) < 0.15, np.nan, random.normal(size=count)),
            "steps": random.integers(-3, 4, count).astype(float),
            "city": pd.Categorical.from_codes(city, CITIES),
            "size": pd.Categorical(random.choice([10, 20, 35], count), [10, 20, 35]),
        }
    )
    score = frame["amount"].fillna(2) + (frame["steps"] == 0) + np.sin(3 * city) + (frame["size"] == 20)
    return frame, score.to_numpy() + random.normal(size=count) / 3


FRAME, SCORE = make_rows(2000, 0)
LABELS = {"number": SCORE, "count": np.exp(SCORE / 3), "two": (SCORE > 1) * 1, "three": np.digitize(SCORE, [0, 2])}


def hard_rows(thresholds):
    """Return new rows, some on and beside each threshold, and some with gaps where training had none."""
    frame, _ = make_rows(3000, 1)
    random = np.random.default_rng(2)
    for name in ("amount", "steps"):
        own = np.array([value for column, value in thresholds if column == name and abs(value) < 1e30])
        near = [np.nextafter(own.astype(kind), kind(way)) for kind in (np.float32, np.float64) for way in (-9, 9)]
        frame.loc[:1999, name] = random.choice(np.concatenate([own, *near, [0.0, np.nan] * 5]), 2000)
    frame.loc[::17, "size"] = np.nan
    return frame


def check_agreement(path, maker, rows):
    model = shardfit.load(path)
    if hasattr(maker, "predict_proba"):
        np.testing.assert_allclose(model.predict_proba(rows), maker.predict_proba(rows), rtol=0, atol=1e-6)
    else:
        np.testing.assert_allclose(model.predict(rows), maker.predict(rows), rtol=1e-6, atol=1e-6)
    return model


def xgboost_thresholds(maker):
    trees = json.loads(maker.get_booster().save_raw("json"))["learner"]["gradient_booster"]
    return [
        (FRAME.columns[column], value)
        for tree in trees.get("gbtree", trees)["model"]["trees"]
        for column, value in zip(tree["split_indices"], tree["split_conditions"], strict=True)
    ]


@pytest.mark.parametrize("ending", ["json", "ubj"])
@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("number", {}),
        ("number", {"objective": "reg:absoluteerror", "max_cat_to_onehot": 20}),
        ("number", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        ("number", {"booster": "dart", "rate_drop": 0.3}),
        ("number", {"num_parallel_tree": 2, "subsample": 0.7, "tree_method": "approx", "gamma": 5}),
        ("count", {"objective": "count:poisson"}),
        ("count", {"objective": "reg:tweedie"}),
        ("two", {}),
        ("three", {}),
        ("three", {"num_parallel_tree": 2, "colsample_bynode": 0.7}),
    ],
)
def test_xgboosts_models_predict_as_xgboost_does(tmp_path, ending, label, params):
    kind = xgboost.XGBClassifier if label in ("two", "three") else xgboost.XGBRegressor
    maker = kind(enable_categorical=True, **SMALL, **params).fit(FRAME, LABELS[label])
    maker.save_model(path := tmp_path / f"model.{ending}")
    check_agreement(path, maker, hard_rows(xgboost_thresholds(maker)))


@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("number", {}),
        ("number", {"zero_as_missing": True}),
        ("number", {"use_missing": False, "max_cat_to_onehot": 20}),
        ("number", {"objective": "quantile", "alpha": 0.2}),
        ("number", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        ("number", {"boosting_type": "dart"}),
        ("count", {"objective": "gamma"}),
        ("two", {}),
        ("two", {"sigmoid": 0.6}),
        ("three", {}),
    ],
)
def test_lightgbms_models_predict_as_lightgbm_does(tmp_path, label, params):
    kind = lightgbm.LGBMClassifier if label in ("two", "three") else lightgbm.LGBMRegressor
    maker = kind(verbose=-1, min_data_per_group=10, **SMALL, **params).fit(FRAME, LABELS[label])
    maker.booster_.save_model(path := tmp_path / "model.txt")
    splits = maker.booster_.trees_to_dataframe().query("decision_type == '<='")
    rows = hard_rows([*zip(splits["split_feature"], splits["threshold"], strict=True)])
    model = check_agreement(path, maker, rows)
    rows.to_csv(csv := tmp_path / "rows.csv", index_label="id")
    np.testing.assert_array_equal(model.decision_function(csv), model.decision_function(rows))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_shap_values_and_sparse_matrices_are_the_makers(tmp_path, library):
    matrix = FRAME[["amount", "steps"]].to_numpy()
    if library == "xgboost":
        maker = xgboost.XGBRegressor(**SMALL).fit(matrix, SCORE)
        maker.save_model(path := tmp_path / "model.json")
        expected = maker.get_booster().predict(xgboost.DMatrix(matrix), pred_contribs=True)
    else:
        maker = lightgbm.LGBMRegressor(verbose=-1, **SMALL).fit(matrix, SCORE)
        maker.booster_.save_model(path := tmp_path / "model.txt")
        expected = maker.predict(matrix, pred_contrib=True)
    model = check_agreement(path, maker, scipy.sparse.csr_matrix(np.nan_to_num(matrix)))
    sparse = scipy.sparse.csr_matrix(np.nan_to_num(matrix))
    further = BoostingRegressor(n_estimators=1, learning_rate=1e-9).fit(sparse, SCORE, init_model=path)
    write_libsvm(text := tmp_path / "rows.svm", SCORE, np.nan_to_num(matrix), first_index=0)
    for predictions in (further.predict(sparse), further.model_.predict(sparse), model.predict(text)):
        np.testing.assert_allclose(predictions, maker.predict(sparse), atol=2e-6)
    by_feature, bias = model.explain(matrix)
    np.testing.assert_allclose(np.column_stack([*map(by_feature.get, model.features), bias]), expected, atol=1e-5)


def test_early_stopping_keeps_the_trees_that_xgboost_predicts_with(tmp_path):
    rows, score = make_rows(200, 3)
    maker = xgboost.XGBRegressor(enable_categorical=True, learning_rate=0.9, early_stopping_rounds=3, n_jobs=1)
    maker.fit(FRAME, SCORE, eval_set=[(rows, score)], verbose=False).save_model(path := tmp_path / "model.json")
    with pytest.warns(shardfit.ShardfitWarning, match="up to the best one"):
        check_agreement(path, maker, rows)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_training_goes_on_from_an_imported_model(tmp_path, library):
    if library == "xgboost":
        xgboost.XGBRegressor(enable_categorical=True, **SMALL).fit(FRAME, SCORE).save_model(path := tmp_path / "m.json")
    else:
        lightgbm.LGBMRegressor(verbose=-1, **SMALL).fit(FRAME, SCORE).booster_.save_model(path := tmp_path / "m.txt")
    start = shardfit.load(path)
    further = BoostingRegressor(n_estimators=20).fit(FRAME, SCORE, init_model=path)
    np.testing.assert_allclose(further.predict(FRAME, iteration_range=(0, 12)), start.predict(FRAME), atol=1e-9)
    assert further.metrics_.train["rmse"] == pytest.approx(further.model_.evaluate(FRAME, SCORE)["rmse"], rel=1e-5)
    assert further.metrics_.train["rmse"] < 0.95 * start.evaluate(FRAME, SCORE)["rmse"]


def test_names_with_spaces_and_booleans_are_read_for_an_imported_model(tmp_path):
    frame = pd.DataFrame({"the amount": FRAME["amount"], "is zero": FRAME["steps"] == 0})
    maker = lightgbm.LGBMRegressor(verbose=-1, **SMALL).fit(frame, SCORE)
    maker.booster_.save_model(path := tmp_path / "model.txt")
    check_agreement(path, maker, frame)
    frame.set_axis(["the_amount", "is_zero"], axis=1).assign(label=SCORE).to_csv(
        csv := tmp_path / "rows.csv", index=False
    )
    succeed("train", csv, "--init-model", path, "--param", "learning_rate=1e-9", "--out", out := tmp_path / "out.json")
    check_agreement(out, maker, frame)


def test_training_does_not_go_on_where_that_is_unsound(tmp_path):
    maker = lightgbm.LGBMRegressor(verbose=-1, objective="fair", **SMALL).fit(FRAME, SCORE)
    maker.booster_.save_model(path := tmp_path / "model.txt")
    with pytest.raises(InvalidInputError, match="shardfit lacks LightGBM's objective fair"):
        BoostingRegressor().fit(FRAME, SCORE, init_model=path)


def test_anything_else_is_refused_by_name(tmp_path):
    matrix = FRAME[["steps"]].to_numpy()
    trees = xgboost.XGBRegressor(**SMALL).fit(matrix, SCORE).get_booster()
    leaves = lightgbm.LGBMRegressor(verbose=-1, **SMALL).fit(matrix, SCORE).booster_
    linear = xgboost.XGBRegressor(booster="gblinear", n_estimators=2).fit(matrix, SCORE).get_booster()
    cox = xgboost.XGBRegressor(objective="survival:cox", **SMALL).fit(matrix, SCORE).get_booster()
    two_targets = xgboost.XGBRegressor(**SMALL).fit(matrix, np.c_[SCORE, SCORE]).get_booster()
    linear_trees = lightgbm.LGBMRegressor(verbose=-1, linear_tree=True, **SMALL).fit(matrix, SCORE).booster_
    refused = {
        "a pickle": pickle.dumps(trees),
        "a CatBoost model": b"CBM1\0\0\0",
        "a dump of XGBoost's trees": f"[{','.join(trees.get_dump(dump_format='json'))}]".encode(),
        "LightGBM's dump_model": json.dumps(leaves.dump_model()).encode(),
        "booster 'gblinear'": linear.save_raw("json"),
        "objective 'survival:cox'": cox.save_raw("ubj"),
        "several targets": two_targets.save_raw("json"),
        "linear trees": linear_trees.model_to_string().encode(),
        "XGBoost model is damaged: it was cut short": trees.save_raw("ubj")[:-100],
        "LightGBM model is damaged: it was cut short": leaves.model_to_string().encode()[:2000],
    }
    for name, content in refused.items():
        (path := tmp_path / "model").write_bytes(content)
        with pytest.raises(InvalidInputError, match=name):
            shardfit.load(path)
