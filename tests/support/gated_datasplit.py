"""The `shardfit` command, with a datasplit that a file can hold up in the middle of parsing or of serving rows."""

import os
import time
from collections import Counter
from pathlib import Path

from shardfit_cli.main import main
from shardfit_datasplit.cache import Cache
from shardfit_datasplit.entry import CatalogEntry

# While one of these files is there with a process's id after its name, that process stops at its second file or call.
PARSING, SERVING = "hold parsing", "hold serving"
REACHED = "datasplit is held"  # and then makes this file
POISON = "poison"  # a file with this in its name kills datasplit

_calls = Counter()


def gated(name, method):
    def call(*arguments):
        gate = Path(os.environ["FAULTY_FOLDER"]) / f"{name} {os.getpid()}"
        _calls[name] += gate.exists()
        while _calls[name] > 1 and gate.exists():
            gate.with_name(REACHED).touch()
            time.sleep(0.02)
        return method(*arguments)

    return call


def dying_on_poison(write):
    def call(cache, key, file, *arguments):
        if POISON in file.name:
            os._exit(9)
        return write(cache, key, file, *arguments)

    return call


if __name__ == "__main__":
    Cache.write = dying_on_poison(gated(PARSING, Cache.write))
    CatalogEntry.own_rows = gated(SERVING, CatalogEntry.own_rows)
    main()
