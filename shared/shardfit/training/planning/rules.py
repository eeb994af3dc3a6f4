"""Chooses the reading rules that a model keeps: those of its training data, and of any model that it continues."""

from collections.abc import Sequence

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.casting import MISSING_MARKERS
from shardfit.formats.cells.categories import MAX_SPELLINGS, spellings_among
from shardfit.learners.conversion import Conversion
from shardfit.learners.model import Model
from shardfit.messages.datasets import SPARSE_KINDS, ColumnRules, ReadRules, Schema
from shardfit.messages.models import NamedColumn


def choose_rules(
    features: Sequence[NamedColumn],
    label: str,
    classes: Sequence[str],
    train: Schema,
    spellings: dict[str, list[str]],
    start: Model | None = None,
) -> ReadRules:
    """Return the rules for these columns. They leave out whatever would differ between a frame and its file."""
    if features[0].kind in SPARSE_KINDS:
        return ReadRules()
    earlier = start.task.rules if start and start.task.rules else ReadRules()
    rules = ReadRules(decimal=train.rules.decimal or earlier.decimal, missing=train.rules.missing or earlier.missing)
    inherited = {column.name for column in start.inputs()} if start else set()
    for feature in features:
        own = train.rules.of(feature.name)
        own = own.model_copy(
            update={
                "spellings": spellings.get(feature.name) if feature.kind == "categorical" else None,
                "stored_as": own.stored_as if own.stored_as == "timestamp" else None,
            }
        )
        if start and feature.name in inherited:
            own = _merge_rules(feature, own, start)
        rules.update(feature.name, **dict(own))
    markers = sorted(set(classes).intersection([*MISSING_MARKERS, *rules.missing]))
    rules.update(label, date_order=train.rules.of(label).date_order, kept_markers=markers)
    return rules


def check_decimal_mark(data: Schema, rules: ReadRules | None, role: str) -> None:
    """Refuse a data set that was read by itself, if the rules would have given its numbers other values."""
    if data.doubtful_number and rules and rules.decimal == ",":
        raise InvalidInputError(
            f"in the {role} data, {data.doubtful_number}, which was read with a decimal point although the model has "
            "decimal commas: make that data set again, with `like` or with --decimal"
        )


def _merge_rules(feature: NamedColumn, own: ColumnRules, start: Model) -> ColumnRules:
    """Return the rules of a column that the model to continue uses. Its hours and categories keep their meaning."""
    earlier = start.task.rules.of(feature.name) if start.task.rules else ColumnRules()
    levels = start.parameters.categories_by_column().get(feature.name, [])  # a model with no rules has only these
    return earlier.model_copy(
        update={
            "date_order": own.date_order or earlier.date_order,
            "kept_markers": sorted(
                {*own.kept_markers, *earlier.kept_markers, *set(levels).intersection(MISSING_MARKERS)}
            ),
            "spellings": _merge_spellings(feature.name, own.spellings, earlier, start),
            "stored_as": own.stored_as or earlier.stored_as,
        }
    )


def _merge_spellings(name: str, own: list[str] | None, earlier: ColumnRules, start: Model) -> list[str] | None:
    """Return the model's spellings and those of new values, or None if they are unknown or too many.

    Only values that are new to the model add a spelling, so that `1.0` goes on meaning its category `1`.
    """
    levels = start.parameters.categories_by_column().get(name)
    listed = spellings_among(levels) if earlier.spellings is None and levels is not None else earlier.spellings
    if own is None or listed is None:
        return None
    conversion = Conversion(start.task, start.parameters)
    matched = [conversion.match(name, level) for level in own]
    is_known = start.parameters.category_test(name)(matched)
    new = [level for level, match, known in zip(own, matched, is_known, strict=True) if level == match or not known]
    joined = sorted({*listed, *new})
    return joined if len(joined) <= MAX_SPELLINGS else None
