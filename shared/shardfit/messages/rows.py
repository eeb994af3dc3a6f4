"""Rows in memory and on the wire: columns of numbers, of coded text or of sparse features."""

from collections.abc import Sequence
from itertools import compress, repeat
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Array, Floats, Int32s, Int64s, require, within
from shardfit.messages.codec import Message, omitted
from shardfit.messages.sparse import SparseColumn, join_sparse

Selection = Array | slice


class NumberColumn(Message):
    """Numbers, booleans as 0 and 1, or timestamps as seconds since 1970 UTC. NaN (null in JSON) is missing."""

    type: Literal["number"] = "number"
    values: Floats
    utc_offsets: Floats | None = omitted(None)
    """For timestamps, the seconds by which each one's own clock is ahead of UTC. NaN means that it has no zone."""

    @model_validator(mode="after")
    def _check_offsets(self) -> Self:
        require(self.utc_offsets is None or len(self.utc_offsets) == len(self.values), "a timestamp lacks its offset")
        return self

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Selection) -> "NumberColumn":
        offsets = None if self.utc_offsets is None else self.utc_offsets[rows]
        return NumberColumn(values=self.values[rows], utc_offsets=offsets)

    def filled_offsets(self) -> Array:
        """Return float[rows]: the UTC offsets, or all NaN for a column that has none."""
        return np.full(len(self), np.nan, np.float32) if self.utc_offsets is None else self.utc_offsets

    def count_missing(self) -> int:
        return int(np.count_nonzero(np.isnan(self.values)))


class TextColumn(Message):
    """Row i holds `levels[codes[i]]`, or is missing where its code is -1. Codes mean nothing across batches."""

    type: Literal["text"] = "text"
    codes: Int32s
    levels: list[str]

    @model_validator(mode="after")
    def _check_codes(self) -> Self:
        require(within(self.codes, -1, len(self.levels)), "a code names no level")
        return self

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Selection) -> "TextColumn":
        return TextColumn(codes=self.codes[rows], levels=self.levels)

    def count_missing(self) -> int:
        return int(np.count_nonzero(self.codes < 0))

    def level_counts(self) -> Array:
        """Return int[levels]: how many rows hold each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def count_characters(self, over: int) -> int:
        """Return the total length of the cells that have more than `over` characters."""
        lengths = np.fromiter(map(len, self.levels), np.int64, len(self.levels))
        return int((lengths * self.level_counts())[lengths > over].sum()) if lengths.max(initial=0) > over else 0

    def present_levels(self) -> list[str]:
        return list(compress(self.levels, self.level_counts().tolist()))

    def recode(self, positions: dict[str, int]) -> Array:
        """Return int32[rows]: each row's position in another vocabulary, or -1 where it is missing or not in it."""
        table = np.array([*map(positions.get, self.levels, repeat(-1)), -1], np.int32)
        codes: Array = table.take(self.codes)
        return codes


Column = Annotated[NumberColumn | TextColumn | SparseColumn, Field(discriminator="type")]


def missing_column(count: int) -> NumberColumn:
    return NumberColumn(values=np.full(count, np.nan, np.float32))


def as_numbers(column: Column) -> Array:
    """Return float[rows]. A column of another type is refused, unless all its values are missing."""
    if isinstance(column, NumberColumn):
        return column.values
    require(column.count_missing() == len(column), f"expected numbers, not {column.type}")
    return missing_column(len(column)).values


def as_text(column: Column) -> TextColumn:
    """Return the column as text. A column of another type is refused, unless all its values are missing."""
    if isinstance(column, TextColumn):
        return column
    require(column.count_missing() == len(column), f"expected text, not {column.type}")
    return TextColumn(codes=np.full(len(column), -1, np.int32), levels=[])


def positions_of(levels: Sequence[str]) -> dict[str, int]:
    return {level: position for position, level in enumerate(levels)}


def join_columns(pieces: Sequence[Column]) -> Column:
    """Return the pieces joined end to end. Text keeps only the levels that occur, sorted."""
    numbers = [piece for piece in pieces if isinstance(piece, NumberColumn)]
    if len(numbers) == len(pieces):
        return numbers[0] if len(numbers) == 1 else _join_numbers(numbers)
    if sparse := [piece for piece in pieces if isinstance(piece, SparseColumn)]:
        return join_sparse(sparse)
    texts = [as_text(piece) for piece in pieces]
    levels = sorted({level for text in texts for level in text.present_levels()})
    positions = positions_of(levels)
    return TextColumn(codes=np.concatenate([text.recode(positions) for text in texts]), levels=levels)


def _join_numbers(pieces: Sequence[NumberColumn]) -> NumberColumn:
    has_zones = any(piece.utc_offsets is not None for piece in pieces)
    offsets = np.concatenate([piece.filled_offsets() for piece in pieces]) if has_zones else None
    return NumberColumn(values=np.concatenate([piece.values for piece in pieces]), utc_offsets=offsets)


class Rows(Message):
    """A number of rows, held column by column."""

    count: int = Field(ge=0)
    columns: dict[str, Column]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        require(all(len(column) == self.count for column in self.columns.values()), "columns differ in length")
        return self

    def column(self, name: str) -> Column:
        """Return a column, or one of missing values: one file of a data set may lack a column that others have."""
        return self.columns[name] if name in self.columns else missing_column(self.count)

    def take(self, rows: Selection) -> "Rows":
        count = len(range(self.count)[rows]) if isinstance(rows, slice) else len(rows)
        return Rows(count=count, columns={name: column.take(rows) for name, column in self.columns.items()})


class SampleBatch(Rows):
    """Some rows of a data set, column by column."""

    row_ids: Int64s
    """Each row's position in the data set, from 0."""

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        require(len(self.row_ids) == self.count, "row_ids and count disagree")
        return self

    def take(self, rows: Selection) -> "SampleBatch":
        row_ids = self.row_ids[rows]
        return SampleBatch(count=len(row_ids), columns=super().take(rows).columns, row_ids=row_ids)


class PartBatch(SampleBatch):
    """Some rows of one part of a data set."""

    part_rows: int
    """The number of rows in the whole part."""
    next_offset: int | None
    """The `offset` of the part's next batch, or null after its last."""


def join_batches(batches: Sequence[SampleBatch]) -> SampleBatch:
    row_ids = np.concatenate([batch.row_ids for batch in batches])
    columns = {name: join_columns([batch.columns[name] for batch in batches]) for name in batches[0].columns}
    return SampleBatch(count=len(row_ids), columns=columns, row_ids=row_ids)
