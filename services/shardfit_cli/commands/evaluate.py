"""`shardfit evaluate`, which scores in this process."""

from typing import Annotated

from typer import Option

from shardfit.errors import quoted
from shardfit.messages.datasets import ReadOptions
from shardfit.util.progress import tell
from shardfit_cli.flags import AsJson, Condition, Data, ModelPath, ModelUrl, Weight
from shardfit_cli.output import confusion_matrix, print_json, print_metrics
from shardfit_cli.read_flags import with_read_flags


@with_read_flags
def evaluate(
    model: ModelPath,
    data: Data,
    where: Condition = None,
    weight: Weight = None,
    threshold: Annotated[float | None, Option(metavar="P", help="In place of the model's own.")] = None,
    url: ModelUrl = None,
    as_json: AsJson = False,
    *,
    options: ReadOptions,
) -> None:
    """Measure a model on rows with labels."""
    from shardfit.formats.io.sources import list_files
    from shardfit.formats.where.filter import read_where
    from shardfit.learners.registry import with_threshold
    from shardfit.learners.scorer import Scorer
    from shardfit.scoring.evaluation import evaluate_files
    from shardfit_cli.model_files import find_model

    condition = read_where(where, "--where")
    loaded = find_model(model, url)
    if threshold is not None:
        loaded = with_threshold(loaded, threshold)
    files = list_files([data])
    evaluation, notes = evaluate_files(Scorer(loaded), files, options, condition, weight)
    for note in notes:
        tell(f"note: {note}")
    classes = loaded.task.classes
    if as_json:
        result: dict[str, object] = {"rows": evaluation.rows, "metrics": evaluation.metrics}
        if matrix := confusion_matrix(evaluation.metrics, len(classes)):
            about = (
                {"positive": classes[1], "threshold": loaded.threshold} if len(classes) == 2 else {"classes": classes}
            )
            result |= {**about, "confusion_matrix": matrix}
        print_json(result)
    else:
        at = "" if loaded.threshold is None else f", at a threshold of {loaded.threshold}"
        positive = f", with {quoted(classes[1])} as the positive class{at}" if len(classes) == 2 else ""
        print(f"On {evaluation.rows:,} rows of {data}{positive}:")
        print_metrics({"": evaluation.metrics}, classes)
