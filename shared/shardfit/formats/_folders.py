"""Folders called `key=value`, as Hive and Spark write them, become columns of the files within."""

import re
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from shardfit.formats._base import Chunk, ReadSettings
from shardfit.formats._kinds import Spelling
from shardfit.formats._names import match_names
from shardfit.formats._plans import plan_columns
from shardfit.formats._sources import SourceFile

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def folder_cells(file: SourceFile) -> dict[str, str]:
    folders = re.split(r"[/\\]", file.name.partition("?")[0] if "://" in file.name else file.name)[:-1]
    pairs = [folder.partition("=") for folder in folders]
    return {unquote(key): unquote(value.replace(_NO_VALUE, "")) for key, equals, value in pairs if key and equals}


def add_folder_columns(chunk: Chunk, cells: dict[str, str], settings: ReadSettings) -> Chunk:
    """A column that the file has itself comes before a folder's."""
    in_file = match_names(cells, chunk.names)
    names = [name for name in cells if name not in in_file]
    chunk.names = [*chunk.names, *names]
    for plan in plan_columns(names, settings, Spelling.stated_in(settings.options)):
        column, kind = plan.convert(pa.array([cells[plan.source]], pa.string()), chunk.notes)
        chunk.put(plan.name, column.take(np.zeros(chunk.rows.count, np.intp)), kind)
    for name, source in match_names(settings.keep, names).items():
        chunk.kept.setdefault(name, pa.repeat(cells[source], chunk.rows.count))
    return chunk
