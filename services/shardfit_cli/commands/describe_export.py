"""Reading a model's file, and `shardfit describe` and `shardfit export`, which need nothing else."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from shardfit.errors import InvalidInputError, NotFoundError, listing, quoted
from shardfit.learners.exporting import export_model, export_paths, save_export
from shardfit.learners.model import Model
from shardfit.learners.registry import load_model
from shardfit.messages.common import MODEL_NAME
from shardfit.messages.models import ExportFormat, ModelInfo, Task
from shardfit.util.progress import tell
from shardfit_cli.output import check_destination, print_json, print_table

if TYPE_CHECKING:
    from shardfit.client.rest import ClusterClient


def find_model(path: Path, url: str | None = None) -> Model:
    """A file, or else a model of the cluster, by its id or an alias."""
    if not (url := cluster_of(path, url)):
        return parse_model(path, path.read_bytes())
    from shardfit.client.session import connect

    with closing(connect(url)) as client:
        return parse_model(path, client.download_model(describe_model(client, path, url).id))


def describe_model(client: "ClusterClient", name: Path, url: str) -> ModelInfo:
    try:
        return client.describe_model(str(name))
    except NotFoundError:
        raise NotFoundError(f"{quoted(str(name))} is not a file, nor a model or an alias at {url}") from None


def parse_model(path: Path, content: bytes) -> Model:
    try:
        return load_model(content)
    except InvalidInputError as error:
        raise InvalidInputError(f"{quoted(str(path), 200)}: {error}") from None


def cluster_of(model: Path, url: str | None) -> str | None:
    """The one to ask for a model that is no file. A folder may well share an alias's name."""
    is_name = (model.is_dir() or not model.exists()) and re.fullmatch(MODEL_NAME, str(model))
    return url or os.environ.get("SHARDFIT_URL") if is_name else None


def describe_task(task: Task, params: Mapping[str, object]) -> str:
    classes = f", with classes {listing(task.classes)}" if task.classes else ""
    if len(task.classes) == 2:
        threshold = f", from a probability of {params['threshold']}" if params.get("threshold") else ""
        classes += f". The positive one is {quoted(task.classes[1])}{threshold}."
    return f"Task: {task.kind} of {quoted(task.label.name)}{classes}"


def print_description(path: Path, url: str | None, top: int, as_json: bool) -> None:
    model = find_model(path, url)
    importances, weights = model.parameters.importances(), model.parameters.top_weights()
    if as_json:
        gains = {name: one.gain for name, one in importances.items()}
        splits = {name: one.splits for name, one in importances.items()}
        about = {"learner": model.learner, "params": model.params, "task": model.task.model_dump()}
        print_json(
            about | {"importances": gains, "splits": splits, "weights": weights, "facts": model.parameters.facts()}
        )
        return
    print(f"{describe_task(model.task, model.params)}\n\nLearner: {model.learner}")
    print_table(
        [[name, orjson.dumps(value).decode()] for name, value in model.params.items() if value not in (None, {}, [])]
    )
    if facts := model.parameters.facts():
        print("\nAs trained:")
        print_table([[name, f"{value:g}"] for name, value in facts.items()])
    print_weights(weights, model.task, top)
    if not importances:
        return
    print("\nFeatures that it uses:")
    print_table(
        [
            ["", "share of gain", "splits"],
            *([name, f"{one.gain:6.1%}", f"{one.splits:,}"] for name, one in importances.items()),
        ]
    )


def print_weights(weights: dict[str, list[float]], task: Task, top: int) -> None:
    if rows := [[name, *(f"{weight: .6g}" for weight in own)] for name, own in islice(weights.items(), top)]:
        print("\nLargest weights:")
        print_table([["", *task.classes], *rows] if len(task.classes) > 2 else rows)


def print_trees(path: Path, url: str | None) -> None:
    model = find_model(path, url)
    sys.stdout.buffer.write(export_model(model, "text").content)


def write_export(path: Path, url: str | None, to: ExportFormat, out: Path) -> None:
    model, destinations = find_model(path, url), export_paths(to, out)
    for destination in destinations:
        check_destination(destination, [path])
    for note in save_export(model, to, out):
        tell(f"note: {note}")
    print("Wrote {}, and the coding of its input to {}".format(*destinations))
