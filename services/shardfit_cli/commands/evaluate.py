"""`shardfit evaluate` and `shardfit drift`, which read the rows in this process."""

from typing import Annotated

from typer import Option

from shardfit.errors import quoted
from shardfit.messages.analysis import AnalysisRequest
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.util.progress import tell
from shardfit_cli.flags import AsJson, Condition, Data, ModelPath, ModelUrl, Weight
from shardfit_cli.output import confusion_matrix, print_drift, print_json, print_metrics, print_segments
from shardfit_cli.read_flags import with_read_flags


@with_read_flags
def evaluate(
    model: ModelPath,
    data: Data,
    where: Condition = None,
    weight: Weight = None,
    by: Annotated[str | None, Option(metavar="COL", help="Also measure the rows of each of its values.")] = None,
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
    evaluation, notes = evaluate_files(
        Scorer(loaded), files, options, condition, validate(AnalysisRequest, {"by": by, "weight": weight})
    )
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
        if by:
            result |= {"by": by, "segments": [segment.model_dump() for segment in evaluation.segments]}
        print_json(result)
    else:
        at = "" if loaded.threshold is None else f", at a threshold of {loaded.threshold}"
        positive = f", with {quoted(classes[1])} as the positive class{at}" if len(classes) == 2 else ""
        print(f"On {evaluation.rows:,} rows of {data}{positive}:")
        print_metrics({"": evaluation.metrics}, classes)
        if by:
            print_segments(by, evaluation)


@with_read_flags
def drift(
    model: ModelPath,
    data: Data,
    where: Condition = None,
    url: ModelUrl = None,
    as_json: AsJson = False,
    *,
    options: ReadOptions,
) -> None:
    """Compare each column of new rows with the model's training data."""
    from shardfit.formats.io.sources import list_files
    from shardfit.formats.where.filter import read_where
    from shardfit.learners.scorer import Scorer
    from shardfit.scoring.evaluation import find_drift
    from shardfit_cli.model_files import find_model

    condition = read_where(where, "--where")
    found, notes = find_drift(Scorer(find_model(model, url)), list_files([data]), options, condition)
    for note in notes:
        tell(f"note: {note}")
    if as_json:
        print_json(found.model_dump())
    else:
        print_drift(found)
