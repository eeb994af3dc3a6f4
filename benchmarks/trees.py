"""Trees through the three services, beside the libraries that people use on one machine, at equal settings."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from sklearn.metrics import log_loss

from benchmarks import sources
from benchmarks.harness import (
    Figures,
    Options,
    anonymous_megabytes,
    find_services,
    medians,
    peak_memory,
    print_markdown,
    read_rows,
    timing,
)
from benchmarks.peers import PEERS, run_peer
from benchmarks.sources import FEATURES, SETTINGS, TREES, Source
from shardfit.client.rest import ClusterClient
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import Job, JobRequest, Placement
from shardfit_cli.launchers.local import temporary_cluster

BOOSTING = SETTINGS | {"n_estimators": TREES}


@dataclass(frozen=True)
class Race:
    source: Callable[[Options], Source | None]
    settings: dict[str, Any]
    placement: Placement = "auto"
    learner: str = "gbt"


RACES = {
    "dense": Race(sources.dense, BOOSTING, "spread"),
    "leaf-wise": Race(sources.dense, BOOSTING | {"max_depth": 0, "max_leaves": 255}),
    "flights": Race(sources.flights, BOOSTING),
    "fashion": Race(sources.fashion, BOOSTING | {"n_estimators": 20}),
    "forest": Race(sources.flights, {"n_estimators": TREES, "max_depth": 16}, learner="forest"),
}


class Runner:
    """A cluster that has loaded a race's kernels, and holds nothing of its data."""

    def __init__(self, client: ClusterClient, race: Race, source: Source) -> None:
        self._client, self._race = client, race
        pq.write_table(source[1][:2000], few_rows := source[0].with_name("few.parquet"))
        self.train(few_rows, {}, "spread", shard_rows=100, n_estimators=2, max_depth=3)  # which reaches every worker
        self._watched = {"peak": find_services("aggregator", "datasplit", "worker"), "workers": find_services("worker")}
        self._idle = {key: anonymous_megabytes(*processes) for key, processes in self._watched.items()}

    def train(
        self,
        path: Path,
        figures: Figures,
        placement: Placement | None = None,
        shard_rows: int | None = None,
        **settings: Any,
    ) -> Job:
        client, race = self._client, self._race
        settings = race.settings | settings | {"task": "classification"}
        with timing(figures, "all"):
            with timing(figures, "read"):
                dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))
            request = JobRequest(
                dataset=dataset.id,
                learner=race.learner,
                params=settings,
                placement=placement or race.placement,
                shard_rows=shard_rows,
            )
            job = client.await_job(client.submit(request))
            assert job.model, job.detail
            path.with_name("model.json").write_bytes(client.download_model(job.model))
        client.delete(dataset.id)  # with its cache, so the next run parses again
        figures |= {"bin": job.seconds.prepare, "train": job.seconds.train, "rows": job.rows}
        return job

    def measure(self, source: Source) -> Figures:
        figures: Figures = {}
        path, held_out = source
        watch = partial(self._watch, figures)
        with watch("peak"), watch("workers"):
            self.train(path, figures)
        pq.write_table(held_out, held_out_path := path.with_name("held-out.parquet"))
        scorer = Scorer(load_model(path.with_name("model.json").read_bytes()))
        chances = scorer.score(read_rows(held_out_path)[1]).probabilities
        return figures | {"loss": log_loss(held_out["label"].to_numpy(), chances)}

    def _watch(self, figures: Figures, key: str) -> Any:
        return peak_memory(figures, *self._watched[key], key=key, above=self._idle[key])


@contextmanager
def running(race: Race, source: Source, workers: int) -> Iterator[Runner]:
    with (
        temporary_cluster(workers, [str(source[0].parent)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
    ):
        yield Runner(client, race, source)


def run_race(race: Race, options: Options) -> None:
    if not (source := race.source(options)):
        print("Its data is not there.")
        return
    with running(race, source, options.cores) as runner:
        peers = {
            name: partial(run_peer, train, source, race.settings, options.cores)
            for name, train in PEERS[race.learner].items()
        }
        results = medians({"shardfit": partial(runner.measure, source)} | peers, options.repeats)
    shown = {"read": ".2f", "bin": ".2f", "train": ".2f", "all": ".2f", "loss": ".4f", "peak": ",.0f"}
    print_markdown(
        ["", "Read, s", "Bin, s", "Train, s", "File to model, s", "Held-out log loss", "Peak memory, MB"],
        [[name, *(format(one[key], style) for key, style in shown.items())] for name, one in results.items()],
    )
    ours, *others = results.values()
    speeds = [min(other[key] for other in others) / ours[key] for key in ("train", "all")]
    print(f"\nSpeed to the faster peer: training {speeds[0]:.2f}, file to model {speeds[1]:.2f}.")
    if race.source is sources.dense:
        allowed = ours["rows"] * (2.5 * FEATURES + 40) / 1e6
        print(f"The workers take {ours['workers']:,.0f} MB. 2.5 bytes a cell and 40 a row are {allowed:,.0f} MB.")


def run_rows(options: Options) -> None:
    """The dense race with ten times the rows."""
    files = [sources.dense(options, factor) for factor in (1, 10)]
    with running(RACES["dense"], files[0], options.cores) as runner:
        few, many = medians({one[0].name: partial(runner.measure, one) for one in files}, options.repeats).values()
    rows = [
        [f"{one['rows']:,.0f}", f"{one['train']:.1f}", f"{one['all']:.1f}", f"{one['loss']:.4f}"] for one in (few, many)
    ]
    rows.append(["Ratio", *(f"{many[key] / few[key]:.1f}" for key in ("train", "all")), ""])
    print_markdown(["Rows", "Train, s", "File to model, s", "Held-out log loss"], rows)
    print(f"\nThe workers take {many['workers']:,.0f} MB.")
