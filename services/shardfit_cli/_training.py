"""`shardfit train`: the same calls against a running cluster, or one that lasts as long as the command."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from shardfit._errors import ShardfitError
from shardfit._files import replacing
from shardfit._threads import count_cores
from shardfit.client._cluster import ClusterClient
from shardfit.formats._reading import files_with_content
from shardfit.formats._remote import is_uri
from shardfit.formats._sources import SourceFile, as_path_or_uri, fixed_part, list_files
from shardfit.learners._model import Model
from shardfit.messages._datasets import Dataset, DatasetRequest, ReadOptions
from shardfit.messages._jobs import Job, JobRequest
from shardfit.messages._models import ModelInfo
from shardfit.training._planning import read_settings
from shardfit_cli._launcher import temporary_cluster
from shardfit_cli._model_files import describe_task, load_model, print_weights
from shardfit_cli._output import check_destination, print_json, print_table, progress_bar, show_metric, tell

_BYTES_PER_WORKER = 2 << 20  # a smaller file is done before one more worker has started
_TOP_FEATURES = 8
_OF_THE_SOLVER = ("duality_gap", "residual_trace")


@dataclass(frozen=True)
class Order:
    data: str
    validation: str | None
    options: ReadOptions
    request: JobRequest  # its data sets are filled in once they exist
    out: Path
    refresh: bool = False
    init_model: Path | None = None


def run_training(order: Order, url: str | None, workers: int | None, as_json: bool) -> None:
    start = load_model(order.init_model) if order.init_model else None
    read_settings(order.request, start)
    sources = [order.data, *([order.validation] if order.validation else [])]
    # A cluster reads URIs by itself, with its own credentials.
    local = [source for source in sources if not (url and is_uri(as_path_or_uri(source)))]
    files = {source: files_with_content(list_files([source])) for source in local}
    every_file = [file for found in files.values() for file in found]
    check_destination(order.out, every_file)
    with ExitStack() as stack:
        if url:
            run = _Run(ClusterClient(url, os.environ.get("SHARDFIT_TOKEN"), _telling_once()), stack, uploads=files)
        else:
            useful = 1 + sum(file.size for file in files[order.data]) // _BYTES_PER_WORKER
            cluster = stack.enter_context(
                temporary_cluster(workers or min(count_cores(), useful), _roots(sources, every_file))
            )
            run = _Run(ClusterClient(cluster.url, cluster.token, cluster.revive), stack, check=cluster.revive)
        job, model, ingest_seconds = run.train(order, start)

    if as_json:
        tell(describe_task(model.task))
        used = sum(share.pushes > 0 for share in job.workers)
        seconds = {"ingest": ingest_seconds, **job.seconds.model_dump()}
        metrics = job.metrics.model_dump(exclude_defaults=True)
        outcome = {"rows": job.rows, "workers_used": used, "seconds": seconds, "metrics": metrics}
        print_json(
            outcome | job.model_dump(include={"task", "placement", "folds", "best_iteration"}, exclude_defaults=True)
        )
    else:
        _print_outcome(job, model, order.out)


def _telling_once() -> Callable[[], None]:
    return cache(lambda: tell("note: The cluster does not answer. Trying again for 10 minutes."))


def _roots(sources: list[str], files: list[SourceFile]) -> list[str]:
    """What a temporary datasplit may read: the sources, their header files, and wherever their links lead."""
    places = {*map(fixed_part, sources), *(file.header_name for file in files if file.header)}
    roots = [Path(place).resolve() for place in places if not is_uri(place)]
    paths = [Path(file.location) for file in files if not is_uri(file.location)]
    return [*places, *{str(path.parent) for path in paths if not any(map(path.is_relative_to, roots))}]


class _Run:
    def __init__(
        self,
        client: ClusterClient,
        cleanup: ExitStack,
        uploads: dict[str, list[SourceFile]] | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._client = cleanup.enter_context(closing(client))
        self._cleanup = cleanup
        self._uploads = uploads
        self._check = check

    def train(self, order: Order, start: Model | None) -> tuple[Job, ModelInfo, float]:
        started = time.monotonic()
        # Whatever an ignored column holds, it cannot be a fault.
        kinds = dict.fromkeys(order.request.ignore, "text") | order.options.kinds
        if start and start.task.is_table:
            kinds = {column.name: column.kind for column in start.inputs()} | kinds
        train = self._ingest(order.data, order.options.model_copy(update={"kinds": kinds}), None, order.refresh)
        datasets = {"dataset": train.id}
        if order.validation:
            options = order.options.model_copy(update={"kinds": {}})
            datasets["validation"] = self._ingest(order.validation, options, train.id, order.refresh).id
        ingest_seconds = time.monotonic() - started

        if start:
            datasets["init_model"] = self._client.upload_model(start.to_bytes()).id
            self._on_exit(self._client.delete_model, datasets["init_model"])
        label = order.request.label or (start.task.label.name if start else None)
        job = self._follow(self._client.submit(order.request.model_copy(update={"label": label, **datasets})))
        assert job.model is not None
        for note in dict.fromkeys([*train.notes, *job.notes]):
            tell(f"note: {note}")
        with replacing(order.out) as file:
            file.write(self._client.download_model(job.model))
        return job, self._client.describe_model(job.model), ingest_seconds

    def _ingest(self, source: str, options: ReadOptions, like: str | None, refresh: bool) -> Dataset:
        uploads = (self._uploads or {}).get(source)
        sources = self._upload(uploads) if uploads else [source]
        dataset = self._client.register(DatasetRequest(sources=sources, options=options, like=like, refresh=refresh))
        if uploads:  # any other data set stays, so that the next run finds its files in the cache
            self._on_exit(self._client.delete_dataset, dataset.id)
        with progress_bar("reading", transient=True) as show:
            return self._client.await_dataset(dataset, lambda seen: show(seen.progress, ""))

    def _upload(self, files: list[SourceFile]) -> list[str]:
        total, done = sum(file.size for file in files), 0
        with progress_bar("uploading", transient=True) as show:

            def sent(count: int) -> None:
                nonlocal done
                done += count
                show(done / total, "")

            return [self._client.upload(file, sent) for file in files] + self._client.upload_headers(files)

    def _follow(self, job: Job) -> Job:
        self._on_exit(self._client.cancel, job.id)
        with progress_bar("training") as show:

            def seen(job: Job) -> None:
                self._check()
                show(job.progress, job.detail or _latest_metric(job))
                if job.ended and job.model is None:
                    raise ShardfitError(job.detail or f"the job was {job.state}")

            return self._client.await_job(job, seen)

    def _on_exit(self, call: Callable[[str], object], argument: str) -> None:
        """On a running cluster only, since a temporary one ends with the command."""

        def attempt() -> None:
            with suppress(ShardfitError):
                call(argument)

        if self._uploads is not None:
            self._cleanup.callback(attempt)


def _latest_metric(job: Job) -> str:
    role, metrics = (
        ("validation", job.metrics.validation) if job.metrics.validation else ("training", job.metrics.train)
    )
    names = [name for name in metrics if name in _OF_THE_SOLVER] or list(metrics)[:1]
    return f"{role} " * bool(names) + ", ".join(f"{name} {show_metric(metrics[name])}" for name in names)


def _print_outcome(job: Job, model: ModelInfo, out: Path) -> None:
    used = sum(share.pushes > 0 for share in job.workers)
    print(describe_task(model.task))
    print(f"Trained on {job.rows:,} rows with {used} worker(s) in {job.seconds.prepare + job.seconds.train:.1f} s.\n")
    if job.best_iteration is not None:
        print(f"Early stopping kept {job.best_iteration} iteration(s).\n")
    titles = {"train": "training", "out_of_bag": "out of bag", "cross_validation": f"mean of {len(job.folds)} folds"}
    roles = {titles.get(role, role): metrics for role, metrics in job.metrics if metrics}
    names = dict.fromkeys(name for metrics in roles.values() for name in metrics)
    rows = [[name, *(show_metric(one[name]) if name in one else "-" for one in roles.values())] for name in names]
    print_table([["", *roles], *rows])
    print_weights(model.weights, model.task, _TOP_FEATURES)
    if model.importances:
        print("\nTop features, by share of gain:")
        print_table([[name, f"{share:6.1%}"] for name, share in list(model.importances.items())[:_TOP_FEATURES]])
    elif "max_depth" in model.params:
        advice = " Try min_child_weight=0." if model.params.get("min_child_weight") else ""
        tell(f"note: No split was worth making, so every row gets the same prediction.{advice}")
    print(f"\nSaved the model to {out}")
