"""Progress and notes, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

ShowProgress = Callable[[float, str], None]  # a share from 0 to 1, and a remark


def tell(text: str) -> None:
    """Print a line on standard error."""
    print(text, file=sys.stderr, flush=True)


def show_metric(value: float) -> str:
    """Format a metric with four decimals, or with four significant digits if it is very small or large."""
    return f"{value:.4f}" if 0.01 <= abs(value) < 1e9 else f"{value:.4g}"


@contextmanager
def progress_bar(title: str, transient: bool = False, is_shown: bool = True) -> Iterator[ShowProgress]:
    """Yield a function that shows progress.

    A terminal or a notebook gets a live bar. A log gets a line for each quarter of the work, or nothing if the bar is
    `transient`.
    """
    console = Console(stderr=True)
    columns = TextColumn(f"{title:<9}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    remark = TextColumn("{task.description}", markup=False)
    logged = 0, ""

    def log(share: float, text: str) -> None:
        nonlocal logged
        # Before the work starts, each new remark is a stage. After that, each quarter is one.
        stage = (1 + int(4 * share), "") if share > 0 else (0, text)
        if stage != logged and any(stage) and not transient:
            tell(f"{title} {share:4.0%}  {text}")
        logged = stage

    if not is_shown or not (console.is_interactive or console.is_jupyter):
        yield log if is_shown else lambda share, text: None
        return
    with Progress(*columns, remark, console=console, transient=transient, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, text: bar.update(task, completed=share, description=text)
