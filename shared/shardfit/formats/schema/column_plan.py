"""The one conversion of a column's values to its kind. Files, frames and JSON rows all come this way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardfit.errors import quoted
from shardfit.formats.cells.arrow_helpers import floats
from shardfit.formats.cells.arrow_types import (
    holds_text,
    kind_of_type,
    may_exceed_floats,
    typed_numbers,
    typed_text,
    zone_of_type,
)
from shardfit.formats.cells.casting import BadValueError, Spelling, convert_cells, marker_numbers, without_numbers
from shardfit.formats.cells.inference import choose_date_order, guess_kind, present_cells
from shardfit.formats.cells.names import match_names
from shardfit.formats.cells.numbers import are_whole, first_rounded
from shardfit.formats.cells.python_values import MIXED, as_cells, written_cells
from shardfit.formats.cells.zones import is_named
from shardfit.formats.chunks import ReadSettings
from shardfit.messages.datasets import CellKind, ColumnRules, Kind
from shardfit.messages.rows import Column, NumberColumn, missing_column

_EXACT_INTEGERS = 2**53
_RECENT_NANOSECONDS = (6e17, 2.6e18)  # from 1989 to 2052
_LEAST_TIMES = 40


@dataclass(frozen=True)
class ColumnPlan:
    """How one column of a source is converted."""

    source: str  # its name in the file
    name: str
    kind: Kind | None  # None until there is a value to go by
    spelling: Spelling
    expected: bool = False
    learned: ColumnRules | None = None
    has_types: bool = False  # its source declares types, so a string stays a string even if it spells a number
    may_be_codes: bool = False  # it was taken for numeric, and has only whole numbers so far
    stored_as: CellKind | None = None

    def decide(self, sample: pa.Array, notes: list[str]) -> "ColumnPlan":
        """Return the plan with the kind and the order of dates that a sample shows, unless those are settled."""
        plan = self._with_kind(sample, notes) if self.kind is None else self
        if plan.kind == "numeric" and kind_of_type(sample.type) == "timestamp":
            return replace(plan, stored_as="timestamp")
        if plan.kind != "timestamp" or plan.spelling.date_order or not holds_text(sample.type):
            return plan
        return plan.with_date_order(choose_date_order(plan.written(sample)))

    def with_date_order(self, order: str | None) -> "ColumnPlan":
        return replace(self, spelling=replace(self.spelling, date_order=order))

    def written(self, sample: pa.Array) -> pa.Array:
        """Return the first of the values that the source holds as text."""
        cells = written_cells(sample) if holds_text(sample.type) else pa.array([], pa.string())
        return present_cells(cells, self.spelling.missing)

    def convert(self, values: pa.Array, notes: list[str]) -> tuple[Column, Kind | None]:
        """Convert an array of any usable type. Raise BadValueError at the first value that does not fit."""
        plan = self.decide(values, notes) if self.kind is None else self
        if plan.kind is None or (values.null_count == len(values) and not holds_text(values.type)):
            return missing_column(len(values)), plan.kind
        try:
            column = plan._convert(values, plan.kind)
        except BadValueError as error:
            cause = f"column {quoted(self.source)}: {error}"
            raise BadValueError(cause, error.row, error.flag, self._advice(error)) from None
        if plan.kind == "numeric" and isinstance(column, NumberColumn):
            plan._check_digits(values, column)
            column = without_numbers(column, marker_numbers(plan.spelling.missing, plan.spelling.decimal))
        return column, plan.kind

    def rules_for(self, values: pa.Array) -> dict[str, object]:
        """Return the fields of the ColumnRules that say how these values were read."""
        if self.kind != "timestamp":
            return {"stored_as": self.stored_as} if self.stored_as else {}
        zone = zone_of_type(values.type)
        return {"date_order": self.spelling.date_order, "time_zone": zone if zone and is_named(zone) else None}

    def _with_kind(self, sample: pa.Array, notes: list[str]) -> "ColumnPlan":
        """Return the plan with the kind that the sample's type declares, or that its cells show."""
        own = kind_of_type(sample.type)
        if sample.null_count == len(sample):
            return self
        if self.has_types and pa.types.is_dictionary(sample.type) and own != "boolean":
            return replace(self, kind="categorical", stored_as=own if own == "numeric" else None)
        if own != "categorical":
            plan = replace(self, kind=own, may_be_codes=may_exceed_floats(sample.type))
            return plan._unless_codes(sample, notes) if plan.may_be_codes else plan
        if self.has_types and sample.type != MIXED:
            return replace(self, kind=self._kind_of_strings(sample, notes))
        present = present_cells(as_cells(sample, self.spelling.decimal), self.spelling.missing)
        guess = guess_kind(self.name, present, self.spelling)
        notes += [guess.note] if guess.note else []
        plan = replace(self, kind=guess.kind, may_be_codes=guess.kind == "numeric" and are_whole(present))
        return plan._unless_codes(present, notes) if plan.may_be_codes else plan

    def _kind_of_strings(self, sample: pa.Array, notes: list[str]) -> Kind:
        """Return the kind of a column that is declared to hold strings, which never become numbers or booleans."""
        guessed = guess_kind(self.name, present_cells(sample, ()), self.spelling).kind
        if guessed == "numeric":
            override = quoted(self.source + "=numeric")
            notes.append(f"Column {quoted(self.name)} is stored as text, so it is categorical: see --kind {override}.")
        return guessed if guessed in ("text", "timestamp") else "categorical"

    def _unless_codes(self, sample: pa.Array, notes: list[str]) -> "ColumnPlan":
        """Return the plan of a column of whole numbers, which is categorical if floats would round them."""
        if not holds_text(sample.type):
            if not _has_long_numbers(typed_numbers(sample)):
                return self
            sample = typed_text(sample)
        if (row := first_rounded(sample)) is None:
            return self
        if _may_be_nanoseconds(sample):
            return replace(self, may_be_codes=False)
        notes.append(
            f"Column {quoted(self.name)} is read as categorical, since a number would not keep all the digits of "
            f"{sample[row].as_py()}. If it is an amount, make it a float, or give "
            f"--kind {quoted(self.source + '=numeric')}."
        )
        return replace(self, kind="categorical", may_be_codes=False)

    def _convert(self, values: pa.Array, kind: Kind) -> Column:
        own = kind_of_type(values.type)
        if own == "categorical":
            return convert_cells(
                as_cells(values, self.spelling.decimal if kind == "numeric" else "."), kind, self.spelling
            )
        # A model that learned 20240131 must not be given that day's seconds.
        takes_seconds = self.learned is None or self.learned.stored_as == "timestamp"
        if kind == own or (kind == "numeric" and (own == "boolean" or takes_seconds)):
            return typed_numbers(values)
        return convert_cells(typed_text(values), kind, replace(self.spelling, decimal="."))

    def _check_digits(self, values: pa.Array, column: NumberColumn) -> None:
        """Refuse a code that comes too far down to have decided its column's kind, rather than round it."""
        if not (self.may_be_codes and _has_long_numbers(column)):
            return
        if pa.types.is_floating(values.type):  # its reader parses the text again
            raise BadValueError("a number may have been rounded", 0, None)
        cells = as_cells(values) if holds_text(values.type) else typed_text(values)
        if (row := first_rounded(cells)) is not None:
            cause = f"column {quoted(self.source)}: a number would not keep all the digits of {cells[row].as_py()}"
            kinds = (quoted(f"{self.source}={kind}") for kind in ("categorical", "numeric"))
            raise BadValueError(cause, row, None, "give --kind {} for codes, or --kind {}".format(*kinds))

    def _advice(self, error: BadValueError) -> str:
        if error.flag:
            return f"give {error.flag}"
        if self.expected:
            return "correct it, or list it with --missing"
        return f"correct it, list it with --missing, or give --kind {quoted(self.source + '=categorical')}"


def _may_be_nanoseconds(whole_numbers: pa.Array) -> bool:
    """Return whether the cells look like many times in nanoseconds since 1970, which rounding keeps apart."""
    distinct = whole_numbers.drop_null().unique()
    rounded = np.unique(floats(distinct.cast(pa.float64())))
    are_recent = _RECENT_NANOSECONDS[0] < rounded[0] and rounded[-1] < _RECENT_NANOSECONDS[1]
    return bool(are_recent and len(distinct) >= _LEAST_TIMES and len(rounded) >= 0.99 * len(distinct))


def _has_long_numbers(column: NumberColumn) -> bool:
    return bool(np.fmax.reduce(np.abs(column.values), initial=0) >= _EXACT_INTEGERS)


def plan_columns(
    names: Sequence[str], settings: ReadSettings, spelling: Spelling, has_types: bool = False
) -> list[ColumnPlan]:
    """Return a plan for each of a source's columns that is to be read, with what the settings say of it."""
    options = settings.options
    rules = settings.rules
    stated = {column: options.kinds[name] for name, column in match_names(options.kinds, names).items()}
    expected = {column: name for name, column in match_names(settings.expected, names).items()}
    wanted = {*expected, *(column for name in settings.also for column in match_names([name], names).values())}
    verbatim = set(settings.verbatim)
    plans = []
    for column in filter(wanted.__contains__, names) if settings.only_expected else names:
        name = expected.get(column, column)
        is_expected = column in expected
        own = replace(spelling, takes_booleans=is_expected or stated.get(column) == "numeric")
        if settings.is_of_version_2 or (is_expected and rules is None):  # as such a model or data set was read
            own = replace(own, keeps_spaces=True)
        if options.missing is None and rules is not None:
            kept = rules.of(name).kept_markers
            markers = tuple(one for one in (*spelling.missing, *rules.missing) if one not in kept)
            own = replace(own, missing=markers, verbatim=spelling.verbatim and not is_expected)
        elif options.missing is None and name in verbatim:
            own = replace(own, verbatim=True)
        kind = settings.expected[name] if is_expected else stated.get(column)
        learned = rules.of(name) if rules is not None else None
        plans.append(ColumnPlan(column, name, kind, own, is_expected, learned, has_types))
    return plans
