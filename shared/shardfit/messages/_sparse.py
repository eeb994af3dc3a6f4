"""The column that holds all the features of a LIBSVM or Vowpal Wabbit file."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from shardfit.messages._arrays import (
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
from shardfit.messages._codec import Message

FEATURES = "features"  # its name


class SparseColumn(Message):
    """Row i is entries `offsets[i]` up to `offsets[i + 1]`. An absent entry is zero."""

    type: Literal["sparse"] = "sparse"
    offsets: Int64s
    indices: EntryIndices
    """From LIBSVM, as the file wrote them, ascending in each row. From Vowpal Wabbit, hashes, which may repeat."""
    values: EntryValues
    namespaces: UInt8s | None = None
    """With hashes: the first byte of each entry's namespace, or 32 for the one with no name."""

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        require(are_offsets(self.offsets, len(self.indices)), "offsets do not cover the entries")
        by_entry = (self.values, self.indices if self.namespaces is None else self.namespaces)
        require(all(len(array) == len(self.indices) for array in by_entry), "the arrays of entries differ in length")
        return self

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Array | slice) -> "SparseColumn":
        starts, stops = self.offsets[:-1][rows], self.offsets[1:][rows]
        entries: Array | slice
        if isinstance(rows, slice) and len(starts):
            offsets, entries = np.concatenate([starts[:1], stops]) - starts[0], slice(starts[0], stops[-1])
        else:
            offsets, entries = offsets_of(stops - starts), ranges(starts, stops)
        namespaces = None if self.namespaces is None else self.namespaces[entries]
        return SparseColumn(
            offsets=offsets, indices=self.indices[entries], values=self.values[entries], namespaces=namespaces
        )

    def entry_rows(self) -> Array:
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
    )


def name_of_index(index: int) -> str:
    """Models call LIBSVM's index 7 f7, whatever the file's lowest index is."""
    return f"f{index}"


def index_of_name(name: str) -> int | None:
    return int(name[1:]) if re.fullmatch("f(0|[1-9][0-9]{0,9})", name) else None
