"""Turns folders called `key=value`, as Hive and Spark write them, into columns of the files within."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from shardfit.formats.cells.casting import BadValueError, Spelling, convert_cells
from shardfit.formats.cells.names import match_names
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.io.sources import NULL_FOLDER, SourceFile
from shardfit.formats.schema.column_plan import ColumnPlan, plan_columns
from shardfit.formats.schema.source_plan import add_column
from shardfit.messages.datasets import TEXT_KINDS, FileOptions, Kind


def folder_cells(file: SourceFile) -> dict[str, str]:
    """Return the values of a file's `key=value` folders. A null is empty."""
    folders = re.split(r"[/\\]", file.name.partition("?")[0] if "://" in file.name else file.name)[:-1]
    pairs = [folder.partition("=") for folder in folders]
    return {unquote(key): unquote(value.replace(NULL_FOLDER, "")) for key, equals, value in pairs if key and equals}


def decide_folder_kinds(files: Sequence[SourceFile], options: FileOptions) -> list[SourceFile]:
    """Return the files with a kind for each folder column, from all its values. A kind that a file has stays."""
    undecided = [
        {key: value for key, value in folder_cells(file).items() if file.revision and key not in file.folder_kinds}
        for file in files
    ]
    values: dict[str, set[str]] = {}
    for cells in undecided:
        for key, value in cells.items():
            values.setdefault(key, set()).add(value)
    kinds = {key: _kind_of(key, sorted(distinct), options) for key, distinct in values.items() if any(distinct)}
    return [
        file.model_copy(update={"folder_kinds": {key: kinds[key] for key in cells if key in kinds} | file.folder_kinds})
        if cells
        else file
        for file, cells in zip(files, undecided, strict=True)
    ]


def add_folder_columns(chunk: Chunk, file: SourceFile, settings: ReadSettings) -> Chunk:
    """Add a file's folder columns to a chunk of it, and return that. The file's own column comes before a folder's."""
    cells = folder_cells(file)
    if not cells:
        return chunk
    in_file = match_names(cells, chunk.names)
    names = [name for name in cells if name not in in_file]
    chunk.names = [*chunk.names, *names]
    spelling = Spelling.stated_in(settings.options)
    if file.revision and settings.options.missing is None:  # folders have their own word for null
        spelling = replace(spelling, verbatim=True)
    for plan in plan_columns(names, settings, spelling):
        cell = pa.array([cells[plan.source]], pa.string())
        plan = replace(plan, kind=plan.kind or file.folder_kinds.get(plan.source)).decide(cell, chunk.notes)
        if plan.learned and not plan.spelling.date_order:
            plan = plan.with_date_order(plan.learned.date_order)
        add_column(chunk, plan, cell)
        chunk.rows.columns[plan.name] = chunk.rows.columns[plan.name].take(np.zeros(chunk.rows.count, np.intp))
    for name, source in match_names(settings.keep, names).items():
        chunk.kept.setdefault(name, pa.repeat(cells[source], chunk.rows.count))
    return chunk


def _kind_of(key: str, values: list[str], options: FileOptions) -> Kind:
    """Return the kind that all the values fit, or else categorical."""
    cells = pa.array(values, pa.string())
    spelling = Spelling.stated_in(options)
    plan = ColumnPlan(key, key, None, spelling).decide(cells, [])
    if plan.kind is None or plan.kind in TEXT_KINDS:
        return "categorical"
    try:
        convert_cells(cells, plan.kind, plan.spelling)
    except BadValueError as error:
        # Where a flag would settle it, as for the order of day and month, reading the file asks for that flag.
        return plan.kind if error.flag else "categorical"
    return plan.kind
