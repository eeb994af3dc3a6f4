"""Lets rows that a Python program holds stand wherever a file can."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from shardfit.errors import InvalidInputError
from shardfit.formats.io.sources import SourceFile

_NAME = "rows in memory"


class InMemoryTable(SourceFile):
    """An Arrow table that is read as if it were a Parquet file."""

    table: Any

    @classmethod
    def of(cls, table: pa.Table) -> "InMemoryTable":
        return cls(location=_NAME, name=_NAME, size=1, stamp="", table=table)

    @contextmanager
    def saved(self) -> Iterator[SourceFile]:
        """Yield a temporary Parquet file that gives the same rows, for uploading."""
        import pyarrow.parquet

        with TemporaryDirectory(prefix="shardfit-") as folder:
            path = Path(folder) / "rows.parquet"
            try:
                pyarrow.parquet.write_table(self.table, path, write_statistics=False)
            except pa.ArrowException as error:
                raise InvalidInputError(f"the rows cannot be sent: {error}") from None
            yield SourceFile(location=str(path), name=_NAME, size=path.stat().st_size, stamp="")
