"""The column that holds all the features of a LIBSVM or Vowpal Wabbit file."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from shardfit.compute.arrays import (
    Array,
    EntryIndices,
    EntryValues,
    Int64s,
    UInt8s,
    are_offsets,
    offsets_of,
    ranges,
    require,
)
from shardfit.messages.codec import Message

FEATURES = "features"  # the name of the sparse column
# The names of two columns that Vowpal Wabbit's data has beside it.
BASE = "base"
TAG = "tag"
QID = "qid"  # LIBSVM's column of queries


class HashNames(Message):
    """The name of `hashes[i]` is `text[offsets[i]:offsets[i + 1]]`, in UTF-8. A hash may be listed again."""

    hashes: EntryIndices
    offsets: Int64s
    text: UInt8s

    @model_validator(mode="after")
    def _check_offsets(self) -> Self:
        covered = are_offsets(self.offsets, len(self.text)) and len(self.offsets) == len(self.hashes) + 1
        require(covered, "offsets do not cover the names")
        return self

    def find(self, hashes: Array) -> dict[int, str]:
        """Return the names of those of `hashes` that are listed. A hash that is listed again keeps its first name."""
        found = np.flatnonzero(np.isin(self.hashes, hashes))
        spans = zip(*(array[found].tolist() for array in (self.hashes, self.offsets, self.offsets[1:])), strict=True)
        text = self.text.tobytes()
        return {key: text[start:stop].decode(errors="replace") for key, start, stop in reversed(list(spans))}


class SparseColumn(Message):
    """Sparse features. Row i holds the entries from `offsets[i]` up to `offsets[i + 1]`. An absent entry is zero."""

    type: Literal["sparse"] = "sparse"
    offsets: Int64s
    indices: EntryIndices
    """LIBSVM's indices as the file wrote them, ascending in each row, or Vowpal Wabbit's hashes, which may repeat."""
    values: EntryValues
    namespaces: UInt8s | None = None
    """For hashed features, the first byte of each entry's namespace, or 32 for the namespace with no name."""
    names: list[HashNames] = []
    """For hashed features, the names that the hashes stand for. It is empty unless they were asked for."""

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        require(are_offsets(self.offsets, len(self.indices)), "offsets do not cover the entries")
        by_entry = (self.values, self.indices if self.namespaces is None else self.namespaces)
        require(all(len(array) == len(self.indices) for array in by_entry), "the arrays of entries differ in length")
        return self

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Array | slice) -> "SparseColumn":
        starts = self.offsets[:-1][rows]
        stops = self.offsets[1:][rows]
        entries: Array | slice
        if isinstance(rows, slice) and len(starts):
            offsets = np.concatenate([starts[:1], stops]) - starts[0]
            entries = slice(starts[0], stops[-1])
        else:
            offsets = offsets_of(stops - starts)
            entries = ranges(starts, stops)
        namespaces = None if self.namespaces is None else self.namespaces[entries]
        return SparseColumn(
            offsets=offsets,
            indices=self.indices[entries],
            values=self.values[entries],
            namespaces=namespaces,
            names=self.names,
        )

    def only(self, kept: Array) -> "SparseColumn":
        """Return the same rows with only the entries that `kept`, bool[entries], marks."""
        if kept.all():
            return self
        return SparseColumn(
            offsets=self.offsets - np.searchsorted(np.flatnonzero(~kept), self.offsets),
            indices=self.indices[kept],
            values=self.values[kept],
            namespaces=None if self.namespaces is None else self.namespaces[kept],
            names=self.names,
        )

    def entry_rows(self) -> Array:
        """Return int[entries]: the row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def count_missing(self) -> int:
        return 0


def join_sparse(pieces: Sequence[SparseColumn]) -> SparseColumn:
    if len(pieces) == 1:
        return pieces[0]
    namespaces = [piece.namespaces for piece in pieces if piece.namespaces is not None]
    before = accumulate((len(piece.indices) for piece in pieces), initial=0)
    return SparseColumn(
        offsets=np.concatenate([[0], *(piece.offsets[1:] + next(before) for piece in pieces)]),
        indices=np.concatenate([piece.indices for piece in pieces]),
        values=np.concatenate([piece.values for piece in pieces]),
        namespaces=np.concatenate(namespaces) if namespaces else None,
        names=[names for piece in pieces for names in piece.names],
    )


def name_of_index(index: int) -> str:
    """Return a model's name for a LIBSVM index: 7 is `f7`, whatever the file's lowest index is."""
    return f"f{index}"


def index_of_name(name: str) -> int | None:
    """Return the LIBSVM index that a name such as `f7` stands for, or None for any other name."""
    return int(name[1:]) if re.fullmatch("f(0|[1-9][0-9]{0,9})", name) else None
