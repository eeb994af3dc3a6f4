"""What commands print and save. Results go to stdout, and everything else to stderr."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import orjson
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from shardfit._errors import InvalidInputError, quoted
from shardfit.formats._sources import SourceFile
from shardfit.messages._jobs import CONFUSION

ShowProgress = Callable[[float, str], None]  # a share from 0 to 1, and a remark


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(result: object) -> None:
    print(orjson.dumps(result).decode())


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Users' text that could steer a terminal is shown escaped."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_metric(value: float) -> str:
    return f"{value:.4f}" if 0.01 <= abs(value) < 1e9 else f"{value:.4g}"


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


@contextmanager
def progress_bar(title: str, transient: bool = False) -> Iterator[ShowProgress]:
    """Live on a terminal. In a log, a lasting one is a line at the start and for each quarter of the work."""
    console = Console(stderr=True)
    columns = TextColumn(f"{title:<9}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    remark = TextColumn("{task.description}", markup=False)
    logged = 0, ""

    def log(share: float, text: str) -> None:
        nonlocal logged
        stage = (share > 0) + int(4 * share), "" if share else text
        if stage != logged and any(stage) and not transient:
            tell(f"{title} {share:4.0%}  {text}")
        logged = stage

    if not console.is_interactive:
        yield log
        return
    with Progress(*columns, remark, console=console, transient=transient, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, text: bar.update(task, completed=share, description=text)


def check_destination(out: Path, inputs: Sequence[SourceFile | Path], flag: str = "--out") -> None:
    """Before the work, so that none of it is lost."""
    name = quoted(str(out), 200)
    if out.is_dir():
        raise InvalidInputError(f"{flag} {name} is a folder: name a file")
    if not out.exists() and not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InvalidInputError(f"{flag} {name}: its folder does not exist, or cannot be written to")
    if out.resolve() in [one.resolve() if isinstance(one, Path) else Path(one.location) for one in inputs]:
        raise InvalidInputError(f"{flag} {name} would overwrite an input")
