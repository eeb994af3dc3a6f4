"""`shardfit train`: the same calls against a running cluster, or one that lasts as long as the command."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

from shardfit.client.rest import ClusterClient
from shardfit.client.session import Session, connect
from shardfit.client.train_request import TrainRequest
from shardfit.compute.threads import count_cores
from shardfit.formats.io.locations import is_uri, stored_at
from shardfit.formats.io.sources import SourceFile, fixed_part
from shardfit.messages.jobs import Job
from shardfit.messages.models import ModelInfo
from shardfit.util.files import replacing
from shardfit.util.progress import tell
from shardfit_cli.commands.describe_export import describe_task, print_weights
from shardfit_cli.launchers.local import temporary_cluster
from shardfit_cli.output import check_destination, print_detached, print_json, print_metrics, print_table, tell_remarks

_BYTES_PER_WORKER = 2 << 20  # a smaller file is done before one more worker has started
_TOP_FEATURES = 8


def detach_training(training: TrainRequest, url: str | None, as_json: bool) -> None:
    """What it uploaded stays, since the job needs it."""
    files = training.list_files(with_uris=False)
    with closing(connect(url)) as client, ExitStack() as cleanup:
        session = Session(client, cleanup)
        print_detached(training.submit(session, training.ingest(session, files)), as_json)
        cleanup.pop_all()


def run_training(training: TrainRequest, out: Path, url: str | None, workers: int | None, as_json: bool) -> None:
    files = training.list_files(with_uris=not url)
    every_file = [file for found in files for file in found]
    check_destination(out, every_file)
    with ExitStack() as stack:
        if url:
            session = Session(stack.enter_context(closing(connect(url))), stack)
        else:
            useful = 1 + sum(file.size for file in files[0]) // _BYTES_PER_WORKER
            roots = _roots([*map(str, training.sources)], every_file)
            cluster = stack.enter_context(temporary_cluster(workers or min(count_cores(), useful), roots))
            client = stack.enter_context(closing(ClusterClient(cluster.url, cluster.token, cluster.revive)))
            session = Session(client, stack, cluster.revive)
        started = time.monotonic()
        datasets = training.ingest(session, files)
        ingest_seconds, job = time.monotonic() - started, training.submit(session, datasets)
        session.on_exit(session.client.cancel, job.id)
        job = session.follow(job)
        tell_remarks(job, datasets[0].notes)
        model = session.client.describe_model(job.model or "")
        with replacing(out) as file:
            file.write(session.client.download_model(model.id))

    read = {count: sum(getattr(one, count) for one in datasets) for count in ("files", "parsed_files")}
    if as_json:
        tell(describe_task(model.task, model.params))
        used = sum(share.pushes > 0 for share in job.workers)
        seconds = {"ingest": ingest_seconds, **job.seconds.model_dump()}
        metrics = job.metrics.model_dump(exclude_defaults=True)
        outcome = {"rows": job.rows, "workers_used": used, "seconds": seconds, "metrics": metrics, **read}
        more = {"task", "placement", "folds", "best_iteration", "notes", "warnings", *(["model"] if url else [])}
        print_json(outcome | job.model_dump(include=more, exclude_defaults=True))
        return
    print_outcome(job, model)
    print(f"\nSaved the model to {out}")
    if url:
        print(
            f"On the cluster it is {model.id}. Of {read['files']:,} file(s), {read['parsed_files']:,} had to be parsed."
        )


def _roots(sources: list[str], files: list[SourceFile]) -> list[str]:
    """Return what a temporary datasplit may read: the sources, their headers and tables, and where their links lead."""
    places = {*map(fixed_part, sources), *(file.header_name for file in files if file.header)}
    places |= {file.delta.table for file in files if file.delta}
    locations = {stored_at(file.location) for file in files}
    prefixes = tuple(filter(is_uri, places))
    places |= {uri for uri in locations if is_uri(uri) and not uri.startswith(prefixes)}  # a log may name any file
    roots = [Path(place).resolve() for place in places if not is_uri(place)]
    paths = [Path(location) for location in locations if not is_uri(location)]
    return [*places, *{str(path.parent) for path in paths if not any(map(path.is_relative_to, roots))}]


def print_outcome(job: Job, model: ModelInfo) -> None:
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
