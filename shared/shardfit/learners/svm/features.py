"""From any rows to the vectors that kernels compare."""

import numpy as np

from shardfit.compute.arrays import offsets_of
from shardfit.errors import InvalidInputError, listing
from shardfit.learners.features import checked_numbers, checked_sparse
from shardfit.learners.svm.model.parameters import CodedColumn, SvmCoding
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.rows import Rows, as_text, positions_of
from shardfit.messages.sparse import SparseColumn

MAX_LEVELS = 10_000


def code_rows(rows: Rows, coding: SvmCoding) -> SparseColumn:
    """Return the rows as vectors, with uint32 indices that ascend in each row and float64 values that are not 0."""
    if not coding.columns:
        return widened(checked_sparse(rows, coding.ignored_indices))
    shape = (rows.count, len(coding.columns))
    first = 1
    indices, values = np.empty(shape, np.uint32), np.empty(shape)
    for position, column in enumerate(coding.columns):
        if column.kind == "categorical":
            codes = as_text(rows.column(column.name)).recode(positions_of(column.levels))
            indices[:, position] = first + codes
            values[:, position] = codes >= 0
        else:
            numbers = (checked_numbers(rows, column.name) - column.mean) / column.scale
            indices[:, position] = first
            values[:, position] = np.where(np.isnan(numbers), column.fill, numbers)
        first += column.width
    kept = values != 0
    return SparseColumn(offsets=offsets_of(kept.sum(axis=1)), indices=indices[kept], values=values[kept])


def widened(vectors: SparseColumn) -> SparseColumn:
    """Return the vectors with uint32 indices and float64 values, so that kernels compile for one type."""
    indices, values = vectors.indices.astype(np.uint32, copy=False), vectors.values.astype(np.float64, copy=False)
    return SparseColumn(offsets=vectors.offsets, indices=indices, values=values)


def choose_columns(sample: Rows, task: Task, standardize: bool, where: str, notes: list[str]) -> list[CodedColumn]:
    """Return the coding of each column that varies in the sample, and append to `notes` what is left out.

    `where` goes into the messages, to say that only sampled rows were seen.
    """
    described = {one.name: _describe(sample, one, standardize) for one in task.features if one.kind != "text"}
    columns = [column for column in described.values() if column]
    if not columns:
        raise InvalidInputError(f"nothing to learn from: no feature has two different values{where}")
    if texts := [one.name for one in task.features if one.kind == "text"]:
        notes.append(f"Not used, being free text: {listing(texts)}. --learner linear can learn from its words.")
    if unused := [name for name, column in described.items() if not column]:
        notes.append(f"Not used, being constant or empty{where}: {listing(unused)}.")
    if truncated := [column.name for column in columns if len(column.levels) == MAX_LEVELS]:
        notes.append(f"The rarest categories count as missing in {listing(truncated)}.")
    return columns


def _describe(sample: Rows, feature: NamedColumn, standardize: bool) -> CodedColumn | None:
    """Return a column's coding, or None if it is constant or empty."""
    named = feature.model_dump()
    if feature.kind == "categorical":
        text = as_text(sample.column(feature.name))
        counts = {level: count for level, count in zip(text.levels, text.level_counts().tolist(), strict=True) if count}
        levels = sorted(sorted(counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS])
        return CodedColumn(**named, levels=levels) if len(levels) + bool(text.count_missing()) > 1 else None
    numbers = checked_numbers(sample, feature.name)
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or numbers.min() == numbers.max() or not numbers.std():
        return None
    if standardize:
        return CodedColumn(**named, mean=numbers.mean(), scale=numbers.std())
    return CodedColumn(**named, fill=numbers.mean())
