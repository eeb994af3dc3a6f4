"""Scores and explains rows with a blend."""

from collections.abc import Callable

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError
from shardfit.learners.auto.blend import Blend
from shardfit.learners.auto.members import MEMBERS
from shardfit.learners.features import feature_columns
from shardfit.learners.parameters import Calibration, Parameters, Predictor
from shardfit.learners.trees.model.features import table_features
from shardfit.learners.validation.calibration import CalibratedPredictor
from shardfit.messages.models import Task
from shardfit.messages.rows import NumberColumn, Rows, missing_column, positions_of
from shardfit.messages.sparse import FEATURES

_MOST_REVEALED_COLUMNS = 2000


class BlendPredictor:
    calibrate: Callable[[Array], Array] | None = None

    def __init__(self, blend: Blend, task: Task) -> None:
        self._task = task
        self._members = [
            (one, predictor_for(one.learner, one.parameters, one.calibration, task)) for one in blend.members
        ]
        self._inputs = [column.name for column in blend.inputs(task)]
        self.link = self._members[0][1].link
        self.explained = self._inputs if task.indices else [feature.title for feature in table_features(task)]

    def margins(self, rows: Rows) -> Array:
        return np.asarray(sum(member.weight * predictor.margins(rows) for member, predictor in self._members))

    def losses(self, margins: Array, targets: Array) -> dict[str, Array]:
        return self._members[0][1].losses(margins, targets)

    def explain(self, rows: Rows) -> Array:
        """Return the weighted mean of the members' contributions. Those of trees are SHAP values."""
        positions = positions_of(self.explained)
        explanations = np.zeros((rows.count, self._task.margins, len(positions) + 1))
        for member, predictor in self._members:
            if member.learner in ("gbt", "forest"):
                names, own = predictor.explained, predictor.explain(rows)
            else:
                names = [column.name for column in member.parameters.inputs(self._task)]
                own = self._explain_by_revealing(predictor, rows, names)
            explanations[:, :, [*map(positions.__getitem__, names), len(positions)]] += member.weight * own
        return explanations

    def _explain_by_revealing(self, predictor: Predictor, rows: Rows, names: list[str]) -> Array:
        """Return float64[rows, margins, names + 1]: what each column adds to the margins of a row that has no values.

        That is the mean over two orders of revealing the columns, forwards and backwards. It is the Shapley value if
        no more than two columns act together.
        """
        if len(names) > _MOST_REVEALED_COLUMNS or (self._task.indices and names == [FEATURES]):
            raise InvalidInputError(
                f"a blend with a linear model or an SVM explains at most {_MOST_REVEALED_COLUMNS:,} features: "
                "train with keep=trees"
            )
        values = list(feature_columns(rows, names))
        blank = NumberColumn(values=np.zeros(rows.count)) if self._task.indices else missing_column(rows.count)
        offsets = {column.name: rows.column(column.name) for column in self._task.offset_columns}
        blanks = dict.fromkeys(names, blank) | offsets
        explanations = np.zeros((len(names) + 1, self._task.margins, rows.count))
        explanations[-1] = predictor.margins(Rows(count=rows.count, columns=blanks))
        for order in (range(len(names)), reversed(range(len(names)))):
            shown, before = dict(blanks), explanations[-1]
            for position in order:
                shown[names[position]] = values[position]
                after = predictor.margins(Rows.unchecked(count=rows.count, columns=shown))
                explanations[position] += (after - before) / 2
                before = after
        return explanations.T


def predictor_for(learner: str, parameters: Parameters, calibration: Calibration | None, task: Task) -> Predictor:
    """Return the predictor of a blend, or of a model of one of the learners that it can hold."""
    predictor = (
        BlendPredictor(parameters, task)
        if isinstance(parameters, Blend)
        else MEMBERS[learner].predictor(parameters, task)
    )
    return CalibratedPredictor(predictor, calibration, task) if calibration else predictor
