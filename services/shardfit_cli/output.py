"""What commands print and save. Results go to stdout, and everything else to stderr."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson

from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.io.sources import SourceFile
from shardfit.messages.jobs import CONFUSION, Job
from shardfit.util.progress import show_metric, tell


def print_json(result: object) -> None:
    print(orjson.dumps(result).decode())


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Users' text that could steer a terminal is shown escaped."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_metrics(roles: Mapping[str, Mapping[str, float]], classes: Sequence[str]) -> None:
    """A column for each set of rows, and the confusion matrix of the last."""
    names = dict.fromkeys(name for metrics in roles.values() for name in metrics if name not in CONFUSION)
    rows = [[name, *(show_metric(one[name]) if name in one else "-" for one in roles.values())] for name in names]
    print_table([["", *roles], *rows] if any(roles) else rows)
    role = "validation" if "validation" in roles else list(roles)[-1]
    if matrix := confusion_matrix(roles[role]):
        print("\nConfusion matrix" + (f" ({role}):" if role else ":"))
        cells = [[f"{cell:,.1f}".removesuffix(".0") for cell in row] for row in matrix]
        titles = ["", *(f"predicted {name}" for name in classes)]
        print_table([titles, *([f"is {name}", *row] for name, row in zip(classes, cells, strict=True))])


def confusion_matrix(metrics: Mapping[str, float]) -> list[list[float]] | None:
    """By true class, and then by predicted class."""
    cells = [metrics[name] for name in CONFUSION if name in metrics]
    return [cells[:2], cells[2:]] if cells else None


def tell_remarks(job: Job, earlier_notes: Sequence[str] = ()) -> None:
    for note in dict.fromkeys([*earlier_notes, *job.notes]):
        tell(f"note: {note}")
    for warning in job.warnings:
        tell(f"warning: {warning}")


def print_detached(job: Job, as_json: bool) -> None:
    print_json({"job": job.id}) if as_json else print(job.id)
    tell(f"The job runs on. Follow it with: shardfit watch {job.id}")


def check_destination(out: Path, inputs: Sequence[SourceFile | Path], flag: str = "--out") -> None:
    """Before the work, so that none of it is lost."""
    name = quoted(str(out), 200)
    if out.is_dir():
        raise InvalidInputError(f"{flag} {name} is a folder: name a file")
    if not out.exists() and not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InvalidInputError(f"{flag} {name}: its folder does not exist, or cannot be written to")
    if out.resolve() in [one.resolve() if isinstance(one, Path) else Path(one.location) for one in inputs]:
        raise InvalidInputError(f"{flag} {name} would overwrite an input")
