"""The `shardfit` command, with a worker that does what a job's seed says, and can be held up by a file."""

import os
import time
from pathlib import Path

from shardfit.training.shard_runner import ShardRunner
from shardfit_cli.main import main
from shardfit_worker.scoring import PartScorer

RAISES, KILLS = 666, 667
GATE = "gate"  # while this file holds a number, workers stop at that step, or part of a scoring job
REACHED = "reached"  # and then make this file, with the step after its name
FATAL = "fatal"  # with a part after its name: workers die once they have written that, and before they say so
PACE = "pace"  # with a process id after its name: the milliseconds for which that worker sleeps over each shard

_run_round, _statistics, _score = ShardRunner.run_round, ShardRunner._statistics, PartScorer.score


def run_round(runner, reply):
    seed = runner._plan.params["seed"]
    has_work = reply.wanted if reply.lease else runner.lease.shards
    if has_work and seed == RAISES:
        raise ZeroDivisionError("on purpose")
    if has_work and seed == KILLS:
        os._exit(9)
    gate = Path(os.environ["FAULTY_FOLDER"]) / GATE
    while has_work and len(runner._steps) + len(reply.steps) > read_gate(gate):
        gate.with_name(f"{REACHED} {len(runner._steps) + len(reply.steps) - 1}").touch()
        time.sleep(0.02)
    return _run_round(runner, reply)


def statistics(runner, numbers):
    pace = Path(os.environ["FAULTY_FOLDER"]) / f"{PACE} {os.getpid()}"
    if pace.exists():
        time.sleep(len(numbers) * int(pace.read_text() or 0) / 1000)
    return _statistics(runner, numbers)


def score(scorer, job, order):
    gate = Path(os.environ["FAULTY_FOLDER"]) / GATE
    while order.part >= read_gate(gate):
        gate.with_name(f"{REACHED} {order.part}").touch()
        time.sleep(0.02)
    scored = _score(scorer, job, order)
    if gate.with_name(f"{FATAL} {order.part}").exists():
        os._exit(9)
    return scored


def read_gate(gate):
    try:
        return int(gate.read_text() or 0)
    except FileNotFoundError:
        return float("inf")


if __name__ == "__main__":
    ShardRunner.run_round, ShardRunner._statistics, PartScorer.score = run_round, statistics, score
    main()
