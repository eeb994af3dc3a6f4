"""Trees as text for people."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from shardfit.errors import listing, quoted
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble
from shardfit.messages.models import Task

_SHOWN_CATEGORIES = 30
_LAST_SECOND = 253402300799  # of the year 9999


def dump_trees(ensemble: Ensemble, task: Task) -> str:
    return "\n".join(_lines(ensemble, task)) + "\n"


def _lines(ensemble: Ensemble, task: Task) -> Iterator[str]:
    lefts = ensemble.lefts().tolist()
    values = ensemble.values().tolist()
    predicted_classes = task.classes[1:] if len(task.classes) == 2 else task.classes
    meaning = {
        "identity": "The prediction",
        "exp": "The logarithm of the prediction",
        "logistic": f"The log-odds of {listing(task.classes[1:])}",
        "softmax": "A class's score",
        "probability": f"The probability of {listing(predicted_classes, 1000)}",
    }[ensemble.link(task)]
    base = ", ".join(f"{margin:.6g}" for margin in ensemble.base_margins)
    yield f"{meaning} is {f'{base} plus the sum' if ensemble.loss else 'the mean'} of one leaf in each tree."
    if task.offset:
        yield f"The offset {quoted(task.offset)} is added to it."
    if task.exposure:
        yield f"The logarithm of the exposure {quoted(task.exposure)} is added to it."
    for tree, (root, margin) in enumerate(zip(ensemble.tree_offsets.tolist(), ensemble.first_margins(), strict=False)):
        owner = f", class {quoted(task.classes[margin])}" if ensemble.link(task) == "softmax" else ""
        yield f"\ntree {tree}" + (f", quantile {task.quantiles[margin]}" if task.quantiles else owner)
        pending = [(root, "  ", "")]
        while pending:
            node, indent, answer = pending.pop()
            cover = f"cover {ensemble.cover[node]:.6g}"
            if lefts[node] == LEAF:
                yield f"{indent}{answer}leaf {', '.join(f'{value:.6g}' for value in values[node])}  ({cover})"
                continue
            question, yes = _question(ensemble, node)
            yield f"{indent}{answer}{question}?  (gain {ensemble.gain[node]:.6g}, {cover})"
            pending += [(lefts[node] + 1 - yes, indent + "  ", "no: "), (lefts[node] + yes, indent + "  ", "yes: ")]


def _question(ensemble: Ensemble, node: int) -> tuple[str, int]:
    """Return a split as a question, and the child that yes leads to: 0 for left, 1 for right."""
    feature = ensemble.features[ensemble.feature[node]]
    threshold = float(ensemble.threshold[node])
    name = feature.name if feature.name.isprintable() else repr(feature.name)
    missing_left = ensemble.missing_left[node]
    if feature.is_categorical:
        levels = [feature.levels[code] for code in ensemble.categories_of(node)]
        return f"{name} is one of {listing(levels, _SHOWN_CATEGORIES)}", int(missing_left)
    if feature.term is not None:
        return f"{quoted(feature.column)} has {quoted(feature.term)}", 1
    if threshold == float("inf") and not missing_left:
        return f"{name} is missing", 1
    threshold = threshold if ensemble.too_fine[node] else _shorten(threshold)
    is_date = feature.kind == "timestamp" and not feature.part and 0 <= threshold < _LAST_SECOND
    limit = datetime.fromtimestamp(threshold, UTC).isoformat() if is_date else repr(threshold)
    return f"{name} <= {limit}{' or missing' if missing_left else ''}", 0


def _shorten(threshold: float) -> float:
    """Return a threshold with fewer digits, if it is the largest number that rounds to some float32, as most are."""
    with np.errstate(over="ignore"):
        single, following = np.array([threshold, np.nextafter(threshold, np.inf)]).astype(np.float32)
    return threshold if single == following else float(str(single))
