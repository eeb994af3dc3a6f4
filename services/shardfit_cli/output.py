"""Print what commands report, and check where they save. Results go to stdout, and everything else to stderr."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import orjson

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.messages.datasets import Dataset
from shardfit.messages.jobs import CONFUSION, Job
from shardfit.util.progress import show_metric, tell

if TYPE_CHECKING:
    from shardfit.formats.io.sources import SourceFile
    from shardfit.messages.models import ModelInfo, Task


class Trained(NamedTuple):
    """What `train` saves and reports of a job that has succeeded, wherever that ran."""

    datasets: list[Dataset]
    ingest_seconds: float
    job: Job
    model: "ModelInfo"
    content: bytes  # of the model's file


def print_json(result: object) -> None:
    print(orjson.dumps(result).decode())


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows in aligned columns. Users' text that could steer a terminal is shown escaped."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_metrics(roles: Mapping[str, Mapping[str, float]], classes: Sequence[str]) -> None:
    """Print a column of metrics for each set of rows, and the confusion matrix of the validation set or the last."""
    names = dict.fromkeys(name for metrics in roles.values() for name in metrics if name not in CONFUSION)
    rows = [[name, *(show_metric(one[name]) if name in one else "-" for one in roles.values())] for name in names]
    print_table([["", *roles], *rows] if any(roles) else rows)
    role = "validation" if "validation" in roles else list(roles)[-1]
    matrix = confusion_matrix(roles[role])
    if matrix:
        print("\nConfusion matrix" + (f" ({role}):" if role else ":"))
        cells = [[f"{cell:,.1f}".removesuffix(".0") for cell in row] for row in matrix]
        titles = ["", *(f"predicted {name}" for name in classes)]
        print_table([titles, *([f"is {name}", *row] for name, row in zip(classes, cells, strict=True))])


def confusion_matrix(metrics: Mapping[str, float]) -> list[list[float]] | None:
    """Return the counts as [true class][predicted class], or None unless the task has two classes."""
    cells = [metrics[name] for name in CONFUSION if name in metrics]
    return [cells[:2], cells[2:]] if cells else None


def describe_task(task: "Task", params: Mapping[str, object]) -> str:
    """Return a line that says what a model predicts, and which class is the positive one."""
    classes = f", with classes {listing(task.classes)}" if task.classes else ""
    if len(task.classes) == 2:
        threshold = f", from a probability of {params['threshold']}" if params.get("threshold") else ""
        classes += f". The positive one is {quoted(task.classes[1])}{threshold}."
    return f"Task: {task.kind} of {quoted(task.label.name)}{classes}"


def print_weights(weights: dict[str, list[float]], task: "Task", top: int) -> None:
    """Print the first `top` of a linear model's weights. With over two classes, each class has a column."""
    rows = [[name, *(f"{weight: .6g}" for weight in by_class)] for name, by_class in islice(weights.items(), top)]
    if rows:
        print("\nLargest weights:")
        print_table([["", *task.classes], *rows] if len(task.classes) > 2 else rows)


def tell_remarks(job: Job, earlier_notes: Sequence[str] = ()) -> None:
    """Print a job's notes, each once, and its warnings."""
    for note in dict.fromkeys([*earlier_notes, *job.notes]):
        tell(f"note: {note}")
    for warning in job.warnings:
        tell(f"warning: {warning}")


def print_detached(job: Job, as_json: bool) -> None:
    if as_json:
        print_json({"job": job.id})
    else:
        print(job.id)
    tell(f"The job runs on. Follow it with: shardfit watch {job.id}")


def check_destination(out: Path, inputs: "Sequence[SourceFile | Path]", flag: str = "--out") -> None:
    """Refuse a file that cannot be written, or that is an input. Call it before the work, so that none is lost."""
    name = quoted(str(out), 200)
    if out.is_dir():
        raise InvalidInputError(f"{flag} {name} is a folder: name a file")
    if not out.exists() and not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InvalidInputError(f"{flag} {name}: its folder does not exist, or cannot be written to")
    if out.resolve() in [one.resolve() if isinstance(one, Path) else Path(one.location) for one in inputs]:
        raise InvalidInputError(f"{flag} {name} would overwrite an input")
