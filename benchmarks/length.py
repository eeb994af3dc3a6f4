"""Whether a long job costs the aggregator more for each tree than a short one."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import Figures, Options, find_services, medians, print_markdown
from benchmarks.sources import dense
from benchmarks.trees import RACES, Runner, running
from shardfit.messages.jobs import Placement

_SHORT_JOB, _LONG_JOB = 300, 3000  # trees
_LENGTH_SCALE = 0.002  # few rows, since the aggregator's work does not grow with them
_PLACEMENTS: tuple[Placement, ...] = ("spread", "single")


def run(options: Options) -> None:
    """Print the aggregator's CPU time for a job, and for one of ten times the trees, in both placements."""
    source = dense(replace(options, scale=_LENGTH_SCALE * options.scale))
    with running(RACES["dense"], source, workers=2) as runner:
        jobs = {
            f"{placement} {trees}": partial(_per_job, runner, source[0], placement, trees)
            for placement in _PLACEMENTS
            for trees in (_SHORT_JOB, _LONG_JOB)
        }
        results = medians(jobs, options.repeats)
    rows = []
    for placement in _PLACEMENTS:
        short, long = (results[f"{placement} {trees}"]["seconds"] for trees in (_SHORT_JOB, _LONG_JOB))
        rows.append([placement, f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"])
    print_markdown(["Aggregator's CPU", f"{_SHORT_JOB:,} trees, s", f"{_LONG_JOB:,} trees, s", "Ratio"], rows)


def _per_job(runner: Runner, path: Path, placement: Placement, trees: int) -> Figures:
    before = _cpu_seconds("aggregator")
    runner.train(path, {}, placement, shard_rows=1000, n_estimators=trees)
    return {"seconds": _cpu_seconds("aggregator") - before}


def _cpu_seconds(service: str) -> float:
    """Return the CPU time that all the processes of a service have used."""
    return sum(sum(process.cpu_times()[:2]) for process in find_services(service))
