"""A trained model in a Python program."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardfit._errors import InvalidInputError, listing, quoted
from shardfit._files import replacing
from shardfit._threads import count_cores, lending_threads
from shardfit.client._frames import Data, as_table, is_place, with_column
from shardfit.formats._held import HeldRows
from shardfit.formats._sources import list_files
from shardfit.learners import _model
from shardfit.messages._arrays import Array
from shardfit.messages._codec import Message, validate
from shardfit.messages._datasets import ReadOptions
from shardfit.messages._jobs import Gaps
from shardfit.messages._models import ExportFormat, ModelInfo
from shardfit.messages._rows import SampleBatch
from shardfit.scoring._inputs import Intake

if TYPE_CHECKING:
    from shardfit.learners._scoring import Scorer

_FEW_ROWS = 10

FilePath = str | os.PathLike[str]
Options = Mapping[str, Any] | None
"""How to read a file, as in REST's `options`: `{"separator": ";", "kinds": {"zip": "categorical"}}`."""


class Model:
    """It predicts in this process, with no cluster. Columns are matched by name, and a matrix's by position."""

    def __init__(self, content: bytes, info: ModelInfo | None = None) -> None:
        self._content, self._model = content, _model.Model.from_bytes(content)
        self.info = info
        """What a cluster's registry says of it, if it came from one."""
        self.id = info.id if info else None
        self.metrics = info.metrics if info else None
        self.learner, self.params, self.threshold = self._model.learner, dict(self._model.params), self._model.threshold
        self.task, self.label = self._model.task.kind, self._model.task.label.name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._content, self.info)

    def __repr__(self) -> str:
        return f"<shardfit.Model {self.learner} {self.task} of {self.label!r}>"

    @property
    def features(self) -> list[str]:
        task = self._model.task
        return [one.name for one in (task.features if task.is_table else self._model.inputs())]

    @property
    def classes(self) -> list[str | bool | int | float]:
        """In the order of `predict_proba`'s columns."""
        return self._scorer.typed_classes()

    @property
    def importances(self) -> dict[str, float]:
        """Of trees: each used feature's share of the gain, largest first."""
        return {name: one.gain for name, one in self._model.parameters.importances().items()}

    def predict(self, data: Data, options: Options = None) -> Array:
        """A class or a number for each row."""
        predictions = self._map(lambda batch: self._scorer.score(batch).predictions, data, options)
        return np.array(self.classes)[predictions] if self._model.task.classes else predictions

    def predict_proba(self, data: Data, options: Options = None) -> Array:
        """float64[rows, classes]"""
        if not self._scorer.has_probabilities:
            raise InvalidInputError("this model gives no probabilities: use predict or decision_function")
        return self._map(lambda batch: self._scorer.score(batch).probabilities, data, options)

    def decision_function(self, data: Data, options: Options = None) -> Array:
        """The margins: float64[rows], or with over two classes float64[rows, classes]."""
        margins = self._map(lambda batch: self._scorer.score(batch).margins.T, data, options)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def explain(self, data: Data, options: Options = None) -> tuple[dict[str, Array], Array]:
        """Of trees: SHAP values by feature, and the bias. Each has the shape of the margins, to which they add up."""
        values = self._map(self._scorer.explain, data, options)
        *by_feature, bias = np.moveaxis(values[:, 0] if values.shape[1] == 1 else values, -1, 0)
        return dict(zip(self._scorer.explained, by_feature, strict=True)), bias

    def evaluate(self, data: Data, label: Any = None, options: Options = None) -> dict[str, float]:
        """Metrics by name. `label` has a value for each row, unless the data has the model's own label column."""
        if isinstance(label, str) and label != self.label:
            raise InvalidInputError(f"the model's label is {quoted(self.label)}: rename the column, or give its values")
        with lending_threads(count_cores()):
            return self._scorer.evaluate(self._read(data, options, self.label if label is None else label)).metrics

    def to_bytes(self) -> bytes:
        return self._content

    def save(self, path: FilePath) -> None:
        with replacing(Path(path)) as file:
            file.write(self._content)

    def export(self, to: ExportFormat, path: FilePath) -> list[str]:
        """Returns notes on what the format cannot hold. `coding` says what input the others take."""
        export = self._model.parameters.export(self._model.task, validate(_Export, {"to": to}).to)
        with replacing(Path(path)) as file:
            file.write(export.content)
        return export.notes

    @cached_property
    def _scorer(self) -> "Scorer":
        from shardfit.learners._scoring import Scorer  # loads numba

        return Scorer(self._model)

    def _map(self, work: Callable[[SampleBatch], Any], data: Data, options: Options) -> Array:
        results, gaps = [], Gaps()
        with lending_threads(count_cores()):
            for batch in self._read(data, options):
                results.append(work(batch))
                gaps = gaps.plus(self._scorer.count_gaps(batch))
        rows = sum(map(len, results))
        if strange := [name for name, unseen in gaps.unseen.items() if unseen > max(rows / 2, _FEW_ROWS)]:
            warnings.warn(f"most rows have a category that the model does not know in {listing(strange)}", stacklevel=3)
        return np.concatenate(results)

    def _read(self, data: Data, options: Options, label: Any = None) -> Iterator[SampleBatch]:
        task = self._model.task
        if is_place(data):
            if not isinstance(label, str | None):
                raise InvalidInputError("a file's labels must be in the file")
            files = list_files([os.fspath(data)])
        else:
            files = [HeldRows.of(with_column(as_table(data, task), label, "label", task.label.name)[0])]
        intake = Intake(task=task, inputs=self._scorer.inputs, also=[] if label is None else [task.label])
        return intake.batches(files, validate(ReadOptions, options or {}))


class _Export(Message):
    to: ExportFormat


def load(path: FilePath) -> Model:
    """A model's file, from any of shardfit's ways of training."""
    return Model(Path(path).read_bytes())
