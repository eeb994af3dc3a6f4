"""Reading files as a model or a stream needs them: its columns, by name, with its kinds and rules."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise

import numpy as np

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.formats.cells.names import advice_on_names, find_column
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.reading import files_with_content, parse_files
from shardfit.formats.schema.unify import FileSummary, Kinds
from shardfit.formats.where.filter import Where, skip_folders
from shardfit.learners.conversion import read_settings_for
from shardfit.learners.model import Model
from shardfit.messages.analysis import AnalysisRequest
from shardfit.messages.codec import Message
from shardfit.messages.datasets import SPARSE_KINDS, ReadOptions
from shardfit.messages.jobs import ScoringRequest
from shardfit.messages.models import Input, ModelSchema, NamedColumn, Task
from shardfit.messages.rows import SampleBatch
from shardfit.messages.sparse import FEATURES, index_of_name


class InputSchema(Message):
    """The columns that must be read for a model: its `inputs`, those that are needed `also`, and those to `keep`."""

    task: Task
    inputs: list[NamedColumn]
    also: list[NamedColumn] = []
    """Needed too, as the label is for metrics."""
    optional: list[NamedColumn] = []
    keep: list[str] = []

    def settings(self, options: ReadOptions, where: Where | None) -> ReadSettings:
        settings = read_settings_for(self.task, [*self.inputs, *self.also, *self.optional], options)
        return settings.model_copy(
            update={"also": where.columns if where else [], "keep": self.keep, "is_scored": not self.also}
        )

    def check(self, file: SourceFile, seen: FileSummary, is_whole: bool = True) -> None:
        """Refuse a file that lacks a needed column. `is_whole` says whether `seen` covers all of the file."""
        name = quoted(file.name, 200)
        format = seen.reading.format
        if self.inputs and self.inputs[0].kind in SPARSE_KINDS and seen.kinds.get(FEATURES) not in SPARSE_KINDS:
            wanted = "LIBSVM" if self.task.indices else "Vowpal Wabbit's text"
            raise InvalidInputError(f"{name} reads as {format}, and the model takes {wanted}")
        if format == "jsonl" and not is_whole:  # a key may first come further down
            return
        needed = [
            one.name
            for one in (*self.inputs, *self.also)
            if seen.kinds.get(FEATURES) != "sparse" or index_of_name(one.name) is None
        ]
        absent = {
            "the model needs": [one for one in needed if one not in seen.kinds],
            "is to be kept": [one for one in self.keep if one not in seen.kept],
        }
        for role, columns in absent.items():
            if columns:
                advice = advice_on_names(seen.names, [seen.reading]) or f"it has {listing(seen.names)}"
                raise InvalidInputError(f"{name} has no column {listing(columns)}, which {role}: {advice}")
        if seen.reading.header is False and seen.names[0] == "c0":
            _check_positions(name, seen.names, self.task)

    def read(
        self, files: Sequence[SourceFile], options: ReadOptions, where: Where | None = None
    ) -> Iterator[tuple[int, Chunk]]:
        """Yield each chunk of the chosen rows, after the id of its first row."""
        where = where and where.with_rules(self.task.rules)
        files = skip_folders(files_with_content(files), options, where)
        first_row = 0
        parsing = parse_files(files, self.settings(options, where))
        kinds = Kinds()
        for position, chunks in groupby(parsing, lambda parsed: parsed.position):
            seen = None
            for parsed, following in pairwise(chain(chunks, [None])):
                assert parsed is not None
                seen = seen or FileSummary(reading=parsed.part.reading)
                seen.add(parsed.chunk, files[position])
                self.check(files[position], seen, is_whole=following is None)
                kinds.add(files[position], seen)
                is_last = position == len(files) - 1 and (following is None or seen.reading.format != "jsonl")
                if where and is_last:  # until then, a later file may have the condition's columns
                    for name in where.columns:
                        find_column(name, [*dict.fromkeys([*kinds, *seen.names])], "the condition's", [seen.reading])
                chunk = where.select(parsed.chunk) if where else parsed.chunk
                yield first_row, chunk
                first_row += chunk.rows.count
        if where and not first_row:
            raise where.finds_nothing()

    def batches(
        self, files: Sequence[SourceFile], options: ReadOptions, where: Where | None = None
    ) -> Iterator[tuple[SampleBatch, list[str]]]:
        """Yield each batch with its reader's notes."""
        for first_row, chunk in self.read(files, options, where):
            batch = as_batch(first_row, chunk)
            batch.columns = {column.name: batch.column(column.name) for column in self.also} | batch.columns
            yield batch, chunk.notes


def list_evaluated_columns(task: Task, inputs: list[NamedColumn], asked: AnalysisRequest) -> list[NamedColumn]:
    """Return the columns that metrics need beside a model's inputs: the label, any queries, weights and segments."""
    kinds = {column.name: column.kind for column in (*inputs, task.label)}
    weight = asked.weight
    if weight and (weight == task.label.name or kinds.get(weight, "numeric") != "numeric"):
        raise InvalidInputError(f"weight {quoted(weight)}: use a numeric column other than the label")
    needed = [task.label]
    if task.ranking:  # read as text if it can be, since these queries' ids need not be of the training data's kind
        group = task.ranking.group
        needed.append(
            NamedColumn(name=group.name, kind=kinds.get(group.name, "categorical")) if task.is_table else group
        )
    needed += [NamedColumn(name=weight, kind="numeric")] if weight else []
    if asked.by:
        kinds |= {column.name: column.kind for column in (*task.features, *needed)}
        if kinds.get(asked.by) in SPARSE_KINDS:
            raise InvalidInputError(f"by {quoted(asked.by)}: use a column with one value a row")
        needed.append(NamedColumn(name=asked.by, kind=kinds.get(asked.by, "categorical")))
    return needed


def schema_for_job(model: Model, request: ScoringRequest) -> InputSchema:
    """Return what a scoring job reads. An analysis does without the label, unless it has weights or segments."""
    schema = InputSchema(task=model.task, inputs=model.inputs(), keep=request.keep)
    if asked := request.analyze:
        columns = list_evaluated_columns(schema.task, schema.inputs, asked)
        schema.also, schema.optional = (columns, []) if asked.by or asked.weight else ([], columns)
    return schema


def as_batch(first_row: int, chunk: Chunk) -> SampleBatch:
    rows = chunk.rows
    return SampleBatch(count=rows.count, columns=rows.columns, row_ids=np.arange(first_row, first_row + rows.count))


def describe_schema(model: Model, name: str, sha256: str) -> ModelSchema:
    """Return what a model takes and answers, for its route `schema`."""
    task = model.task
    categories = model.parameters.categories_by_column()
    required = {one.name for one in model.inputs()} if task.is_table else {task.offset, task.exposure}
    inputs = model.inputs()
    if task.is_table:
        inputs = task.features + [one for one in task.offset_columns if one not in task.features]
    return ModelSchema(
        model=name,
        sha256=sha256,
        inputs=[
            Input(**dict(one), required=one.name in required, categories=categories.get(one.name)) for one in inputs
        ],
        task=task.kind,
        positive=task.classes[1] if len(task.classes) == 2 else None,
        threshold=model.threshold,
        **{field: getattr(task, field) for field in ("indices", "missing_numbers", "rules", "label", "classes")},
    )


def _check_positions(file: str, names: Sequence[str], task: Task) -> None:
    """Refuse a file with no header and fewer columns than in training: leaving out the label shifts those after it."""
    if lacking := [one.name for one in task.features if re.fullmatch(r"c\d+", one.name) and one.name not in names]:
        raise InvalidInputError(
            f"{file} has no header and no column {listing(lacking)}, unlike the training data: "
            "say which columns it has with --names"
        )
