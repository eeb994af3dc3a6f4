"""Makes the model that a stream begins with, from the settings that a user gives."""

import math
from contextlib import suppress

from shardfit.errors import ConflictError, InvalidInputError, quoted
from shardfit.formats.cells.casting import MISSING_MARKERS, marker_numbers, spell_value
from shardfit.learners.model import Model
from shardfit.learners.registry import LEARNERS, find_learner
from shardfit.learners.settings import Settings
from shardfit.messages.codec import validate
from shardfit.messages.datasets import TEXT_KINDS, Kind, ReadRules
from shardfit.messages.jobs import TrainingSpec
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.sparse import FEATURES
from shardfit.messages.streams import StreamInfo, StreamSettings
from shardfit.training.planning.plan import read_settings

_HASHED = [NamedColumn(name=FEATURES, kind="hashed")]
_JOB_ONLY_SETTINGS = (
    "cv",
    "validation_fraction",
    "class_weight",
    "passes",
    "replicas",
    "shard_rows",
    "calibrate",
    "tune_threshold",
)


def open_model(asked: StreamSettings, start: Model | None) -> tuple[Model, str | None]:
    """Return a new stream's model, and the key of a row's importance. `start` is a model to continue training."""
    name = start.learner if start else asked.learner
    live = find_learner(name).live
    if live is None:
        able = " or ".join(other for other, learner in LEARNERS.items() if learner.live)
        raise InvalidInputError(f"learner {quoted(name)} cannot learn from a stream: use {able}")
    for setting in _JOB_ONLY_SETTINGS:
        if asked.params.get(setting) is not None:
            raise InvalidInputError(f"{setting} is a setting of training jobs, and not of streams")
    params = {"validation_fraction": None} | ({"task": "classification"} if asked.classes else {}) | asked.params
    settings = read_settings(TrainingSpec(learner=name, params=params), start).for_input("hashed")
    if settings.threshold is not None:
        raise InvalidInputError("a stream takes no threshold: set threshold=null")
    if settings.class_weight:
        raise InvalidInputError("the model has class weights, and a stream has none: set class_weight=null")
    if start and (start.task.offset_columns or start.calibration):
        raise InvalidInputError("a stream cannot go on from a model with an offset, an exposure or a calibration")
    task = _task_of(start) if start else _choose_task(asked, settings)
    weight = asked.weight or (None if task.is_table else "weight")
    keys = [task.label.name, *([weight] if weight else []), *(feature.name for feature in task.features)]
    if len(set(keys)) < len(keys):
        raise InvalidInputError("the label, the weight and the features need different names")
    settings = settings.settled(task, 1, None)
    if start:
        settings.continuing(start.parameters, start.params, task)
        _check_task(asked, task, "the model to go on from")
    parameters = live.begin(settings, task, start.parameters if start else None, bool(asked.classes))
    return Model(name, settings.model_dump(exclude={"task"}), task, parameters), weight


def check_match(asked: StreamSettings, stream: StreamInfo) -> None:
    """Raise ConflictError if any setting that is given differs from that of the existing stream."""
    subject = f"stream {quoted(stream.name)}"
    present = stream.params | {"task": stream.task.kind}
    if asked.learner != stream.learner:
        raise _conflict(subject, "learner", stream.learner)
    kind = find_learner(stream.learner).settings
    try:
        given = validate(kind, present | asked.params).model_dump()
    except InvalidInputError:
        given = validate(kind, asked.params).model_dump()  # which is either at fault itself, or in conflict
    for name in asked.params:
        if given[name] not in (None, present.get(name)):
            raise _conflict(subject, name, present.get(name))
    if asked.weight not in (None, stream.weight):
        raise _conflict(subject, "weight", stream.weight)
    _check_task(asked, stream.task, subject)


def _check_task(asked: StreamSettings, task: Task, subject: str) -> None:
    columns = {feature.name: feature.kind for feature in task.features} if task.is_table else None
    if asked.columns not in (None, columns):
        raise _conflict(subject, "columns", columns)
    if asked.label not in (None, task.label.name):
        raise _conflict(subject, "label", task.label.name)
    if asked.classes and _read_classes(asked.classes)[1] != task.classes:
        raise _conflict(subject, "classes", task.classes)


def _conflict(subject: str, setting: str, value: object) -> ConflictError:
    return ConflictError(f"{subject} has {setting}={quoted(value, 200)}: match that, or begin another")


def _task_of(start: Model) -> Task:
    """Return a model's task as a stream has it.

    Sparse features are hashed, with LIBSVM's indices as their own hashes.
    """
    return start.task if start.task.is_table else start.task.model_copy(update={"features": _HASHED, "indices": None})


def _choose_task(asked: StreamSettings, settings: Settings) -> Task:
    """Return the task of a stream that begins with no model."""
    wanted = settings.asked_task()
    classifies = wanted is not None and wanted.kind == "classification"
    if asked.classes and not classifies:
        raise InvalidInputError("classes do not fit task='regression'")
    kind, classes = _read_classes(asked.classes or (["-1", "1"] if classifies else []))
    fields = {
        "kind": "classification" if classifies else "regression",
        "label": {"name": asked.label or "label", "kind": kind},
        "classes": classes,
        "features": [{"name": name, "kind": kind} for name, kind in (asked.columns or {}).items()] or _HASHED,
    }
    task = validate(Task, fields)
    task.rules = asked.rules or _default_rules(task)
    task.missing_numbers = marker_numbers(tuple(task.rules.missing), task.rules.decimal or ".")
    return task


def _default_rules(task: Task) -> ReadRules:
    """Return the rules for rows that come as JSON: that has nulls, so `NA` is a value like any other."""
    rules = ReadRules()
    for feature in task.features:
        if feature.kind in TEXT_KINDS:
            rules.update(feature.name, kept_markers=sorted(MISSING_MARKERS), drops_zero_fractions=True)
    rules.update(task.label.name, kept_markers=sorted(set(task.classes).intersection(MISSING_MARKERS)))
    return rules


def _read_classes(given: int | list[str]) -> tuple[Kind, list[str]]:
    """Return the label's kind, and the classes in order of value. A number K stands for the classes 1 to K."""
    names = [str(number + 1) for number in range(given)] if isinstance(given, int) else given
    if sorted(names) == ["false", "true"]:
        return "boolean", sorted(names)
    with suppress(ValueError):
        numbers = sorted(map(float, names))
        if all(map(math.isfinite, numbers)):
            return "numeric", [spell_value(number, "numeric") for number in numbers]
    return "categorical", sorted(names)
