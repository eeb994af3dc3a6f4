"""From any rows to hashed features.

A table's row gets the hashes that Vowpal Wabbit would give `| age:31 city:Oslo |review its words`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array, frozen, offsets_of, ranges
from shardfit.compute.jit import kernel, unsigned
from shardfit.errors import RowError
from shardfit.formats.readers.vw_hash import hash_names
from shardfit.learners.features import checked_numbers, checked_sparse, row_number, sparse_features
from shardfit.learners.linear.features.category_hash import hash_levels
from shardfit.learners.linear.features.coding import LinearCoding, UsedColumn
from shardfit.learners.linear.features.interactions import ANY, UNNAMED, read_interactions, resolve
from shardfit.learners.linear.features.terms import NO_THIRD, HashedRows, count_crossed
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows, as_text
from shardfit.messages.sparse import SparseColumn, name_of_index

MAX_TERMS = 1 << 24  # of one row

_BETWEEN_WORDS = r"[^\pL\pM\pN]+"


@dataclass(frozen=True)
class _Entries:
    """The non-zero values that one column of a table gives its features."""

    rows: Array  # by entry: its row
    features: Array  # by entry: its feature's position in `hashes` and `names`
    values: Array  # by entry
    hashes: Array  # uint32, by feature
    names: list[str]  # by feature


class FeatureHasher:
    """Hashes rows as a model's coding says."""

    def __init__(self, coding: LinearCoding, task: Task) -> None:
        self.coding = coding
        self._task = task
        self._crosses, crossed = read_interactions(coding.interactions, task)
        self._namespaces = {name: number for number, name in enumerate(crossed, 1)}

    def hash(self, rows: Rows) -> HashedRows:
        """Return the rows' features in the form that kernels take. Refuse a row with too many terms."""
        features = self._hash_table(rows) if self._task.is_table else checked_sparse(rows, self.coding.ignored_indices)
        namespaces = features.namespaces
        namespaces = frozen(np.full(len(features.values), UNNAMED, np.uint8) if namespaces is None else namespaces)
        crosses = self._resolve_crosses(namespaces)
        terms = np.diff(features.offsets)
        if len(crosses):
            terms = terms + count_crossed(features.offsets, namespaces, crosses)
        most_terms = int(terms.max(initial=0))
        if most_terms > MAX_TERMS:
            cause = f"the interactions give it over {MAX_TERMS:,} terms, which is the limit"
            raise RowError(row_number(rows, int((terms > MAX_TERMS).argmax())), cause)
        is_wide = features.values.dtype == np.float64
        return HashedRows(
            offsets=features.offsets,
            hashes=frozen(features.indices.astype(np.uint32, copy=False)),
            values=frozen(features.values if is_wide else np.empty(0)),
            narrow_values=frozen(
                np.empty(0, np.float32) if is_wide else features.values.astype(np.float32, copy=False)
            ),
            namespaces=namespaces,
            crosses=crosses,
            mask=(1 << self.coding.bits) - 1,
            constant=self.coding.constant,
            most_terms=most_terms + 1,  # with the constant
        )

    def _resolve_crosses(self, namespaces: Array) -> Array:
        """Return int64[crosses, 3], with each wildcard replaced by the namespaces that occur."""
        has_wildcard = any(ANY in cross for cross in self._crosses)
        present = np.flatnonzero(np.bincount(namespaces)).tolist() if has_wildcard else []
        padded = [(*cross, NO_THIRD)[:3] for cross in resolve(self._crosses, present)]
        return np.array(padded, np.int64).reshape(-1, 3)

    def names(self, rows: Rows, hashes: Array) -> dict[int, str]:
        """Return the feature's name for each of the hashes that occurs in the rows."""
        names: dict[int, str] = {}
        if self._task.is_table:
            for _, entries in self._entries(rows):
                for at in np.flatnonzero(np.isin(entries.hashes, hashes)).tolist():
                    names.setdefault(int(entries.hashes[at]), entries.names[at])
        elif (features := sparse_features(rows)).namespaces is None:
            names = {index: name_of_index(index) for index in hashes.tolist()}
        else:
            for listed in features.names:
                names = listed.find(hashes) | names
        return names

    def _hash_table(self, rows: Rows) -> SparseColumn:
        """Return a table's entries row by row, and within a row in the order of the columns."""
        by_column = list(self._entries(rows))
        counts = np.zeros(rows.count, np.int64)
        for _, entries in by_column:
            _count_by_row(entries.rows, counts)
        offsets = offsets_of(counts)
        hashes = np.empty(offsets[-1], np.uint32)
        values = np.empty(offsets[-1])
        namespaces = np.empty(offsets[-1], np.uint8)
        cursors = offsets[:-1].copy()
        for column, entries in by_column:
            own = entries.rows, entries.hashes[entries.features], entries.values, self._namespaces.get(column.name, 0)
            _append_to_rows(*own, cursors, hashes, values, namespaces)
        return SparseColumn(offsets=offsets, indices=hashes, values=values, namespaces=namespaces)

    def _entries(self, rows: Rows) -> Iterator[tuple[UsedColumn, _Entries]]:
        columns = self.coding.columns
        for column, seed in zip(columns, hash_names([one.name for one in columns]).tolist(), strict=True):
            read = _read_text if column.kind in TEXT_KINDS else _read_numbers
            for entries in read(rows, column, seed):
                yield column, entries


@kernel
def _count_by_row(rows: Array, counts: Array) -> None:
    """Add 1 to the output `counts` at each entry's row."""
    for entry in range(rows.size):
        counts[unsigned(rows[entry])] += 1


@kernel
def _append_to_rows(
    rows: Array,
    hashes: Array,
    values: Array,
    namespace: int,
    cursors: Array,
    all_hashes: Array,
    all_values: Array,
    all_namespaces: Array,
) -> None:
    """Write one column's entries to the last three arrays, each at its row's cursor, and advance that cursor."""
    for entry in range(rows.size):
        row = unsigned(rows[entry])
        place = unsigned(cursors[row])
        all_hashes[place] = hashes[entry]
        all_values[place] = values[entry]
        all_namespaces[place] = namespace
        cursors[row] += 1


def _read_numbers(rows: Rows, column: UsedColumn, seed: int) -> Iterator[_Entries]:
    """Yield a numeric column's values, with missing ones filled, and then an indicator of those that were missing."""
    values = checked_numbers(rows, column.name)
    gaps = np.flatnonzero(np.isnan(values))
    values[gaps] = column.fill
    kept = np.flatnonzero(values)
    yield _Entries(kept, np.zeros_like(kept), values[kept], np.array([seed], np.uint32), [column.name])
    if len(gaps):
        yield _Entries(
            gaps, np.zeros_like(gaps), np.ones(len(gaps)), hash_names(["missing"], seed), [f"{column.name}:missing"]
        )


def _read_text(rows: Rows, column: UsedColumn, seed: int) -> Iterator[_Entries]:
    """Yield an entry of 1 for each row's category, or for each word of free text."""
    text = as_text(rows.column(column.name))
    present = np.flatnonzero(text.codes >= 0)
    features = text.codes[present]
    spellings = text.levels
    mark = ":"
    if column.kind == "text":
        texts = pc.split_pattern_regex(pc.utf8_lower(pa.array(text.levels, pa.large_string())), _BETWEEN_WORDS)
        words = texts.values.dictionary_encode()
        offsets = np.asarray(texts.offsets, np.int64)
        starts, stops = offsets[features], offsets[features + 1]
        present, features = np.repeat(present, stops - starts), np.asarray(words.indices)[ranges(starts, stops)]
        spellings = words.dictionary.to_pylist()
        mark = "^"
        if "" in spellings:  # from punctuation at either end
            is_word = features != spellings.index("")
            present, features = present[is_word], features[is_word]
    names = [f"{column.name}{mark}{spelling}" for spelling in spellings]
    yield _Entries(present, features, np.ones(len(present)), hash_levels(spellings, seed), names)
