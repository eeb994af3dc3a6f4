"""Turns a user's request into a plan: the columns, task, classes and shards, decided once for all workers."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Literal, TypeVar

from shardfit.errors import InvalidInputError, TooLargeError, listing, quoted
from shardfit.formats.cells.names import find_label_name
from shardfit.learners.model import Model
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.registry import find_learner
from shardfit.learners.settings import AskedTask, Settings
from shardfit.learners.validation.folds import SplitKeys
from shardfit.messages.codec import validate
from shardfit.messages.datasets import TEXT_KINDS, ColumnInfo, IndexRange, Profile, Schema, ValueCounts
from shardfit.messages.jobs import TrainingSpec
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.sparse import QID
from shardfit.training.planning.columns import choose_columns, implied_group
from shardfit.training.planning.holdout import check_holdout, choose_holdout
from shardfit.training.planning.labels import (
    as_declared_numbers,
    choose_task,
    find_alike_classes,
    inherit_task,
    note_common_positive,
    note_possible_classes,
    put_positive_second,
)
from shardfit.training.planning.rules import check_decimal_mark, choose_rules
from shardfit.training.planning.search import plan_search, settings_of_trials

MAX_SHARDS = 100_000

SomeSpec = TypeVar("SomeSpec", bound=TrainingSpec)

# These describe one job and not its model, so a warm start does not take them over.
_NOT_INHERITED = ("n_estimators", "cv", "early_stopping_rounds", "passes", "replicas", "shard_rows")


def read_settings(spec: TrainingSpec, start: Model | None = None) -> Settings:
    """Return the learner's validated settings. A warm start's own settings hold unless the request changes them."""
    if start and start.learner != spec.learner:
        raise InvalidInputError(
            f"the model to go on from is of learner {quoted(start.learner)}, not {quoted(spec.learner)}"
        )
    inherited = {name: value for name, value in start.params.items() if name not in _NOT_INHERITED} if start else {}
    if spec.params.get("threshold") is not None and spec.params.get("tune_threshold"):
        raise InvalidInputError("give threshold or tune_threshold, not both")
    if inherited.get("tune_threshold") or spec.params.get("tune_threshold"):
        inherited.pop("tune_threshold" if spec.params.get("threshold") else "threshold", None)
    task = {"task": start.task.kind} if start else {}
    settings = find_learner(spec.learner).settings
    return validate(settings, settings.inherit(inherited | task, spec.params))


def check_settings(spec: TrainingSpec, start: Model | None) -> None:
    """Refuse what is wrong with a request's settings, whatever its data."""
    if start and (spec.search or spec.learner == "auto"):
        raise InvalidInputError("a search cannot go on from a saved model")
    if not spec.search:
        read_settings(spec, start)
    elif spec.learner == "auto":
        raise InvalidInputError("auto has its own trials: to search over settings, name another learner")
    else:
        given, points = settings_of_trials(spec)
        for point in points:
            read_settings(spec.model_copy(update={"params": given | point}))


def inherit_roles(spec: SomeSpec, start: Model | None, columns: Collection[str]) -> SomeSpec:
    """Return the request with the offset, the exposure, the group and the time of the model that it continues.

    A group or a time that only served validation is left out if it is not among the data's `columns`.
    """
    if start is None:
        return spec
    task = start.task
    inherited = {role: name for role, name in (("group", task.group), ("time", task.time)) if name in columns}
    inherited |= {"offset": task.offset, "exposure": task.exposure}
    inherited |= {"group": task.ranking.group.name} if task.ranking else {}
    return spec.model_copy(update={role: name for role, name in inherited.items() if not getattr(spec, role)})


def find_label(name: str | None, schema: Schema) -> ColumnInfo:
    names = [column.name for column in schema.columns]
    found = find_label_name(name, names, schema.readings)
    if found is None:
        raise InvalidInputError(f"say which column is the label (--label): choose from {listing(names)}")
    return schema.columns[names.index(found)]


def check_disjoint(shared_rows: int) -> None:
    """Refuse conditions that select this many rows for both training and validation, unless that is none."""
    if shared_rows:
        raise InvalidInputError(
            f"{shared_rows:,} row(s) are in both the training and the validation data: "
            "make the two conditions exclude each other"
        )


def make_plan(
    spec: TrainingSpec,
    train: Schema,
    profile: Profile,
    validation: Schema | None,
    shard_rows: int,
    start: Model | None = None,
) -> Plan:
    """Return a job's plan, or refuse a request that does not fit its data.

    `shard_rows` is the data set's own, which the request or the learner may override. `start` is a model to continue
    training. A plan that holds rows out still lacks its split, which `survey.py` adds.
    """
    if not (spec.search or spec.learner == "auto"):
        return _plan_job(spec, train, profile, validation, shard_rows, start)
    check_settings(spec, start)
    plan_job = partial(_plan_job, train=train, profile=profile, validation=None, shard_rows=shard_rows, start=None)
    plan = plan_search(spec, train.rows, validation.rows if validation else 0, plan_job)
    if validation:
        _check_validation(validation, plan, train)
    return plan


def _plan_job(
    spec: TrainingSpec, train: Schema, profile: Profile, validation: Schema | None, shard_rows: int, start: Model | None
) -> Plan:
    """Return the plan of a job that trains one learner with one set of settings."""
    spec = inherit_roles(spec, start, train.known_kinds())
    settings = read_settings(spec, start)
    label = find_label(spec.label, train)
    labels = profile.labels
    needed = [*settings.named_features(), *(one.name for one in (start.parameters.inputs(start.task) if start else ()))]
    columns = choose_columns(spec, train, label, profile, needed)
    features = columns.features
    weight = columns.weight
    sparse = columns.sparse

    settings = (settings.for_exposure() if spec.exposure else settings).for_input(features[0].kind)
    asked = settings.asked_task()
    if declared := as_declared_numbers(label, labels, train):
        label, labels = declared
        asked = asked or AskedTask("classification", "its categorical type")
    kind, classes = inherit_task(start, label) if start else choose_task(label, labels, asked)
    task = Task(
        kind=kind,
        label=NamedColumn(name=label.name, kind=label.kind),
        classes=put_positive_second(spec.positive, classes, label, may_move=not start),
        features=[NamedColumn(name=column.name, kind=column.kind) for column in features],
        indices=sparse.indices if sparse else None,
        missing_numbers=[] if sparse else train.missing_numbers,
    )
    task.rules = choose_rules(task.features, label.name, classes, train, profile.spellings, start)
    task.summaries = {one.name: profile.summaries[one.name] for one in features if one.name in profile.summaries}
    check_decimal_mark(train, task.rules, "training")

    group = columns.roles.get("group")
    task = settings.complete_task(
        task, NamedColumn(name=group.name, kind=group.kind) if group else None, profile.time_spans
    )
    task = _add_offsets(task, columns.roles, settings)
    task.group = group.name if group and spec.group and not task.ranking else None
    task.time = columns.roles["time"].name if spec.time else None
    if settings.calibrates(task, train.rows):
        settings = settings.model_copy(update={"calibrate": True})
    holdout = choose_holdout(settings, spec, train.rows, validation is not None)
    settings.check_task(task, validates=bool(validation or holdout.share))
    shard_rows = spec.shard_rows or settings.default_shard_rows(train.rows, shard_rows)
    settings = settings.settled(task, train.rows, shard_rows)
    settings.check_threshold(task)
    params = settings.model_dump(exclude={"task"})
    if start:
        task = _fit_to_start(start, task)
        params |= settings.continuing(start.parameters, start.params, task)

    shard_rows = params.get("shard_rows") or shard_rows
    shards = cut_shards("train", train.rows, settings.cut_training_rows(train.rows, shard_rows))
    if validation or holdout.share:
        rows = (validation or train).rows
        shards += cut_shards("validation", rows, range(0, rows, shard_rows))

    class_weights = _weigh_classes(settings, task, labels)
    notes = [*dict.fromkeys([*train.notes, *(validation.notes if validation else ())]), *columns.notes]
    if group and group.name == QID and not (spec.group or task.ranking):
        notes.append("The rows have a qid, and are learned one by one. To rank each query's, set loss=lambdarank.")
    if not asked:
        notes += note_possible_classes(task, labels)
    if not (spec.positive or start):
        notes += note_common_positive(task, labels)
    if len(set(class_weights)) > 1 and settings.gives_probabilities() and not settings.calibrate:
        notes.append("Class weights make the probabilities uncalibrated: they overstate the classes that weigh more.")
    plan = Plan(
        learner=spec.learner,
        params=params,
        task=task,
        weight=weight.name if weight else None,
        shards=shards,
        row_cells=(sparse.entries or 0) / train.rows if sparse else len(features),
        document_cells=train.count_document_cells({feature.name for feature in features}),
        ignored_indices=columns.ignored_indices,
        class_weights=class_weights,
        holdout=(0.0, holdout.share) if holdout.share else None,
        folds=holdout.folds,
        shares_bins=bool(holdout.folds) and not task.time,  # a forecast must know nothing of later rows
        keeps_predictions=spec.held_out_predictions,
        start=start.to_bytes().decode() if start else None,
        notes=notes,
        warnings=columns.warnings + find_alike_classes(task, labels),
    )
    if validation:
        _check_validation(validation, plan, train)
    plan.notes += check_holdout(plan, spec)
    return plan


def split_keys(spec: TrainingSpec, train: Schema, plan: Plan) -> SplitKeys:
    """Return what the plan's rows are split by."""
    task = plan.task
    group = task.ranking.group.name if task.ranking else task.group or implied_group(spec, train)
    return SplitKeys(seed=plan.params["seed"], group=group, time=task.time)


def _add_offsets(task: Task, roles: dict[str, ColumnInfo], settings: Settings) -> Task:
    task = task.model_copy(update={role: roles[role].name for role in ("offset", "exposure") if role in roles})
    if task.offset_columns and len(task.classes) > 2:
        raise InvalidInputError("an offset would move all classes alike: it needs two classes, or regression")
    if task.offset_columns:
        settings.check_offsets(task)
    return task


def _weigh_classes(settings: Settings, task: Task, labels: ValueCounts) -> list[float]:
    """Return a weight for each class, or an empty list if all are 1."""
    asked = settings.class_weight or {}
    if asked and not task.classes:
        raise InvalidInputError("class_weight needs classes, and the task is regression")
    if isinstance(asked, str):
        counts = labels.counts or {}
        asked = {name: sum(counts.values()) / (len(counts) * count) for name, count in counts.items()}
    elif unknown := [name for name in asked if name not in task.classes]:
        raise InvalidInputError(f"class_weight names {listing(unknown)}: the classes are {listing(task.classes)}")
    factors = zip(task.classes, settings.factors_on(len(task.classes)), strict=True)
    weights = [asked.get(name, 1.0) * factor for name, factor in factors]
    return weights if set(weights) - {1.0} else []


def _fit_to_start(start: Model, task: Task) -> Task:
    """Check that the task has all that the model to continue needs. Return it with LIBSVM indices that cover both."""
    if (task.offset, task.exposure) != (start.task.offset, start.task.exposure):
        raise InvalidInputError("the offset and the exposure must be those of the model to go on from")
    if (task.quantiles, task.ranking is None) != (start.task.quantiles, start.task.ranking is None):
        raise InvalidInputError("the model to go on from predicts something else: keep its loss and its quantiles")
    if task.indices and (old := start.task.indices):
        base = min(old.base, task.indices.base)
        stop = max(one.base + one.width for one in (old, task.indices))
        return task.model_copy(update={"indices": IndexRange(base=base, width=stop - base)})
    if task.indices and not start.task.is_table:  # a stream's, to which LIBSVM's indices were their own hashes
        return task
    if lacking := [
        f"{one.name} ({one.kind})" for one in start.parameters.inputs(start.task) if one not in task.features
    ]:
        raise InvalidInputError(f"the model to go on from needs the features {listing(lacking)}")
    if task.missing_numbers != start.task.missing_numbers:
        raise InvalidInputError(f"the model to go on from takes {start.task.missing_numbers} for missing numbers")
    parts = {name: list(dict.fromkeys([*start.task.parts.get(name, ()), *own])) for name, own in task.parts.items()}
    return task.model_copy(update={"parts": parts})


def _check_validation(validation: Schema, plan: Plan, train: Schema) -> None:
    """Refuse validation data that lacks a column that the plan needs, or has it as another kind."""
    task = plan.task
    of_training = {column.name: column for column in train.columns}
    names = [task.label.name, *(feature.name for feature in task.features), *plan.label_columns, task.time]
    needed = [of_training[name] for name in dict.fromkeys(names) if name]
    needed[0] = needed[0].model_copy(update={"kind": task.label.kind})
    as_read = train.known_kinds()  # a label or a weight of numbers may have been declared a category
    columns = {column.name: column for column in validation.columns}
    if absent := [column.name for column in needed if column.name not in columns]:
        raise InvalidInputError(f"the validation data has no column {listing(absent)}")
    if columns[needed[0].name].missing == validation.rows:
        raise InvalidInputError(f"label {quoted(needed[0].name)} is missing in every validation row")
    for column in needed:
        other = columns[column.name]
        if column.missing == train.rows or other.missing == validation.rows:
            continue
        if other.kind not in (column.kind, as_read[column.name]) and not {other.kind, column.kind} <= set(TEXT_KINDS):
            raise InvalidInputError(
                f"column {quoted(column.name)} is {column.kind} in the training data but {other.kind} in the "
                "validation data: settle it with --kind, or give that data set the training data's id as `like`"
            )
    check_decimal_mark(validation, task.rules, "validation")


def cut_shards(role: Literal["train", "validation"], rows: int, starts: Sequence[int]) -> list[ShardRange]:
    """Return shards that begin at `starts`. The last one ends at `rows`."""
    if len(starts) > MAX_SHARDS:
        least = math.ceil(rows / MAX_SHARDS)
        raise TooLargeError(f"shard_rows={starts[1]} makes over {MAX_SHARDS:,} shards: use at least {least}")
    return [ShardRange(role=role, start=start, stop=stop) for start, stop in pairwise([*starts, rows])]
