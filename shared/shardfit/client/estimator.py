"""What the scikit-learn estimators share: checking input as scikit-learn does, and training here or on a cluster."""

import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import check_cv
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from shardfit.client.client import as_plain, spell_key
from shardfit.client.fitting import Fitted, Fitting
from shardfit.client.frames import as_table, as_training_table, is_place, to_dense, with_column
from shardfit.client.model import Model, load
from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, listing, suggestion, warn_all
from shardfit.formats.cells.names import find_column, tidy_names
from shardfit.formats.readers.record_batches import is_sparse
from shardfit.learners.registry import find_learner
from shardfit.learners.report import Iteration
from shardfit.learners.settings import advise
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Metrics, TrainingSpec
from shardfit.util.resources import count_cores

_NOT_SETTINGS = ("url", "random_state", "n_jobs", "verbose", "callbacks")  # which the learner does not take
_OWN_ADVICE = advise(
    {
        "use random_state": "seed random_seed",
        "use n_jobs": "nthread num_threads thread_count",
        "use verbose": "verbosity silent logging_level",
    }
)
_NOT_FOLDS = "cv must hold each row out once, and train on all the others: for folds that move forward, give time="


class _StoppedError(Exception):
    def __init__(self, iterations: int) -> None:
        self.iterations = iterations


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    """A subclass declares its learner's settings as dataclass fields, which makes them scikit-learn parameters."""

    _learner: ClassVar[str]
    _task: ClassVar[str]

    url: str | None = None
    random_state: Any = None
    validation_fraction: float | None = None
    cv: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    _absent = 0.0  # what a sparse matrix's gaps stand for. In a model that began in XGBoost, they are missing.

    def __new__(cls, *arguments: Any, **params: Any) -> Self:
        cls._check_names(params, TypeError)
        return object.__new__(cls)

    def set_params(self, **params: Any) -> Self:
        self._check_names(params, InvalidInputError)
        super().set_params(**params)
        return self

    @classmethod
    def _check_names(cls, params: dict[str, Any], error: type[Exception]) -> None:
        """Refuse an unknown parameter with our name for it, if it is another library's, or else with the nearest."""
        known = [field.name for field in fields(cls)]
        for name in params:
            if name not in known:
                advice = _OWN_ADVICE.get(name) or find_learner(cls._learner).settings.advice_by_name.get(name)
                raise error(f"{cls.__name__} has no parameter {name!r}: {advice or suggestion(name, known)}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle `metrics_` as a dict, so that the pickle depends on no private module.

        The other attributes are pickled under their own names, so a private one cannot be renamed.
        """
        state = dict(super().__getstate__())
        if state.get("metrics_") is not None:
            state["metrics_"] = state["metrics_"].model_dump()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(state.get("metrics_"), dict):  # an older pickle holds the object itself
            self.metrics_: Metrics | None = Metrics.model_validate(state["metrics_"])

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        eval_set: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        group: Any = None,
        time: Any = None,
        held_out_predictions: bool = False,
        sample_weight_eval_set: Any = None,
        init_model: Any = None,
    ) -> Self:
        """Train a model, and keep it as `model_`.

        `offset`, `exposure`, `group` and `time` each name a column of a frame, or have a value for each row.
        `eval_set` is validation rows: `(X, y)` or XGBoost's `[(X, y)]`. A third item gives such values, as in
        `(X, y, {"group": ids})`. With `held_out_predictions`, those are kept as `held_out_predictions_`.
        `sample_weight_eval_set` has the validation rows' weights. `init_model` is a fitted estimator, a `Model` or a
        model's file, from which training continues.
        """
        start = _read_start(init_model)
        self._absent = start._model.parameters.absent_value if start else 0.0
        if start and start._model.task.is_table and hasattr(X, "tocsr"):
            X = to_dense(X, self._absent)
        for learned in ("model_", "held_out_predictions_"):
            self.__dict__.pop(learned, None)
        if y is None:
            raise InvalidInputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        table = as_training_table(self._check_rows(X, reset=True))
        y = column_or_1d(y, warn=True)
        self._columns = None if is_sparse(table.schema) else tidy_names(table.column_names)
        check_consistent_length(range(table.num_rows), y)
        if table.num_rows == 1:
            raise InvalidInputError("one sample is too few to learn from")
        self._learn_labels(y, start)
        table, label = with_column(table, self._encode(y), "label")
        validation_weights = _choose_validation_weights(sample_weight_eval_set, eval_set)
        if sample_weight is None and validation_weights is not None:
            sample_weight = np.ones(len(y))
        table, weight = with_column(table, _check_weights(sample_weight), "weight")
        roles = {"offset": offset, "exposure": exposure, "group": group, "time": time}
        names = {}
        for role, column in roles.items():
            table, name = with_column(table, column, role)
            names[role] = name and find_column(name, tidy_names(table.column_names), role, [])
        validation = None if eval_set is None else self._validation_table(eval_set, label, names)
        if validation is not None and weight:
            validation_weights = np.ones(len(validation)) if validation_weights is None else validation_weights
            validation, _ = with_column(validation, validation_weights, "sample_weight_eval_set", weight)
        not_features = {names[role] for role in ("offset", "exposure", "group")}
        settings = self._settings()
        if not isinstance(self.cv, Integral | None):
            folds = self._number_folds(y, table[names["group"]].to_numpy() if names["group"] else None)
            table, names["group"] = with_column(table, folds, "fold")  # as many groups as folds
            settings["cv"] = int(folds.max()) + 1
        spec = {
            "learner": self._learner,
            "label": label,
            "weight": weight,
            "features": self._columns and [name for name in self._columns if name not in not_features],
            "held_out_predictions": held_out_predictions,
            "params": settings,
            **names,
        }
        options = ReadOptions(kinds={label: "categorical"} if label and pa.types.is_string(table[label].type) else {})
        self._train(Fitting(validate(TrainingSpec, spec), table, validation, options, start))
        return self

    def _number_folds(self, y: Array, groups: Array | None) -> Array:
        """Return each row's fold, given that `cv` is one of scikit-learn's splitters, or lists their splits."""
        folds = np.full(len(y), -1)
        for fold, (train, test) in enumerate(check_cv(self.cv).split(y, y, groups)):
            if (folds[test] >= 0).any() or len(train) + len(test) != len(y):
                raise InvalidInputError(_NOT_FOLDS)
            folds[test] = fold
        if (folds < 0).any():
            raise InvalidInputError(_NOT_FOLDS)
        return folds

    def _validation_table(self, eval_set: Any, label: str | None, names: dict[str, str | None]) -> pa.Table:
        """Return the last of `eval_set` with the same columns as the training table, apart from the weights."""
        rows, labels, *more = eval_set[-1] if isinstance(eval_set[-1], tuple) else eval_set
        if not all(isinstance(roles, dict) for roles in more):
            raise InvalidInputError('a third item of eval_set must be a dict, such as {"group": ids}')
        table, _ = with_column(self._as_fitted_table(rows), self._encode(column_or_1d(labels)), "label", label)
        return _with_roles(table, dict(*more), names)

    def _learn_labels(self, y: Array, start: Model | None) -> None:
        """Remember what `_encode` needs to know of the training labels. Regression needs nothing."""

    def _encode(self, y: Array) -> Any:
        """Return labels as the column that the learner is given."""
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _settings(self) -> dict[str, Any]:
        """Return the learner's settings. Those at their defaults are left out, as a default can depend on another."""
        changed = {}
        for field in fields(self):
            if field.name not in _NOT_SETTINGS and (field.name != "cv" or isinstance(self.cv, Integral)):
                value = as_plain(getattr(self, field.name))
                if value != field.default:
                    changed[field.name] = value
        seed = self.random_state or 0
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return changed | {"task": self._task, "seed": int(seed)}

    def _check_rows(self, X: Any, reset: bool) -> Any:
        """Check rows as scikit-learn does. A frame is not converted, so that it keeps its categories and times."""
        if isinstance(X, pa.Table) or hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        # After a fit on a frame, an array may hold text or times too.
        was_fit_on_frame = not reset and hasattr(self, "feature_names_in_") and not hasattr(X, "tocsr")
        dtype = None if was_fit_on_frame else (np.float64, np.float32)
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)

    def _as_fitted_table(self, X: Any) -> pa.Table:
        """Return rows as a table with the training columns' names, since scikit-learn matches columns by position."""
        X = self._check_rows(X, reset=False)
        if self._columns is not None:
            return as_table(to_dense(X, self._absent) if hasattr(X, "tocsr") else X).rename_columns(self._columns)
        from scipy.sparse import csr_array

        return as_table(X if hasattr(X, "tocsr") else csr_array(np.asarray(X, np.float64)))

    def _train(self, fitting: Fitting) -> None:
        """Set what is learned. If a callback stops the training, the trees up to there are grown again, and kept."""
        try:
            fitted = self._run(fitting, is_watched=True)
        except _StoppedError as stop:
            inherited = getattr(fitting.start._model.parameters, "iterations", 0) if fitting.start else 0
            fitting.spec.params["n_estimators"] = max(stop.iterations - inherited, 1)
            fitted = self._run(fitting, is_watched=False)
        self.metrics_ = fitted.metrics
        self.best_iteration_ = fitted.best_iteration
        if fitted.held_out_predictions is not None:
            self.held_out_predictions_ = fitted.held_out_predictions
        warn_all(fitted.remarks, stacklevel=3)
        self.model_ = fitted.model

    def _run(self, fitting: Fitting, is_watched: bool) -> Fitted:
        self.n_iter_ = 0
        self.evals_result_: dict[str, dict[str, list[float]]] = {}
        count = 0  # of the final model's iterations

        def on_iteration(iteration: Iteration) -> None:
            nonlocal count
            self.n_iter_ = max(self.n_iter_, iteration.number)
            if iteration.fold:
                return
            count += 1
            metrics = {role: own for role, own in iteration.metrics if own}
            for role, own in metrics.items():
                histories = self.evals_result_.setdefault(role, {name: [] for name in own})
                for name in histories.keys() & own.keys():  # the last iteration may have more metrics
                    histories[name].append(own[name])
            if is_watched and self.verbose > 0 and count % int(self.verbose) == 0:
                firsts = (
                    f"{role} {name} {value:.6g}" for role, own in metrics.items() for name, value in [*own.items()][:1]
                )
                print(f"[{iteration.number}]", *firsts, sep="\t")
            answers = [call(iteration.number, metrics) for call in self._list_callbacks()] if is_watched else []
            if any(answers):
                raise _StoppedError(iteration.number)

        if self.url:
            return fitting.run_on(self.url, on_iteration)
        if not (self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs)):
            raise InvalidInputError(f"n_jobs={self.n_jobs!r}: use a number of threads, or None or -1 for all cores")
        threads = self.n_jobs or -1
        return fitting.run_here(threads if threads > 0 else max(count_cores() + 1 + threads, 1), on_iteration)

    def _list_callbacks(self) -> list[Callable[..., object]]:
        return []

    def shap(self, X: Any, *, offset: Any = None, exposure: Any = None) -> Any:
        """Return the SHAP values of the margins as a `shap.Explanation`, which that package's plots take."""
        rows = self._rows_to_score(X, offset, exposure)
        return self.model_.shap(rows)

    def _limit(self, iteration_range: tuple[int, int] | None) -> Model:
        """Return the model, with only these iterations. As in XGBoost, an end of 0 stands for the last."""
        if iteration_range is None:
            return self.model_
        start, stop = iteration_range
        return self.model_.take_iterations(start, stop or sys.maxsize)

    def _rows_to_score(self, X: Any, offset: Any, exposure: Any) -> pa.Table:
        check_is_fitted(self)
        task = self.model_._model.task
        names = {"offset": task.offset, "exposure": task.exposure}
        table = _with_roles(self._as_fitted_table(X), {"offset": offset, "exposure": exposure}, names)
        for role, name in names.items():
            if name and name not in table.column_names:
                raise InvalidInputError(f"the model was fitted with an {role}, so it needs one: give {role}=")
        return table


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    _task = "regression"

    def predict(self, X: Any, *, offset: Any = None, exposure: Any = None, iteration_range: Any = None) -> Array:
        rows = self._rows_to_score(X, offset, exposure)
        return self._limit(iteration_range).predict(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, exposure: Any = None) -> float:
        """Return R². Of several quantiles, it is that of the one nearest the median."""
        predictions = self.predict(X, offset=offset, exposure=exposure)
        if predictions.ndim == 2:
            predictions = predictions[:, self.model_._model.task.middle_margin]
        return float(r2_score(y, predictions, sample_weight=sample_weight))


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    _task: ClassVar[str] = "classification"

    class_weight: Any = None
    threshold: float | None = None
    calibrate: bool | None = None
    tune_threshold: str | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        """Pass a new threshold on to the fitted model. It changes nothing that is learned, so it needs no new fit."""
        if name == "threshold" and "model_" in vars(self) and value != self.threshold:
            self.model_.threshold = value
        super().__setattr__(name, value)

    def predict(self, X: Any, *, offset: Any = None, exposure: Any = None, iteration_range: Any = None) -> Array:
        rows = self._rows_to_score(X, offset, exposure)
        predictions = self._limit(iteration_range).predict(rows)
        return np.asarray(self.classes_[np.searchsorted(self.model_.classes, predictions)])

    @available_if(lambda self: self.calibrate or self._has_probabilities())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, *, offset: Any = None, exposure: Any = None, iteration_range: Any = None) -> Array:
        rows = self._rows_to_score(X, offset, exposure)
        return self._limit(iteration_range).predict_proba(rows)

    @available_if(lambda self: self._learner != "forest")  # type: ignore[untyped-decorator]
    def decision_function(
        self, X: Any, *, offset: Any = None, exposure: Any = None, iteration_range: Any = None
    ) -> Array:
        rows = self._rows_to_score(X, offset, exposure)
        return self._limit(iteration_range).decision_function(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the accuracy."""
        return float(accuracy_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))

    def _has_probabilities(self) -> bool:
        return True

    def _learn_labels(self, y: Array, start: Model | None) -> None:
        """Set `classes_`, and in `_names` what the model calls them: the same, or numbers if reading changes one."""
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_ = np.unique(y)
        names = self.classes_.tolist()
        self._names = names if all(map(_reads_unchanged, names)) else list(range(len(names)))
        if start and list(start.classes) != self._names:
            raise InvalidInputError(
                f"init_model has the classes {listing(start.classes)}, and y has {listing(names)}: "
                "they must be the same, in the same order"
            )

    def _encode(self, y: Array) -> Any:
        if not np.isin(y, self.classes_).all():
            raise InvalidInputError("eval_set has a class that y lacks")
        return pa.array(self._names).take(np.searchsorted(self.classes_, y))

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        if isinstance(self.class_weight, dict):
            names = dict(zip(self.classes_.tolist(), self._names, strict=True))
            settings["class_weight"] = {
                spell_key(names.get(key, key)): float(factor) for key, factor in self.class_weight.items()
            }
        return settings


def _with_roles(table: pa.Table, values: dict[str, Any], names: dict[str, str | None]) -> pa.Table:
    """Return the table with the values of each role, such as the offset, in the column that the role had in `fit`.

    They replace any that the table has there. One number stands for every row's.
    """
    for role, column in values.items():
        name = names.get(role)
        if column is not None and not name:
            raise InvalidInputError(f"{role} was not given to fit, so it cannot be given here")
        if column is None or isinstance(column, str):
            continue
        column = np.full(len(table), column) if isinstance(column, Real) else column
        table, _ = with_column(table.drop_columns([name] * (name in table.column_names)), column, role, name)
    return table


def _read_start(init_model: Any) -> Model | None:
    if isinstance(init_model, Estimator):
        check_is_fitted(init_model)
        return init_model.model_
    if isinstance(init_model, Model | None):
        return init_model
    if not is_place(init_model):
        raise InvalidInputError("init_model: give a fitted estimator, a Model, or the path of a model's file")
    return load(init_model)


def _choose_validation_weights(weights: Any, eval_set: Any) -> Array | None:
    """Return the weights of the last of `eval_set`. They come by themselves, or in a list as XGBoost takes them."""
    if weights is not None and eval_set is None:
        raise InvalidInputError("sample_weight_eval_set needs an eval_set")
    is_list = isinstance(weights, list) and weights and not isinstance(weights[-1], Real)
    return _check_weights(weights[-1] if is_list else weights)


def _check_weights(sample_weight: Any) -> Array | None:
    if sample_weight is None:
        return None
    weights: Array = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1 or not weights.any():
        raise InvalidInputError("sample_weight needs one number for each row, and not all weights can be zero")
    return weights


def _reads_unchanged(name: object) -> bool:
    """Return whether a class survives reading, which trims and normalises text and holds numbers as float64."""
    if isinstance(name, str):
        return bool(name) and name.isprintable() and name == unicodedata.normalize("NFC", name.strip())
    return isinstance(name, int | float) and abs(name) < 2**53
