"""Commands that make and use models."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import orjson
from typer import Argument, BadParameter, Option

from shardfit.errors import InvalidInputError, quoted
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import JobRequest, Layout
from shardfit_cli.read_flags import split_names, with_read_flags

Data = Annotated[str, Argument(metavar="DATA", help="A file, a folder, a quoted glob or a URI.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file, or a cluster's model by id or alias.")]
ModelUrl = Annotated[str | None, Option("--url", metavar="URL", help="The cluster that has MODEL. Also SHARDFIT_URL.")]
Condition = Annotated[
    str | None,
    Option(metavar="CONDITION", help="Only the rows that meet it, such as \"month <= 10 and origin = 'JFK'\"."),
]
Label = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Params = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the learner. Repeatable.")]
Weight = Annotated[str | None, Option(metavar="COL", help="A column of row weights.")]
Ignore = Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")]
InitModel = Annotated[Path | None, Option(metavar="MODEL", help="Go on from this model.")]
Detach = Annotated[bool, Option("--detach", help="Print the id of the cluster's job, and leave it running.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def demo(
    folder: Annotated[Path, Option(metavar="DIR", help="For its data and its model.")] = Path("shardfit-demo"),
) -> None:
    """Predict which of 2013's flights from New York arrive late, on a cluster of two workers."""
    from shardfit_cli.commands.demo import run_demo

    run_demo(folder)


@with_read_flags
def inspect(
    data: Data, label: Label = None, where: Condition = None, as_json: AsJson = False, *, options: ReadOptions
) -> None:
    """Show how data is read: its columns, their kinds, what is missing, and the label's classes."""
    from shardfit.formats.where.filter import read_where
    from shardfit_cli.commands.inspect import print_inspection

    print_inspection(data, label, options, read_where(where, "--where"), as_json)


@with_read_flags
def train(
    data: Data,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    label: Label = None,
    learner: Annotated[str, Option(metavar="NAME", help="gbt (boosted trees), forest, linear or svm.")] = "gbt",
    param: Params = None,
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
    ignore: Ignore = None,
    init_model: InitModel = None,
    shard_rows: Annotated[int | None, Option(metavar="N", help="Rows in a shard.")] = None,
    workers: Annotated[int | None, Option(min=1, max=256, metavar="N", help="Start this many workers here.")] = None,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Train on this cluster. Also SHARDFIT_URL.")] = None,
    placement: Annotated[
        str, Option(metavar="auto|spread|single", help="Use every live worker, or one. The model is the same.")
    ] = "auto",
    refresh: Annotated[bool, Option("--refresh", help="Make the cluster parse a URI's files again.")] = False,
    detach: Detach = False,
    as_json: AsJson = False,
    *,
    options: ReadOptions,
) -> None:
    """Train a model, on services that start and stop with the command, or on a running cluster."""
    from shardfit.client.train_request import TrainRequest
    from shardfit_cli.commands.describe_export import find_model
    from shardfit_cli.commands.train import detach_training, run_training

    if detach and (out or workers):
        raise InvalidInputError(
            "--detach takes no --out or --workers: the job runs on a cluster, which keeps its model"
        )
    if not (out or detach):
        raise BadParameter("say where to save the model", param_hint="'--out'")
    if url and workers:
        raise InvalidInputError("give --workers or --url, not both")
    fields = {"label": label, "learner": learner, "weight": weight, "shard_rows": shard_rows, "placement": placement}
    named = {"positive": positive, "features": split_names(",".join(features)) if features else None}
    request = validate(
        JobRequest,
        fields | named | {"dataset": "pending", "params": _parse_params(param or []), "ignore": ignore or []},
    )
    url = url or (None if workers else os.environ.get("SHARDFIT_URL"))
    start = find_model(init_model, url) if init_model else None
    training = TrainRequest(data, validation, options, request, start, refresh, where, validation_where)
    run_training(training, out, url, workers, as_json) if out else detach_training(training, url, as_json)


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
    detach: Detach = False,
    *,
    options: ReadOptions,
) -> None:
    """Write a prediction for each row, in the same order."""
    from shardfit.formats.where.filter import read_where
    from shardfit.transport.connection import DEFAULT_URL
    from shardfit_cli.commands.describe_export import cluster_of
    from shardfit_cli.commands.predict import PredictArgs, format_of, predict_here, predict_on_cluster

    layout = Layout(keep=keep or [], format=out_format or format_of(out), explain=explain, decision=decision)
    args = PredictArgs(model, data, options, read_where(where, "--where"))
    if (url := url or cluster_of(model, None)) or detach:
        predict_on_cluster(args, layout, out, url or os.environ.get("SHARDFIT_URL") or DEFAULT_URL, detach)
    else:
        predict_here(args, layout, out)


@with_read_flags
def evaluate(
    model: ModelPath,
    data: Data,
    where: Condition = None,
    weight: Weight = None,
    threshold: Annotated[float | None, Option(metavar="P", help="In place of the model's own.")] = None,
    url: ModelUrl = None,
    as_json: AsJson = False,
    *,
    options: ReadOptions,
) -> None:
    """Measure a model on rows with labels."""
    from shardfit.formats.where.filter import read_where
    from shardfit_cli.commands.predict import PredictArgs, print_evaluation

    print_evaluation(PredictArgs(model, data, options, read_where(where, "--where")), url, weight, threshold, as_json)


def describe(
    model: ModelPath,
    trees: Annotated[bool, Option("--trees", help="Print every tree instead.")] = False,
    top: Annotated[int, Option(min=0, metavar="N", help="How many of a linear model's weights to list.")] = 20,
    url: ModelUrl = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's task, its settings and how much each feature matters."""
    from shardfit_cli.commands.describe_export import print_description, print_trees

    print_trees(model, url) if trees else print_description(model, url, top, as_json)


def export(
    model: ModelPath,
    to: Annotated[Literal["xgboost", "onnx", "libsvm"], Option(help="The format.")],
    out: Annotated[Path, Option(metavar="FILE", help="The coding of its input goes beside it, in FILE.coding.json.")],
    url: ModelUrl = None,
) -> None:
    """Write a model for another program to score with."""
    from shardfit_cli.commands.describe_export import write_export

    write_export(model, url, to, out)


@with_read_flags
def send(
    name: Annotated[str, Option(metavar="STREAM", help="The live learner. It is made if need be.")],
    data: Annotated[
        str, Argument(metavar="DATA", help="A file, a folder, a glob, a URI, or - for standard input.")
    ] = "-",
    url: Annotated[str | None, Option("--url", metavar="URL", help="The cluster. Also SHARDFIT_URL.")] = None,
    param: Params = None,
    window: Annotated[int | None, Option(metavar="N", help="The most unanswered examples. By default 16,384.")] = None,
    batch: Annotated[
        int | None, Option(metavar="N", help="The most in one call. By default, a quarter of that.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For the predictions. By default, standard output.")
    ] = None,
    predict_only: Annotated[bool, Option("--predict-only", help="Learn nothing.")] = False,
    save: Annotated[Path | None, Option(metavar="MODEL", help="At the end, save a snapshot here.")] = None,
    init_model: InitModel = None,
    classes: Annotated[str | None, Option(metavar="K|A,B,...", help="The labels 1 to K, or these.")] = None,
    label: Label = None,
    weight: Weight = None,
    ignore: Ignore = None,
    as_json: Annotated[bool, Option("--json", help="Print the totals as JSON, and predictions only to --out.")] = False,
    *,
    options: ReadOptions,
) -> None:
    """Stream examples to a live linear learner, which predicts each before it learns it."""
    from shardfit.client.streams.rest import DEFAULT_WINDOW
    from shardfit.messages.streams import StreamSettings
    from shardfit.transport.connection import DEFAULT_URL
    from shardfit_cli.commands.send import SendArgs, run_sending

    listed = classes and (int(classes) if classes.isdecimal() else [one.strip() for one in classes.split(",")])
    asked = {"params": _parse_params(param or []), "classes": listed, "label": label, "weight": weight}
    sizes = DEFAULT_WINDOW if window is None else window, batch
    settings = validate(StreamSettings, asked)
    args = SendArgs(data, options, name, settings, ignore or [], init_model, *sizes, not predict_only, out, save)
    run_sending(args, url or os.environ.get("SHARDFIT_URL") or DEFAULT_URL, as_json)


def _parse_params(pairs: list[str]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = (piece.strip() for piece in pair.partition("="))
        if not equals:
            raise InvalidInputError(f"--param {quoted(pair)}: write KEY=VALUE, such as max_depth=4")
        params[key] = value
        with suppress(orjson.JSONDecodeError):
            params[key] = orjson.loads(value)
    return params
