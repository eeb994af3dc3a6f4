"""The linear learner beside Vowpal Wabbit: its speed on rcv1-like text, and its predictions on public files."""

import gzip
import os
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from secrets import token_hex

import numpy as np
import psutil
import vowpalwabbit
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import shardfit
from benchmarks.harness import Figures, Options, medians, peak_memory, print_markdown, timing
from shardfit.client.rest import ClusterClient
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import list_files
from shardfit.formats.table import Table
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import BatchRequest, DatasetRequest, ReadOptions
from shardfit.messages.jobs import JobRequest, TrainingSpec
from shardfit.training.local import train_locally
from shardfit_cli.launchers.local import LocalCluster, temporary_cluster

EXAMPLES = 781_265  # as RCV1's training file has
_WORDS, _DISTINCT_LINES = 47_236, 20_000
_LATER_PASSES = 6
_SETTINGS = {
    "": {},
    "--ftrl": {"solver": "ftrl"},
    "-q ::": {"interactions": "::"},
    "--cubic :::": {"interactions": ":::"},
}


def run_speed(options: Options) -> None:
    path, count = options.scratch / "text.vw", int(EXAMPLES * options.scale)
    _write_text(path, count)
    with temporary_cluster(1, [str(options.scratch)]) as cluster:
        _train(cluster, path)  # compiles the kernels
        contenders = {"VW": partial(_vowpal_wabbit, path), "job": partial(_train, cluster, path)}
        vw, job, sent = medians(contenders | {"send": partial(_send, cluster, path)}, options.repeats).values()
    print(f"{count:,} examples, {path.stat().st_size / 1e6:,.0f} MB\n")
    pairs = {
        "First pass, from text to model": (job["first"], vw["first"]),
        "A further pass": (job["further"], vw["cached"]),
        "A job of one pass, on cached rows": (job["cached"], vw["cached"]),
        "`shardfit send`, the whole command": (sent["seconds"], vw["first"]),
    }
    rows = [[name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f} x"] for name, (ours, theirs) in pairs.items()]
    print_markdown(["", "shardfit, s", f"Vowpal Wabbit {vowpalwabbit.__version__}, s", "Speed to peer"], rows)
    print(f"\nThe sender's anonymous memory peaks at {sent['peak']:.0f} MB.")


def _write_text(path: Path, count: int) -> None:
    """About 76 of RCV1's number of words a line, drawn by Zipf's law, with unit-length tf-idf values."""
    random, lines = np.random.default_rng(0), []
    chances, effects = 1 / (np.arange(_WORDS) + 20), random.normal(size=_WORDS)
    drawn = random.choice(_WORDS, (_DISTINCT_LINES, 150), p=chances / chances.sum())
    for row in drawn:
        words = np.unique(row[: random.integers(10, 150)])
        values = np.log(words + 20) * random.uniform(1, 3, len(words))
        values /= np.linalg.norm(values)
        label = 1 if 3 * values @ effects[words] > random.logistic() else -1
        lines.append(
            f"{label} |f {' '.join(f'{word + 1}:{value:.7e}' for word, value in zip(words, values, strict=True))}\n"
        )
    with path.open("w") as file:
        for start in range(0, count, len(lines)):
            file.writelines(lines[: count - start])


def _vowpal_wabbit(path: Path) -> Figures:
    figures: Figures = {}
    stages = {"first": [], "cached": ["-c"]}
    if not path.with_suffix(".vw.cache").exists():
        stages = {"caching": ["-c"]} | stages
    for stage, flags in stages.items():
        with timing(figures, stage):
            vowpalwabbit.Workspace(
                arg_list=["--quiet", "--loss_function", "logistic", "-d", str(path), *flags]
            ).finish()
    return {stage: figures[stage] for stage in ("first", "cached")}


def _train(cluster: LocalCluster, path: Path) -> Figures:
    figures: Figures = {}
    with closing(ClusterClient(cluster.url, cluster.token)) as client:

        def train(dataset: str, passes: int) -> None:
            request = JobRequest(dataset=dataset, learner="linear", params={"loss": "logistic", "passes": passes})
            client.download_model(client.await_job(client.submit(request)).model)

        with timing(figures, "first"):
            train((dataset := client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))).id, 1)
        with timing(figures, "cached"):
            train(dataset.id, 1)
        with timing(figures, "several"):
            train(dataset.id, 1 + _LATER_PASSES)
        client.delete(dataset.id)
    return figures | {"further": (figures["several"] - figures["cached"]) / _LATER_PASSES}


def _send(cluster: LocalCluster, path: Path) -> Figures:
    figures: Figures = {}
    command = [sys.executable, "-m", "shardfit_cli", "send", path, "--name", token_hex(), "--param", "loss=logistic"]
    environment = {**os.environ, "SHARDFIT_URL": cluster.url, "SHARDFIT_TOKEN": cluster.token}
    with timing(figures, "seconds"):
        sender = psutil.Popen([*command, "--out", path.with_suffix(".out")], env=environment, stderr=subprocess.DEVNULL)
        with peak_memory(figures, sender):
            assert sender.wait() == 0
    return figures


def run_agreement(options: Options) -> None:
    folder = next(options.data.rglob("0001.dat"), None) if options.data else None
    if folder is None:
        print("There is no 0001.dat under --data.")
        return
    rows = []
    with temporary_cluster(1, []) as cluster:
        for path in sorted(folder.parent.iterdir()):
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            (text := options.scratch / "text.vw").write_bytes(content)
            loss = "logistic" if path.name.startswith("rcv1") else "squared"
            is_wide = max(len(line.split()) for line in content.splitlines()) > 100
            outcomes = [
                _compare(cluster, text, f"--loss_function {loss} {flags}", settings | {"loss": loss})
                for flags, settings in _SETTINGS.items()
                if not (is_wide and "cubic" in flags)
            ]
            rows.append([path.name, f"{outcomes[0][0]:.6f}", *(f"{one[1]:.0e}" for one in outcomes), *"-" * is_wide])
    print_markdown(["", "Progressive loss", "Largest difference", *list(_SETTINGS)[1:]], rows)
    if a9a := next(options.data.rglob("a9a.gz"), None):
        _compare_optima(a9a, a9a.with_name("a9a.t.gz"))


def _compare(cluster: LocalCluster, text: Path, flags: str, params: dict[str, str]) -> tuple[float, float]:
    """Our progressive loss, and the largest difference in a prediction."""
    out = text.with_suffix(".out")
    vowpalwabbit.Workspace(arg_list=["--quiet", "-d", str(text), "-p", str(out), *flags.split()]).finish()
    with shardfit.Sender(token_hex(), url=cluster.url, token=cluster.token, params=params) as sender:
        ours = [answer.prediction for answer in sender.answers(text.read_bytes().splitlines())]
        sender.delete()
    return sender.average_loss, np.abs(np.loadtxt(out, usecols=0, comments=None) - ours).max()


def _compare_optima(train: Path, test: Path) -> None:
    tables = [Table.in_memory(list_files([str(path)]), ReadSettings(options=ReadOptions())) for path in (train, test)]
    model, _ = train_locally(TrainingSpec(learner="linear", params={"C": 1}), tables[0])
    ours = Scorer(model).evaluate([tables[1].read(BatchRequest(start=0, stop=tables[1].schema.rows))]).metrics
    (x, y), (test_x, test_y) = (load_svmlight_file(str(path), n_features=123) for path in (train, test))
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    figures = {
        "shardfit": (ours["logloss"], ours["accuracy"]),
        "scikit-learn": (log_loss(test_y, theirs.predict_proba(test_x)), theirs.score(test_x, test_y)),
    }
    print()
    print_markdown(
        ["a9a, C=1", "Test log loss", "Accuracy"],
        [[name, *(f"{one:.5f}" for one in own)] for name, own in figures.items()],
    )
