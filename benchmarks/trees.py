"""Trees through the three services, beside the libraries that people use on one machine, at equal settings."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks import sources
from benchmarks.harness import (
    Figures,
    Options,
    anonymous_megabytes,
    find_services,
    log_run,
    medians,
    peak_memory,
    print_markdown,
    read_rows,
    timing,
)
from benchmarks.peers import PEERS, Peer, log_loss, run_peer
from benchmarks.sources import FEATURES, SETTINGS, TREES, Source
from shardfit.client.rest import ClusterClient
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import Job, JobEvent, JobRequest, Placement
from shardfit_cli.launchers.local import temporary_cluster

BOOSTING = SETTINGS | {"n_estimators": TREES}

_EVERY_ROW = {"subsample": 1}
_SAMPLED = {"sampling_method": "gradient_based"}
_MOST_TREES = 1.5  # times the race's, within which a contender must reach the loss

_COLUMNS = {  # each figure's heading and format
    "trees": ("Trees", ".0f"),
    "read": ("Read, s", ".2f"),
    "bin": ("Bin, s", ".2f"),
    "train": ("Train, s", ".2f"),
    "all": ("File to model, s", ".2f"),
    "peak": ("Peak memory, MB", ",.0f"),
    "loss": ("Held-out log loss", ".4f"),
}
_HEADINGS = ["", *(heading for heading, _ in _COLUMNS.values())]


@dataclass(frozen=True)
class Race:
    """A comparison with the peers. The faster plain peer's held-out loss is the reference for every contender's."""

    source: Callable[[Options], Source | None]
    settings: dict[str, Any]
    own_settings: dict[str, Any] = field(default_factory=dict)  # shardfit's alone
    placements: tuple[Placement, ...] = ("auto",)
    learner: str = "gbt"
    to_equal_loss: bool = False  # whether each contender trains until it reaches the reference, not for equal trees
    tolerance: float = 0.005  # at equal trees, the share by which a peer's loss may exceed the reference
    shows_every_row: bool = False  # whether shardfit also runs once with `subsample=1`


RACES = {
    "dense-sampled": Race(sources.dense, BOOSTING, _SAMPLED, ("spread", "auto"), to_equal_loss=True),
    "dense": Race(sources.dense, BOOSTING, _EVERY_ROW, ("spread", "auto")),
    "rows": Race(partial(sources.dense, factor=10), BOOSTING, tolerance=0.003, shows_every_row=True),
    "leaf-wise": Race(sources.dense, BOOSTING | {"max_depth": 0, "max_leaves": 255}, _SAMPLED, to_equal_loss=True),
    "flights": Race(sources.flights, BOOSTING),
    "fashion": Race(sources.fashion, BOOSTING | {"n_estimators": 20}, _SAMPLED, to_equal_loss=True),
    "forest": Race(sources.flights, {"n_estimators": TREES, "max_depth": 16}, learner="forest"),
}


class Runner:
    """A cluster that has loaded a race's kernels, and holds nothing of its data."""

    def __init__(self, client: ClusterClient, race: Race, source: Source) -> None:
        self._client, self._race = client, race
        self._path, self._held_out = source
        self._held_out_path = self._path.with_name("held-out.parquet")
        pq.write_table(self._held_out, self._held_out_path)
        pq.write_table(self._held_out[:2000], few_rows := self._path.with_name("few.parquet"))
        # Small shards reach every worker. So few rows would not be sampled unless a share is given.
        warm_up = partial(self.train, few_rows, {}, "spread", 100, few_rows, n_estimators=2, max_depth=3)
        warm_up()
        if race.learner == "gbt":
            warm_up(**_SAMPLED, subsample=0.5)
        self._watched = {"peak": find_services("aggregator", "datasplit", "worker"), "workers": find_services("worker")}
        self._idle = {key: anonymous_megabytes(*processes) for key, processes in self._watched.items()}

    def train(
        self,
        path: Path,
        figures: Figures,
        placement: Placement | None = None,
        shard_rows: int | None = None,
        validation: Path | None = None,
        **settings: Any,
    ) -> Job:
        """Go from a file to a saved model, add the times to `figures`, and return the job.

        The default placement is the race's first.
        """
        client, race = self._client, self._race
        settings = race.settings | race.own_settings | settings | {"task": "classification"}
        with timing(figures, "all"):
            with timing(figures, "read"):
                datasets = {
                    role: client.await_dataset(client.register(DatasetRequest(sources=[str(file)]))).id
                    for role, file in (("train", path), ("validation", validation))
                    if file
                }
            request = JobRequest(
                dataset=datasets["train"],
                validation=datasets.get("validation"),
                learner=race.learner,
                params=settings,
                placement=placement or race.placements[0],
                shard_rows=shard_rows,
            )
            job = client.await_job(client.submit(request))
            assert job.model, job.detail
            path.with_name("model.json").write_bytes(client.download_model(job.model))
        for dataset in set(datasets.values()):
            client.delete(dataset)  # with its cache, so the next run parses again
        figures |= {"bin": job.seconds.prepare, "train": job.seconds.train, "rows": job.rows}
        is_sampled = "sampling_method" in settings or any("sample" in note for note in job.notes)
        figures |= {"trees": settings["n_estimators"], "sampled": is_sampled}
        return job

    def measure(self, placement: Placement = "auto", **settings: Any) -> Figures:
        """Train on the race's rows, and return the times, the peaks of memory and the held-out loss."""
        figures: Figures = {}
        watch = partial(self._watch, figures)
        with watch("peak"), watch("workers"):
            self.train(self._path, figures, placement, **settings)
        scorer = Scorer(load_model(self._path.with_name("model.json").read_bytes()))
        probabilities = scorer.score(read_rows(self._held_out_path)[1]).probabilities
        assert probabilities is not None
        return figures | {"loss": log_loss(self._held_out, probabilities)}

    def trace_loss(self, trees: int) -> list[Figures]:
        """Return the held-out loss after each iteration, from a run that is not timed."""
        job = self.train(self._path, {}, "auto", validation=self._held_out_path, n_estimators=trees)
        events = self._client.list_all(JobEvent, f"jobs/{job.id}/events")
        return [
            {"trees": event.iteration, "loss": event.metrics.validation["logloss"]}
            for event in events
            if event.iteration and event.metrics
        ]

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
    """Run each peer once, then repeat the fastest whose loss is good enough beside shardfit, and print the figures."""
    if not (source := race.source(options)):
        print("Its data is not there.")
        return
    trees = race.settings["n_estimators"]
    most_trees = int(trees * _MOST_TREES) if race.to_equal_loss else trees
    names = options.peer_modes if race.learner == "gbt" else list(PEERS[race.learner])
    peers = {peer.title: peer for peer in (PEERS[race.learner][name] for name in names)}

    def train_peer(peer: Peer, trees: float, every_tree: bool = False) -> list[Figures]:
        return run_peer(peer, source, race.settings | {"n_estimators": int(trees)}, options.cores, every_tree)

    traces = {}
    for title, peer in peers.items():
        traces[title] = train_peer(peer, most_trees, race.to_equal_loss)
        log_run(title, traces[title][-1])
    plain = [_at_trees(traces[title], trees) for title, peer in peers.items() if peer.is_plain]
    reference = min(plain, key=lambda figures: figures["train"])["loss"]
    goal = reference if race.to_equal_loss else reference * (1 + race.tolerance)
    results = {title: _at_loss(trace, goal) for title, trace in traces.items()}
    rivals = [title for title in peers if results[title]["loss"] <= goal]
    fastest = min(rivals, key=lambda title: results[title]["train"])

    ours = {f"shardfit, `{placement}`": placement for placement in race.placements}
    with running(race, source, options.cores) as runner:
        own_trees = trees
        if race.to_equal_loss:
            traces |= dict.fromkeys(ours, own_trace := runner.trace_loss(most_trees))
            own_trees = int(_at_loss(own_trace, goal)["trees"])
        contenders: dict[str, Callable[[], Figures]] = {
            title: partial(runner.measure, placement, n_estimators=own_trees) for title, placement in ours.items()
        }
        contenders[fastest] = lambda: train_peer(peers[fastest], results[fastest]["trees"])[-1]
        results |= medians(contenders, options.repeats, first_runs=results)
        if race.shows_every_row:
            results["shardfit, `subsample=1`"] = runner.measure("auto", subsample=1)
    fastest = min(rivals, key=lambda title: results[title]["train"])  # its first run may have been a lucky one

    # shardfit is held to the goal only where that decides how long it trains. Elsewhere the table shows its loss.
    missed = {title for title in results if results[title]["loss"] > goal and (title in peers or race.to_equal_loss)}
    _print_race(results, missed, reference, trees, traces)
    print(f"\nThe fastest peer with a loss of at most {goal:.4f} is {fastest}.")
    for title in ours:
        own = results[title]
        if race.source is sources.dense or race.shows_every_row:
            allowed = own["rows"] * (2.5 * FEATURES + 40) / 1e6
            print(f"{title}: the workers take {own['workers']:,.0f} MB.", end=" ")
            print(f"2.5 bytes a cell and 40 a row are {allowed:,.0f} MB.")
    for title in ours:
        training = results[fastest]["train"] / results[title]["train"]
        whole = min(results[rival]["all"] for rival in rivals) / results[title]["all"]
        ratios = (
            "none, as it missed the loss" if title in missed else f"training {training:.2f}, file to model {whole:.2f}"
        )
        print(f"Speed ratio of {title}: {ratios}.")


def _at_trees(trace: list[Figures], trees: int) -> Figures:
    """Return the figures after so many trees, or the last if training ended sooner."""
    return next((figures for figures in trace if figures["trees"] == trees), trace[-1])


def _at_loss(trace: list[Figures], goal: float) -> Figures:
    """Return the first figures whose loss is at most the goal, or else the last."""
    return next((figures for figures in trace if figures["loss"] <= goal), trace[-1])


def _print_race(
    results: dict[str, Figures], missed: set[str], reference: float, trees: int, traces: dict[str, list[Figures]]
) -> None:
    """Print a row for each contender, shardfit's first."""
    rows = []
    for title in sorted(results, key=lambda title: not title.startswith("shardfit")):
        figures = results[title]
        loss = _at_trees(traces.get(title, [figures]), trees)["loss"]
        cells = _cells(f"{title} (loss too high)" if title in missed else title, figures)
        rows.append([*cells, f"{loss:.4f}", f"{loss / reference - 1:+.2%}"])
    print_markdown([*_HEADINGS, f"Loss at {trees} trees", "Against the faster plain peer"], rows)


def _cells(title: str, figures: Figures) -> list[str]:
    """Return a table's row under `_HEADINGS`."""
    cells = [format(figures[key], style) for key, (_, style) in _COLUMNS.items()]
    return [f"{title} (sampled)" if figures.get("sampled") else title, *cells]


def run_savings(options: Options) -> None:
    """Print how shardfit's training time on the dense data changes with fewer features, and with validation rows."""
    samplings: dict[str, dict[str, Any]] = {"`subsample=1`": _EVERY_ROW, "default settings": {}}
    changes: dict[str, dict[str, Any]] = {
        "no change": {},
        "`colsample_bytree=0.25`": {"colsample_bytree": 0.25},
        "as many validation rows": {"validation": sources.dense_validation(options)},
    }
    with running(Race(sources.dense, BOOSTING), sources.dense(options), options.cores) as runner:
        contenders = {
            f"{sampling}, {change}": partial(runner.measure, **samplings[sampling], **changes[change])
            for sampling in samplings
            for change in changes
        }
        results = medians(contenders, options.repeats)
    print_markdown(_HEADINGS, [_cells(title, figures) for title, figures in results.items()])
    print()
    for sampling in samplings:
        unchanged, *changed = (results[f"{sampling}, {change}"]["train"] for change in changes)
        ratios = [
            f"{change} {seconds / unchanged:.2f}" for change, seconds in zip([*changes][1:], changed, strict=True)
        ]
        print(f"Training time over that with no change, with {sampling}: {', '.join(ratios)}.")
