"""`shardfit train`: in this process, on a running cluster, or on one that lasts as long as the command."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import orjson
from typer import BadParameter, Option

from shardfit.errors import InvalidInputError
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Job, JobRequest
from shardfit.transport.address import configured_url
from shardfit.util.files import replacing
from shardfit.util.progress import tell
from shardfit_cli.commands.predict import format_of, open_out
from shardfit_cli.flags import (
    AsJson,
    Condition,
    Data,
    Detach,
    Ignore,
    InitModel,
    Label,
    Params,
    Priority,
    TimeLimit,
    Weight,
    parse_params,
)
from shardfit_cli.output import (
    Trained,
    check_destination,
    describe_task,
    print_detached,
    print_json,
    print_leaderboard,
    print_metrics,
    print_table,
    print_weights,
    tell_remarks,
)
from shardfit_cli.read_flags import split_names, with_read_flags

if TYPE_CHECKING:
    from shardfit.client.session import Session
    from shardfit.client.train_request import TrainRequest
    from shardfit.formats.io.sources import SourceFile
    from shardfit.messages.models import ModelInfo

_TOP_FEATURES = 8
_TOP_TRIALS = 8


@with_read_flags
def train(
    data: Data,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    label: Label = None,
    learner: Annotated[
        str, Option(metavar="NAME", help="auto (the best blend), gbt (boosted trees), forest, linear or svm.")
    ] = "gbt",
    param: Params = None,
    search: Annotated[
        str | None, Option(metavar="JSON", help='Settings to try, such as {"max_depth": [3, 6]}. The best is kept.')
    ] = None,
    validation: Annotated[str | None, Option(metavar="DATA", help="Rows to score, and not learn from.")] = None,
    where: Condition = None,
    validation_where: Annotated[
        str | None, Option(metavar="CONDITION", help="The validation rows, of --validation or else of DATA.")
    ] = None,
    features: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="The columns to use. By default, all but unique ids.")
    ] = None,
    positive: Annotated[str | None, Option(metavar="CLASS", help="Which of two classes is the positive one.")] = None,
    weight: Weight = None,
    offset: Annotated[str | None, Option(metavar="COL", help="A column to add to the margin.")] = None,
    exposure: Annotated[str | None, Option(metavar="COL", help="A column whose logarithm is added to it.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Rows that stay in one fold, or are one query.")] = None,
    time: Annotated[str | None, Option(metavar="COL", help="Validate only on rows that are later by it.")] = None,
    held_out_predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Where to save the held-out rows' predictions, as CSV or Parquet.")
    ] = None,
    ignore: Ignore = None,
    init_model: InitModel = None,
    shard_rows: Annotated[int | None, Option(metavar="N", help="Rows in a shard.")] = None,
    workers: Annotated[int | None, Option(min=1, max=256, metavar="N", help="Start this many workers here.")] = None,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Train on this cluster. Also SHARDFIT_URL.")] = None,
    placement: Annotated[
        str, Option(metavar="auto|spread|single", help="Use every live worker, or one. The model is the same.")
    ] = "auto",
    refresh: Annotated[bool, Option("--refresh", help="Make the cluster parse a URI's files again.")] = False,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="What a cluster's lists call the job and its model.")
    ] = None,
    priority: Priority = 0,
    time_limit: TimeLimit = None,
    detach: Detach = False,
    as_json: AsJson = False,
    *,
    options: ReadOptions,
) -> None:
    """Train a model, on this machine or on a running cluster."""
    from shardfit.client.train_request import TrainRequest
    from shardfit_cli.model_files import find_model

    if detach and (out or workers):
        raise InvalidInputError(
            "--detach takes no --out or --workers: the job runs on a cluster, which keeps its model"
        )
    if detach and held_out_predictions:
        raise InvalidInputError("--detach takes no --held-out-predictions, which are saved once the job ends")
    if not (out or detach):
        raise BadParameter("say where to save the model", param_hint="'--out'")
    if url and workers:
        raise InvalidInputError("give --workers or --url, not both")
    fields = {
        "dataset": "pending",
        "label": label,
        "learner": learner,
        "params": parse_params(param or []),
        "search": _parse_search(search),
        "weight": weight,
        "offset": offset,
        "exposure": exposure,
        "group": group,
        "time": time,
        "held_out_predictions": held_out_predictions is not None,
        "ignore": ignore or [],
        "features": split_names(",".join(features)) if features else None,
        "positive": positive,
        "shard_rows": shard_rows,
        "placement": placement,
        "name": name,
        "priority": priority,
        "time_limit": time_limit,
    }
    request = validate(JobRequest, fields)
    url = None if workers else configured_url(url)
    start = find_model(init_model, url) if init_model else None
    training = TrainRequest(data, validation, options, request, start, refresh, where, validation_where)
    if out:
        run_training(training, out, url, workers, as_json, held_out_predictions)
    else:
        _submit_detached(training, url, as_json)


def _parse_search(text: str | None) -> object:
    try:
        return None if text is None else orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"""--search is not JSON ({error}): write '{{"max_depth": [3, 6]}}'""") from None


def run_training(
    training: "TrainRequest",
    out: Path,
    url: str | None,
    workers: int | None,
    as_json: bool,
    held_out: Path | None = None,
) -> None:
    """Train on the cluster at `url`, on a temporary one, or in this process. Save the model, and print the outcome."""
    files = training.list_files(with_uris=not url)
    every_file = [file for of_source in files for file in of_source]
    check_destination(out, every_file)
    if held_out:
        check_destination(held_out, [*every_file, out], "--held-out-predictions")
    held_out_format = format_of(str(held_out or ""), "--held-out-predictions")
    with ExitStack() as stack:
        if url:
            from shardfit.client.session import Session, connect

            trained = _train_on_cluster(training, files, Session(stack.enter_context(closing(connect(url))), stack))
        else:
            readable = _readable_places([*map(str, training.sources)], every_file)
            if workers or training.request.placement == "spread":
                trained = _train_on_cluster(training, files, _start_temporary_cluster(stack, workers or 1, readable))
            else:
                from shardfit_cli.launchers.in_process import train_in_process

                trained = train_in_process(training, readable)
        datasets, ingest_seconds, job, model, content, write_held_out = trained
        tell_remarks(job, datasets[0].notes)
        with replacing(out) as file:
            file.write(content)
        if held_out:
            with open_out(str(held_out)) as table:
                table.write(write_held_out(held_out_format))

    file_count = sum(dataset.files for dataset in datasets)
    parsed_count = sum(dataset.parsed_files for dataset in datasets)
    if as_json:
        tell(describe_task(model.task, model.params))
        outcome = _outcome_json(job, ingest_seconds, file_count, parsed_count, with_model_id=bool(url))
        print_json(outcome | model.model_dump(include={"leaderboard"}))
        return
    print_outcome(job, model)
    print(f"\nSaved the model to {out}")
    if url:
        print(f"On the cluster it is {model.id}. Of {file_count:,} file(s), {parsed_count:,} had to be parsed.")


def _train_on_cluster(training: "TrainRequest", files: "list[list[SourceFile]]", session: "Session") -> Trained:
    started = monotonic()
    datasets = training.ingest(session, files)
    ingest_seconds = monotonic() - started
    job = training.submit(session, datasets)
    session.on_exit(session.client.cancel, job.id)
    job = session.follow(job)
    model = session.client.describe_model(job.model or "")
    content = session.client.download_model(model.id)
    return Trained(datasets, ingest_seconds, job, model, content, partial(session.client.download_held_out, job.id))


def _submit_detached(training: "TrainRequest", url: str | None, as_json: bool) -> None:
    """Submit the job, and print its id. What was uploaded stays on the cluster, since the job needs it."""
    from shardfit.client.session import Session, connect

    files = training.list_files(with_uris=False)
    with closing(connect(url)) as client, ExitStack() as cleanup:
        session = Session(client, cleanup)
        datasets = training.ingest(session, files)
        print_detached(training.submit(session, datasets), as_json)
        cleanup.pop_all()


def _start_temporary_cluster(stack: ExitStack, workers: int, readable: list[str]) -> "Session":
    """Start a cluster that stops when `stack` closes, and return a session with it."""
    from shardfit.client.rest import ClusterClient
    from shardfit.client.session import Session
    from shardfit_cli.launchers.local import temporary_cluster

    cluster = stack.enter_context(temporary_cluster(workers, readable))
    client = stack.enter_context(closing(ClusterClient(cluster.url, cluster.token, on_retry=cluster.revive)))
    return Session(client, stack, restart_services=cluster.revive)


def _readable_places(sources: list[str], files: "list[SourceFile]") -> list[str]:
    """Return what datasplit may read: the sources, their headers and tables, and where their links lead."""
    from shardfit.formats.io.locations import is_uri, stored_at
    from shardfit.formats.io.sources import fixed_part

    places = {*map(fixed_part, sources), *(file.header_name for file in files if file.header)}
    places |= {file.delta.table for file in files if file.delta}
    locations = {stored_at(file.location) for file in files}
    prefixes = tuple(filter(is_uri, places))
    places |= {uri for uri in locations if is_uri(uri) and not uri.startswith(prefixes)}  # a log may name any file
    roots = [Path(place).resolve() for place in places if not is_uri(place)]
    paths = [Path(location) for location in locations if not is_uri(location)]
    return [*places, *{str(path.parent) for path in paths if not any(map(path.is_relative_to, roots))}]


def _outcome_json(
    job: Job, ingest_seconds: float, files: int, parsed_files: int, with_model_id: bool
) -> dict[str, object]:
    outcome = {
        "rows": job.rows,
        "workers_used": _count_workers_used(job),
        "seconds": {"ingest": ingest_seconds, **job.seconds.model_dump()},
        "metrics": job.metrics.model_dump(exclude_defaults=True),
        "files": files,
        "parsed_files": parsed_files,
    }
    from_job = {"task", "placement", "folds", "best_iteration", "notes", "warnings"}
    if with_model_id:
        from_job.add("model")
    return outcome | job.model_dump(include=from_job, exclude_defaults=True)


def _count_workers_used(job: Job) -> int:
    return sum(share.pushes > 0 for share in job.workers)


def print_outcome(job: Job, model: "ModelInfo") -> None:
    """Print a finished training job's task, metrics and most important features."""
    used = _count_workers_used(job)
    print(describe_task(model.task, model.params))
    print(f"Trained on {job.rows:,} rows with {used} worker(s) in {job.seconds.prepare + job.seconds.train:.1f} s.\n")
    if job.best_iteration is not None:
        print(f"Early stopping kept {job.best_iteration} iteration(s).\n")
    titles = {"train": "training", "out_of_bag": "out of bag", "cross_validation": f"mean of {len(job.folds)} folds"}
    if len(job.folds) == 1:
        titles["cross_validation"] = "held out"
    titles["cross_validation_std"] = "standard deviation"
    print_metrics({titles.get(role, role): metrics for role, metrics in job.metrics if metrics}, model.task.classes)
    if model.leaderboard:
        print_leaderboard(model.leaderboard, _TOP_TRIALS)
    print_weights(model.weights, model.task, _TOP_FEATURES)
    if model.importances:
        print("\nTop features, by share of gain:")
        print_table([[name, f"{share:6.1%}"] for name, share in list(model.importances.items())[:_TOP_FEATURES]])
