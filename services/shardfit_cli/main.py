"""The entry point of the `shardfit` command: set up the process, run a command, and print any error as one line."""

import os
import signal
import sys

from shardfit.errors import ShardfitError
from shardfit_service.malloc import reuse_freed_memory


def main() -> None:
    reuse_freed_memory()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that children are stopped
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here uses its threads, which slow every start
    from shardfit_cli.app import app  # last, since libraries start their threads as they load

    try:
        app(prog_name="shardfit")
    except ShardfitError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{str(error.filename)!r}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
