"""`shardfit predict`: score in this process, or as a job on a cluster."""

import gzip
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal, NamedTuple, cast

from typer import Option

from shardfit.compute.threads import thread_pool
from shardfit.errors import InvalidInputError, quoted
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Job, Layout, ScoringRequest, TableFormat
from shardfit.transport.address import resolve_url
from shardfit.util.progress import tell
from shardfit.util.resources import count_cores
from shardfit_cli.flags import Condition, Data, Detach, ModelPath, Priority, TimeLimit
from shardfit_cli.output import check_destination, print_detached, print_drift, tell_remarks
from shardfit_cli.read_flags import with_read_flags

if TYPE_CHECKING:
    from shardfit.client.rest import ClusterClient
    from shardfit.formats.io.sources import SourceFile
    from shardfit.formats.where.filter import Where

_SHOWN_SHIFTS = 5


class PredictArgs(NamedTuple):
    """The model, and the rows to score with it."""

    model: Path
    data: str
    options: ReadOptions
    where: "Where | None"


@with_read_flags
def predict(
    model: ModelPath,
    data: Data,
    out: Annotated[
        str | None,
        Option(metavar="FILE|URI", help="By default, standard output. With --url, a URI is a prefix for part files."),
    ] = None,
    out_format: Annotated[
        Literal["csv", "parquet"] | None,
        Option(help="By default Parquet if --out ends in .parquet, and otherwise CSV."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="A column to copy through unchanged. Repeatable.")
    ] = None,
    where: Condition = None,
    explain: Annotated[bool, Option("--explain", help="Add each feature's SHAP contribution.")] = False,
    decision: Annotated[bool, Option("--decision", help="Add the margins, or decision values.")] = False,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Score as a job on this cluster.")] = None,
    priority: Priority = 0,
    time_limit: TimeLimit = None,
    detach: Detach = False,
    *,
    options: ReadOptions,
) -> None:
    """Write a prediction for each row, in the same order."""
    from shardfit.formats.where.filter import read_where
    from shardfit_cli.model_files import cluster_of

    layout = Layout(keep=keep or [], format=out_format or format_of(out), explain=explain, decision=decision)
    args = PredictArgs(model, data, options, read_where(where, "--where"))
    url = url or cluster_of(model, None)  # a model's file is scored here, even if SHARDFIT_URL is set
    if url or detach:
        _predict_on_cluster(args, layout, out, resolve_url(url), detach, priority=priority, time_limit=time_limit)
    elif time_limit is not None:
        raise InvalidInputError("--time-limit is for a scoring job on a cluster: give --url")
    else:
        predict_here(args, layout, out)


def predict_here(args: PredictArgs, layout: Layout, out: str | None) -> None:
    """Score in this process, and write the table to `out`, or else to standard output."""
    from shardfit.formats.io.sources import list_files
    from shardfit.learners.scorer import Scorer
    from shardfit.scoring.inputs import InputSchema
    from shardfit.scoring.tables import Tabulator
    from shardfit.scoring.writers import write_tables
    from shardfit_cli.model_files import find_model

    scorer = Scorer(find_model(args.model))
    files = list_files([args.data])
    _check_out(out, [args.model, *files])
    tabulator = Tabulator(scorer, layout)
    input_schema = InputSchema(task=scorer.task, inputs=scorer.inputs, keep=layout.keep)
    with open_out(out) as file, thread_pool(count_cores()):
        write_tables(tabulator.tables(input_schema.read(files, args.options, args.where)), file, layout.format)
    for note in tabulator.scored.notes():
        tell(f"note: {note}")


def _predict_on_cluster(
    args: PredictArgs, layout: Layout, out: str | None, url: str, detach: bool, **scheduling: float | None
) -> None:
    """Score as a job. If `out` is a URI, the cluster writes parts under it. Otherwise they are fetched and joined."""
    from shardfit.client.session import Session, connect
    from shardfit.client.train_request import find_files
    from shardfit.formats.io.locations import is_uri
    from shardfit.formats.where.filter import skip_folders
    from shardfit_cli.model_files import cluster_of, describe_model, find_model

    prefix = out if out and is_uri(out) else None
    files = find_files(args.data)  # none for a URI, which the cluster reads itself
    if files:
        files = skip_folders(files, args.options, args.where)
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
        model = session.upload_temporary_model(content) if content else describe_model(client, args.model, url).id
        fields = {
            "model": model,
            "sources": session.upload(files) if files else [args.data],
            "options": args.options,
            "where": args.where.text if args.where else None,
            "out": prefix,
        }
        job = client.submit(validate(ScoringRequest, dict(layout) | fields | scheduling))
        if detach:
            print_detached(job, as_json=False)
            cleanup.pop_all()
            return
        session.on_exit(client.cancel if prefix else client.delete, job.id)
        job = session.follow(job)
        tell_remarks(job)
        if prefix:
            print_scored(job)
        else:
            save_scores(client, job, out)


def save_scores(client: "ClusterClient", job: Job, out: str | None) -> None:
    """Download a scoring job's parts, and join them into one table."""
    from shardfit.scoring.writers import join_parts

    assert isinstance(job.request, ScoringRequest)
    with open_out(out) as file:
        join_parts(client.download_parts(job), file, job.request.format)


def print_scored(job: Job) -> None:
    """Print where a finished scoring job's parts are."""
    assert isinstance(job.request, ScoringRequest)
    place = f"under {job.request.out}" if job.request.out else f"that `shardfit download {job.id}` joins"
    parts = len(job.output.parts) if job.output else 0
    print(f"Scored {job.rows:,} rows with {job.model}, into {parts:,} part(s) {place}")
    if job.output and job.output.drift:
        print_drift(job.output.drift, _SHOWN_SHIFTS)


def format_of(out: str | None, flag: str = "--out") -> TableFormat:
    """Return the format that a file's name asks for, and refuse one that cannot be written."""
    name = (out or "").lower().rstrip("/")
    if re.search(r"\.(jsonl?|ndjson|tsv|xlsx?|arrow|feather|zip|bz2|zst|xz|(parquet|pq|jsonl?|tsv)\.gz)$", name):
        raise InvalidInputError(f"{flag} {quoted(out, 200)}: predictions are written as .csv, .csv.gz or .parquet")
    return "parquet" if name.endswith((".parquet", ".pq")) else "csv"


def _check_out(out: str | None, inputs: "Sequence[SourceFile | Path]") -> None:
    from shardfit.formats.io.locations import as_path_or_uri, is_uri

    if not out:
        return
    if not is_uri(as_path_or_uri(out)):
        check_destination(Path(as_path_or_uri(out)), inputs)
    elif out.endswith("/"):
        raise InvalidInputError(
            f"--out {quoted(out, 200)} is a prefix: name a file, or give --url to have parts written"
        )
    elif out in [one.location for one in inputs if not isinstance(one, Path)]:
        raise InvalidInputError(f"--out {quoted(out, 200)} would overwrite an input")


@contextmanager
def open_out(out: str | None) -> Iterator[IO[bytes]]:
    """Open a file or a URI, or else standard output, for writing. A name that ends in .gz is compressed."""
    from shardfit.formats.io.destinations import writing
    from shardfit.formats.io.locations import as_path_or_uri

    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(writing(as_path_or_uri(out))) if out else sys.stdout.buffer
        if out and out.lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)))
        yield file
