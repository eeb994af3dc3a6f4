"""A data set's reading rules, gathered from its chunks and files."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from pydantic import Field

from shardfit.formats.cells.casting import MISSING_MARKERS
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.messages.codec import Message
from shardfit.messages.datasets import ReadRules
from shardfit.messages.rows import NumberColumn, TextColumn

_MARKERS = frozenset(MISSING_MARKERS)

T = TypeVar("T")


class FileRules(Message):
    """What one file's chunks say of how they were read."""

    decided: ReadRules = Field(default_factory=ReadRules)
    """By the reader, for the whole file."""
    doubtful_number: str | None = None
    markers: dict[str, list[str]] = {}
    """Those that are values, by column."""
    offset_rows: dict[str, dict[str, int]] = {}
    """Rows by column, and by their timestamp's offset from UTC."""

    def add(self, chunk: Chunk) -> None:
        self.decided.decimal = self.decided.decimal or chunk.rules.decimal
        self.decided.columns = chunk.rules.columns | self.decided.columns
        self.doubtful_number = self.doubtful_number or chunk.doubtful_number
        for name, column in chunk.rows.columns.items():
            if isinstance(column, TextColumn) and not _MARKERS.isdisjoint(column.levels):
                self.markers[name] = sorted(
                    {*self.markers.get(name, ()), *_MARKERS.intersection(column.present_levels())}
                )
            elif isinstance(column, NumberColumn) and column.utc_offsets is not None:
                offsets, rows = np.unique(column.utc_offsets[~np.isnan(column.utc_offsets)], return_counts=True)
                found = Counter(dict(zip(map(str, offsets.astype(int)), rows.tolist(), strict=True)))
                self.offset_rows[name] = dict(found + Counter(self.offset_rows.get(name)))

    def without_rows(self) -> "FileRules":
        """Return what holds for any selection of the file's rows."""
        return FileRules(decided=self.decided, doubtful_number=self.doubtful_number)


def combine_rules(files: Sequence[FileRules], settings: ReadSettings) -> ReadRules:
    """Return the rules on which the files agree. Where they differ there is none, so new rows must show their own."""
    missing = (
        settings.rules.missing if settings.rules and settings.options.missing is None else settings.options.missing
    )
    rules = ReadRules(decimal=_agreed(file.decided.decimal for file in files), missing=missing or [])
    names = {name for file in files for name in (*file.decided.columns, *file.markers, *file.offset_rows)}
    for name in sorted(names):
        decided = [file.decided.of(name) for file in files]
        zone = _agreed(one.time_zone for one in decided)
        rows = sum((Counter(file.offset_rows.get(name)) for file in files), Counter[str]())
        offsets = [int(offset) for offset in sorted(rows, key=lambda offset: (-rows[offset], int(offset)))]
        rules.update(
            name,
            date_order=_agreed(one.date_order for one in decided),
            time_zone=zone,
            utc_offsets=offsets if any(offsets) and not zone else [],
            kept_markers=sorted({marker for file in files for marker in file.markers.get(name, ())}),
            stored_as=_agreed(one.stored_as for one in decided),
        )
    return rules


def _agreed(values: Iterable[T | None]) -> T | None:
    stated = {value for value in values if value is not None}
    return stated.pop() if len(stated) == 1 else None
