"""How a source writes numbers and dates, settled once from its first rows.

An option comes first. Then comes what the source's own cells clearly show, and then the rules of the model or data set
that the rows are read for. Where none of those tells, a cell that can be read in two ways is refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import pyarrow as pa

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.formats.cells.arrow_types import holds_text
from shardfit.formats.cells.casting import Spelling
from shardfit.formats.cells.inference import DecimalEvidence, choose_date_order, present_cells, weigh_decimal_marks
from shardfit.formats.cells.names import match_names
from shardfit.formats.cells.python_values import MIXED, written_cells
from shardfit.formats.cells.timestamps import need_an_order
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.schema.column_plan import ColumnPlan, plan_columns
from shardfit.messages.datasets import ReadRules

_MOST_UNREAD_COLUMNS = 100  # that are searched for the decimal mark or the order of dates


class SourcePlan:
    """The plans of a source's columns.

    `sample_of` returns the first values of a column. `separator` is that of a delimited file. `has_types` says that
    the source is a frame, JSON rows or a file such as Parquet, rather than a file of text.
    """

    def __init__(
        self,
        names: Sequence[str],
        sample_of: Callable[[str], pa.Array],
        settings: ReadSettings,
        separator: str | None = None,
        has_types: bool = False,
    ) -> None:
        self.notes: list[str] = []
        self._names = names
        self._settings = settings
        self._sample_of = cache(sample_of)
        self._separator = separator
        self._has_types = has_types
        self._recorded_decimal = settings.options.decimal
        self._doubtful_number: str | None = None
        # A source with types has nulls, so NA is a string like any other unless the user says otherwise.
        verbatim = has_types and settings.options.missing is None
        self.spelling = replace(Spelling.stated_in(settings.options), verbatim=verbatim)
        if not settings.trusts_cells:
            self.columns = self._plan_by_rules(settings.rules or ReadRules())
            return
        if not settings.options.decimal:
            self._settle_decimal_mark()
        self.columns = [plan.decide(self._sample_of(plan.source), self.notes) for plan in self.plan(names)]
        if settings.rules and not settings.options.date_order:
            self._fill_date_orders(settings.rules)

    def plan(self, names: Sequence[str]) -> list[ColumnPlan]:
        """Return undecided plans for these columns, such as keys that first come further down a file."""
        return plan_columns(names, self._settings, self.spelling, self._has_types)

    def begin_chunk(self, count: int, names: Sequence[str], left_out: Sequence[str] = ()) -> Chunk:
        """Return a chunk with no columns yet. `left_out` names columns of lists and the like."""
        chunk = Chunk.begin(count, names, self.notes)
        if left_out and not self._settings.only_expected:
            chunk.notes.append(f"Left out, being neither numbers nor text: {listing(left_out)}.")
        chunk.rules.decimal = self._recorded_decimal
        chunk.doubtful_number = self._doubtful_number
        return chunk

    def _plan_by_rules(self, rules: ReadRules) -> list[ColumnPlan]:
        self.spelling = replace(self.spelling, decimal=rules.decimal or ".")
        return [plan.with_date_order(rules.of(plan.name).date_order) for plan in self.plan(self._names)]

    def _settle_decimal_mark(self) -> None:
        plans = self.plan(self._names)
        evidence = self._weigh([plan.source for plan in plans if self._may_hold_numbers(plan)])
        if len(evidence.shown) == 2:
            raise InvalidInputError(
                f"{evidence.shown['.']} but {evidence.shown[',']}: give the decimal mark with --decimal"
            )
        read = {plan.source for plan in plans}
        unread = [name for name in self._names if name not in read]
        deciding = evidence
        if not evidence.mark and unread:
            known = list(match_names(self._settings.known_numbers, unread).values())
            deciding = self._weigh(known[:_MOST_UNREAD_COLUMNS])
        learned = self._settings.rules.decimal if self._settings.rules else None
        if deciding.mark and learned not in (None, deciding.mark):
            self.notes.append(
                f"Read with {deciding.mark!r} as the decimal mark, unlike the training data, since "
                f"{deciding.shown[deciding.mark]}."
            )
        mark = deciding.mark or learned
        if evidence.doubtful and not deciding.mark:
            mark = self._resolve_doubt(evidence, self._weigh(unread[:_MOST_UNREAD_COLUMNS]), learned)
        self.spelling = replace(self.spelling, decimal=mark or ".", decimal_assumed=not (mark or self._has_types))
        self._doubtful_number = None if mark else evidence.doubtful.get(".")
        # A plain decimal point is not recorded, so that a frame and its CSV file give the same model.
        is_notable = mark == "," or learned or evidence.groups_with_commas or self._separator == ";"
        self._recorded_decimal = None if not (mark and is_notable) else "," if mark == "," else "."

    def _resolve_doubt(self, evidence: DecimalEvidence, elsewhere: DecimalEvidence, learned: str | None) -> str | None:
        """Return the mark for numbers that can be read either way, or None to assume a point.

        `elsewhere` is the evidence of columns that nothing is known of. They may hold versions or lists, so they decide
        only what would otherwise be refused.
        """
        doubt = evidence.doubtful.get(",") or (self._separator == ";" and evidence.doubtful.get("."))
        if doubt and not learned:
            if elsewhere.mark:
                return elsewhere.mark
            if not self._has_types:
                raise InvalidInputError(
                    f"{doubt}, whose mark may be decimal or for thousands: give --decimal '.' or ','"
                )
            self.notes.append(f"The comma is read as a mark of thousands where {doubt}.")
        elif elsewhere.mark not in (None, learned or "."):
            self.notes.append(
                f"Read with {learned or '.'!r} as the decimal mark, although {elsewhere.shown[elsewhere.mark or '']}. "
                "If that is wrong, give --decimal."
            )
        return learned

    def _may_hold_numbers(self, plan: ColumnPlan) -> bool:
        if plan.kind is None:
            return not self._has_types or self._sample_of(plan.source).type == MIXED
        return plan.kind == "numeric"

    def _weigh(self, names: Sequence[str]) -> DecimalEvidence:
        return weigh_decimal_marks(self._written(names))

    def _written(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """Return the first cells that these columns hold as text."""
        samples = {name: self._sample_of(name) for name in names}
        texts = {name: written_cells(sample) for name, sample in samples.items() if holds_text(sample.type)}
        return {name: present_cells(cells, self.spelling.missing) for name, cells in texts.items()}

    def _fill_date_orders(self, rules: ReadRules) -> None:
        """Give the learned order to dates that show none, unless another column shows that the order has changed."""
        dates = [plan for plan in self.columns if plan.kind == "timestamp"]
        shown = {plan.name: plan.spelling.date_order for plan in dates if plan.spelling.date_order}
        learned = {plan.name: rules.of(plan.name).date_order for plan in dates}
        if not shown and any(need_an_order(plan.written(self._sample_of(plan.source))).any() for plan in dates):
            shown = self._orders_in_unread_columns()
            usual = next(filter(None, learned.values()), None)
            learned |= {name: rules.of(name).date_order or usual for name in shown}
        changed = None
        for name, order in shown.items():
            if learned[name] not in (None, order):
                changed = order
                first = "day" if order == "dmy" else "month"
                self.notes.append(
                    f"Read with the {first} first, unlike the training data, as the dates of {quoted(name)} show."
                )
        for position, plan in enumerate(self.columns):
            if plan.kind == "timestamp" and not plan.spelling.date_order:
                self.columns[position] = plan.with_date_order(changed or learned[plan.name])

    def _orders_in_unread_columns(self) -> dict[str, str]:
        read = {plan.source for plan in self.columns}
        unread = [name for name in self._names if name not in read][:_MOST_UNREAD_COLUMNS]
        dates = {name: cells for name, cells in self._written(unread).items() if need_an_order(cells).all()}
        return {name: order for name, cells in dates.items() if (order := choose_date_order(cells))}


def add_column(chunk: Chunk, plan: ColumnPlan, values: pa.Array) -> None:
    """Convert the values into a column of the chunk, and record how they were read."""
    if plan.kind is None:
        plan = plan.decide(values, chunk.notes)
    chunk.put(plan.name, *plan.convert(values, chunk.notes))
    if rules := plan.rules_for(values):
        chunk.rules.update(plan.name, **rules)
