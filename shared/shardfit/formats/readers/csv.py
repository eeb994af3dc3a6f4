"""CSV, TSV and the like.

Arrow parses a part whenever it is tidy, and a kernel stands in for it if the part is large and has no quotes. A part
that is not tidy, or that has an error to place, goes through Python's csv module, which accepts all that Arrow does,
with the same values.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.casting import BadValueError
from shardfit.formats.cells.inference import SAMPLE_CELLS
from shardfit.formats.cells.names import match_names
from shardfit.formats.chunks import Chunk, Part, ReadSettings, scale_for
from shardfit.formats.io.byte_ranges import (
    LineError,
    TextPart,
    cut_parts,
    decode_part,
    join_parts,
    lines_end,
    read_head,
)
from shardfit.formats.io.decompress import open_stream
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.csv_dialect import BLANK_ROWS_NOTE, Dialect, Record, find_dialect, read_records
from shardfit.formats.readers.totals import describe_totals, may_end_in_totals
from shardfit.formats.schema.column_plan import ColumnPlan
from shardfit.formats.schema.source_plan import SourcePlan, add_column
from shardfit.messages.datasets import TEXT_KINDS, Reading
from shardfit.messages.rows import Rows, TextColumn, as_numbers

_SMALL_PART = 1 << 18  # below this, Python checks quotes sooner than numba loads
_LARGE_PART = 3 << 20  # a file that has such parts is worth loading numba for
_LONG_CELL = 6  # lines

_Columns = tuple[int, dict[int, pa.Array]]  # the number of rows, and the cells by their column's position


def read_delimited(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    """Yield the parts of a delimited file. Its dialect and its columns' plans are settled from its first rows."""
    options = settings.options
    head = read_head(file, options.encoding)
    sample = decode_part(head)
    if "\0" in sample:
        raise InvalidInputError("it is not UTF-8 text: if it is text, give its encoding, such as --encoding utf-16")
    dialect = find_dialect(
        sample, options, [*settings.expected, *settings.also, *settings.keep, *options.kinds, "label"], file.header
    )
    rows = head.after_lines(dialect.lines_before_rows)
    parser = _Parser(dialect, settings, rows)

    with open_stream(file, options.encoding) as stream:
        reading = Reading(
            format="csv",
            compression=stream.compression,
            encoding=options.encoding,
            separator=dialect.separator,
            decimal=parser.spelling.decimal,
            date_order=parser.date_order,
            header=dialect.header is not None,
            skip_lines=dialect.title_lines,
        )
        stream.read(rows.offset)
        scale = scale_for(len(dialect.names), settings)
        for part in join_parts(cut_parts(stream.read, parser.records_end, rows.offset), scale):
            yield Part(partial(parser.parse, part), reading, stream.consumed(), scale)


class _Parser:
    """Parses any part of one file, in any thread."""

    def __init__(self, dialect: Dialect, settings: ReadSettings, sample: TextPart) -> None:
        self._dialect = dialect
        self._quotes = settings.options.quotes
        self._top = sample.offset
        self._positions = {name: position for position, name in enumerate(dialect.names)}
        self._kept = {name: self._positions[own] for name, own in match_names(settings.keep, dialect.names).items()}
        self._is_scored = settings.is_scored
        records = read_records(decode_part(sample), dialect.separator, self._quotes)
        rows = list(islice(self._rows(sample, (record for record in records if record.closed), []), SAMPLE_CELLS))
        self._is_of_version_2 = settings.is_of_version_2
        self._drop_totals(rows, are_all_rows=True)
        self._source = SourcePlan(dialect.names, partial(self._cells, rows), settings, dialect.separator)
        if dialect.title_lines and settings.options.skip_lines is None:
            self._source.notes.insert(0, f"Passed over a title of {dialect.title_lines} line(s) above the table.")
        self.spelling = self._source.spelling
        self._plans = self._source.columns
        self.date_order = next(filter(None, (plan.spelling.date_order for plan in self._plans)), None)
        numeric = [plan for plan in self._plans if plan.kind == "numeric"]
        markers = {"", *(marker for plan in numeric for marker in plan.spelling.missing)}
        self._markers = [*markers, *(f" {marker}" for marker in markers)]
        self._may_be_plain = (
            bool(numeric)
            and self.spelling.decimal == "."
            and dialect.separator in ",;|\t"
            and dialect.fields == len(dialect.names)
            and not any(re.fullmatch(r"[-+]?\.?\d[-+.\deE]*", marker) for marker in markers)
        )

    def records_end(self, text: bytes) -> int:
        """Return the length of the whole records that the text begins with."""
        if self._quotes is False or b'"' not in text:
            return lines_end(text)
        from shardfit.formats.readers.csv_kernels import scan_quoted

        return scan_quoted(text, self._dialect.separator)[0]

    def parse(self, part: TextPart) -> Chunk:
        chunk = self._parse_with_arrow_if_tidy(part)
        if self._is_scored and (not chunk or len(self._dialect.names) == 1) and self._has_blank_row(part.text):
            chunk = chunk or self._parse_with_python(part)
            chunk.notes.append(BLANK_ROWS_NOTE)
        return chunk or self._parse_with_python(part)

    def _has_blank_row(self, text: bytes) -> bool:
        """Return whether what may be a row of missing values stands above other rows, whose places it would shift."""
        separator = re.escape(self._dialect.separator.encode())
        blank = rb"\r?" if len(self._dialect.names) == 1 else rb'[ "]*%b[%b "]*\r?' % (separator, separator)
        return re.search(rb"(?m)^%b\n" % blank, text.rstrip(b' "\r\n' + self._dialect.separator.encode())) is not None

    def _parse_with_arrow_if_tidy(self, part: TextPart) -> Chunk | None:
        if self._has_tidy_quotes(part.text) and not may_end_in_totals(part.text):
            for typed_numbers in (True, False):
                try:
                    if chunk := self._parse_with_arrow(part, typed_numbers):
                        return chunk
                    break
                except (pa.ArrowInvalid, BadValueError):
                    continue
        return None

    def _has_tidy_quotes(self, text: bytes) -> bool:
        """Return whether Arrow reads the quotes rightly.

        It takes a quote after a space as text, and lets an open one swallow the rest.
        """
        if self._quotes is False or b'"' not in text:
            return True
        if len(text) < _SMALL_PART or text.startswith(b' "'):
            return False
        from shardfit.formats.readers.csv_kernels import scan_quoted

        separator = self._dialect.separator
        spaced = b' "' in text and any(f'{before} "'.encode() in text for before in (separator, " ", "\n", "\r"))
        return not spaced and not scan_quoted(text, separator, 1 if self._quotes else self._dialect.fields)[1]

    def _parse_with_arrow(self, part: TextPart, typed_numbers: bool) -> Chunk | None:
        """Return the chunk, or None if Python must parse it.

        That is so if only the text can tell whether a row is blank or a header, or if a kept cell begins with a space.
        With `typed_numbers` Arrow parses the numbers too, which is faster but takes only plain ones.
        """
        dialect = self._dialect
        types = {position: pa.null() for position in range(len(dialect.names), dialect.fields)}
        for plan in self._plans:
            types[self._positions[plan.source]] = _arrow_type(plan, typed_numbers)
        types |= {position: pa.string() for position in self._kept.values()}
        count, columns = (typed_numbers and self._split_plain(part, types)) or self._split_with_arrow(part, types)
        chunk = self._source.begin_chunk(count, dialect.names)
        chunk.kept = {name: columns[position] for name, position in self._kept.items()}
        if any(pc.any(pc.starts_with(cells, " ")).as_py() for cells in chunk.kept.values()):
            return None
        for plan in self._plans:
            add_column(chunk, plan, columns[self._positions[plan.source]])
        return None if _may_hold_blanks(chunk.rows) or self._may_hold_header(chunk.rows) else chunk

    def _split_plain(self, part: TextPart, types: dict[int, pa.DataType]) -> _Columns | None:
        """Do as `_split_with_arrow` does with a kernel, or return None if the part is small or not plain."""
        if not self._may_be_plain or len(part.text) < _LARGE_PART or b'"' in part.text:
            return None
        from shardfit.formats.readers.csv_kernels import split_plain

        is_number = {position: own == pa.float64() for position, own in types.items()}
        with suppress(LineError):  # it is not UTF-8, though perhaps only in columns that are not read
            return split_plain(part, self._dialect.separator, self._dialect.fields, is_number, self._markers)
        return None

    def _split_with_arrow(self, part: TextPart, types: dict[int, pa.DataType]) -> _Columns:
        dialect = self._dialect
        table = pyarrow.csv.read_csv(
            pa.BufferReader(part.text),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=[str(n) for n in range(dialect.fields)]),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=self._quotes is not False and '"',
                newlines_in_values=b'"' in part.text,
            ),
            pyarrow.csv.ConvertOptions(
                column_types={str(position): own for position, own in types.items()},
                include_columns=[*map(str, types)],
                null_values=self._markers,
                decimal_point=self.spelling.decimal,
            ),
        )
        return table.num_rows, {position: table[str(position)].combine_chunks() for position in types}

    def _may_hold_header(self, rows: Rows) -> bool:
        header = self._dialect.header
        return header is not None and all(
            isinstance(column, TextColumn) and header[self._positions[plan.source]].strip() in column.levels
            for plan, column in zip(self._plans, rows.columns.values(), strict=True)
        )

    def _parse_with_python(self, part: TextPart) -> Chunk:
        text = decode_part(part)
        is_one_column = len(self._dialect.names) == 1 and not self._is_of_version_2
        notes: list[str] = []
        rows = list(self._rows(part, read_records(text, self._dialect.separator, self._quotes, is_one_column), notes))
        for row in rows:
            if self._quotes is None and row.last_line > row.line and self._is_several_rows(row):
                detail = (
                    f"a quote here encloses {row.last_line - row.line:,} more line(s) that look like rows: "
                    "give --no-quotes if they are, or --quotes if it is one cell"
                )
                raise LineError(part.offset, row.line, detail)
        notes += self._drop_totals(rows, are_all_rows=part.offset == self._top)
        chunk = self._source.begin_chunk(len(rows), self._dialect.names)
        chunk.notes += notes
        chunk.kept = {name: pa.array([row.cells[at] for row in rows], pa.string()) for name, at in self._kept.items()}
        for plan in self._plans:
            try:
                add_column(chunk, plan, self._cells(rows, plan.source))
            except BadValueError as error:
                at_top = part.offset == self._top and error.row < 3 and not error.flag
                advice = "; if the table begins further down, give --skip-lines" if at_top else ""
                raise LineError(part.offset, rows[error.row].line, f"{error}{advice}") from None
        return chunk

    def _drop_totals(self, rows: list[Record], are_all_rows: bool) -> list[str]:
        """Remove a last row of totals from the list, and return the note that says so."""
        if self._is_of_version_2 or not (note := describe_totals([row.cells for row in rows], are_all_rows)):
            return []
        rows.pop()
        return [note]

    def _is_several_rows(self, record: Record) -> bool:
        """Return whether a record's lines would all fit the table if its quotes were ordinary text."""
        separator = self._dialect.separator
        lines = [line.split(separator) for line in separator.join(record.cells).splitlines()]
        rows = [Record(record.line, record.line, cells) for cells in lines]
        typed = [plan for plan in self._plans if plan.kind not in (None, *TEXT_KINDS)]
        if any(len(cells) != self._dialect.fields for cells in lines) or len(lines) < (2 if typed else _LONG_CELL):
            return False
        try:
            for plan in typed:
                plan.convert(self._cells(rows, plan.source), [])
        except BadValueError:
            return False
        return True

    def _rows(self, part: TextPart, records: Iterator[Record], notes: list[str]) -> Iterator[Record]:
        """Yield the records other than repeated headers. Refuse one with an open quote or the wrong number of cells."""
        dialect = self._dialect
        width = len(dialect.names)
        for record in records:
            cells = record.cells
            if not record.closed:
                raise LineError(part.offset, record.line, "a quote is never closed: if it is text, give --no-quotes")
            if dialect.header and cells[:width] == dialect.header:  # files joined end to end repeat it
                if self._is_scored and not notes:
                    notes.append("Lines that repeat the header were passed over, and have no prediction.")
                continue
            if len(cells) != width and (len(cells) != dialect.fields or "".join(cells[width:]).strip()):
                above = "the header has" if dialect.header else "the first row has"
                detail = f"{len(cells)} field(s) where {above} {width}, with {dialect.separator!r} as the separator"
                raise LineError(part.offset, record.line, detail)
            yield record

    def _cells(self, rows: list[Record], name: str) -> pa.Array:
        position = self._positions[name]
        return pa.array([row.cells[position] for row in rows], pa.string())


def _arrow_type(plan: ColumnPlan, typed_numbers: bool) -> pa.DataType:
    if plan.kind in TEXT_KINDS:
        return pa.dictionary(pa.int32(), pa.string())
    return pa.float64() if plan.kind == "numeric" and typed_numbers else pa.string()


def _may_hold_blanks(rows: Rows) -> bool:
    """Return whether some row is missing in every column that was read."""
    blank = np.ones(rows.count, np.bool_)
    for column in rows.columns.values():
        blank &= column.codes < 0 if isinstance(column, TextColumn) else np.isnan(as_numbers(column))
        if not blank.any():
            return False
    return True
