"""scikit-learn estimators. They train in this process, or with `url=` on a cluster, and give the same model.

Their parameters are the learners' settings, with `random_state` for `seed`. None takes the learner's default.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shardfit.client.estimator import Classifier as _Classifier
from shardfit.client.estimator import Estimator as _Estimator
from shardfit.client.estimator import Regressor as _Regressor
from shardfit.compute.arrays import Array
from shardfit.messages.sparse import name_of_index as _name_of_index

__all__ = [
    "BoostingClassifier",
    "BoostingRegressor",
    "ForestClassifier",
    "ForestRegressor",
    "LinearClassifier",
    "LinearRegressor",
    "SVMClassifier",
]


@dataclass(kw_only=True, eq=False, repr=False)
class _Trees(_Estimator):
    n_estimators: int = 100
    max_bin: int = 256

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain, as float64[columns]. A time's includes that of its hour and weekday."""
        gains = self.model_.importances
        names = self._columns or map(_name_of_index, range(self.n_features_in_))
        return np.array(
            [sum(gains.get(one, 0) for one in (name, f"hour({name})", f"weekday({name})")) for name in names]
        )


@dataclass(kw_only=True, eq=False, repr=False)
class _Boosting(_Trees):
    _learner: ClassVar[str] = "gbt"

    learning_rate: float = 0.1
    max_depth: int | None = None
    max_leaves: int = 0
    grow_policy: str = "lossguide"
    reg_alpha: float = 0.0
    reg_lambda: float = 1.0
    gamma: float = 0.0
    min_child_weight: float = 1.0
    max_delta_step: float | None = None
    subsample: float | None = None
    sampling_method: str = "auto"
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    monotone_constraints: dict[str, int] | None = None
    early_stopping_rounds: int | None = None
    eval_metric: str | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingClassifier(_Classifier, _Boosting):
    """Gradient-boosted trees, with XGBoost's names for their settings."""

    scale_pos_weight: float = 1.0


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingRegressor(_Regressor, _Boosting):
    """Gradient-boosted trees, with XGBoost's names for their settings."""

    loss: str = "squared"
    huber_slope: float = 1.0
    quantile_alpha: float = 0.5
    tweedie_variance_power: float = 1.5


@dataclass(kw_only=True, eq=False, repr=False)
class _Forest(_Trees):
    _learner: ClassVar[str] = "forest"

    max_depth: int | None = 16
    max_features: str | float | None = "auto"
    min_samples_leaf: int = 1
    bootstrap: bool = True
    max_samples: float = 1.0


@dataclass(kw_only=True, eq=False, repr=False)
class ForestClassifier(_Classifier, _Forest):
    """A random forest."""

    criterion: str = "gini"


@dataclass(kw_only=True, eq=False, repr=False)
class ForestRegressor(_Regressor, _Forest):
    """A random forest."""


@dataclass(kw_only=True, eq=False, repr=False)
class _Linear(_Estimator):
    _learner: ClassVar[str] = "linear"

    solver: str | None = None
    loss: str | None = None
    C: float | None = None
    l1_ratio: float | None = None
    l1: float | None = None
    l2: float | None = None
    fit_intercept: bool = True
    max_iter: int | None = None
    tol: float | None = None
    learning_rate: float | None = None
    beta: float | None = None
    passes: int | None = None
    replicas: int | None = None
    bits: int | None = None
    interactions: Any = None
    shard_rows: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class LinearClassifier(_Classifier, _Linear):
    """Logistic regression, or another loss, by L-BFGS or by Vowpal Wabbit's online updates."""

    def _has_probabilities(self) -> bool:
        return self.loss in (None, "logistic", "log_loss")


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressor(_Regressor, _Linear):
    """Least squares or a quantile, by L-BFGS or by Vowpal Wabbit's online updates."""

    quantile_alpha: float = 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class SVMClassifier(_Classifier):
    """A kernel SVM, on a low-rank factor of the kernel matrix."""

    _learner: ClassVar[str] = "svm"

    kernel: str = "rbf"
    C: float = 1.0
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    normalize: bool = False
    rank: int | None = None
    factor_bytes: int = 4 << 30
    factor_tol: float = 0.0
    tol: float = 1e-6
    max_iter: int = 200
    probability: bool = False
    standardize: bool = True
    shard_rows: int | None = None

    def _has_probabilities(self) -> bool:
        return self.probability
