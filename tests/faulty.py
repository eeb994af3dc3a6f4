"""The `shardfit` command, with a worker that does what a job's seed says, and can be held up by a file."""

import os
import time
from pathlib import Path

from shardfit.training._holder import Holder
from shardfit_cli._main import main

RAISES, KILLS = 666, 667
GATE = "gate"  # while this file holds a number, workers stop at that step
REACHED = "reached"  # and then make this file, with the step after its name

_answer = Holder.answer


def answer(holder, reply):
    seed = holder._plan.params["seed"]
    if reply.wanted and seed == RAISES:
        raise ZeroDivisionError("on purpose")
    if reply.wanted and seed == KILLS:
        os._exit(9)
    gate = Path(os.environ["FAULTY_FOLDER"]) / GATE
    while reply.wanted and len(holder._steps) + len(reply.steps) > read_gate(gate):
        gate.with_name(f"{REACHED} {len(holder._steps) + len(reply.steps) - 1}").touch()
        time.sleep(0.02)
    return _answer(holder, reply)


def read_gate(gate):
    try:
        return int(gate.read_text() or 0)
    except FileNotFoundError:
        return float("inf")


if __name__ == "__main__":
    Holder.answer = answer
    main()
