"""Measuring a model on rows with labels, for `shardfit evaluate` and `Model.evaluate`. Importing it loads numba."""

from collections.abc import Iterator, Sequence

from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.where.filter import Where
from shardfit.learners.margins import Evaluation
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Scored
from shardfit.messages.models import NamedColumn
from shardfit.messages.rows import SampleBatch
from shardfit.scoring.inputs import InputSchema


def evaluate_files(
    scorer: Scorer, files: Sequence[SourceFile], options: ReadOptions, where: Where | None, weight: str | None
) -> tuple[Evaluation, list[str]]:
    """Return the metrics, weighted by the column `weight` if there is one, and notes for the user."""
    task = scorer.task
    scored = Scored()
    kinds = {column.name: column.kind for column in (*scorer.inputs, task.label)}
    if weight and (weight == task.label.name or kinds.get(weight, "numeric") != "numeric"):
        raise InvalidInputError(f"weight {quoted(weight)}: use a numeric column other than the label")
    needed = [task.label, *([NamedColumn(name=weight, kind="numeric")] if weight else [])]
    if task.ranking:  # read as text if it can be, since these queries' ids need not be of the training data's kind
        group = task.ranking.group
        needed.append(
            NamedColumn(name=group.name, kind=kinds.get(group.name, "categorical")) if task.is_table else group
        )
    intake = InputSchema(task=task, inputs=scorer.inputs, also=needed)

    def batches() -> Iterator[SampleBatch]:
        nonlocal scored
        for batch, notes in intake.batches(files, options, where):
            scored = scored.plus(scorer.review(batch, notes))
            yield batch

    evaluation = scorer.evaluate(batches(), weight)
    unlabelled = [f"Left out for lack of a label: {evaluation.unlabelled:,} rows."] if evaluation.unlabelled else []
    return evaluation, [*scored.notes(), *unlabelled]
