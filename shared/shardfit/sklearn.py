"""scikit-learn estimators. They train in this process, or with `url=` on a cluster, and give the same model.

Their parameters are the learners' settings, with `random_state` for `seed`. None takes the learner's default.
"""

from collections.abc import Callable as _Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted as _check_is_fitted

from shardfit.client.estimator import Classifier as _Classifier
from shardfit.client.estimator import Estimator as _Estimator
from shardfit.client.estimator import Regressor as _Regressor
from shardfit.client.frames import with_column as _with_column
from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError as _InvalidInputError
from shardfit.learners.trees.model.features import TIME_PARTS as _TIME_PARTS
from shardfit.messages.sparse import name_of_index as _name_of_index

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "BoostingClassifier",
    "BoostingRanker",
    "BoostingRegressor",
    "ForestClassifier",
    "ForestRegressor",
    "LinearClassifier",
    "LinearRegressor",
    "SVMClassifier",
    "SVMRegressor",
]


@dataclass(kw_only=True, eq=False, repr=False)
class _Importances(_Estimator):
    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain, as float64[columns]. A time's includes that of its parts."""
        gains = self.model_.importances
        names = self._columns or map(_name_of_index, range(self.n_features_in_))
        return np.array(
            [sum(gains.get(one, 0) for one in (name, *(f"{part}({name})" for part in _TIME_PARTS))) for name in names]
        )


@dataclass(kw_only=True, eq=False, repr=False)
class _Trees(_Importances):
    n_estimators: int = 100
    max_bin: int = 256
    extra_trees: bool = False
    callbacks: Any = None

    def apply(self, X: Any) -> Array:
        """Return int32[rows, trees]: the leaf that each row reaches in each tree."""
        _check_is_fitted(self)
        task = self.model_._model.task
        rows = self._rows_to_score(X, task.offset and 0.0, task.exposure and 1.0)  # on which no leaf depends
        return self.model_.apply(rows)

    def _list_callbacks(self) -> list[_Callable[..., object]]:
        return list(self.callbacks or ())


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
    min_samples_leaf: int | None = None
    max_delta_step: float | None = None
    subsample: float | None = None
    sampling_method: str = "auto"
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    monotone_constraints: dict[str, int] | None = None
    interaction_constraints: list[list[str]] | None = None
    early_stopping_rounds: int | None = None
    eval_metric: str | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingClassifier(_Classifier, _Boosting):
    """Gradient-boosted trees, with XGBoost's names for their settings."""

    scale_pos_weight: float = 1.0
    loss: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingRegressor(_Regressor, _Boosting):
    """Gradient-boosted trees, with XGBoost's names for their settings."""

    loss: Any = None
    link: str = "identity"
    huber_slope: float = 1.0
    quantile_alpha: float | list[float] = 0.5
    tweedie_variance_power: float = 1.5
    calibrate: bool | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingRanker(_Boosting):
    """LambdaMART. `fit` needs `group`, with the query of each row, and the rows of a query side by side."""

    _task: ClassVar[str] = "regression"

    min_child_weight: float | None = None  # type: ignore[assignment]
    reg_lambda: float | None = None  # type: ignore[assignment]
    extra_trees: bool | None = None  # type: ignore[assignment]
    eval_at: int = 10

    def predict(self, X: Any, *, offset: Any = None, iteration_range: Any = None) -> Array:
        """Return a score for each row. Within a query, a higher one ranks first."""
        rows = self._rows_to_score(X, offset, None)
        return self._limit(iteration_range).predict(rows)

    def score(self, X: Any, y: Any, group: Any = None) -> float:
        """Return NDCG at `eval_at`. `group` has the query of each row, unless `X` has that column."""
        rows = self._rows_to_score(X, None, None)
        ranking = self.model_._model.task.ranking
        assert ranking is not None
        rows, _ = _with_column(rows, group, "group", ranking.group.name)
        return float(self.model_.evaluate(rows, y)["ndcg"])

    def _number_folds(self, y: Array, groups: Array | None) -> Array:
        raise _InvalidInputError("a ranker's folds are made of its queries: give cv as a number")

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"loss": "lambdarank"}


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
    standardize: bool | None = None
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

    @property
    def coef_(self) -> Array:
        """Each column's coefficient in its own units: float64[columns], or for classes float64[margins, columns]."""
        predictor = self._linear_predictor()
        names = self._columns or [*map(_name_of_index, range(self.n_features_in_))]
        positions = {name: position for position, name in enumerate(names)}
        coefficients = np.zeros((self.model_._model.task.margins, len(names)))
        coefficients[:, [positions[name] for name in predictor.explained]] = predictor.slopes
        if calibration := self.model_._model.calibration:
            coefficients *= calibration.slope
        return coefficients if self.model_.classes else coefficients[0]

    @property
    def intercept_(self) -> Array | float:
        intercepts = self._linear_predictor().intercepts
        if calibration := self.model_._model.calibration:
            intercepts = calibration.slope * intercepts + np.array(calibration.shifts)
        return intercepts if self.model_.classes else float(intercepts[0])

    def _linear_predictor(self) -> Any:
        from shardfit.learners.linear.model.predictor import LinearPredictor  # loads numba

        _check_is_fitted(self)
        model = self.model_._model
        if self.interactions or any(one.kind in ("categorical", "text") for one in model.inputs()):
            raise AttributeError(
                "with categories, text or interactions a column has several weights: see model_.weights"
            )
        return LinearPredictor(model.parameters, model.task)  # type: ignore[arg-type]


@dataclass(kw_only=True, eq=False, repr=False)
class LinearClassifier(_Classifier, _Linear):
    """Logistic regression, or another loss, by L-BFGS or by Vowpal Wabbit's online updates."""

    def _has_probabilities(self) -> bool:
        return self.loss in (None, "logistic", "log_loss")


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressor(_Regressor, _Linear):
    """Least squares, a quantile or a generalised linear model, by L-BFGS or by Vowpal Wabbit's online updates."""

    quantile_alpha: float = 0.5
    tweedie_variance_power: float = 1.5


@dataclass(kw_only=True, eq=False, repr=False)
class _Svm(_Estimator):
    _learner: ClassVar[str] = "svm"

    kernel: str = "rbf"
    C: float | None = None
    gamma: float | str = "scale"
    gamma_factor: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    normalize: bool = False
    rank: int | None = None
    factor_bytes: int = 4 << 30
    factor_tol: float = 0.0
    tol: float = 1e-6
    max_iter: int = 200
    standardize: bool = True
    shard_rows: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class SVMClassifier(_Classifier, _Svm):
    """A kernel SVM, on a low-rank factor of the kernel matrix."""

    loss: str = "hinge"
    C: float | None = 1.0
    probability: bool = False

    def _has_probabilities(self) -> bool:
        return self.probability

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"C": self.C}


@dataclass(kw_only=True, eq=False, repr=False)
class SVMRegressor(_Regressor, _Svm):
    """A least-squares SVM, or kernel ridge regression, on a low-rank factor of the kernel matrix."""

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"loss": "squared"}


@dataclass(kw_only=True, eq=False, repr=False)
class _Auto(_Importances):
    _learner: ClassVar[str] = "auto"

    effort: str = "standard"
    time_limit: float | None = None
    keep: str = "blend"
    eval_metric: str | None = None
    monotone_constraints: dict[str, int] | None = None

    @property
    def leaderboard_(self) -> dict[str, Any] | None:
        """The `metric`, an `estimate` of it on new rows, and the `trials`, best first."""
        return self.model_.leaderboard


@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(_Classifier, _Auto):
    """The best blend of boosted trees, forests, linear models and SVMs, with nothing to tune."""


@dataclass(kw_only=True, eq=False, repr=False)
class AutoRegressor(_Regressor, _Auto):
    """The best blend of boosted trees, forests, linear models and SVMs, with nothing to tune."""

    loss: str | None = None
