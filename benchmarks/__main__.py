"""python -m benchmarks [NAME]...: run the benchmarks, and print a Markdown table for each."""

import argparse
import platform
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    auto,
    batch,
    datasplits,
    faults,
    growth,
    ingest,
    lbfgs,
    linear,
    quality,
    sampling,
    scoring,
    soak,
    start,
    store,
    svm,
    tasks,
    traffic,
    trees,
)
from benchmarks.harness import Options
from benchmarks.peers import PEERS
from shardfit.util.resources import count_cores

BENCHMARKS = {
    **{name: partial(trees.run_race, race) for name, race in trees.RACES.items()},
    "savings": trees.run_savings,
    "scoring": scoring.run_batch,
    "latency": scoring.run_latency,
    "batch": batch.run,
    "start": start.run,
    "traffic": traffic.run,
    "links": traffic.run_links,
    "sampling": sampling.run,
    "quality": quality.run_boosting,
    "forest-quality": quality.run_forests,
    "auto": auto.run,
    "auto-noise": auto.run_noise,
    "auto-workers": auto.run_workers,
    "amounts": tasks.run_amounts,
    "ranking": tasks.run_ranking,
    "forecasts": tasks.run_forecasts,
    "text": tasks.run_text,
    "many-classes": tasks.run_many_classes,
    "ingest": ingest.run_ingest,
    "memory": ingest.run_memory,
    "datasplits": datasplits.run,
    "linear": linear.run_speed,
    "lbfgs": lbfgs.run,
    "agreement": linear.run_agreement,
    "svm": svm.run_speed,
    "svm-quality": svm.run_quality,
    "svm-scale": svm.run_scale,
    "store": store.run,
    "loss": faults.run_loss,
    "straggler": faults.run_straggler,
    "growth": growth.run,
    "soak": soak.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; by default, all")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender, of which the median counts")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--cores", type=int, default=count_cores(), help="shardfit's workers, and the peers' threads")
    parser.add_argument("--data", type=Path, help="a folder of public data sets, which is searched by file name")
    parser.add_argument("--autogluon", metavar="PYTHON", help="an interpreter that has AutoGluon, for `auto`")
    parser.add_argument("--peer-results", type=Path, metavar="FOLDER", help="where `auto` keeps and reuses its peers'")
    modes = PEERS["gbt"]
    parser.add_argument(
        "--peer-modes",
        type=lambda names: names.split(","),
        default=list(modes),
        metavar="NAME,...",
        help=f"the peers of boosting, of {', '.join(modes)}; by default, all",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {unknown.pop()}")
    if unknown := set(arguments.peer_modes) - set(modes):
        parser.error(f"no peer mode is called {unknown.pop()}")
    if not any(modes[name].is_plain for name in arguments.peer_modes):
        parser.error("--peer-modes needs xgboost or lightgbm, whose loss the others are held to")
    print(f"{arguments.cores} cores, {platform.platform()}, medians of {arguments.repeats} interleaved runs")
    for name in arguments.names or BENCHMARKS:
        with TemporaryDirectory(prefix="shardfit-benchmark-") as folder:
            print(f"\n## {name}\n")
            options = Options(Path(folder), **{key: value for key, value in vars(arguments).items() if key != "names"})
            BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
