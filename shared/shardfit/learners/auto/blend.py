"""A blend of models as its file holds it, and its export."""

from collections import Counter
from collections.abc import Callable
from typing import Self

from pydantic import Field, model_validator

from shardfit.compute.arrays import require
from shardfit.errors import InvalidInputError, listing
from shardfit.learners.auto.members import MEMBERS, MemberParameters
from shardfit.learners.parameters import Calibration, Export, Importance, Parameters
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.messages.codec import Message, omitted
from shardfit.messages.models import ExportFormat, NamedColumn, Task
from shardfit.messages.sparse import index_of_name


class Member(Message):
    learner: str
    weight: float = Field(gt=0, le=1)
    calibration: Calibration | None = omitted(None)
    """With classes, it makes the member's margins log-odds, or the inputs of a softmax."""
    parameters: MemberParameters

    @model_validator(mode="after")
    def _check_learner(self) -> Self:
        is_known = self.learner in MEMBERS and isinstance(self.parameters, MEMBERS[self.learner].parameters)
        require(is_known, "a member's parameters are not those of its learner")
        return self


class Blend(Parameters):
    """A margin is the weighted mean of the members' calibrated margins."""

    members: list[Member] = Field(min_length=1)

    def check_task(self, task: Task) -> None:
        for member in self.members:
            member.parameters.check_task(task)
            shifts = len(member.calibration.shifts) if member.calibration else task.margins
            require(shifts == task.margins, "a member's calibration does not fit the margins")

    def inputs(self, task: Task) -> list[NamedColumn]:
        used = {column.name: column for member in self.members for column in member.parameters.inputs(task)}
        if columns := [column for column in task.features if column.name in used]:
            return columns  # of a table, or a sparse column that is too wide to list
        return sorted(used.values(), key=lambda column: index_of_name(column.name) or 0)

    def categories_by_column(self) -> dict[str, list[str]]:
        known: dict[str, set[str]] = {}
        for member in self.members:
            for column, levels in member.parameters.categories_by_column().items():
                known.setdefault(column, set()).update(levels)
        return {column: sorted(levels) for column, levels in known.items()}

    def category_test(self, column: str) -> Callable[[list[str]], list[bool]]:
        """Count a category as known if any member knows it."""
        tests = [
            member.parameters.category_test(column)
            for member in self.members
            if member.learner == "linear" or column in member.parameters.categories_by_column()
        ]
        return lambda levels: [*map(any, zip(*(test(levels) for test in tests), strict=True))]

    def importances(self) -> dict[str, Importance]:
        """Return the weighted mean of the importances in the members that are trees."""
        gains: dict[str, float] = {}
        splits = Counter[str]()
        for member in self.members:
            for name, own in member.parameters.importances().items():
                gains[name] = gains.get(name, 0.0) + member.weight * own.gain
                splits[name] += own.splits
        total = sum(gains.values()) or 1.0
        return {name: Importance(gains[name] / total, splits[name]) for name in sorted(gains, key=lambda n: -gains[n])}

    def calibrated(self, calibration: Calibration) -> Self | None:
        members = [one.model_copy(update={"calibration": calibration.after(one.calibration)}) for one in self.members]
        return self.model_copy(update={"members": members})


def export_blend(blend: Blend, task: Task, to: ExportFormat) -> Export:
    """Return the export of one ensemble that equals the blend, or else that of its only member."""
    first, *others = blend.members
    if all(member.learner == "gbt" for member in blend.members):
        return MEMBERS["gbt"].export(_join_boosted(blend.members, task), task, to)
    if others or first.learner == "linear":
        learners = listing(sorted({member.learner for member in blend.members}))
        raise InvalidInputError(
            f"this model is made of {learners}, which no format holds: to export, train with keep=trees"
        )
    export = MEMBERS[first.learner].export(first.parameters, task, to)
    lost = "This export cannot hold the calibration, so it gives the uncalibrated probabilities."
    return Export(export.content, [*export.notes, *[lost] * bool(first.calibration)])


def _join_boosted(members: list[Member], task: Task) -> Ensemble:
    from shardfit.learners.trees.aggregator.ensemble_builder import join_ensembles  # loads numba

    scaled = []
    for member in members:
        weighing = Calibration(slope=member.weight, shifts=[0.0] * task.margins)
        ensemble = member.parameters.calibrated(weighing.after(member.calibration))
        assert isinstance(ensemble, Ensemble)
        scaled.append(ensemble)
    base_margins = [*map(sum, zip(*(ensemble.base_margins for ensemble in scaled), strict=True))]
    return join_ensembles(scaled).model_copy(update={"base_margins": base_margins})
