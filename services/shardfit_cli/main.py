"""The entry point of the `shardfit` command: set up the process, run a command, and print any error as one line."""

import atexit
import gc
import os
import signal
import sys

from shardfit.errors import ShardfitError
from shardfit_service.malloc import reuse_freed_memory

_ALLOCATIONS_PER_COLLECTION = 100_000


class _PandasHider:
    """An import finder that makes pandas look as if it were not installed."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def main() -> None:
    reuse_freed_memory()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that children are stopped
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here uses its threads, which slow every start
    if sys.argv[1:2] in (["train"], ["send"]):
        _shorten_start_and_exit()
    run_command()


def _shorten_start_and_exit() -> None:
    """Skip the work that would take a third of the time of a command on a small file."""
    # By default, Python searches the libraries' objects for cycles many times as they load, and again at exit.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    import pyarrow as pa

    # At its first conversion, pyarrow imports pandas if it can, and it remembers if it cannot. No reader needs pandas.
    sys.meta_path.insert(0, hider := _PandasHider())
    pa.array([])
    sys.meta_path.remove(hider)


def run_command() -> None:
    """Run the command that `sys.argv` names, and exit with its status."""
    from shardfit_cli.app import app  # not at the top, since libraries start their threads as they load

    try:
        app(prog_name="shardfit")
    except ShardfitError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{str(error.filename)!r}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
