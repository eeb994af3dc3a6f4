"""Notes on the metrics that validation rows or folds leave undefined."""

from collections.abc import Mapping

from shardfit.errors import quoted
from shardfit.learners.plan import Plan
from shardfit.messages.jobs import CONFUSION, Metrics
from shardfit.messages.models import Task

_OF_TWO_CLASSES = ("auc", "average_precision", "precision", "recall", "f1")


def note_missing_in_validation(plan: Plan, metrics: Metrics) -> list[str]:
    """Return a note if the job's validation rows lack a metric."""
    missing = _missing_metrics(plan.task, metrics.validation) if metrics.validation else []
    if not missing:
        return []
    return [f"The validation metrics lack {', '.join(missing)}: {_find_cause(plan.task, metrics.validation)}."]


def note_missing_in_folds(task: Task, folds: list[Metrics]) -> list[str]:
    """Return one note for each group of folds that lack the same metrics for the same reason."""
    groups: dict[tuple[str, str], list[int]] = {}
    for number, fold in enumerate(folds, 1):
        if missing := _missing_metrics(task, fold.validation):
            groups.setdefault((", ".join(missing), _find_cause(task, fold.validation)), []).append(number)
    return [
        f"The cross-validation means of {missing} leave out {name_folds(numbers)} of {len(folds)}, where {cause}."
        for (missing, cause), numbers in groups.items()
    ]


def name_folds(numbers: list[int]) -> str:
    """Return words such as "fold 2" or "folds 1, 3"."""
    return f"fold{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def _missing_metrics(task: Task, metrics: Mapping[str, float]) -> list[str]:
    if not task.classes:
        return [] if task.ranking or "r2" in metrics else ["r2"]
    return [name for name in _OF_TWO_CLASSES if name not in metrics] if CONFUSION[0] in metrics else []


def _find_cause(task: Task, metrics: Mapping[str, float]) -> str:
    """Return why the held-out rows leave metrics undefined, as the end of a sentence."""
    if not task.classes:
        return "all held-out rows have the same label"
    true_negatives, false_positives, false_negatives, true_positives = (metrics[name] for name in CONFUSION)
    negative, positive = map(quoted, task.classes)
    if "auc" in metrics:
        return f"no held-out row is predicted as {positive}"
    absent = positive if true_positives + false_negatives < true_negatives + false_positives else negative
    return f"no held-out row is of class {absent}"
