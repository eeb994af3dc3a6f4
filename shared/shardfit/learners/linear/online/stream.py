"""The linear learner behind a stream."""

from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import RowError
from shardfit.learners.conversion import Conversion
from shardfit.learners.examples import read_targets, read_weights
from shardfit.learners.features import MAX_VALUE, read_offsets
from shardfit.learners.interfaces import Reread
from shardfit.learners.linear.features.feature_names import find_names
from shardfit.learners.linear.features.hasher import FeatureHasher
from shardfit.learners.linear.features.terms import HashedRows
from shardfit.learners.linear.model.weights import LinearParameters
from shardfit.learners.linear.online.learner import OnlineLearner
from shardfit.learners.linear.settings import LinearSettings, unnamed_bytes
from shardfit.learners.metrics.evaluator import inverse_link
from shardfit.learners.parameters import Parameters
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows, TextColumn, as_numbers
from shardfit.messages.sparse import TAG
from shardfit.messages.streams import Answers

_BATCH_BYTES = 4000
_ENTRY_BYTES = 32  # of a feature: as it was sent, parsed and hashed


class LiveLinearLearner:
    def __init__(self, params: dict[str, Any], task: Task, start: Parameters) -> None:
        assert isinstance(start, LinearParameters)
        assert start.online
        self._settings = LinearSettings(**params)
        self._task = task
        self._learner = OnlineLearner(self._settings, start)
        self._hasher = FeatureHasher(start.coding, task)
        self._conversion = Conversion(task)
        self._awaits_negative = start.online.awaits_negative
        self._names = start.known_names()
        # The batches learned since the last save, in which to look for names.
        self._unnamed: list[tuple[HashedRows, Reread]] = []
        self._unnamed_bytes = 0

    def answer(self, rows: Rows, weight: str | None, learn: bool, reread: Reread) -> Answers:
        rows = self._conversion.apply(rows)
        task, awaits_negative = self._settle_classes(rows)
        try:
            targets = read_targets(rows, task, MAX_VALUE)
        except RowError as error:
            advice = "; a stream's classes are named when it is made (--classes)" if task.classes else ""
            raise RowError(error.row, error.cause + advice) from None
        labelled = ~np.isnan(targets)
        importances = read_weights(rows, weight, labelled) if weight in rows.columns else np.ones(rows.count)
        hashed = self._hasher.hash(rows)
        bases = read_offsets(rows, task)

        margins = self._learner.learn(hashed, targets if learn else np.full(rows.count, np.nan), importances, bases)
        if learn:
            self._task = task
            self._awaits_negative = awaits_negative
            self._unnamed.append((hashed, reread))
            self._unnamed_bytes += _BATCH_BYTES + _ENTRY_BYTES * (hashed.hashes.size + rows.count)
            if self._unnamed_bytes > unnamed_bytes(self._settings.bits or 0):
                self.save()
        losses = self._learner.losses(margins, np.nan_to_num(targets)).astype(object)
        losses[~labelled] = None
        return Answers.unchecked(
            predictions=self._predictions(margins),
            tags=_read_tags(rows),
            losses=losses.tolist(),
            weights=np.nan_to_num(importances).tolist(),
        )

    def save(self) -> tuple[Task, LinearParameters]:
        weights = self._learner.weights()
        assert weights.online
        weights.online.awaits_negative = self._awaits_negative
        wanted = np.setdiff1d(weights.largest_slots(), list(self._names)).astype(np.int64)
        weights = weights.with_names(self._names | find_names(self._hasher, self._unnamed, wanted))
        self._names = weights.known_names()
        self._unnamed = []
        self._unnamed_bytes = 0
        return self._task, weights

    def _settle_classes(self, rows: Rows) -> tuple[Task, bool]:
        """Return the task, and whether the first class is still unknown. The first label of 0 or -1 decides it."""
        if not self._awaits_negative:
            return self._task, False
        labels = as_numbers(rows.column(self._task.label.name))
        negatives = labels[(labels == 0) | (labels == -1)]
        if not len(negatives):
            return self._task, True
        if negatives[0] == -1:
            return self._task, False
        return self._task.model_copy(update={"classes": ["0", "1"]}), False

    def _predictions(self, margins: Array) -> list[Any]:
        if len(margins) > 1:
            classes = self._task.classes if self._task.label.kind in TEXT_KINDS else self._task.class_numbers()
            return [classes[position] for position in margins.argmax(axis=0).tolist()]
        predictions = inverse_link("logistic", margins)[1] if self._settings.link == "logistic" else margins[0]
        return list(predictions.tolist())


def _read_tags(rows: Rows) -> list[str | None]:
    tags = rows.columns.get(TAG)
    if not isinstance(tags, TextColumn) or not tags.levels:
        return [None] * rows.count
    levels = [*(" ".join(level.splitlines()) for level in tags.levels), None]
    return [levels[code] for code in tags.codes.tolist()]
