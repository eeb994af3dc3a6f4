"""The whole `shardfit train` command on a small file, beside a script that does the same with XGBoost."""

import os
import subprocess
import sys
from functools import partial
from tempfile import mkdtemp

import numpy as np

from benchmarks import sources
from benchmarks.harness import Figures, Options, medians, print_markdown, timing

_PEER = """
import numpy, xgboost
rows = numpy.loadtxt("rows.csv", delimiter=",", skiprows=1)
xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(rows[:, :-1], rows[:, -1]), 100).save_model("peer.json")
"""


def run(options: Options) -> None:
    rows, header = np.column_stack(sources.generate(1000, seed=1)), ",".join([*sources.NAMES, "label"])
    np.savetxt(options.scratch / "rows.csv", rows, "%.6g", ",", header=header, comments="")
    ours = ["-m", "shardfit_cli", "train", "rows.csv", "--label", "label", "--out", "model.json"]

    def command(arguments: list[str], is_first: bool = False) -> Figures:
        environment = {**os.environ, **({"NUMBA_CACHE_DIR": mkdtemp(dir=options.scratch)} if is_first else {})}
        with timing(figures := Figures(), "s"):
            command = [sys.executable, *arguments]
            subprocess.run(command, cwd=options.scratch, env=environment, check=True, capture_output=True)
        return figures

    command(ours)
    contenders = {
        "shardfit": partial(command, ours),
        "shardfit's first run ever, which compiles": partial(command, ours, is_first=True),
        "XGBoost": partial(command, ["-c", _PEER]),
    }
    results = medians(contenders, options.repeats)
    peer = results["XGBoost"]["s"]
    table = [[name, f"{one['s']:.1f}", f"{one['s'] / peer:.2f}"] for name, one in results.items()]
    print_markdown(["", "Whole command, s", "Ratio to XGBoost"], table)
