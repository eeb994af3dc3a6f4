"""`shardfit train`: the same calls against a running cluster, or one that lasts as long as the command."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shardfit._files import replacing
from shardfit._threads import count_cores
from shardfit.client._cluster import ClusterClient
from shardfit.formats._names import match_names
from shardfit.formats._reading import files_with_content
from shardfit.formats._remote import is_uri
from shardfit.formats._selection import Where, read_where, skip_folders
from shardfit.formats._sources import SourceFile, as_path_or_uri, fixed_part, list_files
from shardfit.learners._model import Model
from shardfit.messages._datasets import Dataset, DatasetRequest, ReadOptions
from shardfit.messages._jobs import Job, JobRequest
from shardfit.messages._models import ModelInfo
from shardfit.training._planning import read_settings
from shardfit_cli._launcher import temporary_cluster
from shardfit_cli._model_files import describe_task, load_model, print_weights
from shardfit_cli._output import (
    check_destination,
    print_json,
    print_metrics,
    print_table,
    progress_bar,
    show_metric,
    tell,
)
from shardfit_cli._visit import Visit, connect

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
    where: str | None = None
    validation_where: str | None = None


class _Selection(NamedTuple):
    source: str
    where: Where | None


def run_training(order: Order, url: str | None, workers: int | None, as_json: bool) -> None:
    start = load_model(order.init_model, url) if order.init_model else None
    read_settings(order.request, start)
    selections = _select(order)
    # A cluster reads URIs by itself, with its own credentials.
    local = [one for one in selections if not (url and is_uri(as_path_or_uri(one.source)))]
    files = {
        source: _list_wanted(source, local, order.options) for source in dict.fromkeys(one.source for one in local)
    }
    every_file = [file for found in files.values() for file in found]
    check_destination(order.out, every_file)
    with ExitStack() as stack:
        if url:
            visit = Visit(connect(url), stack)
        else:
            useful = 1 + sum(file.size for file in files[order.data]) // _BYTES_PER_WORKER
            cluster = stack.enter_context(
                temporary_cluster(workers or min(count_cores(), useful), _roots(list(files), every_file))
            )
            visit = Visit(ClusterClient(cluster.url, cluster.token, cluster.revive), stack, cluster.revive)
        started = time.monotonic()
        uploads = {source: visit.upload(found) for source, found in files.items() if url}
        datasets = _ingest(visit, order, selections, uploads, start)
        ingest_seconds = time.monotonic() - started
        job, model = _train(visit, order, datasets, start)

    read = {count: sum(getattr(one, count) for one in datasets) for count in ("files", "parsed_files")}
    if as_json:
        tell(describe_task(model.task, model.params))
        used = sum(share.pushes > 0 for share in job.workers)
        seconds = {"ingest": ingest_seconds, **job.seconds.model_dump()}
        metrics = job.metrics.model_dump(exclude_defaults=True)
        outcome = {"rows": job.rows, "workers_used": used, "seconds": seconds, "metrics": metrics, **read}
        more = {"task", "placement", "folds", "best_iteration", "notes", "warnings", *(["model"] if url else [])}
        print_json(outcome | job.model_dump(include=more, exclude_defaults=True))
    else:
        _print_outcome(job, model, order.out)
        if url:
            print(
                f"On the cluster it is {model.id}.",
                "Of {files:,} file(s), {parsed_files:,} had to be parsed.".format(**read),
            )


def _select(order: Order) -> list[_Selection]:
    """The training rows, and then any validation rows."""
    where, validation_where = (
        read_where(order.where, "--where"),
        read_where(order.validation_where, "--validation-where"),
    )
    if not (order.validation or validation_where):
        return [_Selection(order.data, where)]
    validation = _Selection(order.validation or order.data, validation_where)
    if validation_where and validation.source == order.data:
        where = where or validation_where.others()
    return [_Selection(order.data, where), validation]


def _list_wanted(source: str, selections: list[_Selection], options: ReadOptions) -> list[SourceFile]:
    files = files_with_content(list_files([source]))
    wanted = {
        file.name for one in selections if one.source == source for file in skip_folders(files, options, one.where)
    }
    return [file for file in files if file.name in wanted]


def _roots(sources: list[str], files: list[SourceFile]) -> list[str]:
    """What a temporary datasplit may read: the sources, their header files, and wherever their links lead."""
    places = {*map(fixed_part, sources), *(file.header_name for file in files if file.header)}
    roots = [Path(place).resolve() for place in places if not is_uri(place)]
    paths = [Path(file.location) for file in files if not is_uri(file.location)]
    return [*places, *{str(path.parent) for path in paths if not any(map(path.is_relative_to, roots))}]


def _ingest(
    visit: Visit, order: Order, selections: list[_Selection], uploads: dict[str, list[str]], start: Model | None
) -> list[Dataset]:
    request, compared = order.request, [name for one in selections if one.where for name in one.where.columns]
    # Whatever an ignored column holds, it cannot be a fault.
    kinds = {name: "text" for name in request.ignore if not match_names([name], compared)} | order.options.kinds
    if start and start.task.is_table:
        kinds = {column.name: column.kind for column in start.inputs()} | kinds
    columns = request.features and [
        *request.features,
        request.label or (start.task.label.name if start else "label"),
        *filter(None, [request.weight]),
        *request.ignore,
    ]
    datasets: list[Dataset] = []
    for source, where in selections:
        is_first_source = source == order.data
        asked = DatasetRequest(
            sources=uploads.get(source, [source]),
            options=order.options.model_copy(update={"kinds": kinds if is_first_source else {}}),
            where=where.text if where else None,
            columns=columns
            and [
                *columns,
                *(name for one in selections if one.source == source and one.where for name in one.where.columns),
            ],
            like=datasets[0].id if datasets else None,
            refresh=order.refresh,
        )
        dataset = visit.client.register(asked)
        if source in uploads:  # any other data set stays, so that the next run finds its files in the cache
            visit.on_exit(visit.client.delete_dataset, dataset.id)
        datasets.append(_await_reading(visit, dataset))
    return datasets


def _await_reading(visit: Visit, dataset: Dataset) -> Dataset:
    with progress_bar("reading", transient=True) as show:
        return visit.client.await_dataset(dataset, lambda seen: show(seen.progress, ""))


def _train(visit: Visit, order: Order, datasets: list[Dataset], start: Model | None) -> tuple[Job, ModelInfo]:
    fields: dict[str, str | None] = dict(zip(("dataset", "validation"), (one.id for one in datasets), strict=False))
    if start:
        fields |= {
            "init_model": visit.lend_model(start.to_bytes()),
            "label": order.request.label or start.task.label.name,
        }
    job = visit.follow(visit.client.submit(order.request.model_copy(update=fields)), _latest_metric)
    assert job.model is not None
    for note in dict.fromkeys([*datasets[0].notes, *job.notes]):
        tell(f"note: {note}")
    for warning in job.warnings:
        tell(f"warning: {warning}")
    with replacing(order.out) as file:
        file.write(visit.client.download_model(job.model))
    return job, visit.client.describe_model(job.model)


def _latest_metric(job: Job) -> str:
    role, metrics = (
        ("validation", job.metrics.validation) if job.metrics.validation else ("training", job.metrics.train)
    )
    names = [name for name in metrics if name in _OF_THE_SOLVER] or list(metrics)[:1]
    return f"{role} " * bool(names) + ", ".join(f"{name} {show_metric(metrics[name])}" for name in names)


def _print_outcome(job: Job, model: ModelInfo, out: Path) -> None:
    used = sum(share.pushes > 0 for share in job.workers)
    print(describe_task(model.task, model.params))
    print(f"Trained on {job.rows:,} rows with {used} worker(s) in {job.seconds.prepare + job.seconds.train:.1f} s.\n")
    if job.best_iteration is not None:
        print(f"Early stopping kept {job.best_iteration} iteration(s).\n")
    titles = {"train": "training", "out_of_bag": "out of bag", "cross_validation": f"mean of {len(job.folds)} folds"}
    print_metrics({titles.get(role, role): metrics for role, metrics in job.metrics if metrics}, model.task.classes)
    print_weights(model.weights, model.task, _TOP_FEATURES)
    if model.importances:
        print("\nTop features, by share of gain:")
        print_table([[name, f"{share:6.1%}"] for name, share in list(model.importances.items())[:_TOP_FEATURES]])
    elif "max_depth" in model.params:
        advice = " Try min_child_weight=0." if model.params.get("min_child_weight") else ""
        tell(f"note: No split was worth making, so every row gets the same prediction.{advice}")
    print(f"\nSaved the model to {out}")
