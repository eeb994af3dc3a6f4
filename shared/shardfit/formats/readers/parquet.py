"""Reads Parquet files, and tables in memory, as record batches."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pyarrow as pa

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.arrow_types import kind_of_type
from shardfit.formats.chunks import Part, ReadSettings
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.record_batches import read_batches, read_table

_COPIED_ROWS = 1 << 16  # at a time


class _ParquetReader:
    """A file's record batches, with the types that their writer meant, and the columns of any Delta table."""

    def __init__(self, file: SourceFile, raw: BinaryIO) -> None:
        import pyarrow.parquet

        self._parquet = pyarrow.parquet.ParquetFile(
            raw,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            # In nanoseconds, Spark's dates before 1677 or after 2262 overflow.
            coerce_int96_timestamp_unit="us" if file.revision else None,
        )
        metadata = self._parquet.metadata
        self.rows: int = sum(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        stored = self._parquet.schema_arrow
        self._stored_names = {name: name for name in stored.names}
        self.schema = _with_dictionaries(stored, metadata.metadata or {}) if file.revision else stored
        if file.delta:
            self._stored_names = {name: own for name, own in file.delta.columns.items() if own in self._stored_names}
            types = {name: self.schema.field(own).type for name, own in self._stored_names.items()}
            self.schema = pa.schema({name: types.get(name, pa.null()) for name in file.delta.columns})
        self.has_own_columns: bool = self.schema.names == stored.names == list(self._stored_names.values())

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
        yield from read_batches("parquet", reader.schema, reader.rows, file.size, settings, reader.batches)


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
                    for batch in reader.batches(_COPIED_ROWS, reader.schema.names):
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
