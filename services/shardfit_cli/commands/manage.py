"""Commands that manage what a running cluster holds."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shardfit.errors import InvalidInputError
from shardfit.messages.jobs import ScoringRequest
from shardfit.util.files import replacing
from shardfit_cli.commands.predict import format_of, print_scored, save_scores
from shardfit_cli.commands.train import print_outcome
from shardfit_cli.flags import AsJson, Url
from shardfit_cli.output import check_destination, print_json, print_table, tell_remarks

if TYPE_CHECKING:
    from shardfit.client.rest import ClusterClient

JobId = Annotated[str, Argument(metavar="JOB", help="A job's id.")]


def _connect(url: str | None) -> "closing[ClusterClient]":
    from shardfit.client.session import connect

    return closing(connect(url))


def watch(job: JobId, url: Url = None, as_json: AsJson = False) -> None:
    """Follow a job until it ends, and show its outcome. Ctrl-C leaves it running."""
    from shardfit.client.session import Session

    with _connect(url) as client:
        ended = Session(client, ExitStack()).follow(client.describe_job(job))
        tell_remarks(ended)
        if as_json:
            print_json(ended.model_dump())
        elif ended.kind == "scoring":
            print_scored(ended)
        else:
            print_outcome(ended, client.describe_model(ended.model or ""))
            print(f"\nOn the cluster the model is {ended.model}.")


def cancel(
    job: JobId,
    keep_best: Annotated[bool, Option("--keep-best", help="Keep a search's best model so far.")] = False,
    url: Url = None,
) -> None:
    """Cancel a job. One that has ended stays as it is."""
    with _connect(url) as client:
        ended = client.cancel(job, keep_best)
    print(f"{job}: {ended.state}" + (f", with the model {ended.model}" if keep_best and ended.model else ""))


def download(
    name: Annotated[str, Argument(metavar="ID", help="A model, an alias, or a job that has succeeded.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the model, or a scoring job's table.")],
    url: Url = None,
) -> None:
    """Save a model, or the result of a job."""
    from shardfit.client.rest import check_success

    check_destination(out, [])
    with _connect(url) as client:
        job = check_success(client.describe_job(name)) if name.startswith("job-") else None
        if job and isinstance(job.request, ScoringRequest):
            if format_of(str(out)) != job.request.format:
                raise InvalidInputError(
                    f"the job wrote {job.request.format}: name a file that ends in .{job.request.format}"
                )
            save_scores(client, job, str(out))
            return
        with replacing(out) as file:
            file.write(client.download_model((job.model or "") if job else name))


def delete(
    names: Annotated[
        list[str], Argument(metavar="ID...", help="Ids, or alias/NAME, stream/NAME, daemon/NAME or store/NAME.")
    ],
    url: Url = None,
) -> None:
    """Delete data sets, jobs, models, aliases, streams, daemons or stores. A running job is cancelled."""
    with _connect(url) as client:
        for name in names:
            client.delete(name)
            print(f"Deleted {name}")


def alias(
    name: Annotated[str, Argument(metavar="NAME")],
    model: Annotated[str | None, Argument(metavar="MODEL", help="A model's file, or its id, alias or job.")] = None,
    rollback: Annotated[bool, Option("--rollback", help="Point it at its previous model.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Point a name at a model, or show where it points. The name works wherever a model's id does."""
    from shardfit.client.rest import check_success

    if model is not None and rollback:
        raise InvalidInputError("give MODEL or --rollback, not both")
    with _connect(url) as client:
        if model is None:
            found = client.roll_back_alias(name) if rollback else client.describe_alias(name)
        else:
            if Path(model).is_file():
                model = client.upload_model(Path(model).read_bytes()).id
            elif model.startswith("job-"):
                model = check_success(client.describe_job(model)).model or ""
            found = client.point_alias(name, model)
    if as_json:
        print_json(found.model_dump())
        return
    print(f"{found.name} points at {found.model}" + (", and before that at:" if found.earlier else "."))
    print_table([[one.model, f"from {one.since:%Y-%m-%d %H:%M:%S} UTC"] for one in found.earlier])
