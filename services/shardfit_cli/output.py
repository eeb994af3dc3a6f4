"""Print what commands report, and check where they save. Results go to stdout, and everything else to stderr."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import orjson

from shardfit.errors import InvalidInputError, listing, quoted
from shardfit.messages.analysis import Analysis, Drift
from shardfit.messages.datasets import Dataset
from shardfit.messages.jobs import CONFUSION, Job, TableFormat, confusion_cell, is_confusion_cell
from shardfit.util.progress import show_metric, tell

if TYPE_CHECKING:
    from shardfit.formats.io.sources import SourceFile
    from shardfit.messages.models import Leaderboard, ModelInfo, Task
    from shardfit.messages.streams import StreamInfo

_MOST_SHOWN_CLASSES = 12  # a wider confusion matrix fits no terminal, and is left to --json


class Trained(NamedTuple):
    """What `train` saves and reports of a job that has succeeded, wherever that ran."""

    datasets: list[Dataset]
    ingest_seconds: float
    job: Job
    model: "ModelInfo"
    content: bytes  # of the model's file
    write_held_out: Callable[[TableFormat], bytes]  # returns the file of held-out predictions, if they were asked for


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
    names = dict.fromkeys(name for metrics in roles.values() for name in metrics if not is_confusion_cell(name))
    rows = [[name, *(show_metric(one[name]) if name in one else "-" for one in roles.values())] for name in names]
    print_table([["", *roles], *rows] if any(roles) else rows)
    with_matrix = [role for role, metrics in roles.items() if confusion_matrix(metrics, len(classes))]
    role = "validation" if "validation" in with_matrix else "".join(with_matrix[-1:])
    if with_matrix and len(classes) <= _MOST_SHOWN_CLASSES:
        matrix = confusion_matrix(roles[role], len(classes))
        print("\nConfusion matrix" + (f" ({role}):" if role else ":"))
        cells = [[f"{cell:,.1f}".removesuffix(".0") for cell in row] for row in matrix]
        titles = ["", *(f"predicted {name}" for name in classes)]
        print_table([titles, *([f"is {name}", *row] for name, row in zip(classes, cells, strict=True))])


def confusion_matrix(metrics: Mapping[str, float], classes: int) -> list[list[float]]:
    """Return the counts as [true class][predicted class], or no rows if the metrics have none."""
    if CONFUSION[0] in metrics:
        return [[metrics[name] for name in row] for row in (CONFUSION[:2], CONFUSION[2:])]
    listed = range(classes if confusion_cell(0, 0) in metrics else 0)
    return [[metrics[confusion_cell(true, predicted)] for predicted in listed] for true in listed]


def describe_task(task: "Task", params: Mapping[str, object]) -> str:
    """Return a line that says what a model predicts, and which class is the positive one."""
    classes = f", with classes {listing(task.classes)}" if task.classes else ""
    if len(task.classes) == 2:
        threshold = f", from a probability of {params['threshold']}" if params.get("threshold") else ""
        classes += f". The positive one is {quoted(task.classes[1])}{threshold}."
    if task.ranking:
        return f"Task: ranking by {quoted(task.label.name)}, within each {quoted(task.ranking.group.name)}"
    details = [f", at the quantiles {', '.join(map(str, task.quantiles))}"] if task.quantiles else []
    details += [f", with the offset {quoted(task.offset)}"] if task.offset else []
    details += [f", over the exposure {quoted(task.exposure)}"] if task.exposure else []
    return f"Task: {task.kind} of {quoted(task.label.name)}{''.join(details)}{classes}"


def print_weights(weights: dict[str, list[float]], task: "Task", top: int) -> None:
    """Print the first `top` of a linear model's weights. With over two classes, each class has a column."""
    rows = [[name, *(f"{weight: .6g}" for weight in by_class)] for name, by_class in islice(weights.items(), top)]
    if rows:
        print("\nLargest weights:")
        print_table([["", *task.classes], *rows] if len(task.classes) > 2 else rows)


def print_leaderboard(leaderboard: "Leaderboard", top: int | None = None) -> None:
    """Print the first `top` trials of a search, or all, and always those that the model is made of."""
    shown = [one for at, one in enumerate(leaderboard.trials) if top is None or at < top or one.weight]
    rows = [["trial", "learner", leaderboard.metric, "weight", "iterations", "settings"]]
    for trial in shown:
        settings = " ".join(f"{name}={orjson.dumps(value).decode()}" for name, value in trial.params.items())
        score = "-" if trial.score is None else show_metric(trial.score)
        shares = [f"{trial.weight:.0%}" if trial.weight else "-", str(trial.iterations or "-")]
        rows.append(
            [
                str(trial.number),
                trial.learner,
                score,
                *shares,
                f"{settings} ({trial.detail})" if trial.detail else settings,
            ]
        )
    print("\nTrials, best first:")
    print_table(rows)
    if hidden := len(leaderboard.trials) - len(shown):
        print(f"  and {hidden} more, which `shardfit describe` lists")
    if leaderboard.estimate is not None:
        print(f"\nExpected {leaderboard.metric} on new rows: {show_metric(leaderboard.estimate)}")


def print_segments(by: str, analysis: Analysis) -> None:
    names = [name for name in analysis.metrics if not is_confusion_cell(name)]
    rows = [
        [
            "(missing)" if one.value is None else one.value,
            f"{one.rows:,}",
            *(show_metric(one.metrics[name]) if name in one.metrics else "-" for name in names),
        ]
        for one in analysis.segments
    ]
    print()
    print_table([[by, "rows", *names], *rows])


def print_drift(drift: Drift, top: int | None = None) -> None:
    print(f"Shifts since training, in {drift.rows:,} rows. Above 0.25 is large.")
    rows = [[one.name, f"{one.shift:.3f}", one.largest_change] for one in drift.columns[:top]]
    print_table([["column", "shift", "largest change"], *rows])


def tell_created(stream: "StreamInfo") -> None:
    shown = ", ".join(f"{name}={stream.params[name]}" for name in ("solver", "loss", "bits"))
    tell(f"Created the stream {quoted(stream.name)}, with {shown}.")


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
