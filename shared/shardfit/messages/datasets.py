"""Data sets: how to read them, what they hold, and asking for their rows."""

import codecs
from collections.abc import Container
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from shardfit.compute.arrays import Int64s, require
from shardfit.errors import InvalidInputError, quoted
from shardfit.messages.codec import Message, TypedMessage, omitted
from shardfit.messages.common import Remedy
from shardfit.messages.limits import MAX_MESSAGE_BYTES, MAX_VALUES, AtMost, BoundedQuery, Name

CellKind = Literal["numeric", "categorical", "boolean", "timestamp", "text"]
Kind = Literal[CellKind, "sparse", "hashed"]
Format = Literal["csv", "parquet", "jsonl", "libsvm", "vw", "arrow", "orc", "xlsx"]
CellText = Annotated[str, Field(max_length=MAX_MESSAGE_BYTES)]
Cell = CellText | bool | int | float | None

TEXT_KINDS = ("categorical", "text")
SPARSE_KINDS = ("sparse", "hashed")
DATASET_SCHEME = "dataset:"

MAX_COLUMNS = 20_000
MAX_ROW_KEYS = 1 << 18  # of a row in JSON
MAX_SHARD_ROWS = 1 << 24
LONG_TEXT = 256  # characters. Memory follows the number of shorter cells, and the length of longer ones.
CELL_CHARACTERS = 4  # that take as much memory as a number, on their way to a worker

ConditionText = Annotated[str, Field(max_length=100_000, examples=["month <= 10 and origin = 'JFK'"])]
ColumnNames = Annotated[list[Name], Field(min_length=1, max_length=MAX_COLUMNS)]
Names = Annotated[list[Name], AtMost(MAX_COLUMNS)]
Sources = Annotated[list[Name], Field(min_length=1, max_length=10_000)]
JsonRow = Annotated[dict[CellText, Cell], AtMost(MAX_ROW_KEYS)]
ShardRows = Annotated[int, Field(ge=1, le=MAX_SHARD_ROWS)]


class FileOptions(TypedMessage):
    """How to read files. Whatever is left out is worked out from the file."""

    format: Format | None = None
    names: ColumnNames | None = None
    """Names for all columns of a delimited file. They replace those in its header, if it has one."""
    header: bool | None = None
    """Whether the first row holds the column names."""
    skip_lines: int | None = Field(None, ge=0, le=1000)
    """Lines to pass over at the top of a text file."""
    separator: Name | None = None
    """One character, or `tab`."""
    quotes: bool | None = None
    """Whether a cell may be in double quotes. False makes them ordinary characters."""
    decimal: Literal[".", ","] | None = None
    encoding: Name = "utf-8"
    missing: list[Name] | None = Field(None, max_length=100)
    """Cells that mean a missing value, in place of NA, N/A, null, NaN and ?. An empty cell always does."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read a date such as 01/02/2024."""
    sheet: str | None = Field(None, max_length=255)
    """The name of the sheet to read, where a workbook has several."""

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        separator = "\t" if separator in ("tab", r"\t") else separator
        usable = len(separator) == 1 and separator.isascii() and separator not in '"\r\n\0'
        require(usable, "use one ASCII character other than a quote or a line end, or 'tab'")
        return separator

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError("not a text encoding; try utf-8, cp1252 or utf-16") from None
        return codecs.lookup(encoding).name


class ReadOptions(FileOptions):
    """How to read files and their columns. Whatever is left out is worked out from the file."""

    kinds: Annotated[dict[Name, CellKind], AtMost(MAX_COLUMNS)] = {}
    """Kinds of columns, by name."""


def parse_kinds(pairs: list[str]) -> dict[str, str]:
    """Return the kinds by column, from `COLUMN=KIND` pairs as flags and query strings give them."""
    for pair in pairs:
        if "=" not in pair:
            raise InvalidInputError(f"kind {quoted(pair)}: write COLUMN=KIND, such as zip=categorical")
    return dict(pair.rsplit("=", 1) for pair in pairs)


class Reading(Message):
    """How a file was read."""

    format: Format
    compression: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool | None = None
    skip_lines: int | None = None


class ColumnRules(Message):
    """How one column's cells were read, beyond its kind."""

    date_order: Literal["dmy", "mdy"] | None = omitted(None)
    time_zone: str | None = omitted(None, max_length=100)
    """Of timestamps that were stored with a named zone, such as `America/New_York`."""
    utc_offsets: Annotated[list[Annotated[int, Field(gt=-86400, lt=86400)]], AtMost(2 * 86400)] = omitted([])
    """Of timestamps that have offsets from UTC and no named zone: those offsets in seconds, the commonest first."""
    kept_markers: Names = omitted([])
    """Cells such as `NA` that are values of this column, although they usually mean a missing one."""
    spellings: Annotated[list[CellText], AtMost(MAX_VALUES)] | None = omitted(None)
    """In a model: the categories that spell a value in an unusual way, as `00501` and `1.0` do, and any plain ones of
    the same values. Null if they are not known, or are too many to list."""
    drops_zero_fractions: bool = omitted(False)
    """In a stream, whose categories are not known beforehand: whether `1.0` is taken for the category `1`."""
    stored_as: CellKind | None = omitted(None)
    """The kind of the values in a column with a type of its own, if it was read as another."""


_NO_RULES = ColumnRules()


class ReadRules(Message):
    """How cells were read. New rows are read in the same way, unless they or an option show otherwise."""

    decimal: Literal[".", ","] | None = omitted(None)
    """Null where numbers were written plainly, or had a type of their own."""
    missing: list[Name] = omitted([], max_length=100)
    """The markers of missing values that were stated."""
    columns: Annotated[dict[Name, ColumnRules], AtMost(MAX_COLUMNS)] = omitted({})
    """By name, for those that have any."""

    def of(self, column: str) -> ColumnRules:
        """Return a column's rules, which are empty if it has none."""
        return self.columns.get(column, _NO_RULES)

    def update(self, column: str, **fields: object) -> None:
        """Set some of a column's rules."""
        rules = self.of(column).model_copy(update=fields)
        if rules == _NO_RULES:
            self.columns.pop(column, None)
        else:
            self.columns[column] = rules


class IndexRange(Message):
    """LIBSVM's indices, from `base` up to `base + width`."""

    base: Literal[0, 1]
    width: int = Field(ge=0)


class ColumnInfo(Message):
    name: str
    kind: Kind
    missing: int
    entries: int | None = None
    """Of a sparse or hashed column, in all rows."""
    indices: IndexRange | None = None
    """Of a sparse column."""
    characters: int | None = omitted(None)
    """Of a column of long texts, in all rows."""


class Schema(Message):
    """A data set's rows and columns, and how they were read."""

    rows: int
    columns: list[ColumnInfo]
    files: int = 0
    readings: list[Reading] = []
    """Each different way in which its files were read."""
    missing_numbers: list[float] = []
    """Those of the stated markers of missing values that are numbers, such as -999."""
    rules: ReadRules = Field(default_factory=ReadRules)
    doubtful_number: str | None = omitted(None)
    """A number such as `2.900` that was read with a decimal point, although nothing in its file showed that mark."""
    notes: list[str] = []
    """What the reader decided that a user might not expect."""

    def count_document_cells(self, names: Container[str] | None = None) -> float:
        """Return how many numbers take as much memory as a row's long texts, in these columns or in all."""
        characters = sum(column.characters or 0 for column in self.columns if names is None or column.name in names)
        return characters / CELL_CHARACTERS / max(self.rows, 1)

    def known_kinds(self) -> dict[str, Kind]:
        """Return the kinds of the columns that hold any value."""
        return {column.name: column.kind for column in self.columns if column.missing < self.rows}

    def cell_kinds(self) -> dict[str, CellKind]:
        """Return the kinds of the columns that hold any value, apart from a sparse one."""
        return {name: kind for name, kind in self.known_kinds().items() if kind != "sparse" and kind != "hashed"}


class DatasetRequest(TypedMessage):
    """Makes a data set of files that the server can read."""

    sources: Sources
    """Files, folders, globs or URIs under the operator's allowed roots, or the `source` of uploads.
    `dataset:ID`, by itself, stands for that data set's rows, to which `where` and `options` are then added."""
    name: str | None = Field(None, max_length=255)
    options: ReadOptions = Field(default_factory=ReadOptions)
    where: ConditionText | None = None
    """Only the rows that meet it. `key=value` folders that rule it out are not read."""
    columns: ColumnNames | None = None
    """Only these are read, with those that `where` names."""
    like: Name | None = None
    """A data set whose columns' kinds and reading rules this one takes, as validation data should."""
    rules: ReadRules | None = None
    """A model's `task.rules`, for rows from which that model is to go on learning."""
    shard_rows: ShardRows | None = None
    refresh: bool = False
    """Parse every file again, even if the cache has it."""


class Upload(Message):
    source: str
    """What to put in a data set's `sources`."""
    bytes: int


class Dataset(Schema):
    """Files read into numbered rows. `rows`, `columns` and the shard counts are set once `state` is `ready`."""

    id: str
    name: str
    sources: list[str] = []
    where: str | None = None
    created_at: datetime
    state: Literal["reading", "ready", "failed"]
    progress: float = 0.0
    detail: str | None = None
    """Why reading failed."""
    remedies: list[Remedy] = omitted([])
    """The reading options that `detail` advises."""
    shard_rows: int = 0
    shards: int = 0
    parsed_files: int = 0
    """The others came from the cache."""


class ValueCounts(Message):
    counts: dict[str, int] | None
    """Rows by value, in order of value. Null where a column has more than 1,000 values."""


class ColumnSummary(Message):
    """How a sample of a column's values falls into bins. A text counts by its length."""

    edges: list[float] = omitted([])
    """For numbers, ascending. Bin i holds those above edge i - 1 and up to edge i."""
    levels: list[str] = omitted([])
    """For categories, the commonest ones, which have a bin each."""
    counts: list[int]
    """The rows in those bins, then the rows with any other value, and last the missing ones."""

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        require(len(self.counts) == len(self.edges) + len(self.levels) + 2, "a bin has no count")
        require(min(self.counts) >= 0 and sum(self.counts) and not (self.edges and self.levels), "the bins are wrong")
        return self


class Profile(Message):
    """What a job needs to know of a data set's values in order to plan."""

    labels: ValueCounts
    ids: list[str] = []
    """Columns in which no two rows share a value, by design."""
    telling: list[str] = []
    """Columns that alone nearly determine the label."""
    spellings: dict[str, list[str]] = {}
    """Of categorical columns, as in `ColumnRules`."""
    lookalikes: dict[str, list[str]] = {}
    """By column, two categories that look like spellings of one another."""
    texts: list[str] = []
    """Categorical columns that hold free text in a script without spaces."""
    time_spans: dict[str, float] = {}
    """For each column of timestamps, the seconds from its first to its last."""
    summaries: dict[str, ColumnSummary] = {}


class Overlap(Message):
    """How many rows two data sets share."""

    rows: int


class Entries(Message):
    """One row's sparse features."""

    indices: list[int]
    values: list[Cell]


class Row(Message):
    """One row. Missing values are null, infinities are strings, and timestamps are seconds since 1970."""

    id: int
    label: Cell
    squared_norm: Cell
    """Of the sparse features, or else of the numbers and booleans other than the label."""
    values: dict[str, Cell | Entries]


class PartRequest(Message, BoundedQuery):
    """Rows `offset` up to `offset + limit` of one part."""

    of: int = Field(ge=1, le=2**31)
    """The number of parts."""
    order: Literal["contiguous", "round_robin"] = "contiguous"
    """Part k of n is rows k * rows // n up to (k + 1) * rows // n, or each row i with i mod n = k."""
    offset: int = Field(0, ge=0, le=2**62)
    limit: ShardRows | None = None
    """By default, the data set's `shard_rows`."""
    column: Names | None = None
    """Repeat it for several. By default, all."""


class BatchRequest(TypedMessage):
    """Rows `start` up to `stop`, or only those of them in `row_ids`."""

    is_bulky = True

    start: int = Field(ge=0)
    stop: int = Field(ge=0)
    columns: Names | None = None
    row_ids: Int64s | None = None
    names: bool = False
    """Whether hashed features come with their names."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        require(self.start <= self.stop, "start is past stop")
        if self.row_ids is not None and len(self.row_ids):
            require((self.row_ids[1:] > self.row_ids[:-1]).all(), "row_ids must ascend")
            require(self.row_ids[0] >= self.start and self.row_ids[-1] < self.stop, "row_ids leave the range")
        return self
