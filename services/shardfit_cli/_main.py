"""The `shardfit` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import ctypes
import os
import platform
import signal
import sys
from typing import Annotated

import typer

from shardfit._errors import ShardfitError
from shardfit._version import __version__
from shardfit_cli import _model_commands, _service_commands

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    _model_commands.demo,
    _model_commands.inspect,
    _model_commands.train,
    _model_commands.predict,
    _model_commands.evaluate,
    _model_commands.describe,
    _model_commands.export,
    _model_commands.send,
    _service_commands.up,
    _service_commands.datasplit,
    _service_commands.aggregator,
    _service_commands.worker,
    _service_commands.compile,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"shardfit {__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the release.")] = False,
) -> None:
    """Train models on a cluster, with the same bytes for any number of workers."""


def _reuse_freed_memory() -> None:
    """glibc hands large buffers back to the system, and getting their pages again costs more than filling them."""
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_TOP_PAD, 16 << 20)


def main() -> None:
    _reuse_freed_memory()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that children are stopped
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here uses its threads, which slow every start
    try:
        app(prog_name="shardfit")
    except ShardfitError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{str(error.filename)!r}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
