"""Finds the folders that are tables of Delta Lake, Iceberg or Hudi.

Such a folder also holds the files of deleted rows and of unfinished writes, so it must not be read file by file.
"""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.io.locations import StorageError
from shardfit.formats.io.remote import list_remote

TableFormat = Literal["Delta", "Hudi", "Iceberg"]

DELTA_LOG = "_delta_log"

# Delta comes first, since its tables may carry metadata for readers of the others.
_METADATA_FOLDERS: dict[str, TableFormat] = {DELTA_LOG: "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
_ICEBERG_FILE = re.compile(r".*\.metadata\.json(\.gz)?")
_REMOTE_THREADS = 16


def local_table_format(folder: Path) -> TableFormat | None:
    """Return the format of the table whose top folder this is, if it is one."""
    for name, format in _METADATA_FOLDERS.items():
        # Unlike Path's, this test raises nothing for a folder above the source that may not be entered.
        is_there = os.path.isdir(folder / name)  # noqa: PTH112
        if is_there and (format != "Iceberg" or any((folder / name).glob("*.metadata.json*"))):
            return format
    return None


def find_remote_tables(folders: Iterable[str]) -> dict[str, TableFormat]:
    """Return those of the folders that are the top of a table, with their formats."""

    def list_metadata(folder: str) -> list[str]:
        files = []
        for name in _METADATA_FOLDERS:
            with suppress(StorageError):  # it is seldom there, and keys for a prefix may not list what is above it
                files += [f"{folder}/{name}/{file}" for file in list_remote(f"{folder}/{name}")]
        return files

    with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
        return tables_among(file for files in pool.map(list_metadata, folders) for file in files)


def tables_among(files: Iterable[str]) -> dict[str, TableFormat]:
    """Return the top folders and formats of the tables whose metadata is among these paths or URIs."""
    tables: dict[str, TableFormat] = {}
    for file in files:
        *folders, name = file.split("/")
        for depth, folder in enumerate(folders):
            format = _METADATA_FOLDERS.get(folder)
            top = "/".join(folders[:depth]) if format else ""
            if format and (format != "Iceberg" or _ICEBERG_FILE.fullmatch(name)) and tables.get(top) != "Delta":
                tables[top] = format
    return tables


def unsupported_table(folder: str, format: TableFormat) -> InvalidInputError:
    return InvalidInputError(
        f"{quoted(folder, 200)} is an Apache {format} table, which cannot be read, since its files also hold deleted "
        "rows: export it as Parquet to another folder"
    )
