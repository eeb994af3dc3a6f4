"""`shardfit predict`, here or on a cluster, and `shardfit evaluate`."""

import gzip
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from shardfit.compute.threads import count_cores, thread_pool
from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.io.destinations import writing
from shardfit.formats.io.remote import is_uri
from shardfit.formats.io.sources import SourceFile, as_path_or_uri, list_files
from shardfit.formats.reading import files_with_content
from shardfit.formats.where.filter import Where, skip_folders
from shardfit.learners.registry import with_threshold
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Job, Layout, ScoringRequest, TableFormat
from shardfit.scoring.inputs import InputSchema
from shardfit.scoring.writers import join_parts, write_tables
from shardfit.util.progress import tell
from shardfit_cli.commands.describe_export import cluster_of, describe_model, find_model
from shardfit_cli.output import (
    check_destination,
    confusion_matrix,
    print_detached,
    print_json,
    print_metrics,
    tell_remarks,
)

if TYPE_CHECKING:
    from shardfit.client.rest import ClusterClient


@dataclass(frozen=True)
class PredictArgs:
    model: Path
    data: str
    options: ReadOptions
    where: Where | None


def format_of(out: str | None) -> TableFormat:
    name = (out or "").lower().rstrip("/")
    if re.search(r"\.(jsonl?|ndjson|tsv|xlsx?|arrow|feather|zip|bz2|zst|xz|(parquet|pq|jsonl?|tsv)\.gz)$", name):
        raise InvalidInputError(f"--out {quoted(out, 200)}: predictions are written as .csv, .csv.gz or .parquet")
    return "parquet" if name.endswith((".parquet", ".pq")) else "csv"


def predict_here(args: PredictArgs, layout: Layout, out: str | None) -> None:
    from shardfit.learners.scorer import Scorer  # loads numba
    from shardfit.scoring.tables import Tabulator

    scorer, files = Scorer(find_model(args.model)), list_files([args.data])
    _check_out(out, [args.model, *files])
    tabulator, input_schema = (
        Tabulator(scorer, layout),
        InputSchema(task=scorer.task, inputs=scorer.inputs, keep=layout.keep),
    )
    with _opening(out) as file, thread_pool(count_cores()):
        write_tables(tabulator.tables(input_schema.read(files, args.options, args.where)), file, layout.format)
    for note in tabulator.scored.notes():
        tell(f"note: {note}")


def predict_on_cluster(args: PredictArgs, layout: Layout, out: str | None, url: str, detach: bool) -> None:
    """The cluster writes parts under a URI. Any other result is downloaded and joined into one file."""
    from shardfit.client.session import Session, connect

    prefix, files = out if out and is_uri(out) else None, []
    if not is_uri(as_path_or_uri(args.data)):
        files = skip_folders(files_with_content(list_files([args.data])), args.options, args.where)
    if prefix and prefix.lower().endswith(".gz"):
        raise InvalidInputError(
            "a cluster writes parts under a prefix, and does not pack them: try --out-format parquet"
        )
    if detach and out and not prefix:
        raise InvalidInputError("with --detach, --out is a URI for the cluster to write under, or is left out")
    if not prefix:
        _check_out(out, [args.model, *files])
    content = None if cluster_of(args.model, url) else find_model(args.model).to_bytes()
    with closing(connect(url)) as client, ExitStack() as cleanup:
        session = Session(client, cleanup)
        fields = {
            "model": session.upload_temporary_model(content) if content else describe_model(client, args.model, url).id,
            "sources": session.upload(files) if files else [args.data],
            "options": args.options,
            "where": args.where.text if args.where else None,
        }
        job = client.submit(validate(ScoringRequest, dict(layout) | fields | {"out": prefix}))
        if detach:
            print_detached(job, as_json=False)
            cleanup.pop_all()
            return
        session.on_exit(client.cancel if prefix else client.delete, job.id)
        tell_remarks(job := session.follow(job))
        print_scored(job) if prefix else save_scores(client, job, out)


def save_scores(client: "ClusterClient", job: Job, out: str | None) -> None:
    assert isinstance(job.request, ScoringRequest)
    with _opening(out) as file:
        join_parts(client.download_parts(job), file, job.request.format)


def print_scored(job: Job) -> None:
    assert isinstance(job.request, ScoringRequest)
    place = f"under {job.request.out}" if job.request.out else f"that `shardfit download {job.id}` joins"
    parts = len(job.output.parts) if job.output else 0
    print(f"Scored {job.rows:,} rows with {job.model}, into {parts:,} part(s) {place}")


def print_evaluation(
    args: PredictArgs, url: str | None, weight: str | None, threshold: float | None, as_json: bool
) -> None:
    from shardfit.learners.scorer import Scorer  # loads numba
    from shardfit.scoring.evaluation import evaluate_files

    model = find_model(args.model, url)
    if threshold is not None:
        model = with_threshold(model, threshold)
    classes, files = model.task.classes, list_files([args.data])
    evaluation, notes = evaluate_files(Scorer(model), files, args.options, args.where, weight)
    for note in notes:
        tell(f"note: {note}")
    if as_json:
        matrix = confusion_matrix(evaluation.metrics)
        of_two = {"positive": classes[1], "threshold": model.threshold, "confusion_matrix": matrix} if matrix else {}
        print_json({"rows": evaluation.rows, "metrics": evaluation.metrics} | of_two)
    else:
        at = "" if model.threshold is None else f", at a threshold of {model.threshold}"
        positive = f", with {quoted(classes[1])} as the positive class{at}" if len(classes) == 2 else ""
        print(f"On {evaluation.rows:,} rows of {args.data}{positive}:")
        print_metrics({"": evaluation.metrics}, classes)


def _check_out(out: str | None, inputs: Sequence[SourceFile | Path]) -> None:
    if out and not is_uri(as_path_or_uri(out)):
        check_destination(Path(as_path_or_uri(out)), inputs)
    elif out and out.endswith("/"):
        raise InvalidInputError(
            f"--out {quoted(out, 200)} is a prefix: name a file, or give --url to have parts written"
        )
    elif out in [one.location for one in inputs if isinstance(one, SourceFile)]:
        raise InvalidInputError(f"--out {quoted(out, 200)} would overwrite an input")


@contextmanager
def _opening(out: str | None) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(writing(as_path_or_uri(out))) if out else sys.stdout.buffer
        if out and out.lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
        yield file
