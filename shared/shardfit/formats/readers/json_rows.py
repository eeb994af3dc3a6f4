"""Rows that come as JSON objects, for a model or a stream that says what their keys mean."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import offsets_of
from shardfit.errors import RowError, quoted
from shardfit.formats.cells.casting import BadValueError
from shardfit.formats.cells.names import match_names
from shardfit.formats.cells.python_values import mixed_array
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.schema.source_plan import SourcePlan
from shardfit.messages.datasets import Cell, ReadOptions
from shardfit.messages.rows import NumberColumn, as_numbers
from shardfit.messages.sparse import FEATURES, HashNames, SparseColumn, index_of_name

_PLAIN_NUMBERS = frozenset({int, float, type(None)})
_TEXT = frozenset({str, type(None)})
_ONE_NUMERIC_COLUMN = ReadSettings(options=ReadOptions(), expected={FEATURES: "numeric"})

Records = Sequence[Mapping[str, Cell]]


def read_fields(records: Records, settings: ReadSettings, defaults: Mapping[str, Cell] | None = None) -> Chunk:
    """Read the `expected` columns of the settings, as a file of these rows would be read. An absent key is missing."""
    defaults = defaults or {}
    cells = {name: [record.get(name, defaults.get(name)) for record in records] for name in settings.expected}
    return _convert(cells, len(records), settings, lambda row, name: (row, name))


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
    entries = []
    for row, record in enumerate(records):
        indexed = sorted((index, name) for name in record if (index := index_of_name(name)) is not None)
        if record and not indexed:  # an absent feature is zero, so a misnamed one would pass unnoticed
            raise RowError(row, 'it names no feature: LIBSVM\'s 7:0.5 is written {"f7": 0.5}')
        entries += [(row, *one) for one in indexed if one[0] < 2**32]
    cells = {FEATURES: [records[row][name] for row, _, name in entries]}
    values = _convert(cells, len(entries), _ONE_NUMERIC_COLUMN, lambda at, _: entries[at][::2]).rows.columns[FEATURES]
    rows, indices = np.array([entry[:2] for entry in entries], np.int64).reshape(-1, 2).T
    offsets = offsets_of(np.bincount(rows, minlength=len(records)))
    return SparseColumn(offsets=offsets, indices=indices.astype(np.uint32), values=as_numbers(values))


def read_hashed(records: Records, reserved: Collection[str]) -> SparseColumn:
    """Return the rows as hashed features, without the `reserved` keys. Calling it loads numba.

    {"f^a": 2, "color": "red"} has the features of Vowpal Wabbit's `|f a:2 | color:red`.
    """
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


def _convert(
    cells: Mapping[str, list[Cell]], count: int, settings: ReadSettings, place: Callable[[int, str], tuple[int, str]]
) -> Chunk:
    """Convert lists of cells by column. `place` turns a cell's position and column into a message's row and key."""
    plain = {
        name: values
        for name, values in cells.items()
        if settings.expected[name] == "numeric" and _PLAIN_NUMBERS.issuperset(map(type, values))
    }
    arrays = {name: _as_array(values) for name, values in cells.items() if name not in plain}
    if arrays:
        source = SourcePlan(list(arrays), arrays.__getitem__, settings, has_types=True)
        plans, notes = source.columns, source.notes
    else:
        plans, notes = [], []
    chunk = Chunk.begin(count, list(cells), notes)
    for name, values in plain.items():  # as from their text, in a twentieth of the time
        chunk.put(name, NumberColumn(values=np.array(values, np.float64)), "numeric")
    for plan in plans:
        try:
            chunk.put(plan.name, *plan.convert(arrays[plan.source], chunk.notes))
        except BadValueError as error:
            row, name = place(error.row, plan.name)
            cause = error.cause.replace(quoted(plan.name), quoted(name), 1)
            raise RowError(row, cause + (": write it like 2024-12-31" if plan.kind == "timestamp" else "")) from None
    return chunk


def _as_array(cells: list[Cell]) -> pa.Array:
    return pa.array(cells, pa.string()) if _TEXT.issuperset(map(type, cells)) else mixed_array(cells)
