"""Parquet files."""

from collections.abc import Iterator

from shardfit.formats._base import Part, ReadSettings
from shardfit.formats._batches import read_batches, read_table
from shardfit.formats._held import HeldRows
from shardfit.formats._sources import SourceFile


def read_parquet(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    if isinstance(file, HeldRows):
        yield from read_table("parquet", file.table, file.size, settings)
        return
    import pyarrow.parquet

    with file.open() as raw:
        parquet = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        yield from read_batches(
            "parquet",
            parquet.schema_arrow,
            parquet.metadata.num_rows,
            file.size,
            settings,
            lambda rows, columns: parquet.iter_batches(rows, columns=columns),
        )
