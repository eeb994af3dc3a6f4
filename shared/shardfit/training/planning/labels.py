"""Decides the task from the label's values: regression or classification, the classes, and what may surprise a user."""

import difflib
import unicodedata
from contextlib import suppress
from itertools import combinations

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.formats.cells.casting import spell_value
from shardfit.formats.cells.categories import comparison_key
from shardfit.learners.model import Model
from shardfit.learners.settings import AskedTask
from shardfit.messages.datasets import TEXT_KINDS, ColumnInfo, Schema, ValueCounts
from shardfit.messages.jobs import TaskKind
from shardfit.messages.models import Task

_COMMON_SHARE = 0.9
_MOST_NUMBERED_CLASSES = 20
_MOST_TYPO_CLASSES = 50
_TYPO_SHARE = 0.02  # of the rows of the class that it resembles


def as_declared_numbers(label: ColumnInfo, labels: ValueCounts, train: Schema) -> tuple[ColumnInfo, ValueCounts] | None:
    """Return the label and its counts as numbers, if a frame declared it a category of numbers, and otherwise None.

    The model's classes then keep that type.
    """
    if train.rules.of(label.name).stored_as != "numeric":
        return None
    numeric = label.model_copy(update={"kind": "numeric"})
    if labels.counts is None:
        return numeric, labels
    counts = sorted((float(name), rows) for name, rows in labels.counts.items())
    if not all(abs(number) < 2**53 for number, _ in counts):
        return None
    return numeric, ValueCounts(counts={spell_value(number, "numeric"): rows for number, rows in counts})


def inherit_task(start: Model, label: ColumnInfo) -> tuple[TaskKind, list[str]]:
    """Return the kind of task and the classes of the model to continue. The new rows need not hold every class."""
    if (label.kind in TEXT_KINDS) != (start.task.label.kind in TEXT_KINDS):
        raise InvalidInputError(
            f"label {quoted(label.name)} is {label.kind}, and that of the model to go on from {start.task.label.kind}"
        )
    return start.task.kind, start.task.classes


def choose_task(label: ColumnInfo, labels: ValueCounts, asked: AskedTask | None) -> tuple[TaskKind, list[str]]:
    """Return the kind of task and its classes. Unless the settings say, text or two values mean classification."""
    name = quoted(label.name)
    counts = labels.counts  # None if there are too many different values to count
    if counts is not None and not counts:
        raise InvalidInputError(f"label {name} is missing in every row")
    if asked and asked.kind == "regression":
        if label.kind in TEXT_KINDS:
            raise InvalidInputError(f"{asked.cause} needs a numeric label, and {name} holds text")
        return asked.kind, []
    if counts is not None and len(counts) == 1:
        raise InvalidInputError(f"label {name} has one class only, {listing(counts)}: there is nothing to tell apart")
    if not (asked or label.kind in TEXT_KINDS or len(counts or ()) == 2):
        return "regression", []
    if counts is None:
        cause = f", which {asked.cause} needs" if asked else ""
        raise InvalidInputError(f"label {name} has too many different values to be classes{cause}")
    if label.kind == "timestamp" or ({"inf", "-inf"} & set(counts) and label.kind == "numeric"):
        raise InvalidInputError(f"label {name}: classes are text, booleans or finite numbers")
    return "classification", list(counts)


def put_positive_second(asked: str | None, classes: list[str], label: ColumnInfo, may_move: bool) -> list[str]:
    """Return the classes with the one that the user called positive in second place, where models expect it.

    `may_move` is False for a warm start, whose order is already fixed.
    """
    if asked is None:
        return classes
    if len(classes) != 2:
        found = len(classes) or "none: for Vowpal Wabbit's text, set loss=logistic"
        raise InvalidInputError(f"positive needs two classes, and the task has {found}")
    name = unicodedata.normalize("NFC", asked.strip())
    if label.kind not in TEXT_KINDS:
        with suppress(ValueError):
            name = spell_value(float({"false": "0", "true": "1"}.get(name.lower(), name)), label.kind)
    if name not in classes:
        raise InvalidInputError(f"positive {quoted(asked)} is not a class: choose from {listing(classes)}")
    if name != classes[1] and not may_move:
        raise InvalidInputError(f"the positive class of the model to go on from is {quoted(classes[1])}")
    return sorted(classes, key=name.__eq__)


def note_common_positive(task: Task, labels: ValueCounts) -> list[str]:
    """Return a note if nearly all rows are of the positive class, since the rare one is usually the one of interest."""
    counts = labels.counts or {}
    if len(task.classes) != 2:
        return []
    share = counts[task.classes[1]] / sum(counts.values())
    if share < _COMMON_SHARE:
        return []
    rare, common = map(quoted, task.classes)
    return [f"The positive class is {common}, with {share:.1%} of the rows. To measure {rare}, give --positive {rare}."]


def note_possible_classes(task: Task, labels: ValueCounts) -> list[str]:
    """Return a note if the label is taken for an amount, although it has only a few whole numbers."""
    values = list(labels.counts or ())
    if task.classes or not 2 < len(values) <= _MOST_NUMBERED_CLASSES:
        return []
    if not all(value.removeprefix("-").isdigit() for value in values):
        return []
    return [
        f"The label {quoted(task.label.name)} has only the whole numbers {', '.join(values)}, and is learned as an "
        "amount. If they are classes, set task=classification. task=regression silences this note."
    ]


def find_alike_classes(task: Task, labels: ValueCounts) -> list[str]:
    """Return a warning if classes look like spellings of one another, as `yes` and `Yes.` do."""
    if task.label.kind not in TEXT_KINDS:
        return []
    counts = {name: (labels.counts or {}).get(name, 0) for name in task.classes}
    groups: dict[str, list[str]] = {}
    for name in sorted(counts, key=lambda name: -counts[name]):
        groups.setdefault(comparison_key(name), []).append(name)
    alike = [names for names in groups.values() if len(names) > 1]
    for (key, (common, *_)), (other_key, (rare, *_)) in combinations(list(groups.items())[:_MOST_TYPO_CLASSES], 2):
        if 0 < counts[rare] <= max(1, _TYPO_SHARE * counts[common]) < counts[common] / 10 and _is_typo(other_key, key):
            alike.append([common, rare])
    if not alike:
        return []
    shown = "; ".join(
        " and ".join(f"{quoted(name)} ({counts[name]:,} rows)" for name in names[:4]) for names in alike[:5]
    )
    return [
        f"The label {quoted(task.label.name)} has classes that look like spellings of one another, and each is "
        f"learned as a class of its own: {shown}."
    ]


def _is_typo(rare: str, common: str) -> bool:
    if not (rare.isalpha() and common.isalpha()):
        return False
    return sorted(rare) == sorted(common) or difflib.SequenceMatcher(None, rare, common).ratio() >= 0.8
