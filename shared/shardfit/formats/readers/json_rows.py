"""Rows that come as JSON objects, for a model or a stream that says what their keys mean."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import offsets_of
from shardfit.errors import RowError, quoted
from shardfit.formats.cells.casting import BadValueError
from shardfit.formats.cells.names import match_names
from shardfit.formats.cells.python_values import mixed_array
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.schema.column_plan import ColumnPlan
from shardfit.formats.schema.source_plan import SourcePlan
from shardfit.messages.datasets import Cell, Kind, ReadOptions
from shardfit.messages.rows import NumberColumn, as_numbers
from shardfit.messages.sparse import FEATURES, HashNames, SparseColumn, index_of_name, join_sparse

_PLAIN_NUMBERS = frozenset({int, float, type(None)})
_TEXT = frozenset({str, type(None)})
_ONE_NUMERIC_COLUMN = ReadSettings(options=ReadOptions(), expected={FEATURES: "numeric"})
_KEYS_AT_ONCE = 50_000

Records = Sequence[Mapping[str, Cell]]


class FieldReader:
    """Reads the `expected` columns of the settings from records, as a file of the same rows would be read."""

    def __init__(self, settings: ReadSettings) -> None:
        self._settings = settings

    def read(self, records: Records, defaults: Mapping[str, Cell] | None = None) -> Chunk:
        """Return the records' columns. An absent key has its value in `defaults`, or else is missing."""
        defaults = defaults or {}
        names = self._settings.expected
        cells = {name: [record.get(name, defaults.get(name)) for record in records] for name in names}
        return self.convert(cells, len(records), lambda row, name: (row, name))

    def convert(
        self, cells: Mapping[str, list[Cell]], count: int, place: Callable[[int, str], tuple[int, str]]
    ) -> Chunk:
        """Convert lists of cells by column. `place` turns a cell's position and column into a message's row and key."""
        chunk = Chunk.begin(count, list(cells))
        arrays = {}
        for name, values in cells.items():
            if self._settings.expected[name] == "numeric" and _PLAIN_NUMBERS.issuperset(map(type, values)):
                # As from their text, in a twentieth of the time.
                chunk.put(name, NumberColumn(values=np.array(values, np.float64)), "numeric")
            else:
                arrays[name] = _as_array(values)
        if any(_may_show_a_spelling(self._settings.expected[name], cells[name]) for name in arrays):
            source = SourcePlan(list(arrays), arrays.__getitem__, self._settings, has_types=True)
            plans = source.columns
            chunk.notes += source.notes
        else:
            plans = [self._plans_by_rules[name] for name in arrays]
        for plan in plans:
            try:
                chunk.put(plan.name, *plan.convert(arrays[plan.source], chunk.notes))
            except BadValueError as error:
                row, name = place(error.row, plan.name)
                cause = error.cause.replace(quoted(plan.name), quoted(name), 1)
                advice = ": write it like 2024-12-31" if plan.kind == "timestamp" else ""
                raise RowError(row, cause + advice) from None
        return chunk

    @cached_property
    def _plans_by_rules(self) -> dict[str, ColumnPlan]:
        """The plans for rows that show no spelling of their own. Planning anew would double a one-row call's time."""
        settings = self._settings.model_copy(update={"trusts_cells": False})
        source = SourcePlan(list(settings.expected), lambda name: pa.nulls(0), settings, has_types=True)
        return {plan.name: plan for plan in source.columns}


def _may_show_a_spelling(kind: Kind, cells: list[Cell]) -> bool:
    """Return whether the cells may hold a decimal mark, or a date other than one that begins with its year."""
    if kind == "timestamp":
        return any(isinstance(cell, str) and not cell[:4].isdigit() for cell in cells)
    return kind == "numeric"


def with_known_keys(records: Records, names: Sequence[str]) -> Records:
    """Return the records with their keys spelled as these columns are, which a file's header need not be either."""
    wanted = set(names)
    if all(wanted <= record.keys() for record in records):
        return records
    return [
        {**record, **{name: record[key] for name, key in match_names(names, list(record)).items()}}
        for record in records
    ]


def read_indexed(records: Records) -> SparseColumn:
    """Return the rows as LIBSVM's sparse features, whose 7:0.5 is {"f7": 0.5}. Keys of another form are not read."""
    return _join([_read_indexed(records, rows) for rows in _cut(records)])


def _read_indexed(records: Records, some: range) -> SparseColumn:
    entries = []
    for row in some:
        record = records[row]
        indexed = sorted((index, name) for name in record if (index := index_of_name(name)) is not None)
        if record and not indexed:  # an absent feature is zero, so a misnamed one would pass unnoticed
            raise RowError(row, 'it names no feature: LIBSVM\'s 7:0.5 is written {"f7": 0.5}')
        entries += [(row, *one) for one in indexed if one[0] < 2**32]
    cells = {FEATURES: [records[row][name] for row, _, name in entries]}
    values = (
        FieldReader(_ONE_NUMERIC_COLUMN)
        .convert(cells, len(entries), lambda at, _: entries[at][::2])
        .rows.columns[FEATURES]
    )
    rows, indices = np.array([entry[:2] for entry in entries], np.int64).reshape(-1, 2).T
    offsets = offsets_of(np.bincount(rows - some.start, minlength=len(some)))
    return SparseColumn(offsets=offsets, indices=indices.astype(np.uint32), values=as_numbers(values))


def read_hashed(records: Records, reserved: Collection[str]) -> SparseColumn:
    """Return the rows as hashed features, without the `reserved` keys. Calling it loads numba.

    {"f^a": 2, "color": "red"} has the features of Vowpal Wabbit's `|f a:2 | color:red`.
    """
    return _join([_read_hashed(records[rows.start : rows.stop], reserved) for rows in _cut(records)])


def _read_hashed(records: Records, reserved: Collection[str]) -> SparseColumn:
    from shardfit.formats.readers.vw_hash import hash_names

    rows = [[(key, cell) for key, cell in record.items() if cell and key not in reserved] for record in records]
    entries = [entry for row in rows for entry in row]
    keys = [key.partition("^") if "^" in key else ("", "", key) for key, _ in entries]
    hashes = hash_names([name for _, _, name in keys], hash_names([namespace for namespace, _, _ in keys]))
    words = {at: cell for at, (_, cell) in enumerate(entries) if isinstance(cell, str)}
    hashes[list(words)] = hash_names(list(words.values()), hashes[list(words)])
    names = [(f"{key}:{cell}" if isinstance(cell, str) else key).encode() for key, cell in entries]
    text = np.frombuffer(b"".join(names), np.uint8)
    return SparseColumn(
        offsets=offsets_of([*map(len, rows)]),
        indices=hashes,
        values=np.array([1 if isinstance(cell, str) else cell for _, cell in entries], np.float64),
        namespaces=np.array([(namespace or " ").encode()[0] for namespace, _, _ in keys], np.uint8),
        names=[HashNames(hashes=hashes, offsets=offsets_of([*map(len, names)]), text=text)],
    )


def _cut(records: Records) -> list[range]:
    """Return runs of rows with about `_KEYS_AT_ONCE` keys each, since a key takes much memory while it is read."""
    runs = offsets_of([*map(len, records)])[:-1] // _KEYS_AT_ONCE
    return [range(*ends) for ends in pairwise([0, *(np.flatnonzero(np.diff(runs)) + 1).tolist(), len(records)])]


def _join(pieces: list[SparseColumn]) -> SparseColumn:
    return pieces[0] if len(pieces) == 1 else join_sparse(pieces)


def _as_array(cells: list[Cell]) -> pa.Array:
    return pa.array(cells, pa.string()) if _TEXT.issuperset(map(type, cells)) else mixed_array(cells)
