"""Rows that come as JSON objects, for a model or a stream that says what their keys mean."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardfit._errors import RowError, quoted
from shardfit.formats._kinds import BadValueError, Spelling, convert_cells, spell_cell
from shardfit.messages._arrays import offsets_of
from shardfit.messages._datasets import Cell, Kind
from shardfit.messages._rows import Column, NumberColumn, as_numbers
from shardfit.messages._sparse import HashNames, SparseColumn, index_of_name

_PLAIN_NUMBERS = frozenset({int, float, type(None)})

Records = Sequence[Mapping[str, Cell]]


def read_field(records: Records, name: str, kind: Kind, default: Cell = None) -> Column:
    return _convert([record.get(name, default) for record in records], kind, lambda row: (row, name))


def read_indexed(records: Records) -> SparseColumn:
    """LIBSVM's 7:0.5 is {"f7": 0.5}. Keys of another form are not read."""
    entries = []
    for row, record in enumerate(records):
        indexed = sorted((index, name) for name in record if (index := index_of_name(name)) is not None)
        if record and not indexed:  # an absent feature is zero, so a misnamed one would pass unnoticed
            raise RowError(row, 'it names no feature: LIBSVM\'s 7:0.5 is written {"f7": 0.5}')
        entries += [(row, *one) for one in indexed if one[0] < 2**32]
    values = _convert([records[row][name] for row, _, name in entries], "numeric", lambda at: entries[at][::2])
    rows, indices = np.array([entry[:2] for entry in entries], np.int64).reshape(-1, 2).T
    offsets = offsets_of(np.bincount(rows, minlength=len(records)))
    return SparseColumn(offsets=offsets, indices=indices.astype(np.uint32), values=as_numbers(values))


def read_hashed(records: Records, reserved: Collection[str]) -> SparseColumn:
    """{"f^a": 2, "color": "red"} has the features of Vowpal Wabbit's `|f a:2 | color:red`. It loads numba."""
    from shardfit.formats._hashing import hash_names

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


def _convert(cells: list[Cell], kind: Kind, place: Callable[[int], tuple[int, str]]) -> Column:
    if kind == "numeric" and _PLAIN_NUMBERS.issuperset(map(type, cells)):
        return NumberColumn(values=np.array(cells, np.float64))  # as from their text, in a twentieth of the time
    try:
        return convert_cells(pa.array([*map(spell_cell, cells)], pa.string()), kind, Spelling(verbatim=True))
    except BadValueError as error:
        (row, name), advice = place(error.row), ": write it like 2024-12-31" if kind == "timestamp" else ""
        raise RowError(row, f"column {quoted(name)}: {error}{advice}") from None
