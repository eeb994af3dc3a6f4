"""`Model`: predict with, evaluate, save and export a trained model, in a Python program."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import orjson

from shardfit.client.frames import Data, as_table, is_place, with_column
from shardfit.client.keywords import naming_keywords
from shardfit.compute.arrays import Array
from shardfit.compute.threads import thread_pool
from shardfit.errors import InvalidInputError, quoted, warn_all
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.sources import SourceFile, list_files
from shardfit.formats.where.filter import Where, read_where
from shardfit.learners.exporting import export_model, save_export
from shardfit.learners.registry import load_model, open_model, with_threshold
from shardfit.messages.analysis import AnalysisRequest
from shardfit.messages.codec import Message, validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Metrics, Scored, TaskKind
from shardfit.messages.models import ExportFormat, ModelInfo
from shardfit.messages.rows import SampleBatch
from shardfit.scoring.inputs import InputSchema
from shardfit.util.files import replacing
from shardfit.util.resources import count_cores

if TYPE_CHECKING:
    from shardfit.learners.scorer import Scorer


FilePath = str | os.PathLike[str]
Options = Mapping[str, Any] | None
"""How to read a file, as in the REST API's `options`: `{"separator": ";", "kinds": {"zip": "categorical"}}`."""


class _FrozenParams(dict[str, Any]):
    """A dict that cannot be changed, since a change would not reach the model."""

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("a trained model's params cannot be changed: set model.threshold, or train again")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@naming_keywords
class Model:
    """A trained model, which predicts in this process with no cluster.

    Columns are matched by name, and a matrix's by position. Only `threshold` can be assigned to. Notes on the rows,
    such as unseen categories, come as a ShardfitWarning.
    """

    __module__ = "shardfit"  # so that pickles name the class by its public name

    def __init__(self, content: bytes, info: ModelInfo | None = None) -> None:
        self._content = content
        self._model = load_model(content)
        self._info = info

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model's file, and its `info` as JSON, so that the pickle depends on no private module."""
        state = {"info": self._info.model_dump_json()} if self._info else None
        return type(self), (self._content,), state

    def __setstate__(self, state: dict[str, str]) -> None:
        self._info = ModelInfo.model_validate_json(state["info"])

    def __repr__(self) -> str:
        return f"<shardfit.Model {self.learner} {self.task} of {self.label!r}>"

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name != "threshold" and (hasattr(type(self), name) or name in self.params):
            raise AttributeError(f"a trained model's {name} cannot be changed: only its threshold can")
        super().__setattr__(name, value)

    @property
    def info(self) -> ModelInfo | None:
        """What a cluster's registry says of the model, or None if it came from a file or has been changed."""
        return self._info

    @property
    def id(self) -> str | None:
        return self._info.id if self._info else None

    @property
    def metrics(self) -> Metrics | None:
        return self._info.metrics if self._info else None

    @property
    def learner(self) -> str:
        return self._model.learner

    @property
    def params(self) -> dict[str, Any]:
        return _FrozenParams(deepcopy(self._model.params))

    @property
    def task(self) -> TaskKind:
        return self._model.task.kind

    @property
    def label(self) -> str:
        return self._model.task.label.name

    @property
    def threshold(self) -> float | None:
        """The least probability at which the positive class is predicted. A change makes a new model, with no id."""
        return self._model.threshold

    @threshold.setter
    def threshold(self, threshold: float | None) -> None:
        if threshold != self.threshold:
            self._model = with_threshold(self._model, threshold)
            self._content = self._model.to_bytes()
            self._info = None
            self.__dict__.pop("_scorer", None)

    @property
    def features(self) -> list[str]:
        task = self._model.task
        return [one.name for one in (task.features if task.is_table else self._model.inputs())]

    @property
    def classes(self) -> list[str | bool | int | float]:
        """The classes, in the order of `predict_proba`'s columns."""
        return self._model.task.typed_classes()

    @property
    def importances(self) -> dict[str, float]:
        """For a model of trees, each used feature's share of the gain, largest first."""
        return {name: one.gain for name, one in self._model.parameters.importances().items()}

    @property
    def weights(self) -> dict[str, float | list[float]]:
        """For a linear model, its 1,000 largest coefficients by name. With over two classes, each class has one."""
        return {name: own if len(own) > 1 else own[0] for name, own in self._model.parameters.top_weights().items()}

    @property
    def leaderboard(self) -> dict[str, Any] | None:
        """For a model that a search chose: the `metric`, an `estimate` of it, and the `trials`, best first."""
        return self._model.leaderboard.model_dump() if self._model.leaderboard else None

    @property
    def calibration(self) -> dict[str, Any] | None:
        """If the model is calibrated, the `slope` and the `shifts` that correct its margins."""
        return self._model.calibration.model_dump() if self._model.calibration else None

    @property
    def quantiles(self) -> list[float]:
        """For a model of several quantiles, their levels, in the order of `predict`'s columns."""
        return list(self._model.task.quantiles)

    @property
    def coding(self) -> dict[str, Any]:
        """The input that an export takes: what `export` writes to NAME.coding.json."""
        coding: dict[str, Any] = orjson.loads(export_model(self._model, "coding").content)
        return coding

    def predict(self, data: Data, options: Options = None, *, where: str | None = None) -> Array:
        """Return a class or a number for each row, or for each that meets the condition `where`.

        A model of several quantiles returns float64[rows, quantiles].
        """
        if self.quantiles:
            return self._map_batches(lambda batch: self._scorer.score(batch).margins.T, data, options, where)
        predictions = self._map_batches(lambda batch: self._scorer.score(batch).predictions, data, options, where)
        return np.array(self.classes)[predictions] if self._model.task.classes else predictions

    def predict_proba(self, data: Data, options: Options = None, *, where: str | None = None) -> Array:
        """Return float64[rows, classes]."""
        if not self._scorer.has_probabilities:
            raise InvalidInputError("this model gives no probabilities: use predict or decision_function")
        return self._map_batches(lambda batch: self._scorer.score(batch).probabilities, data, options, where)

    def decision_function(self, data: Data, options: Options = None, *, where: str | None = None) -> Array:
        """Return the margins: float64[rows], or with over two classes float64[rows, classes]."""
        margins = self._map_batches(lambda batch: self._scorer.score(batch).margins.T, data, options, where)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def explain(
        self, data: Data, options: Options = None, *, where: str | None = None
    ) -> tuple[dict[str, Array], Array]:
        """Return the SHAP values by feature, and the bias, for a model of trees or a linear one.

        Each array has the shape of the margins, and together they add up to the margins.
        """
        values = self._map_batches(self._scorer.explain, data, options, where)
        *by_feature, bias = np.moveaxis(values[:, 0] if values.shape[1] == 1 else values, -1, 0)
        return dict(zip(self._scorer.explained, by_feature, strict=True)), bias

    def shap(self, data: Data, options: Options = None, *, where: str | None = None) -> Any:
        """Return the SHAP values as a `shap.Explanation`, which that package's plots take. It must be installed."""
        from shardfit.client.shap import as_explanation

        scorer = self._scorer
        return as_explanation(scorer, self._list_results(scorer.convert, data, options, where))

    def apply(self, data: Data, options: Options = None, *, where: str | None = None) -> Array:
        """Return int32[rows, trees]: the node at which each row ends in each tree, counted from the tree's root."""
        return self._map_batches(self._scorer.find_leaves, data, options, where)

    def take_iterations(self, start: int, stop: int) -> "Model":
        """Return a model of the trees of iterations `start` up to `stop`, counted from 0, and of the base margins."""
        return Model(replace(self._model, parameters=self._model.parameters.take_iterations(start, stop)).to_bytes())

    def drift(self, data: Data, options: Options = None, *, where: str | None = None) -> dict[str, Any]:
        """Return how each column differs from the training data, as `shardfit drift --json` prints it."""
        from shardfit.scoring.evaluation import find_drift  # loads numba

        condition = read_where(where)
        files, _ = self._list_files(data, condition, also=self.features)
        drift, notes = find_drift(self._scorer, files, validate(ReadOptions, options or {}), condition)
        warn_all(notes, stacklevel=3)
        return drift.model_dump()

    def evaluate(
        self,
        data: Data,
        label: Any = None,
        options: Options = None,
        *,
        weight: Any = None,
        threshold: float | None = None,
        where: str | None = None,
        by: str | None = None,
    ) -> dict[Any, Any]:
        """Return metrics by name. With `by`, return those and the `rows` for each of that column's values, as text.

        `label` has a value for each row, unless the data has the model's own label column. `weight` is a column's name,
        or has a value for each row. `threshold` stands in for the model's own.
        """
        from shardfit.learners.scorer import Scorer  # loads numba
        from shardfit.scoring.evaluation import evaluate_files

        if isinstance(label, str) and label != self.label:
            raise InvalidInputError(f"the model's label is {quoted(self.label)}: rename the column, or give its values")
        scorer = self._scorer if threshold is None else Scorer(with_threshold(self._model, threshold))
        condition = read_where(where)
        files, weight_name = self._list_files(data, condition, label, weight, also=[by] if by else [])
        asked = validate(AnalysisRequest, {"by": by, "weight": weight_name})
        with thread_pool(count_cores()):
            analysis, notes = evaluate_files(scorer, files, validate(ReadOptions, options or {}), condition, asked)
        warn_all(notes, stacklevel=3)
        return {one.value: {"rows": one.rows, **one.metrics} for one in analysis.segments} if by else analysis.metrics

    def to_bytes(self) -> bytes:
        """Return the contents of the model's file."""
        return self._content

    def save(self, path: FilePath) -> None:
        with replacing(Path(path)) as file:
            file.write(self._content)

    def export(self, to: ExportFormat, path: FilePath) -> list[str]:
        """Write the export, and its `coding` to PATH.coding.json. Return notes on what the format cannot hold."""
        notes = save_export(self._model, validate(_ExportArgs, {"to": to}).to, Path(path))
        warn_all(notes, stacklevel=3)
        return notes

    @cached_property
    def _scorer(self) -> "Scorer":
        from shardfit.learners.scorer import Scorer  # loads numba

        return Scorer(self._model)

    def _map_batches(
        self, work: Callable[[SampleBatch], Any], data: Data, options: Options, where: str | None
    ) -> Array:
        """Apply `work` to each batch of the data, and return the results concatenated by row."""
        return np.concatenate(self._list_results(work, data, options, where, stacklevel=5))

    def _list_results(
        self, work: Callable[[SampleBatch], Any], data: Data, options: Options, where: str | None, stacklevel: int = 4
    ) -> list[Any]:
        condition = read_where(where)
        results = []
        scored = Scored()
        files, _ = self._list_files(data, condition)
        input_schema = InputSchema(task=self._model.task, inputs=self._scorer.inputs)
        with thread_pool(count_cores()):
            for batch, notes in input_schema.batches(files, validate(ReadOptions, options or {}), condition):
                results.append(work(batch))
                scored = scored.plus(self._scorer.review(batch, notes))
        warn_all(scored.notes(), stacklevel)
        return results

    def _list_files(
        self, data: Data, where: Where | None, label: Any = None, weight: Any = None, also: Sequence[str] = ()
    ) -> tuple[list[SourceFile], str | None]:
        """Return the data as files, and the name of its column of weights."""
        if is_place(data):
            if not (isinstance(label, str | None) and isinstance(weight, str | None)):
                raise InvalidInputError("a file's labels and weights must be in the file")
            return list_files([os.fspath(data)]), weight
        also = [*also, *(where.columns if where else ()), *([weight] if isinstance(weight, str) else ())]
        unused = {one.name for one in self._model.task.features}.difference(one.name for one in self._scorer.inputs)
        table, _ = with_column(
            as_table(data, self._model.task, also, unused, self._model.parameters.absent_value),
            label,
            "label",
            self.label,
        )
        table, weight_name = with_column(table, weight, "weight")
        return [InMemoryTable.of(table)], weight_name


class _ExportArgs(Message):
    """Checks `export`'s argument, with the wording that the REST API gives."""

    to: ExportFormat


def load(path: FilePath, *, label: str | None = None, classes: Sequence[str] | None = None) -> Model:
    """Read a model's file: one of shardfit's, XGBoost's JSON or UBJSON, or LightGBM's text.

    The last three do not say what their label is called, or their classes 0, 1 and so on. `label` and `classes` do.
    """
    opened = open_model(Path(path).read_bytes(), label, None if classes is None else [*map(str, classes)])
    warn_all(opened.notes, stacklevel=2)
    return Model(opened.content)
