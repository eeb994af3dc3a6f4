"""What the scikit-learn estimators share: checking input as scikit-learn does, and training here or on a cluster."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from shardfit.client.client import Client, as_plain, spell_key
from shardfit.client.frames import as_table, as_training_table, with_column
from shardfit.client.model import Model
from shardfit.compute.arrays import Array
from shardfit.compute.threads import count_cores, thread_pool
from shardfit.errors import InvalidInputError, ShardfitError, warn_all
from shardfit.formats.cells.names import tidy_names
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.readers.record_batches import is_sparse
from shardfit.formats.table import Table
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Metrics, TrainingSpec
from shardfit.training.local import train_locally

_OF_THE_ESTIMATOR = ("url", "random_state")


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    _learner: ClassVar[str]
    _task: ClassVar[str]

    url: str | None = None
    random_state: Any = None
    validation_fraction: float | None = None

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, eval_set: Any = None) -> Self:
        """`eval_set` is validation rows, as `(X, y)` or XGBoost's `[(X, y)]`."""
        self.__dict__.pop("model_", None)
        if y is None:
            raise InvalidInputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        table, y = as_training_table(self._check_rows(X, reset=True)), column_or_1d(y, warn=True)
        self._columns = None if is_sparse(table.schema) else tidy_names(table.column_names)
        check_consistent_length(range(table.num_rows), y)
        if table.num_rows == 1:
            raise InvalidInputError("one sample is too few to learn from")
        self._learn_labels(y)
        table, label = with_column(table, self._encode(y), "label")
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if sample_weight.ndim != 1 or not sample_weight.any():
                raise InvalidInputError("sample_weight needs one number for each row, and not all weights can be zero")
        table, weight = with_column(table, sample_weight, "weight")
        validation = None
        if eval_set is not None:
            rows, labels = eval_set[-1] if isinstance(eval_set[-1], tuple) else eval_set
            validation = with_column(self._as_trained(rows), self._encode(column_or_1d(labels)), "label", label)[0]
            validation = validation.append_column(weight, [np.ones(len(validation))]) if weight else validation
        asked = {
            "learner": self._learner,
            "label": label,
            "weight": weight,
            "features": self._columns,
            "params": self._settings(),
        }
        options = ReadOptions(kinds={label: "categorical"} if label and pa.types.is_string(table[label].type) else {})
        self.model_ = (self._train_there if self.url else self._train_here)(
            validate(TrainingSpec, asked), table, validation, options
        )
        return self

    def _learn_labels(self, y: Array) -> None:
        pass

    def _encode(self, y: Array) -> Any:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _settings(self) -> dict[str, Any]:
        """Only those that were changed, since a default can depend on another setting."""
        given = {
            one.name: as_plain(getattr(self, one.name)) for one in fields(self) if one.name not in _OF_THE_ESTIMATOR
        }
        changed = {one.name: given[one.name] for one in fields(self) if given.get(one.name, one.default) != one.default}
        seed = self.random_state or 0
        seed = int(seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31))
        return changed | {"task": self._task, "seed": seed}

    def _check_rows(self, X: Any, reset: bool) -> Any:
        """A frame keeps its categories and times."""
        if isinstance(X, pa.Table) or hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        is_for_frames = not reset and hasattr(self, "feature_names_in_") and not hasattr(X, "tocsr")
        dtype = None if is_for_frames else (np.float64, np.float32)
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)

    def _as_trained(self, X: Any) -> pa.Table:
        """scikit-learn matches columns by position."""
        X = self._check_rows(X, reset=False)
        if self._columns is not None:
            return as_table(X.toarray() if hasattr(X, "tocsr") else X).rename_columns(self._columns)
        from scipy.sparse import csr_array

        return as_table(X if hasattr(X, "tocsr") else csr_array(np.asarray(X, np.float64)))

    def _train_here(
        self, spec: TrainingSpec, table: pa.Table, validation: pa.Table | None, options: ReadOptions
    ) -> Model:
        train, held_out = Table.in_memory([InMemoryTable.of(table)], ReadSettings(options=options)), None
        if validation is not None:
            like = ReadSettings(options=ReadOptions(), expected=train.schema.known_kinds(), rules=train.schema.rules)
            held_out = Table.in_memory([InMemoryTable.of(validation)], like)
        with thread_pool(count_cores()):
            model, report = train_locally(spec, train, held_out)
        self.metrics_, self.best_iteration_ = report.metrics, report.best_iteration
        warn_all([*report.notes, *report.warnings], stacklevel=3)
        self.n_iter_ = max((one.number for one in report.iterations), default=0)
        return Model(model.to_bytes())

    def _train_there(
        self, spec: TrainingSpec, table: pa.Table, validation: pa.Table | None, options: ReadOptions
    ) -> Model:
        """It leaves nothing there, since a search would leave hundreds of models."""
        with Client(self.url) as client:
            asked = spec.model_dump(include={"learner", "label", "weight", "features"})
            job = client.train(table, validation=validation, options=options.model_dump(), **asked, **spec.params)
            try:
                model = job.wait(progress=False)
                self.n_iter_ = max(event.iteration or 0 for event in job.events())
            finally:
                with suppress(ShardfitError):
                    job.cancel()
                    for made in filter(None, (job.id, job.info.model)):
                        client.delete(made)
        self.metrics_, self.best_iteration_ = job.info.metrics, job.info.best_iteration
        return Model(model.to_bytes())

    def _for_scoring(self, X: Any) -> tuple[Model, pa.Table]:
        check_is_fitted(self)
        return self.model_, self._as_trained(X)


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    _task = "regression"

    def predict(self, X: Any) -> Array:
        return Model.predict(*self._for_scoring(X))


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    _task: ClassVar[str] = "classification"

    class_weight: Any = None
    threshold: float | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        """A threshold changes nothing that is learned, so it takes effect without another fit."""
        if name == "threshold" and "model_" in vars(self):
            self.model_.threshold = value
        super().__setattr__(name, value)

    def predict(self, X: Any) -> Array:
        predictions = Model.predict(*self._for_scoring(X))
        return np.asarray(self.classes_[np.searchsorted(self.model_.classes, predictions)])

    @available_if(lambda self: self._has_probabilities())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        return Model.predict_proba(*self._for_scoring(X))

    @available_if(lambda self: self._learner != "forest")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        return Model.decision_function(*self._for_scoring(X))

    def _has_probabilities(self) -> bool:
        return True

    def _learn_labels(self, y: Array) -> None:
        """The model knows the classes by their own names, unless reading would change one."""
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_ = np.unique(y)
        names = self.classes_.tolist()
        self._names = names if all(map(_reads_unchanged, names)) else list(range(len(names)))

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


def _reads_unchanged(name: object) -> bool:
    if isinstance(name, str):
        return bool(name) and name.isprintable() and name == unicodedata.normalize("NFC", name.strip())
    return isinstance(name, int | float) and abs(name) < 2**53
