"""Files as a model or a stream reads them: its columns, by name, with the kinds that it knows them by."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise

import numpy as np

from shardfit._errors import InvalidInputError, listing, quoted
from shardfit.formats._base import ReadSettings
from shardfit.formats._names import advice_on_names
from shardfit.formats._reading import files_with_content, parse_files
from shardfit.formats._sources import SourceFile
from shardfit.learners._features import holds_feature
from shardfit.messages._datasets import SPARSE_KINDS, ReadOptions
from shardfit.messages._models import NamedColumn, Task
from shardfit.messages._rows import SampleBatch


def read_for_task(
    files: list[SourceFile],
    options: ReadOptions,
    task: Task,
    inputs: Sequence[NamedColumn],
    also: Sequence[NamedColumn] = (),
    optional: Sequence[NamedColumn] = (),
) -> Iterator[SampleBatch]:
    expected = {column.name: column.kind for column in (*inputs, *also, *optional)}
    verbatim = [column.name for column in inputs]
    settings = ReadSettings(options=options, expected=expected, only_expected=True, verbatim=verbatim)
    files, first_row = files_with_content(files), 0
    for position, chunks in groupby(parse_files(files, settings), lambda parsed: parsed.position):
        absent, file = [column.name for column in (*inputs, *also)], quoted(files[position].name, 200)
        for parsed, following in pairwise(chain(chunks, [None])):
            assert parsed is not None
            rows, reading, names = parsed.chunk.rows, parsed.part.reading, parsed.chunk.names
            _check_format(file, reading.format, task, inputs)
            absent = [name for name in absent if not holds_feature(rows, name)]
            if reading.header is False and names[0] == "c0" and not absent:
                _check_positions(file, names, task)
            if absent and not (following and reading.format == "jsonl"):  # where a key may first come further down
                advice = advice_on_names(names, [reading]) or f"it has {listing(names)}"
                raise InvalidInputError(f"{file} has no column {listing(absent)}, which the model needs: {advice}")
            columns = {column.name: rows.column(column.name) for column in also} | rows.columns
            yield SampleBatch(count=rows.count, columns=columns, row_ids=np.arange(first_row, first_row + rows.count))
            first_row += rows.count


def _check_format(file: str, format: str, task: Task, inputs: Sequence[NamedColumn]) -> None:
    if inputs and inputs[0].kind in SPARSE_KINDS and format not in ("vw", "libsvm"):
        wanted = "LIBSVM" if task.indices else "Vowpal Wabbit's text"
        raise InvalidInputError(f"{file} reads as {format}, and the model takes {wanted}")


def _check_positions(file: str, names: Sequence[str], task: Task) -> None:
    """Without a header, leaving out the label would shift the columns after it."""
    if lacking := [one.name for one in task.features if re.fullmatch(r"c\d+", one.name) and one.name not in names]:
        raise InvalidInputError(
            f"{file} has no header and no column {listing(lacking)}, unlike the training data: "
            "say which columns it has with --names"
        )
