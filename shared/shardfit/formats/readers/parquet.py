"""Reads Parquet files, and tables in memory, as record batches."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pyarrow as pa

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.arrow_types import holds_text, kind_of_type
from shardfit.formats.chunks import Part, ReadSettings
from shardfit.formats.io.batch_sizes import UNPACKING_ADVICE, longest_text, resize, rows_for
from shardfit.formats.io.expansion_limit import check_expansion
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.record_batches import read_batches, read_table

_COPIED_ROWS = 1 << 16  # at a time
_SAFE_BYTES = 64 << 20  # of a batch's texts, even if each is the longest
_BUFFER_BYTES = 256 << 20
_SHARED_BYTES = 1 << 17


class _ParquetReader:
    """A file's record batches, with the types that their writer meant, and the columns of any Delta table."""

    def __init__(self, file: SourceFile, raw: BinaryIO) -> None:
        import pyarrow.parquet

        self._size = file.size
        self._open = partial(
            pyarrow.parquet.ParquetFile,
            raw,
            pre_buffer=False,
            page_checksum_verification=True,
            # In nanoseconds, Spark's dates before 1677 or after 2262 overflow.
            coerce_int96_timestamp_unit="us" if file.revision else None,
        )
        metadata = self._open().metadata
        buffer_bytes = min(_BUFFER_BYTES // max(metadata.num_columns, 1), 1 << 20)  # each column has one
        self._open = partial(self._open, metadata=metadata, buffer_size=buffer_bytes)
        self._parquet = self._open()
        self.rows: int = sum(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        stored = self._parquet.schema_arrow
        self._stored_names = {name: name for name in stored.names}
        self.schema = _with_dictionaries(stored, metadata.metadata or {}) if file.revision else stored
        if file.delta:
            self._stored_names = {name: own for name, own in file.delta.columns.items() if own in self._stored_names}
            types = {name: self.schema.field(own).type for name, own in self._stored_names.items()}
            self.schema = pa.schema({name: types.get(name, pa.null()) for name in file.delta.columns})
        self.has_own_columns: bool = self.schema.names == stored.names == list(self._stored_names.values())

    def bounded_batches(self, rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Do as `batches` does, with fewer rows at a time where texts are long."""
        row_bytes = self._estimate_text_bytes({self._stored_names.get(name) for name in columns})
        if row_bytes * min(rows, self.rows) <= _SAFE_BYTES:
            return self.batches(rows, columns)
        return resize(self.batches(min(rows, rows_for(row_bytes)), columns), rows)

    def _estimate_text_bytes(self, names: set[str | None]) -> float:
        """Return the bytes of a row's texts in these columns, in the row group where they are longest.

        The metadata gives the size of a column's pages. A value in a dictionary may stand for any number of rows.
        """
        metadata = self._parquet.metadata
        texts = {field.name for field in self._parquet.schema_arrow if field.name in names and holds_text(field.type)}
        leaves = [at for at in range(metadata.num_columns) if metadata.schema.column(at).path in texts]
        most = 0.0
        for number in range(metadata.num_row_groups if leaves else 0):
            group = metadata.row_group(number)
            chunks = [group.column(leaf) for leaf in leaves]
            sizes = [chunk.total_uncompressed_size for chunk in chunks]
            check_expansion(sum(sizes), self._size, UNPACKING_ADVICE)  # first, since a page is unpacked whole
            # A value that shares its start with the one before may be as long as all of them.
            shared = [size for size, chunk in zip(sizes, chunks, strict=True) if "DELTA_BYTE_ARRAY" in chunk.encodings]
            coded = [one.path_in_schema for one in chunks if one.has_dictionary_page and group.num_rows]
            row_bytes = sum(sizes) / max(group.num_rows, 1) + self._measure_dictionaries(number, coded)
            most = max(most, row_bytes + sum(min(size, _SHARED_BYTES) for size in shared))
        return most

    def _measure_dictionaries(self, group: int, columns: list[str]) -> int:
        """Return the length of each of these columns' longest dictionary values, added up."""
        if not columns:
            return 0
        coded = self._open(read_dictionary=columns)
        first_row = next(coded.iter_batches(1, [group], columns, use_threads=False))
        return sum(longest_text(one.dictionary) for one in first_row.columns if pa.types.is_dictionary(one.type))

    def batches(self, rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield these columns in batches of `rows`. A Delta table's column that the file lacks is null."""
        stored_names = [self._stored_names[name] for name in columns if name in self._stored_names]
        count = 0
        for batch in self._parquet.iter_batches(rows, columns=stored_names):
            count += batch.num_rows
            yield pa.record_batch([self._column(batch, name) for name in columns], columns) if columns else batch
        if count != self.rows:
            raise InvalidInputError(f"it is damaged: its footer counts {self.rows:,} rows, and it holds {count:,}")

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        if name not in self._stored_names:
            return pa.nulls(batch.num_rows)
        values = batch.column(self._stored_names[name])
        return values.dictionary_encode() if pa.types.is_dictionary(self.schema.field(name).type) else values


def read_parquet(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    if isinstance(file, InMemoryTable):
        yield from read_table("parquet", file.table, file.size, settings)
        return
    with _opening(file) as reader:
        batches = reader.batches if settings.is_of_version_2 else reader.bounded_batches
        yield from read_batches("parquet", reader.schema, reader.rows, file.size, settings, batches)


@contextmanager
def self_contained(file: SourceFile) -> Iterator[SourceFile]:
    """Yield a file that gives the same rows without a Delta table's log: this one, or else a temporary copy."""
    if not file.delta:
        yield file
        return
    import pyarrow.parquet

    with TemporaryDirectory(prefix="shardfit-") as folder:
        path = Path(folder) / "rows.parquet"
        with _opening(file) as reader:
            if not reader.has_own_columns:
                with pyarrow.parquet.ParquetWriter(path, reader.schema, write_statistics=False) as writer:
                    for batch in reader.bounded_batches(_COPIED_ROWS, reader.schema.names):
                        writer.write_batch(batch.cast(reader.schema))
                file = file.model_copy(update={"location": str(path), "size": path.stat().st_size, "delta": None})
        yield file


@contextmanager
def _opening(file: SourceFile) -> Iterator[_ParquetReader]:
    with file.open() as raw:
        try:
            yield _ParquetReader(file, raw)
        except (OSError, pa.ArrowException) as error:
            if "decrypt" in str(error).lower():  # a file whose footer is in plain text shows it no sooner
                raise InvalidInputError("it is encrypted Parquet: decrypt it first") from None
            raise


def _with_dictionaries(schema: pa.Schema, metadata: dict[bytes, bytes]) -> pa.Schema:
    """Return the schema with the dictionary types that its writer stored. pyarrow restores only those of strings."""
    if b"ARROW:schema" not in metadata:
        return schema
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"])))
    coded = {field.name for field in written if pa.types.is_dictionary(field.type)}
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type))
        if field.name in coded and kind_of_type(field.type) and not pa.types.is_dictionary(field.type)
        else field
        for field in schema
    ]
    return pa.schema(fields, schema.metadata)
