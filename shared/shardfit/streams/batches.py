"""Reads a batch of examples as rows, whether it is Vowpal Wabbit's text, JSON or Arrow."""

import codecs
import io
import re
from abc import ABC, abstractmethod
from functools import partial
from itertools import compress

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, RowError, TooLargeError, quoted
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.byte_ranges import LineError, TextPart, count_line_ends
from shardfit.formats.readers.json_rows import FieldReader, Records, read_hashed, with_known_keys
from shardfit.formats.readers.vw import parse_vw
from shardfit.learners.conversion import read_settings_for
from shardfit.learners.features import sparse_features
from shardfit.messages.codec import ARROW, JSON, M, decode
from shardfit.messages.datasets import TEXT_KINDS, ReadOptions
from shardfit.messages.limits import MAX_MESSAGE_BYTES, decode_request, most_values
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.rows import Rows, as_numbers
from shardfit.messages.sparse import BASE, FEATURES, TAG, SparseColumn
from shardfit.messages.streams import MAX_BATCH_EXAMPLES, Batch, ExampleRows, check_takes_lines

_MAX_CELLS = 1 << 23
_MAX_FEATURES = 6_000_000  # in text
_UNCOUNTED_BYTES = 4 << 20  # of text, whose lines take little memory however short they are
_LINES_AN_EXAMPLE = 10  # at most, with the blank ones
_TAG_READER = FieldReader(ReadSettings(options=ReadOptions(), expected={TAG: "text"}))


class ExampleBatch(ABC):
    """A batch that is parsed on first use, and can be cut short at a faulty example.

    An example's place is its line or row in the batch as it was sent, counted from 0.
    """

    unit = "row"
    _parsed: Rows | None = None

    def read(self) -> Rows:
        """Return the batch's rows, or raise a RowError with the place of a faulty example."""
        if self._parsed is None:
            self._parsed = self._parse()
        return self._parsed

    def stop_at(self, place: int) -> None:
        """Leave out the example at `place`, and all later ones."""
        self._parsed = None
        self._cut(place)

    @abstractmethod
    def _parse(self) -> Rows: ...

    @abstractmethod
    def _cut(self, place: int) -> None: ...

    def place_of(self, row: int) -> int:
        """Return the place of a parsed row. The two differ where text has blank lines."""
        return row

    def reread(self, rows: Array) -> Rows:
        """Return these rows with the names of their hashed features, which `read` may leave out for speed."""
        return self.read().take(rows)


class _VwBatch(ExampleBatch):
    unit = "line"

    def __init__(self, batch: Batch, task: Task, weight: str) -> None:
        self._text = batch.content.removeprefix(codecs.BOM_UTF8)
        self._names = {"label": task.label.name, "weight": weight}
        self._check_count = partial(_check_size, task=task, batch=batch)
        if len(self._text) > _UNCOUNTED_BYTES and not batch.is_replayed:
            self._check_count(count_line_ends(self._text) // _LINES_AN_EXAMPLE)
        if len(self._text) > 2 * _MAX_FEATURES and not batch.is_replayed and _count_words(self._text) > _MAX_FEATURES:
            raise TooLargeError(f"a batch holds at most {_MAX_FEATURES:,} features")

    def _parse(self) -> Rows:
        try:
            rows = parse_vw(TextPart(0, self._text), named=False).rows
        except LineError as error:
            raise self._line_error(error.line - 1, str(error)) from None
        self._check_count(rows.count)
        is_bare = np.isnan(as_numbers(rows.columns["label"])) & (np.diff(sparse_features(rows).offsets) == 0)
        if is_bare.any():  # as a line of CSV would be, all of which is a tag
            for place, line in compress(self._list_lines(), is_bare):
                if b"|" not in line:
                    raise self._line_error(place, "")
        return Rows(count=rows.count, columns={self._names.get(name, name): one for name, one in rows.columns.items()})

    def _cut(self, place: int) -> None:
        self._text = b"".join(self._text.splitlines(keepends=True)[:place])

    def place_of(self, row: int) -> int:
        return self._list_lines()[row][0]

    def reread(self, rows: Array) -> Rows:
        lines = self._list_lines()
        return parse_vw(TextPart(0, b"\n".join(lines[row][1] for row in rows.tolist()))).rows

    def _list_lines(self) -> list[tuple[int, bytes]]:
        """Return each row's place and its line."""
        text = self._text
        lines = text.splitlines() if b"\r" in text else io.BytesIO(text)  # which is five times as quick
        return [(place, line) for place, line in enumerate(lines) if line.lstrip(b" \t") not in (b"", b"\n")]

    def _line_error(self, place: int, cause: str) -> RowError:
        line = self._text.splitlines()[place]
        if b"|" not in line and line.isascii():
            cause = f"{quoted(line.decode())} has no |, so it is not Vowpal Wabbit's text, such as 1 | age:31 city:Oslo"
        return RowError(place, cause)


class _JsonBatch(ExampleBatch):
    def __init__(self, batch: Batch, task: Task, weight: str | None) -> None:
        content = batch.content.removeprefix(codecs.BOM_UTF8)
        if not re.match(rb'\s*\{\s*"rows"', content):
            raise InvalidInputError('write rows as {"rows": [{"label": 1, "age": 31}, ...]}')
        self._records: Records = _decode(ExampleRows, content, JSON, batch.is_replayed).rows
        _check_size(len(self._records), task, batch)
        self._task = task
        self._weight = weight

    def _parse(self) -> Rows:
        records = self._records
        task = self._task
        columns = [task.label, *_extra_number_columns(task, self._weight)]
        if task.is_table:
            columns += task.features
            names = [feature.name for feature in task.features]
            records = with_known_keys(records, [column.name for column in columns])
            for row, record in enumerate(records):
                if not any(name in record for name in names):
                    raise RowError(row, "it has none of the stream's columns")
        settings = read_settings_for(task, columns, ReadOptions())
        settings.trusts_cells = False
        rows = FieldReader(settings).read(records, {self._weight: 1} if self._weight else None).rows
        rows.columns = _TAG_READER.read(records).rows.columns | rows.columns
        if not task.is_table:
            rows.columns[FEATURES] = read_hashed(records, set(rows.columns))
        return rows

    def _cut(self, place: int) -> None:
        self._records = self._records[:place]


class _ArrowBatch(ExampleBatch):
    def __init__(self, batch: Batch, task: Task, weight: str | None) -> None:
        self._rows = _decode(Rows, batch.content, ARROW, batch.is_replayed)
        _check_size(self._rows.count, task, batch)
        for wanted in (task.label, *_extra_number_columns(task, weight), *task.features):
            column = self._rows.column(wanted.name)
            kind = "sparse" if wanted.kind == "hashed" else "text" if wanted.kind in TEXT_KINDS else "number"
            is_empty = (
                kind != "sparse" and not isinstance(column, SparseColumn) and column.count_missing() == len(column)
            )
            if column.type != kind and not is_empty:
                raise InvalidInputError(f"column {quoted(wanted.name)} is {wanted.kind} in the stream, but not here")

    def _parse(self) -> Rows:
        return self._rows

    def _cut(self, place: int) -> None:
        self._rows = self._rows.take(slice(place))


def _count_words(text: bytes) -> int:
    """Return the words that follow a space or a tab, as each feature in Vowpal Wabbit's text does."""
    codes = np.frombuffer(text, np.uint8)
    is_gap = (codes == ord(" ")) | (codes == ord("\t"))
    return int(np.count_nonzero(is_gap[:-1] > is_gap[1:]))


def _decode(kind: type[M], content: bytes, media_type: str, is_replayed: bool) -> M:
    if is_replayed:
        return decode(kind, content, media_type)
    return decode_request(kind, content, media_type, most_values(MAX_MESSAGE_BYTES))


def _check_size(examples: int, task: Task, batch: Batch) -> None:
    """Refuse a batch of too many examples. Each takes memory for all columns and classes, however few it names."""
    most = MAX_BATCH_EXAMPLES
    if not batch.is_replayed:
        most = min(most, _MAX_CELLS // (len(task.features) + task.margins))
    if examples > most:
        raise TooLargeError(f"a batch holds at most {most:,} examples")


def _extra_number_columns(task: Task, weight: str | None) -> list[NamedColumn]:
    """Return the numeric columns that are neither label nor features: the weight, and Vowpal Wabbit's base."""
    return [NamedColumn(name=name, kind="numeric") for name in (weight, None if task.is_table else BASE) if name]


def open_batch(batch: Batch, task: Task, weight: str | None) -> ExampleBatch:
    """Return the reader for a batch's form. `weight` is the key of a row's importance."""
    if batch.form == "json":
        return _JsonBatch(batch, task, weight)
    if batch.form == "arrow":
        return _ArrowBatch(batch, task, weight)
    check_takes_lines(task)
    return _VwBatch(batch, task, weight or "weight")
