"""python auto_peers.py PEER KIND TRAIN TEST OUT: train CatBoost or AutoGluon on one core, and save what it predicts.

It imports nothing of shardfit, since AutoGluon needs an environment of its own.
"""

import sys
import time
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

LABEL = "label"


def _catboost(kind: str, train: pd.DataFrame, test: pd.DataFrame) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    texts = [name for name in test if not pd.api.types.is_numeric_dtype(test[name])]
    train, test = (frame.fillna(dict.fromkeys(texts, "")) for frame in (train, test))
    estimator = CatBoostRegressor if kind == "regression" else CatBoostClassifier
    model = estimator(cat_features=texts, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(train.drop(columns=LABEL), train[LABEL])
    return model.predict(test) if kind == "regression" else model.predict_proba(test)


def _autogluon(kind: str, train: pd.DataFrame, test: pd.DataFrame) -> Any:
    from autogluon.tabular import TabularPredictor
    from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config

    defaults = get_hyperparameter_config("default")
    models = {name: defaults[name] for name in ("GBM", "CAT", "XGB", "RF", "XT")} | {"LR": {}}
    if kind == "multiclass" and train[LABEL].nunique() > 10:  # where CatBoost's five folds would take hours
        models["CAT"] = {"ag_args_fit": {"max_time_limit": 300}}
    metric = "rmse" if kind == "regression" else "log_loss"
    with TemporaryDirectory() as folder:
        predictor = TabularPredictor(LABEL, problem_type=kind, eval_metric=metric, path=folder, verbosity=0)
        predictor.fit(
            train,
            hyperparameters=models,
            num_bag_folds=5,
            num_stack_levels=0,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        print(predictor.leaderboard()[["model", "score_val", "fit_time_marginal"]], file=sys.stderr)
        return predictor.predict(test) if kind == "regression" else predictor.predict_proba(test).sort_index(axis=1)


def main(peer: str, kind: str, train_path: str, test_path: str, out: str) -> None:
    __import__({"catboost": "catboost", "autogluon": "autogluon.tabular"}[peer])  # outside the timing
    train, test = pd.read_parquet(train_path), pd.read_parquet(test_path).drop(columns=LABEL)
    started = time.process_time()
    predictions = {"catboost": _catboost, "autogluon": _autogluon}[peer](kind, train, test)
    np.savez(out, predictions=np.asarray(predictions), seconds=time.process_time() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
